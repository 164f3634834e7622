// The driver itself, its one device, and contexts.

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstring>

#include "conformance/virtual_gpu/abi/symbols.h"
#include "conformance/virtual_gpu/api/entry.h"
#include "conformance/virtual_gpu/properties.h"

namespace lockstep::virtual_gpu {
namespace {

int sm() { return gpu().engine.settings().sm; }

void init(unsigned flags) {
  require(flags == 0, "the flags must be 0");
  gpu().is_initialized = true;
}

void get_error_name(CUresult result, const char** name) {
  required(name) = abi::result_name(result);
  require(*name != nullptr, "the error code is unknown");
}

// "out of memory" for CUDA_ERROR_OUT_OF_MEMORY.
void get_error_string(CUresult result, const char** text) {
  static auto& texts = *new std::map<CUresult, std::string>{{CUDA_SUCCESS, "no error"}};
  get_error_name(result, text);
  std::string& words = texts[result];
  if (words.empty()) {
    for (const char c : std::string_view(*text).substr(std::strlen("CUDA_ERROR_"))) {
      words += c == '_' ? ' ' : static_cast<char>(std::tolower(c));
    }
  }
  *text = words.c_str();
}

void get_proc_address(const char* name, void** address, int version, cuuint64_t flags,
                      CUdriverProcAddressQueryResult* status) {
  required(address) = nullptr;
  // Clients built with a later toolkit probe for its calls as they start.
  if (version > CUDA_VERSION) answer(CUDA_ERROR_INVALID_VALUE);
  const abi::Resolution found = abi::resolve(&required(name), version, flags);
  if (status != nullptr) *status = found.status;
  if (found.status == CU_GET_PROC_ADDRESS_SUCCESS) *address = abi::exported_address(found.index);
}

void get_export_table(const void** /*table*/, const CUuuid* id) {
  // NVRTC asks for the table of the driver's compilation cache, and does well without it.
  if (std::memcmp(required(id).bytes, "\xDA\x91\x51\xD3", 4) == 0) answer(CUDA_ERROR_NOT_SUPPORTED);
  refuse(
      "the program uses the CUDA runtime library or a library built on it, which needs "
      "undocumented driver tables; the virtual GPU runs driver-API programs only",
      CUDA_ERROR_NOT_SUPPORTED);
}

void get_name(char* name, int capacity, CUdevice device) {
  check_device(device);
  require(name != nullptr && capacity > 0, "the buffer is empty");
  *fmt::format_to_n(name, capacity - 1, "Lockstep virtual GPU (sm_{})", sm()).out = '\0';
}

void get_attribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  check_device(device);
  require(attribute >= 1 && attribute < CU_DEVICE_ATTRIBUTE_MAX, "the attribute is unknown");
  required(value) = device_attribute(attribute, sm());
}

void get_uuid(CUuuid* uuid, CUdevice device) {
  check_device(device);
  std::memcpy(required(uuid).bytes, "lockstep-virtual", sizeof uuid->bytes);
}

void retain_primary(CUcontext* context, CUdevice device) {
  check_device(device);
  required(context) = handle_of(gpu().primary);
  gpu().primary.is_active = true;
  ++gpu().primary_references;
}

void reset_primary(CUdevice device) {
  check_device(device);
  gpu().empty_context(gpu().primary);
}

void release_primary(CUdevice device) {
  check_device(device);
  require(gpu().primary_references > 0, "the primary context is not retained",
          CUDA_ERROR_INVALID_CONTEXT);
  if (--gpu().primary_references > 0) return;
  reset_primary(device);
  gpu().primary.is_active = false;
}

void set_primary_flags(CUdevice device, unsigned flags) {
  check_device(device);
  gpu().primary.flags = flags;
}

void get_primary_state(CUdevice device, unsigned* flags, int* active) {
  check_device(device);
  required(flags) = gpu().primary.flags;
  required(active) = gpu().primary_references > 0 ? 1 : 0;
}

void push_context(CUcontext context) {
  gpu().thread().contexts.push_back(handle_of(lookup<Context>(context)));
}

void pop_context(CUcontext* context) {
  auto& contexts = gpu().thread().contexts;
  require(!contexts.empty(), "this thread has no current context", CUDA_ERROR_INVALID_CONTEXT);
  if (context != nullptr) *context = contexts.back();
  contexts.pop_back();
}

void set_current(CUcontext context) {
  if (context != nullptr) lookup<Context>(context);
  auto& contexts = gpu().thread().contexts;
  if (!contexts.empty()) contexts.pop_back();
  if (context != nullptr) contexts.push_back(context);
}

void get_current(CUcontext* context) {
  const auto& contexts = gpu().thread().contexts;
  required(context) = contexts.empty() ? nullptr : contexts.back();
}

void create_context(CUcontext* handle, unsigned flags, CUdevice device) {
  check_device(device);
  required(handle);
  Context& context = gpu().create<Context>();
  context.flags = flags;
  *handle = handle_of(context);
  push_context(*handle);
}

void create_context_v3(CUcontext* handle, CUexecAffinityParam* /*affinities*/, int count,
                       unsigned flags, CUdevice device) {
  require(count == 0, "execution affinity is not modelled", CUDA_ERROR_NOT_SUPPORTED);
  create_context(handle, flags, device);
}

// CUctxCreateParams, which headers before 12.5 lack.
struct ContextParameters {
  CUexecAffinityParam* affinities;
  int affinity_count;
  void* graphics;
};

void create_context_v4(CUcontext* handle, const ContextParameters* parameters, unsigned flags,
                       CUdevice device) {
  const ContextParameters given = parameters != nullptr ? *parameters : ContextParameters{};
  require(given.graphics == nullptr, "graphics is not modelled", CUDA_ERROR_NOT_SUPPORTED);
  create_context_v3(handle, given.affinities, given.affinity_count, flags, device);
}

void destroy_context(CUcontext handle) {
  Context& context = lookup<Context>(handle);
  require(&context != &gpu().primary, "the primary context is released, not destroyed",
          CUDA_ERROR_INVALID_CONTEXT);
  gpu().empty_context(context);
  gpu().destroy(context);
  auto& contexts = gpu().thread().contexts;
  if (!contexts.empty() && contexts.back() == handle) contexts.pop_back();
}

Context& given_or_current(CUcontext handle) {
  return handle != nullptr ? lookup<Context>(handle) : gpu().current_context();
}

void synchronize_context(CUcontext handle) {
  for (const Stream* stream : given_or_current(handle).streams) gpu().forbid_under_capture(*stream);
  gpu().wait_for_all();
}

void get_context_device(CUdevice* device, CUcontext context) {
  given_or_current(context);
  required(device) = 0;
}

// Limits are remembered, and bind nothing: stacks and printf buffers grow as needed.
void get_limit(std::size_t* value, CUlimit limit) {
  require(limit < CU_LIMIT_MAX, "the limit is unknown", CUDA_ERROR_UNSUPPORTED_LIMIT);
  const std::size_t initial = limit == CU_LIMIT_STACK_SIZE ? 1024 : std::size_t{8} << 20;
  required(value) = gpu().current_context().limits.try_emplace(limit, initial).first->second;
}

void set_limit(CUlimit limit, std::size_t value) {
  require(limit < CU_LIMIT_MAX, "the limit is unknown", CUDA_ERROR_UNSUPPORTED_LIMIT);
  gpu().current_context().limits[limit] = value;
}

void get_priority_range(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = 0;
}

}  // namespace

void check_device(CUdevice device) {
  require(device == 0, "there is one device", CUDA_ERROR_INVALID_DEVICE);
}

std::vector<Entry> device_entries() {
  return {
      LOCKSTEP_ENTRY(Init, 2000, init),
      LOCKSTEP_ENTRY(DriverGetVersion, 2020,
                     [](int* version) { required(version) = CUDA_VERSION; }),
      LOCKSTEP_ENTRY(GetErrorName, 6000, get_error_name),
      LOCKSTEP_ENTRY(GetErrorString, 6000, get_error_string),
      LOCKSTEP_ENTRY(GetProcAddress, 12000, get_proc_address),
      LOCKSTEP_OTHER_ABI(GetProcAddress, 11030,
                         [](const char* name, void** address, int version, cuuint64_t flags) {
                           get_proc_address(name, address, version, flags, nullptr);
                         }),
      LOCKSTEP_ENTRY(GetExportTable, 3000, get_export_table),
      LOCKSTEP_ENTRY(DeviceGetCount, 2000, [](int* count) { required(count) = 1; }),
      LOCKSTEP_ENTRY(DeviceGet, 2000,
                     [](CUdevice* device, int ordinal) {
                       check_device(ordinal);
                       required(device) = 0;
                     }),
      LOCKSTEP_ENTRY(DeviceGetName, 2000, get_name),
      LOCKSTEP_ENTRY(DeviceGetAttribute, 2000, get_attribute),
      LOCKSTEP_OTHER_ABI(DeviceGetUuid, 9020, get_uuid),
      LOCKSTEP_ENTRY(DeviceGetUuid, 11040, get_uuid),
      LOCKSTEP_ENTRY(DeviceTotalMem, 3020,
                     [](std::size_t* bytes, CUdevice device) {
                       check_device(device);
                       required(bytes) = kDeviceBytes;
                     }),
      LOCKSTEP_ENTRY(DeviceComputeCapability, 2000,
                     [](int* major, int* minor, CUdevice device) {
                       get_attribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
                       get_attribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
                     }),
      LOCKSTEP_ENTRY(DevicePrimaryCtxRetain, 7000, retain_primary),
      LOCKSTEP_ENTRY(DevicePrimaryCtxRelease, 11000, release_primary),
      LOCKSTEP_OTHER_ABI(DevicePrimaryCtxRelease, 7000, release_primary),
      LOCKSTEP_ENTRY(DevicePrimaryCtxReset, 11000, reset_primary),
      LOCKSTEP_OTHER_ABI(DevicePrimaryCtxReset, 7000, reset_primary),
      LOCKSTEP_ENTRY(DevicePrimaryCtxSetFlags, 11000, set_primary_flags),
      LOCKSTEP_OTHER_ABI(DevicePrimaryCtxSetFlags, 7000, set_primary_flags),
      LOCKSTEP_ENTRY(DevicePrimaryCtxGetState, 7000, get_primary_state),
      LOCKSTEP_OTHER_ABI(CtxCreate, 2000, create_context),
      LOCKSTEP_OTHER_ABI(CtxCreate, 3020, create_context),
      LOCKSTEP_OTHER_ABI(CtxCreate, 11040, create_context_v3),
      LOCKSTEP_OTHER_ABI(CtxCreate, 12050, create_context_v4),
      LOCKSTEP_ENTRY(CtxDestroy, 4000, destroy_context),
      LOCKSTEP_OTHER_ABI(CtxDestroy, 2000, destroy_context),
      LOCKSTEP_ENTRY(CtxPushCurrent, 4000, push_context),
      LOCKSTEP_OTHER_ABI(CtxPushCurrent, 2000, push_context),
      LOCKSTEP_ENTRY(CtxPopCurrent, 4000, pop_context),
      LOCKSTEP_OTHER_ABI(CtxPopCurrent, 2000, pop_context),
      LOCKSTEP_ENTRY(CtxSetCurrent, 4000, set_current),
      LOCKSTEP_ENTRY(CtxGetCurrent, 4000, get_current),
      LOCKSTEP_ENTRY(CtxSynchronize, 2000, [] { synchronize_context(nullptr); }),
      LOCKSTEP_OTHER_ABI(CtxSynchronize, 13000, synchronize_context),
      LOCKSTEP_ENTRY(CtxGetDevice, 2000,
                     [](CUdevice* device) { get_context_device(device, nullptr); }),
      LOCKSTEP_OTHER_ABI(CtxGetDevice, 13000, get_context_device),
      LOCKSTEP_ENTRY(CtxGetFlags, 7000,
                     [](unsigned* flags) { required(flags) = gpu().current_context().flags; }),
      LOCKSTEP_ENTRY(CtxGetId, 12000,
                     [](CUcontext context, unsigned long long* id) {
                       required(id) = given_or_current(context).id();
                     }),
      LOCKSTEP_ENTRY(CtxGetApiVersion, 3020,
                     [](CUcontext context, unsigned* version) {
                       given_or_current(context);
                       required(version) = 3020;
                     }),
      LOCKSTEP_ENTRY(CtxGetLimit, 3010, get_limit),
      LOCKSTEP_ENTRY(CtxSetLimit, 3010, set_limit),
      LOCKSTEP_ENTRY(CtxGetStreamPriorityRange, 5050, get_priority_range),
  };
}

}  // namespace lockstep::virtual_gpu
