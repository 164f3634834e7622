// Loads, stores, atomics and address conversions.

#include <algorithm>
#include <functional>

#include "conformance/virtual_gpu/ptx/decode.h"

namespace lockstep::ptx {
namespace {

constexpr TypeSet kStoredTypes = kScalarTypes | kByteTypes;
constexpr U32 kMaxElements = 8;

Space take_space(Statement& s) {
  if (s.take_any({"global", "const"})) return Space::kGlobal;
  if (s.take_any({"shared", "shared::cta"})) return Space::kShared;
  if (s.take("local")) return Space::kLocal;
  if (s.take_any({"param", "param::entry", "param::func"})) return Space::kParameter;
  return Space::kGeneric;
}

void take_scope(Statement& s) { s.take_any({"cta", "gpu", "sys"}); }

// Cache hints change nothing here. A cache policy is one more operand, at `position`.
void take_hints(Statement& s, std::size_t position) {
  s.take_any({"nc"});
  s.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  if (s.has("L2::cache_hint") || s.has("L2::256B")) s.require_sm(80);
  if (s.take("L2::cache_hint")) s.source(position, kB64);
  s.take_all_starting("L1::");
  s.take_all_starting("L2::");
}

struct Ordering {
  bool strong = false;
  bool fences = false;
};

Ordering take_ordering(Statement& s) {
  take_scope(s);
  if (s.take_any({"acquire", "release", "acq_rel"})) return {true, true};
  return {s.take_any({"weak", "volatile", "relaxed"}).value_or(0) != 0, false};
}

U32 take_element_count(Statement& s, Type type) {
  const std::optional<U32> vector = s.take_any({"v2", "v4", "v8"});
  const U32 count = vector ? 2 << *vector : 1;
  if (count * bit_count(type) > 256) s.fail("the vector is too wide");
  if (count * bit_count(type) == 256) s.require_sm(100);
  return count;
}

std::span<const Argument> elements(Statement& s, std::size_t index, U32 count) {
  const std::span<const Argument> parts = s.parts(s[index]);
  if (parts.size() != count) s.fail("the operand has the wrong number of elements");
  return parts;
}

std::optional<Space> space_holding(const Program& program, Symbol symbol) {
  if (symbol.kind == Symbol::kVariable) return program.variables[symbol.index].space;
  if (symbol.kind == Symbol::kFrameSlot) return Space::kLocal;
  if (symbol.kind == Symbol::kKernelParameter) return Space::kParameter;
  return std::nullopt;
}

// An access of `type` at [operand]. Only global and generic addresses have 64 bits.
Instruction locate(Statement& s, const Argument& operand, Space space, Type type) {
  if (operand.kind != Argument::kAddress) s.fail("expected an address in brackets");
  Builder& code = s.code;
  const Argument base{.name = operand.name};
  auto offset = static_cast<S64>(operand.literal.bits);
  std::optional<Value> address;
  if (space == Space::kParameter && !code.function().is_kernel) space = Space::kLocal;
  if (!base.name.empty()) {
    const Symbol symbol = s.symbol(base);
    const std::optional<Space> home = space_holding(code.program(), symbol);
    const bool is_call_parameter = space == Space::kParameter && home == Space::kLocal;
    if (home && home != space && space != Space::kGeneric && !is_call_parameter) {
      s.fail("the variable is in another state space");
    }
    space = home.value_or(space);
    if (home && symbol.kind != Symbol::kVariable) {
      offset = static_cast<S64>(operand.literal.bits + symbol.index);
      address = code.frame_pointer();
    }
  }
  const Type address_type = space == Space::kGlobal || space == Space::kGeneric ? kU64 : kU32;
  if (!address) {
    address = base.name.empty() ? code.constant(0, storage_of(address_type))
                                : s.loose_source(base, address_type);
  }
  return {.flags = is_signed(type) ? kSignExtend : Flag{},
          .space = space,
          .size = static_cast<std::uint8_t>(bit_count(type) / 8),
          .a = address->operand,
          .immediate = offset};
}

// Whether it reads the kernel's parameters at an address known to be valid.
bool is_plain_parameter(Builder& code, const Instruction& load, U32 count) {
  if (load.space != Space::kParameter || load.a != code.constant(0).operand) return false;
  const std::size_t end = code.function().parameter_bytes();
  const auto offset = static_cast<U64>(load.immediate);
  const U32 bytes = load.size * count;
  return offset < end && offset + bytes <= end && offset % bytes == 0;
}

void decode_load(Statement& s) {
  const Type type = s.take_type(kStoredTypes);
  const Storage storage = storage_of(type);
  const Space space = take_space(s);
  const U32 count = take_element_count(s, type);
  const Ordering ordering = take_ordering(s);
  take_hints(s, 2);
  const std::span<const Argument> results = elements(s, 0, count);
  Instruction load = locate(s, s[1], space, type);
  if (is_plain_parameter(s.code, load, count)) {
    load.op = Op::kLoadParameter;
    for (const Argument& result : results) {
      s.set_loosely(result, s.code.produce(load, storage), type);
      load.immediate += load.size;
    }
    return;
  }
  std::array<Value, kMaxElements> values;
  std::array<bool, kMaxElements> direct{};
  for (U32 i = 0; i < count; ++i) {
    values[i] = s.target(results[i], storage);
    direct[i] = values[i].storage == storage;
    if (!direct[i]) values[i] = s.code.temporary(storage);
  }
  load.op = Op::kLoad;
  if (ordering.strong) load.flags |= kStrong;
  s.code.emit_with_list(load, std::span(values).first(count));
  if (ordering.fences) s.code.emit({.op = Op::kFence});
  for (U32 i = 0; i < count; ++i) {
    if (!direct[i]) s.set_loosely(results[i], values[i], type);
  }
}

void decode_store(Statement& s) {
  const Type type = s.take_type(kStoredTypes);
  if (s.has("const")) s.fail("constant memory is read-only");
  const Space space = take_space(s);
  const U32 count = take_element_count(s, type);
  const Ordering ordering = take_ordering(s);
  take_hints(s, 2);
  Instruction store = locate(s, s[0], space, type);
  std::array<Value, kMaxElements> values;
  for (U32 i = 0; i < count; ++i) values[i] = s.loose_source(elements(s, 1, count)[i], type);
  store.op = Op::kStore;
  if (ordering.strong) store.flags |= kStrong;
  if (ordering.fences) s.code.emit({.op = Op::kFence});
  s.code.emit_with_list(store, std::span(values).first(count));
}

template <class F>
Computation per_lane_integers(Type type, F f) {
  if (type == kS32) return per_lane<S32, S32>(f);
  if (type == kS64) return per_lane<S64, S64>(f);
  return bit_count(type) == 64 ? per_lane<U64, U64>(f) : per_lane<U32, U32>(f);
}

template <float (*widened)(U32), U32 (*narrowed)(float)>
Computation atomic_sum_of_halves() {
  return per_lane<U32, U32>([](U32 a, U32 b) {
    return narrowed(widened(a) + widened(b)) | narrowed(widened(a >> 16) + widened(b >> 16)) << 16;
  });
}

Computation atomic_sum(Statement& s, Type type, Space space) {
  if (is(type, kHalfTypes)) s.take_one({"noftz"});
  switch (element_of(type)) {
    case kF16:
      return atomic_sum_of_halves<from_f16, to_f16>();
    case kBf16:
      s.require_sm(90);
      return atomic_sum_of_halves<from_bf16, to_bf16>();
    case kF64:
      return per_lane<double, double>(std::plus());
    default:
      if (space == Space::kShared) return per_lane<float, float>(std::plus());
      // Only in global memory does the hardware flush subnormals.
      return per_lane<float, float>([](float a, float b) {
        return flush_subnormal(flush_subnormal(a) + flush_subnormal(b));
      });
  }
}

Computation atomic_update(Statement& s, Type type, Space space) {
  const auto of_bits = [&](auto f) {
    return bit_count(type) == 64 ? per_lane<U64, U64>(f) : per_lane<U32, U32>(f);
  };
  const U32 operation = s.take_one({"add", "and", "or", "xor", "exch", "min", "max", "inc", "dec"});
  if (is(type, kFloatTypes)) {
    if (operation != 0) s.fail("floats can only be added");
    return atomic_sum(s, type, space);
  }
  switch (operation) {
    case 0:
      return of_bits(std::plus());
    case 1:
      return of_bits(std::bit_and());
    case 2:
      return of_bits(std::bit_or());
    case 3:
      return of_bits(std::bit_xor());
    case 4:
      return of_bits([](auto /*old*/, auto b) { return b; });
    case 5:
      return per_lane_integers(type, [](auto a, auto b) { return a < b ? a : b; });
    case 6:
      return per_lane_integers(type, [](auto a, auto b) { return a > b ? a : b; });
    case 7:
      return of_bits([](auto a, auto b) { return a >= b ? 0 : a + 1; });
    default:
      return of_bits([](auto a, auto b) { return a == 0 || a > b ? b : a - 1; });
  }
}

Computation compare_and_swap(Type type) {
  const auto swap = [](auto old, auto expected, auto desired) {
    return old == expected ? desired : old;
  };
  return bit_count(type) == 64 ? per_lane<U64, U64, U64>(swap) : per_lane<U32, U32, U32>(swap);
}

void decode_atomic(Statement& s) {
  const bool returns = s.opcode() == "atom";
  const bool swaps = returns && s.take("cas");
  const Type type = s.take_type(
      swaps ? kBitTypes : kB32 | kB64 | kU32 | kS32 | kU64 | kS64 | kF32 | kF64 | kHalfTypes);
  const Space space = take_space(s);
  const U32 count = take_element_count(s, type);
  if (count > 1) s.require_sm(90);
  const Ordering ordering = take_ordering(s);
  const std::size_t first = returns ? 1 : 0;
  take_hints(s, first + 2);
  Instruction atomic = locate(s, s[first], space, type);
  atomic.op = Op::kAtomic;
  atomic.flags = kStrong;
  atomic.function = (swaps ? compare_and_swap(type) : atomic_update(s, type, space)).function;
  if (swaps) atomic.c = s.source(3, type).operand;
  if (!swaps) atomic.defects = kLostAtomicUpdate;
  if (ordering.fences) s.code.emit({.op = Op::kFence});
  std::array<Value, kMaxElements> old;
  for (U32 i = 0; i < count; ++i) {
    const Value operand = s.source(elements(s, first + 1, count)[i], type);
    atomic.b = (swaps ? extend(s.code, operand, type) : operand).operand;
    old[i] = s.code.produce(atomic, storage_of(type));
    atomic.immediate = static_cast<S64>(static_cast<U64>(atomic.immediate) + atomic.size);
  }
  for (U32 i = 0; i < count && returns; ++i) s.set(elements(s, 0, count)[i], old[i]);
  if (ordering.fences) s.code.emit({.op = Op::kFence});
}

void decode_convert_address(Statement& s) {
  const bool to_space = s.take("to");
  const Space space = take_space(s);
  if (space == Space::kGeneric) s.fail("needs a state space");
  const Value address = s.source(1, s.take_type(kU64));
  if (space == Space::kGlobal) return s.set_result(address);
  s.set_result(add(s.code, address,
                   s.code.constant(to_space ? -window(space) : window(space), Storage::k64)));
}

void decode_test_space(Statement& s) {
  if (s.has("const")) s.fail("constant memory is not told apart from global memory");
  const Space space = take_space(s);
  if (space == Space::kGeneric) s.fail("needs a state space");
  const auto is_in = [](U64 address, Mode in) { return space_of(address) == Space(in.value); };
  s.set_result(s.code.compute(per_lane<U64, Mode>(is_in), s.source(1, kU64), {}, {},
                              static_cast<U32>(space)));
}

void decode_fence(Statement& s) {
  s.take_any({"sc", "acq_rel", "acquire", "release"});
  s.take_one({"cta", "gl", "gpu", "sys"});
  s.code.emit({.op = Op::kFence});
}

// There is no cache to fill, and a prefetch never faults.
void decode_prefetch(Statement& s) {
  s.take_any({"L1", "L2"});
  take_hints(s, 1);
  locate(s, s[0], take_space(s), kB8);
}

void copy_to_shared(Builder& code, Instruction to, Instruction from,
                    std::span<const Value> values) {
  from.op = Op::kLoad;
  to.op = Op::kStore;
  code.emit_with_list(from, values);
  code.emit_with_list(to, values);
}

// The copy completes at once, so there is nothing to commit or wait for.
void decode_async_copy(Statement& s) {
  Builder& code = s.code;
  s.take_one({"async"});
  if (s.take_any({"commit_group", "wait_all"})) return;
  if (s.take("wait_group")) return static_cast<void>(s.integer(0));
  s.take_one({"shared", "shared::cta"});
  s.take_one({"global"});
  const bool has_source_size = s.size() > (s.has("L2::cache_hint") ? 4 : 3);
  take_hints(s, has_source_size ? 4 : 3);
  const U64 bytes = s.integer(2);
  if (bytes != 4 && bytes != 8 && bytes != 16) s.fail("copies 4, 8 or 16 bytes");
  Instruction to = locate(s, s[0], Space::kShared, kB32);
  Instruction from = locate(s, s[1], Space::kGlobal, kB32);
  std::vector<Value> words(bytes / 4, code.constant(0));
  std::optional<std::size_t> whole_copy;
  if (has_source_size) {
    // What lies beyond the source's size is not read, and becomes zero.
    const Value size = s.source(3, kU32);
    const Value partial = is_less(code, size, code.constant(bytes), kU32);
    const std::size_t partial_copy = code.begin_if(partial);
    to.op = Op::kStore;
    code.emit_with_list(to, words);
    for (U32 i = 0; i < bytes; ++i) {
      const std::size_t inside = code.begin_if(is_less(code, code.constant(i), size, kU32));
      const auto byte_of = [i](Instruction access) {
        access.size = 1;
        access.immediate = static_cast<S64>(static_cast<U64>(access.immediate) + i);
        return access;
      };
      copy_to_shared(code, byte_of(to), byte_of(from), std::array{code.temporary(Storage::k32)});
      code.end_if(inside);
    }
    code.end_if(partial_copy);
    whole_copy = code.begin_if(partial, true);
  }
  for (Value& word : words) word = code.temporary(Storage::k32);
  copy_to_shared(code, to, from, words);
  if (whole_copy) code.end_if(*whole_copy);
}

// Lanes 8m to 8m + 7 give the row addresses of matrix m. Each lane gets two adjacent elements of
// row lane / 4, or of that column if the matrix is transposed.
void decode_load_matrix(Statement& s) {
  Builder& code = s.code;
  for (const std::string_view modifier : {"sync", "aligned", "m8n8"}) s.take_one({modifier});
  const U32 count = 1 << s.take_one({"x1", "x2", "x4"});
  const bool transposed = s.take("trans");
  s.take_type(kB16);
  s.take_any({"shared", "shared::cta"});
  converge_warp(code);
  Instruction load = locate(s, s[1], Space::kShared, transposed ? kB16 : kB32);
  load.op = Op::kLoad;
  const Value rows = code.copy({load.a});
  const auto row_of = [](LaneId lane, Mode first) {
    return first.value % 32 + (first.value >= 32 ? lane.value % 4 * 2 : lane.value / 4);
  };
  const auto column_of = [](LaneId lane, Mode across) {
    return across.value != 0 ? lane.value / 4 * 2 : lane.value % 4 * 4;
  };
  const Value column = code.compute(per_lane<LaneId, Mode>(column_of), {}, {}, {}, transposed);
  const auto fetch = [&](U32 first_row) {
    const Value row =
        code.compute(per_lane<LaneId, Mode>(row_of), {}, {}, {}, first_row + (transposed ? 32 : 0));
    load.a = add(code, shuffle_from(code, rows, row), column).operand;
    const std::array loaded = {code.temporary(Storage::k32)};
    code.emit_with_list(load, loaded);
    return loaded[0];
  };
  for (U32 matrix = 0; matrix < count; ++matrix) {
    const Value first = fetch(8 * matrix);
    s.set(elements(s, 0, count)[matrix],
          transposed ? pack(code, first, fetch(8 * matrix + 1), 16) : first);
  }
}

constexpr Opcode kOpcodes[] = {
    {"ld", decode_load},
    {"ldu", decode_load},
    {"st", decode_store},
    {"atom", decode_atomic},
    {"red", decode_atomic},
    {"cvta", decode_convert_address},
    {"isspacep", decode_test_space},
    {"fence", decode_fence, 70},
    {"membar", decode_fence},
    {"prefetch", decode_prefetch},
    {"cp", decode_async_copy, 80},
    {"ldmatrix", decode_load_matrix, 75},
};

}  // namespace

std::span<const Opcode> memory_opcodes() { return kOpcodes; }

}  // namespace lockstep::ptx
