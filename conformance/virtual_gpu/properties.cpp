#include "conformance/virtual_gpu/properties.h"

#include <climits>
#include <utility>

namespace lockstep::virtual_gpu {
namespace {

constexpr int kKiB = 1024;

// From the CUDA Programming Guide's table of compute capabilities.
struct Multiprocessor {
  int threads;
  int blocks;
  int shared_bytes;
  int shared_bytes_per_block;  // after opting in
};

Multiprocessor multiprocessor(int sm) {
  if (sm < 70) return {2048, 32, 64 * kKiB, 48 * kKiB};
  if (sm < 75) return {2048, 32, 96 * kKiB, 96 * kKiB};
  if (sm < 80) return {1024, 16, 64 * kKiB, 64 * kKiB};
  if (sm == 80) return {2048, 32, 164 * kKiB, 163 * kKiB};
  if (sm == 87) return {1536, 16, 164 * kKiB, 163 * kKiB};
  if (sm < 89) return {1536, 16, 100 * kKiB, 99 * kKiB};
  if (sm == 89 || sm >= 120) return {1536, 24, 100 * kKiB, 99 * kKiB};
  return {2048, 32, 228 * kKiB, 227 * kKiB};
}

constexpr std::pair<CUdevice_attribute, int> kCommonAttributes[] = {
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT_MAX},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 * kKiB},
    {CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, 64 * kKiB},
    {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
    {CU_DEVICE_ATTRIBUTE_MAX_PITCH, INT_MAX},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
    {CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 256},
    // Few, so that kernels sized by it stay cheap and their grid-stride loops take several turns.
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 4},
    // Nominal, for clients that divide by them.
    {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1'000'000},
    {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1'000'000},
    {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 256},
    {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 4096 * kKiB},
    {CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT, 2},
    {CU_DEVICE_ATTRIBUTE_GPU_OVERLAP, 1},
    {CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
    {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1},
    {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1},
};

}  // namespace

int device_attribute(CUdevice_attribute attribute, int sm) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return sm / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return sm % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return multiprocessor(sm).threads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
      return multiprocessor(sm).blocks;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return multiprocessor(sm).shared_bytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return multiprocessor(sm).shared_bytes_per_block;
    default:
      for (const auto& [name, value] : kCommonAttributes) {
        if (name == attribute) return value;
      }
      return 0;
  }
}

}  // namespace lockstep::virtual_gpu
