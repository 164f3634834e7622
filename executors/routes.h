#pragma once

#include <array>
#include <string_view>

// The paths that a run can take. SM gates add theirs in executors/cuda/gates.h.
namespace lockstep::route {

inline constexpr char kCudaGraph[] = "cuda-graph";
inline constexpr char kStream[] = "stream";
inline constexpr char kConditionalNode[] = "conditional-node";
// The host read a Loop's or an If's condition.
inline constexpr char kHostLoop[] = "host-loop";
inline constexpr char kHostFallback[] = "host-fallback";
inline constexpr char kOutputAllocator[] = "output-allocator";
// With kHostLoop: no device could capture this Loop or If, as its shapes or partitions vary.
inline constexpr char kUncapturable[] = "uncapturable-control-flow";
// A Loop or If was decided, or found to be dead, before the run.
inline constexpr char kFoldedControlFlow[] = "folded-control-flow";

inline constexpr std::array<std::string_view, 8> kAll = {
    kCudaGraph,    kStream,          kConditionalNode, kHostLoop,
    kHostFallback, kOutputAllocator, kUncapturable,    kFoldedControlFlow};

}  // namespace lockstep::route
