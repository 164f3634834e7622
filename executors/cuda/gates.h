#pragma once

#include <array>
#include <string_view>

#include "executors/routes.h"

// Every choice that the CUDA executor makes by a device's SM. The matrix reads this table.
namespace lockstep::cuda {

struct Gate {
  std::string_view name;
  // 80 for sm_80. From here up a run reports the native route, and below it the fallback.
  int min_sm = 0;
  std::string_view native_route;
  std::string_view fallback_route;
  std::string_view summary;
  // A flag whose value replaces `min_sm`, if any.
  std::string_view min_sm_flag;
  // A boolean flag that the native route also needs, if any.
  std::string_view needs_flag;
};

inline constexpr Gate kDeviceLoops = {
    .name = "device-loops",
    .min_sm = 90,
    .native_route = route::kConditionalNode,
    .fallback_route = route::kHostLoop,
    .summary = "Loop and If are conditional graph nodes, or the host reads each condition",
    .min_sm_flag = "device_loops_min_sm",
    .needs_flag = "device_loops"};

inline constexpr Gate kBf16Conversion = {
    .name = "bf16-conversion",
    .min_sm = 80,
    .native_route = "bf16-convert-native",
    .fallback_route = "bf16-convert-emulated",
    .summary = "f32 rounds to bf16 by cvt.rn.bf16.f32, or by integer arithmetic"};

inline constexpr Gate kBf16Arithmetic = {
    .name = "bf16-arithmetic",
    .min_sm = 90,
    .native_route = "bf16-arithmetic-native",
    .fallback_route = "bf16-arithmetic-emulated",
    .summary =
        "A stored bf16 sum, difference or product is one bf16 instruction, or is made in f32"};

inline constexpr Gate kWarpReduction = {
    .name = "warp-reduction",
    .min_sm = 80,
    .native_route = "warp-redux",
    .fallback_route = "warp-shuffle",
    .summary =
        "A warp finds an extreme, or sums integers, of up to 32 bits by redux.sync, or by "
        "shuffles"};

inline constexpr Gate kF16Products = {
    .name = "f16-matmul",
    .min_sm = 80,
    .native_route = "f16-matmul-tensor-core",
    .fallback_route = "f16-matmul-plain",
    .summary = "Tiled f16 matrix products use mma.sync.m16n8k16, or f32 multiply-adds"};

inline constexpr Gate kBf16Products = {
    .name = "bf16-matmul",
    .min_sm = 80,
    .native_route = "bf16-matmul-tensor-core",
    .fallback_route = "bf16-matmul-plain",
    .summary = "Tiled bf16 matrix products use mma.sync.m16n8k16, or f32 multiply-adds"};

inline constexpr Gate kTf32Products = {
    .name = "tf32",
    .min_sm = 80,
    .native_route = "tf32",
    .fallback_route = "f32-matmul-plain",
    .summary =
        "Tiled f32 matrix products round their factors to TF32 for mma.sync.m16n8k8, or "
        "keep all their bits",
    .needs_flag = "tf32"};

inline constexpr std::array kGates = {kDeviceLoops,   kBf16Conversion, kBf16Arithmetic,
                                      kWarpReduction, kF16Products,    kBf16Products,
                                      kTf32Products};

// With `resident_loops`, in place of `conditional-node`: a whole Loop or If ran inside one kernel.
inline constexpr char kResidentLoopRoute[] = "resident-loop";
// With `cublas`, on a real GPU only.
inline constexpr char kCublasRoute[] = "cublas";

}  // namespace lockstep::cuda
