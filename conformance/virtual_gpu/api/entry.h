#pragma once

// The driver calls that the virtual GPU implements. An implementation returns normally for
// CUDA_SUCCESS, and otherwise throws a Refusal.

#include <cuda.h>
#include <cudaTypedefs.h>

#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "conformance/virtual_gpu/abi/call.h"
#include "conformance/virtual_gpu/gpu.h"

namespace lockstep::virtual_gpu {

struct Entry {
  abi::Api api{};
  int version = 0;
  void (*function)() = nullptr;
  void (*invoke)(void (*function)(), const abi::Call& call) = nullptr;
};

template <class... Arguments, std::size_t... positions>
void unpack_call(void (*function)(Arguments...), [[maybe_unused]] const abi::Call& call,
                 std::index_sequence<positions...>) {
  function(call.argument<Arguments>(positions)...);
}

template <class... Arguments>
Entry unchecked_entry(abi::Api api, int version, void (*function)(Arguments...)) {
  return {api, version, reinterpret_cast<void (*)()>(function),
          [](void (*erased)(), const abi::Call& call) {
            unpack_call(reinterpret_cast<void (*)(Arguments...)>(erased), call,
                        std::index_sequence_for<Arguments...>());
          }};
}

template <class... Arguments>
Entry checked_entry(abi::Api api, int version, CUresult (* /*signature*/)(Arguments...),
                    std::type_identity_t<void (*)(Arguments...)> function) {
  return unchecked_entry(api, version, function);
}

// Implements one ABI of one call, whose signature the compiler checks against cudaTypedefs.h.
#define LOCKSTEP_ENTRY(name, version, ...) \
  checked_entry(abi::Api::k##name, version, PFN_cu##name##_v##version{}, __VA_ARGS__)
// For an ABI whose typedef some supported headers hide or lack.
#define LOCKSTEP_OTHER_ABI(name, version, ...) \
  unchecked_entry(abi::Api::k##name, version, +__VA_ARGS__)

std::vector<Entry> device_entries();
std::vector<Entry> module_entries();
std::vector<Entry> memory_entries();
std::vector<Entry> copy_entries();
std::vector<Entry> stream_entries();
std::vector<Entry> graph_entries();
std::vector<Entry> executable_entries();

// What several families of calls share.

template <class T>
std::span<T> array_of(T* first, std::size_t count) {
  require(first != nullptr || count == 0, "an array is null");
  return {first, count};
}

void check_device(CUdevice device);
// Refuses edge data other than the default.
void check_edges(const CUgraphEdgeData* edges, std::size_t count);

KernelLaunch make_launch(const CUDA_KERNEL_NODE_PARAMS_v1& parameters);
Copy make_copy(const CUDA_MEMCPY3D& parameters);
Fill make_fill(const CUDA_MEMSET_NODE_PARAMS& parameters);
HostCall make_host_call(CUhostFn function, void* data);
Lifetime make_graph_allocation(std::size_t size);
Lifetime make_graph_free(Address address);

// The operation that a node's parameters describe, with the stricter checks of graphs.
OperationPtr node_operation(const CUDA_KERNEL_NODE_PARAMS_v1* parameters);
OperationPtr node_operation(const CUDA_KERNEL_NODE_PARAMS_v2* parameters);
OperationPtr node_operation(const CUDA_MEMCPY3D* parameters, CUcontext context);
OperationPtr node_operation(const CUDA_MEMSET_NODE_PARAMS* parameters, CUcontext context);
OperationPtr node_operation(const CUDA_HOST_NODE_PARAMS* parameters);
OperationPtr node_operation(CUgraphNodeParams* parameters);

}  // namespace lockstep::virtual_gpu
