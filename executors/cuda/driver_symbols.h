#pragma once

// The driver symbols that the CUDA executor resolves, as X(member, "symbol", FunctionPointerType).
// Each symbol names one exact ABI, because dlsym of a plain name gives the oldest one and cuda.h's
// macros give the newest, which a 12.4 driver may lack.

#include <cuda.h>
#include <cudaTypedefs.h>

// Present in every driver from 12.0.
#define LOCKSTEP_CUDA_CORE_SYMBOLS(X)                                                            \
  X(init, "cuInit", PFN_cuInit_v2000)                                                            \
  X(driver_get_version, "cuDriverGetVersion", PFN_cuDriverGetVersion_v2020)                      \
  X(get_error_name, "cuGetErrorName", PFN_cuGetErrorName_v6000)                                  \
  X(get_error_string, "cuGetErrorString", PFN_cuGetErrorString_v6000)                            \
  X(device_get_count, "cuDeviceGetCount", PFN_cuDeviceGetCount_v2000)                            \
  X(device_get, "cuDeviceGet", PFN_cuDeviceGet_v2000)                                            \
  X(device_get_name, "cuDeviceGetName", PFN_cuDeviceGetName_v2000)                               \
  X(device_get_attribute, "cuDeviceGetAttribute", PFN_cuDeviceGetAttribute_v2000)                \
  X(device_primary_ctx_retain, "cuDevicePrimaryCtxRetain", PFN_cuDevicePrimaryCtxRetain_v7000)   \
  X(device_primary_ctx_release, "cuDevicePrimaryCtxRelease_v2",                                  \
    PFN_cuDevicePrimaryCtxRelease_v11000)                                                        \
  X(ctx_push_current, "cuCtxPushCurrent_v2", PFN_cuCtxPushCurrent_v4000)                         \
  X(ctx_pop_current, "cuCtxPopCurrent_v2", PFN_cuCtxPopCurrent_v4000)                            \
  X(module_load_data_ex, "cuModuleLoadDataEx", PFN_cuModuleLoadDataEx_v2010)                     \
  X(module_unload, "cuModuleUnload", PFN_cuModuleUnload_v2000)                                   \
  X(module_get_function, "cuModuleGetFunction", PFN_cuModuleGetFunction_v2000)                   \
  X(mem_alloc, "cuMemAlloc_v2", PFN_cuMemAlloc_v3020)                                            \
  X(mem_free, "cuMemFree_v2", PFN_cuMemFree_v3020)                                               \
  X(mem_host_alloc, "cuMemHostAlloc", PFN_cuMemHostAlloc_v2020)                                  \
  X(mem_free_host, "cuMemFreeHost", PFN_cuMemFreeHost_v2000)                                     \
  X(pointer_get_attribute, "cuPointerGetAttribute", PFN_cuPointerGetAttribute_v4000)             \
  X(memcpy_dtoh, "cuMemcpyDtoH_v2", PFN_cuMemcpyDtoH_v3020)                                      \
  X(memcpy_htod_async, "cuMemcpyHtoDAsync_v2", PFN_cuMemcpyHtoDAsync_v3020)                      \
  X(memcpy_dtoh_async, "cuMemcpyDtoHAsync_v2", PFN_cuMemcpyDtoHAsync_v3020)                      \
  X(memset_d8_async, "cuMemsetD8Async", PFN_cuMemsetD8Async_v3020)                               \
  X(stream_create, "cuStreamCreate", PFN_cuStreamCreate_v2000)                                   \
  X(stream_destroy, "cuStreamDestroy_v2", PFN_cuStreamDestroy_v4000)                             \
  X(stream_synchronize, "cuStreamSynchronize", PFN_cuStreamSynchronize_v2000)                    \
  X(stream_wait_event, "cuStreamWaitEvent", PFN_cuStreamWaitEvent_v3020)                         \
  X(stream_begin_capture, "cuStreamBeginCapture_v2", PFN_cuStreamBeginCapture_v10010)            \
  X(stream_end_capture, "cuStreamEndCapture", PFN_cuStreamEndCapture_v10000)                     \
  X(event_create, "cuEventCreate", PFN_cuEventCreate_v2000)                                      \
  X(event_destroy, "cuEventDestroy_v2", PFN_cuEventDestroy_v4000)                                \
  X(event_record, "cuEventRecord", PFN_cuEventRecord_v2000)                                      \
  X(launch_kernel, "cuLaunchKernel", PFN_cuLaunchKernel_v4000)                                   \
  X(graph_create, "cuGraphCreate", PFN_cuGraphCreate_v10000)                                     \
  X(graph_destroy, "cuGraphDestroy", PFN_cuGraphDestroy_v10000)                                  \
  X(graph_add_kernel_node, "cuGraphAddKernelNode_v2", PFN_cuGraphAddKernelNode_v12000)           \
  X(graph_add_child_graph_node, "cuGraphAddChildGraphNode", PFN_cuGraphAddChildGraphNode_v10000) \
  X(graph_instantiate_with_flags, "cuGraphInstantiateWithFlags",                                 \
    PFN_cuGraphInstantiateWithFlags_v11040)                                                      \
  X(graph_exec_kernel_node_set_params, "cuGraphExecKernelNodeSetParams_v2",                      \
    PFN_cuGraphExecKernelNodeSetParams_v12000)                                                   \
  X(graph_launch, "cuGraphLaunch", PFN_cuGraphLaunch_v10000)                                     \
  X(graph_exec_destroy, "cuGraphExecDestroy", PFN_cuGraphExecDestroy_v10000)

// Absent before 12.3, so a loader must accept null for these.
#define LOCKSTEP_CUDA_CONDITIONAL_SYMBOLS(X)                           \
  X(graph_conditional_handle_create, "cuGraphConditionalHandleCreate", \
    PFN_cuGraphConditionalHandleCreate_v12030)                         \
  X(graph_add_node, "cuGraphAddNode_v2", PFN_cuGraphAddNode_v12030)

#define LOCKSTEP_CUDA_SYMBOLS(X) \
  LOCKSTEP_CUDA_CORE_SYMBOLS(X)  \
  LOCKSTEP_CUDA_CONDITIONAL_SYMBOLS(X)
