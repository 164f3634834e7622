// Barriers, and the instructions in which a warp's lanes exchange values.

#include <algorithm>

#include "conformance/virtual_gpu/ptx/decode.h"
#include "conformance/virtual_gpu/ptx/matrix.h"

namespace lockstep::ptx {
namespace {

const U32* words(const void* source) { return static_cast<const U32*>(source); }

// All of its sources are 32-bit registers.
Value collective(Builder& code, LaneFunction function, Value members, Sources x, U32 mode = 0) {
  if (x[2].operand == 0) x[2] = members;
  return code.produce({.op = Op::kCollective,
                       .mode = mode,
                       .function = function,
                       .a = x[0].operand,
                       .b = x[1].operand,
                       .c = x[2].operand,
                       .members = members.operand},
                      Storage::k32);
}

// Sets the results of `d` or `d|p`, where p is computed only if it is wanted.
template <class F>
void set_with_predicate(Statement& s, Value result, F predicate) {
  if (s[0].kind != Argument::kPair) return s.set_result(result);
  s.set(s.parts(s[0])[1], predicate());
  s.set(s.parts(s[0])[0], result);
}

enum ShuffleMode : U32 { kUp, kDown, kButterfly, kIndex };

// The lane to read, or -1 if it is outside the lane's segment.
S32 shuffle_source(U32 lane, U32 b, U32 c, U32 mode) {
  const U32 segment = (c >> 8) % 32;
  const auto limit = static_cast<S32>((lane & segment) | (c % 32 & ~segment));
  b %= 32;
  const auto if_mode = [mode](ShuffleMode which, U32 value) {
    return value & (mode == which ? ~U32{0} : 0);
  };
  const auto source = static_cast<S32>(if_mode(kUp, lane - b) | if_mode(kDown, lane + b) |
                                       if_mode(kButterfly, lane ^ b) |
                                       if_mode(kIndex, (lane & segment) | (b & ~segment)));
  const S32 margin = (limit - source) * (mode == kUp ? -1 : 1);
  return source | margin >> 31;
}

// What a lane reads from one that takes no part is undefined, so it is poison.
void shuffle(void* d, const void* a, const void* b, const void* c, LaneMask mask, U32 mode) {
  Lanes<U32> offered;
  Lanes<S32> sources;
#pragma omp simd
  for (int lane = 0; lane < kWarpSize; ++lane) {
    offered[lane] = words(a)[lane] | ((mask & kLaneBit[lane]) != 0 ? 0 : ~U32{0});
    const S32 source = shuffle_source(lane, words(b)[lane], words(c)[lane], mode);
    sources[lane] = source < 0 ? lane : source;
  }
  for (int lane = 0; lane < kWarpSize; ++lane) static_cast<U32*>(d)[lane] = offered[sources[lane]];
}

void decode_shuffle(Statement& s) {
  s.take_one({"sync"});
  const U32 mode = s.take_one({"up", "down", "bfly", "idx"});
  const Type type = s.take_type(kB32);
  const Sources x = {s.source(1, type), s.source(2, type), s.source(3, type)};
  const Value result = prone_to(kWrongShuffleLane, s.code,
                                collective(s.code, tuned<shuffle>(), s.source(4, type), x, mode));
  const auto in_range = [](U32 b, U32 c, LaneId lane, Mode how) {
    return shuffle_source(lane.value, b, c, how.value) >= 0;
  };
  set_with_predicate(s, result, [&] {
    return s.code.compute(vectorized<U32, U32, LaneId, Mode>(in_range), x[1], x[2], {}, mode);
  });
}

// Gives each lane f(its group), where b holds the groups. Lanes of a group mostly sit together.
template <class F>
void for_each_group(void* d, const void* b, LaneMask mask, F f) {
  LaneMask group = 0;
  U32 result = 0;
  for_each_lane(mask, [&](int lane) {
    const LaneMask own = words(b)[lane] & mask;
    if (own != group) result = f(group = own);
    static_cast<U32*>(d)[lane] = result;
  });
}

void ballot(void* d, const void* a, const void* b, const void*, LaneMask mask, U32) {
  LaneMask votes = 0;
  for_each_lane(mask, [&](int lane) { votes |= words(a)[lane] & kLaneBit[lane]; });
  for_each_group(d, b, mask, [&](LaneMask group) { return votes & group; });
}

void decode_vote(Statement& s) {
  Builder& code = s.code;
  s.take_one({"sync"});
  const U32 mode = s.take_one({"ballot", "any", "all", "uni"});
  s.take_type(mode == 0 ? kB32 : kPred);
  const Value votes = s.source(1, kPred);
  const Value members = s.source(2, kB32);
  const auto lanes_with = [&](Value vote) {
    const Value word = select(code, vote, code.constant(kAllLanes), code.constant(0));
    return collective(code, ballot, members, {word, members});
  };
  if (mode == 0) return s.set_result(lanes_with(votes));
  if (mode == 1) return s.set_result(is_nonzero(code, lanes_with(votes)));
  Value fails = is_nonzero(code, lanes_with(negate_predicate(code, votes)));
  if (mode == 3) fails = combine(code, kAnd, fails, is_nonzero(code, lanes_with(votes)));
  s.set_result(negate_predicate(code, fails));
}

// a and c hold the low and high words. With `all`, lanes that do not all agree get 0.
void match(void* d, const void* a, const void* b, const void* c, LaneMask mask, U32 all) {
  for_each_lane(mask, [&](int lane) {
    const LaneMask group = words(b)[lane] & mask;
    LaneMask same = 0;
    for_each_lane(group, [&](int other) {
      const bool equal = words(a)[other] == words(a)[lane] && words(c)[other] == words(c)[lane];
      same |= equal ? kLaneBit[other] : 0;
    });
    static_cast<U32*>(d)[lane] = all != 0 && same != group ? 0 : same;
  });
}

void decode_match(Statement& s) {
  s.take_one({"sync"});
  const U32 all = s.take_one({"any", "all"});
  const Type type = s.take_type(kB32 | kB64);
  const Value value = s.source(1, type);
  const Value members = s.source(2, kB32);
  const Sources x = {unpack(s.code, value, 32, 0), members,
                     type == kB64 ? unpack(s.code, value, 32, 1) : s.code.constant(0)};
  const Value result = collective(s.code, match, members, x, all);
  set_with_predicate(s, result, [&] { return is_nonzero(s.code, result); });
}

// Minima and maxima are of values with c flipped, which for signed ones is the sign bit.
void reduce(void* d, const void* a, const void* b, const void* c, LaneMask mask, U32 operation) {
  for_each_group(d, b, mask, [&](LaneMask group) {
    if (group == 0) return U32{0};
    const U32 flip = words(c)[first_lane(group)];
    U32 total = words(a)[first_lane(group)];
    for_each_lane(group & (group - 1), [&](int lane) {
      const U32 x = words(a)[lane];
      const bool less = (x ^ flip) < (total ^ flip);
      const std::array results = {total + x, less ? x : total, less ? total : x,
                                  total & x, total | x,        total ^ x};
      total = results[operation];
    });
    return total;
  });
}

void decode_reduce(Statement& s) {
  s.take_one({"sync"});
  const U32 operation = s.take_one({"add", "min", "max", "and", "or", "xor"});
  const Type type = s.take_type(operation < 3 ? kU32 | kS32 : kB32);
  const Sources x = {s.source(1, type), s.source(2, kB32),
                     s.code.constant(type == kS32 ? 1U << 31 : 0)};
  const Value total = collective(s.code, reduce, x[1], x, operation);
  s.code.last().flags = kReduces;
  s.set_result(prone_to(kWrongShuffleLane, s.code, total));
}

void active_lanes(void* d, const void*, const void*, const void*, LaneMask mask, U32) {
  static_cast<Lanes<U32>*>(d)->fill(mask);
}

void decode_active_mask(Statement& s) {
  s.take_type(kB32);
  s.set_result(s.code.compute({active_lanes}));
}

void decode_elect(Statement& s) {
  s.take_one({"sync"});
  const Value members = s.source(1, kB32);
  const Value present = collective(s.code, ballot, members, {s.code.constant(kAllLanes), members});
  const Value leader = s.code.compute(per_lane<U32>([](U32 a) { return first_lane(a); }), present);
  set_with_predicate(s, leader, [&] {
    return s.code.compute(per_lane<U32, LaneId>([](U32 a, LaneId lane) { return a == lane.value; }),
                          leader);
  });
}

void decode_barrier(Statement& s) {
  Builder& code = s.code;
  if (s.take("warp")) {
    s.take_one({"sync"});
    code.emit({.op = Op::kCollective, .members = s.source(0, kB32).operand});
    return;
  }
  s.take("cta");
  const U32 kind = s.take_one({"sync", "arrive", "red"});
  const std::size_t first = kind == 2 ? 1 : 0;
  const bool has_count = kind == 1 || s.size() > 2 * first + 1;
  Instruction barrier{.op = Op::kBarrier, .a = s.source(first, kU32).operand};
  barrier.b = (has_count ? s.source(first + 1, kU32) : code.constant(0)).operand;
  if (s.opcode() == "bar" || s.take("aligned")) barrier.flags |= kAligned;
  if (kind == 1) barrier.flags |= kArriveOnly;
  if (kind != 2) return static_cast<void>(code.emit(barrier));

  const U32 operation = s.take_one({"popc", "or", "and"});
  s.take_type(operation == 0 ? kU32 : kPred);
  const Value vote = s.source(has_count ? 3 : 2, kPred);
  barrier.c = (operation == 2 ? negate_predicate(code, vote) : vote).operand;
  barrier.flags |= kReduces;
  Value result = code.produce(barrier, Storage::k32);
  if (operation != 0) result = is_nonzero(code, result);
  s.set_result(operation == 2 ? negate_predicate(code, result) : result);
}

void decode_matrix_multiply(Statement& s) {
  for (const std::string_view modifier : {"sync", "aligned", "row", "col"}) s.take_one({modifier});
  const U32 depth = 4 << s.take_one({"m16n8k4", "m16n8k8", "m16n8k16"});
  const Type sum = s.take_type(kF16 | kF32);
  const Type factor = s.take_type(sum == kF16 ? kF16 : kF16 | kBf16 | kTf32);
  s.take_type(factor);
  s.take_type(sum);
  if (depth == (factor == kTf32 ? 16 : 4)) s.fail("the shape does not exist for this type");
  if (depth == 16) s.require_sm(80);
  const MatrixShape shape{.depth = static_cast<std::uint16_t>(depth),
                          .factor = factor == kTf32  ? MatrixShape::kTf32
                                    : factor == kF16 ? MatrixShape::kF16
                                                     : MatrixShape::kBf16,
                          .half_sums = sum == kF16};
  converge_warp(s.code);
  std::vector<Value> registers;
  const std::array counts = shape.register_counts();
  for (std::size_t matrix = 0; matrix < counts.size(); ++matrix) {
    const std::span<const Argument> parts = s.parts(s[matrix]);
    if (parts.size() != counts[matrix]) s.fail("a fragment has the wrong number of registers");
    for (const Argument& part : parts) {
      const bool is_sum = matrix == 3 && sum == kF32;
      registers.push_back(matrix == 0 ? s.target(part, Storage::k32)
                                      : s.source(part, is_sum ? kF32 : kB32));
      if (registers.back().storage != Storage::k32)
        s.fail("a result's register has the wrong size");
    }
  }
  s.code.emit_with_list({.op = Op::kMatrixMultiply, .mode = std::bit_cast<U32>(shape)}, registers);
}

constexpr Opcode kOpcodes[] = {
    {"shfl", decode_shuffle},     {"vote", decode_vote},       {"match", decode_match, 70},
    {"redux", decode_reduce, 80}, {"elect", decode_elect, 90}, {"activemask", decode_active_mask},
    {"bar", decode_barrier},      {"barrier", decode_barrier}, {"mma", decode_matrix_multiply, 75},
};

}  // namespace

std::span<const Opcode> warp_opcodes() { return kOpcodes; }

Value shuffle_from(Builder& code, Value word, Value source_lane) {
  return collective(code, tuned<shuffle>(), code.constant(kAllLanes),
                    {word, source_lane, code.constant(kWarpSize - 1)}, kIndex);
}

void converge_warp(Builder& code) {
  code.emit({.op = Op::kCollective, .members = code.constant(kAllLanes).operand});
}

}  // namespace lockstep::ptx
