#pragma once

#include <string>
#include <string_view>

// The device code that sets conditional nodes. It has a module of its own, so that a program
// without control flow never depends on it.
namespace lockstep::cuda {

// (handle, const u8* condition, i64* trips_left)
inline constexpr char kLoopConditionKernel[] = "lockstep_set_condition";
// (handle if true, handle if false, const u8* condition, mask of the sides that exist)
inline constexpr char kBranchConditionKernel[] = "lockstep_set_branch_conditions";

// Defines continue_loop(handle, condition, trips_left). A trip is taken from the budget before it
// starts, so the budget ends below zero exactly when a loop was cut short.
constexpr std::string_view continue_loop_source() {
  return R"(
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);
__device__ __forceinline__ void continue_loop(unsigned long long handle, bool condition,
                                              long long* trips_left) {
  if (condition) condition = (long long)atomicAdd((unsigned long long*)trips_left, ~0ull) > 0;
  cudaGraphSetConditional(handle, condition);
})";
}

inline std::string conditional_kernels_source() {
  return std::string(continue_loop_source()) + R"(
extern "C" __global__ void lockstep_set_condition(unsigned long long handle,
                                                  const unsigned char* condition,
                                                  long long* trips_left) {
  continue_loop(handle, *condition != 0, trips_left);
}
extern "C" __global__ void lockstep_set_branch_conditions(unsigned long long if_true,
                                                          unsigned long long if_false,
                                                          const unsigned char* condition,
                                                          unsigned long long sides) {
  if (sides & 1) cudaGraphSetConditional(if_true, *condition != 0);
  if (sides & 2) cudaGraphSetConditional(if_false, *condition == 0);
}
)";
}

}  // namespace lockstep::cuda
