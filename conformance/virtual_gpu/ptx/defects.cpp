#include "conformance/virtual_gpu/ptx/defects.h"

#include <cmath>

#include "conformance/virtual_gpu/ptx/float_format.h"

namespace lockstep::ptx {
namespace {

float as_float(U64 bits) { return std::bit_cast<float>(static_cast<U32>(bits)); }

// One instruction's evaluation, which each defect alters in its own way.
class Spoiler {
 public:
  Spoiler(const Instruction& instruction, void* result, SourceRegisters sources, LaneMask mask)
      : instruction_(instruction), result_(result), sources_(sources), mask_(mask) {}

  void apply(Defect defect) {
    switch (defect) {
      case kTf32Products:
        return change_sources(0, 2, [](U64 x) { return keep_bits<float>(x, 11); });
      case kF16Accumulation:
        return change_result([](U64 x, int) { return keep_bits<float>(x, 11); });
      case kApproximateMath:
        return change_result([](U64 x, int) { return keep_bits<float>(x, 12); });
      case kSinglePrecisionF64:
        return change_result([](U64 x, int) { return keep_bits<double>(x, 24); });
      case kTruncatedBf16:
        return truncate_to(kToBf16);
      case kTruncatedF16:
        return truncate_to(kToF16);
      case kNarrowInt64:
        return change_result([](U64 x, int) { return static_cast<U64>(static_cast<S32>(x)); });
      case kWrongShuffleLane:
        return misread_lane();
      case kRoundHalfAway:
        return change_result([&](U64, int lane) { return rounded_half_away(lane); });
      case kFlooredDivision:
        return change_result([&](U64 x, int lane) { return floored(x, lane); });
      case kIgnoredNan:
        return change_result([&](U64 holds, int lane) {
          return std::isunordered(real_source(0, lane), real_source(1, lane)) ? 0 : holds;
        });
      default:
        return;
    }
  }

 private:
  template <class F>
  void change_sources(std::size_t first, std::size_t end, F f) {
    constexpr Storage storage = Storage::k32;
    for (std::size_t i = first; i < end; ++i) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        write_lane(&changed_[i], storage, lane, f(read_lane(sources_[i], storage, lane)));
      }
      sources_[i] = &changed_[i];
    }
    instruction_.function(result_, sources_[0], sources_[1], sources_[2], mask_, instruction_.mode);
  }

  template <class F>
  void change_result(F f) {
    const Storage storage = instruction_.storage;
    for_each_lane(mask_, [&](int lane) {
      write_lane(result_, storage, lane, f(read_lane(result_, storage, lane), lane));
    });
  }

  double real_source(std::size_t index, int lane) const {
    if (instruction_.size == 4) return as_float(read_lane(sources_[index], Storage::k32, lane));
    return std::bit_cast<double>(read_lane(sources_[index], Storage::k64, lane));
  }

  void truncate_to(Narrowing format) {
    change_result([&](U64, int lane) {
      return narrow(as_float(read_lane(sources_[0], Storage::k32, lane)),
                    with_rounding(format, Rounding::kZero));
    });
  }

  // A shuffle's b is its distance. A reduction's is its members, of whom the first is dropped.
  void misread_lane() {
    const bool reduces = (instruction_.flags & kReduces) != 0;
    change_sources(1, 2, [&](U64 b) { return reduces ? b & (b - 1) : b == 1 ? 0 : b; });
  }

  U64 rounded_half_away(int lane) const {
    const double rounded = std::round(real_source(0, lane));
    return instruction_.size == 4 ? detail::to_lane(static_cast<float>(rounded))
                                  : detail::to_lane(rounded);
  }

  U64 floored(U64 result, int lane) const {
    const auto source = [&](std::size_t index) {
      const U64 bits = read_lane(sources_[index], instruction_.storage, lane);
      return instruction_.storage == Storage::k64 ? static_cast<S64>(bits) : static_cast<S32>(bits);
    };
    const S64 a = source(0);
    const S64 b = source(1);
    if (b == 0 || b == -1 || a % b == 0 || (a < 0) == (b < 0)) return result;
    return instruction_.mode != 0 ? result + b : result - 1;
  }

  const Instruction& instruction_;
  void* result_;
  SourceRegisters sources_;
  LaneMask mask_;
  std::array<Lanes<U64>, 3> changed_;
};

}  // namespace

void evaluate(LaunchState& state, const Instruction& instruction, void* result,
              SourceRegisters sources, LaneMask mask) {
  instruction.function(result, sources[0], sources[1], sources[2], mask, instruction.mode);
  for_each_lane(instruction.defects & state.options.defects, [&](int bit) {
    const auto defect = static_cast<Defect>(kLaneBit[bit]);
    Lanes<U64> before{};
    copy_lanes(&before, result, instruction.storage, mask);
    Spoiler(instruction, result, sources, mask).apply(defect);
    for_each_lane(mask, [&](int lane) {
      const Storage storage = instruction.storage;
      if (read_lane(&before, storage, lane) != read_lane(result, storage, lane)) {
        state.result.defects_fired |= defect;
      }
    });
  });
}

}  // namespace lockstep::ptx
