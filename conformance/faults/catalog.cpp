#include "conformance/faults/catalog.h"

#include <stdexcept>
#include <string>

#include "conformance/virtual_gpu/control.h"
#include "conformance/virtual_gpu/ptx/machine.h"

namespace lockstep::faults {
namespace {

constexpr Fault kFaults[] = {
    {.name = "conditional-kernel-missing",
     .summary = "Any image that refers to cudaGraphSetConditional fails to load."},
    {.name = "driver-too-old",
     .summary = "The driver reports version 12.2 and has no conditional nodes."},
    {.name = "no-driver", .summary = "cuInit finds no device."},
    {.name = "out-of-memory",
     .summary = "One allocation of device or pinned memory fails.",
     .strikes_one_call = true},
    {.name = "compile-failure", .summary = "The driver fails to compile every module."},
    {.name = "instantiate-failure",
     .summary = "One graph fails to instantiate.",
     .strikes_one_call = true},
    {.name = "launch-failure",
     .summary = "One launch of a kernel or a graph is refused.",
     .strikes_one_call = true},
    {.name = "device-lost",
     .summary = "A launch never finishes, and every later call fails.",
     .sticky = true},
    {.name = "corrupt-cache", .summary = "The files of the kernel cache are damaged."},
};

constexpr Defect defect(std::string_view name, std::string_view summary, Mechanism mechanism) {
  return {name, summary, mechanism.graph != 0 || mechanism.machine != 0, mechanism};
}

constexpr Defect kDefects[] = {
    // Replay.
    defect("stale-input", "An upload that repeats an earlier one's place and size is skipped.",
           {.calls = kStaleInput}),
    defect("stale-scalar", "The same, for uploads of at most 8 bytes only.",
           {.calls = kStaleScalar}),
    defect("stale-output", "A download that repeats an earlier one's place and size is skipped.",
           {.calls = kStaleOutput}),
    defect("stale-pointer", "Updates to an instantiated graph's nodes are ignored.",
           {.calls = kStalePointer}),
    defect("stale-shape", "A new graph with as many nodes as an earlier one runs as the earlier.",
           {.calls = kStaleShape}),
    defect("warm-up-run", "The first launch of each graph runs it twice.", {.calls = kWarmUpRun}),
    defect("work-left-out", "A graph's first kernel runs in its first launch only.",
           {.calls = kWorkLeftOut}),
    defect("scratch-survives",
           "A counter that should wrap to zero for the next launch keeps counting.",
           {.ptx_pattern = R"(atom[.a-z]*\.inc\.u32[^;]*\], *([^;]*);)", .ptx_replacement = "-1"}),
    // Ordering and copies.
    defect("dropped-edge", "A node with several dependencies loses the last of them.",
           {.calls = kDroppedEdge}),
    defect("ignored-wait", "Streams do not wait for events.", {.calls = kIgnoredWait}),
    defect("early-synchronize", "The first wait after a graph's second launch returns at once.",
           {.calls = kEarlySynchronize}),
    defect("early-free", "A value with several consumers is cleared after the first has run.",
           {.graph = virtual_gpu::kEarlyFree}),
    defect("short-copy", "An upload of over 16 bytes stops at the last multiple of 16.",
           {.calls = kShortCopy}),
    defect("skipped-memset", "Memsets to zero are skipped.", {.calls = kSkippedMemset}),
    // Control flow.
    defect("extra-trip", "A WHILE node runs one trip too many.",
           {.graph = virtual_gpu::kExtraTrip}),
    defect("missing-trip", "A WHILE node runs one trip too few.",
           {.graph = virtual_gpu::kMissingTrip}),
    defect("zero-trip-loop-runs", "A WHILE node whose condition starts false runs once.",
           {.graph = virtual_gpu::kZeroTripLoopRuns}),
    defect("inner-loop-not-rearmed",
           "A nested WHILE node runs in the outer loop's first trip only.",
           {.graph = virtual_gpu::kInnerLoopNotRearmed}),
    defect("stale-condition", "An IF node always takes the branch that it took first.",
           {.graph = virtual_gpu::kStaleCondition}),
    defect("host-loop-stops", "Below SM 9.0, a condition that the host reads again reads false.",
           {.calls = kHostLoopStops, .max_sm = 89}),
    // Precision.
    defect("tf32-products", "From SM 8.0, f32 factors are rounded to TF32.",
           {.machine = ptx::kTf32Products, .min_sm = 80}),
    defect("f16-accumulation", "f32 sums keep the 11 significant bits of f16.",
           {.machine = ptx::kF16Accumulation}),
    defect("single-precision-f64", "f64 arithmetic keeps 24 significant bits.",
           {.machine = ptx::kSinglePrecisionF64}),
    defect("approximate-math", "f32 division, roots and exponentials keep 12 bits.",
           {.machine = ptx::kApproximateMath}),

    defect("truncated-f16", "Conversions to f16 round toward zero.",
           {.machine = ptx::kTruncatedF16}),
    defect("truncated-bf16", "Conversions to bf16 round toward zero.",
           {.machine = ptx::kTruncatedBf16}),
    defect("round-half-away", "Rounding to an integer breaks ties away from zero.",
           {.machine = ptx::kRoundHalfAway}),
    defect("flipped-low-bit", "One thread of each launch flips the low bit of what it stores.",
           {.machine = ptx::kFlippedLowBit}),
    // Code generation.
    defect("ignored-nan", "Floating-point comparisons, minima and maxima overlook NaN.",
           {.machine = ptx::kIgnoredNan}),
    defect(
        "dropped-clip-bound", "The upper bound of a clip to 6, as in ReLU6, is lost.",
        {.ptx_pattern = R"(setp[.a-z]*\.f32[^;]*(0f40C00000);)", .ptx_replacement = "0f7F800000"}),
    // Integers and indices.
    defect("narrow-int64", "64-bit products and quotients keep 32 bits.",
           {.machine = ptx::kNarrowInt64}),
    defect("floored-division", "Signed division rounds down, not toward zero.",
           {.machine = ptx::kFlooredDivision}),
    defect("index-overflow", "Loads wrap 64 KiB into an allocation, as they might at 4 GiB.",
           {.machine = ptx::kIndexTruncation}),
    defect("grid-limit", "Block indices wrap at 16, as they might at 65,536.",
           {.machine = ptx::kGridWrap}),
    // Threads.
    defect("skipped-last-block", "A grid of several blocks leaves out its last.",
           {.machine = ptx::kSkippedLastBlock}),
    defect("skipped-barrier", "Warps do not wait for each other at barriers.",
           {.machine = ptx::kSkippedBarrier}),
    defect("lost-atomic-update", "Of a warp's atomic updates to one address, one survives.",
           {.machine = ptx::kLostAtomicUpdate}),
    defect("sm86-wrong-shuffle", "On SM 8.6 only, warp reductions miss a lane.",
           {.machine = ptx::kWrongShuffleLane, .min_sm = 86, .max_sm = 86}),
};

template <class T>
const T& named(std::span<const T> table, std::string_view name, const char* noun) {
  for (const T& entry : table) {
    if (entry.name == name) return entry;
  }
  throw std::invalid_argument(std::string("unknown ") + noun + " '" + std::string(name) + "'");
}

}  // namespace

std::span<const Fault> all_faults() { return kFaults; }
std::span<const Defect> all_defects() { return kDefects; }

const Fault& fault_named(std::string_view name) { return named(all_faults(), name, "fault"); }
const Defect& defect_named(std::string_view name) { return named(all_defects(), name, "defect"); }

}  // namespace lockstep::faults
