#include "executors/cuda/codegen/points.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <stdexcept>

#include "executors/cuda/codegen/scalars.h"

namespace lockstep::cuda {
namespace {

using plan::Access;
using plan::Instruction;
using plan::ScalarOp;
using Kind = Instruction::Kind;

std::int64_t magnitude_of(const Access& access, const Shape& domain) {
  std::int64_t total = std::abs(access.offset);
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    total += std::abs(access.strides[axis]) * domain[axis];
  }
  return total;
}

// Whether the copies of an access for a bundle of rows make up one aligned pack.
bool is_bundled_pack(const Access& first, const Access& second, std::int64_t bundle) {
  const auto is_even = [&](std::int64_t step) { return step % bundle == 0; };
  return second.offset == first.offset + 1 && is_even(first.offset) &&
         std::ranges::all_of(first.strides, is_even);
}

// Which member of its pack holds the element of a bundle's copy number `copy`.
std::string member_for(const PackWork& work, std::int64_t copy) {
  return work.bundle == 1 ? ".at[j]" : fmt::format(".at[{}]", copy);
}

}  // namespace

bool keeps_packs_aligned(const Access& access, std::int64_t width) {
  const auto is_uneven = [&](std::int64_t step) { return step % width != 0; };
  return !is_uneven(access.offset) && std::ranges::count_if(access.strides, is_uneven) == 1;
}

std::string conjunction(std::string_view left, std::string_view right) {
  return fmt::format("{}{}{}", left, left.empty() || right.empty() ? "" : " && ", right);
}

std::string guarded(std::string_view guard, std::string_view statement) {
  return guard.empty() ? std::string(statement) : fmt::format("if ({}) {}", guard, statement);
}

std::string affine_terms(KernelSource& source, std::span<const std::int64_t> shape,
                         std::span<const std::int64_t> strides, std::string_view position) {
  std::string terms;
  std::int64_t divisor = 1;
  for (std::size_t axis = shape.size(); axis > 0;) {
    // Axes that continue one another need one division between them.
    const std::int64_t stride = strides[--axis];
    std::int64_t size = shape[axis];
    while (axis > 0 && (shape[axis - 1] == 1 || strides[axis - 1] == stride * size)) {
      size *= shape[--axis];
    }
    if (stride != 0) {
      terms.insert(0, fmt::format(" + I({}{}{}){}", position,
                                  divisor == 1 ? "" : fmt::format(" / {}", divisor),
                                  axis == 0 ? "" : fmt::format(" % {}", size),
                                  stride == 1 ? "" : fmt::format(" * {}", stride)));
    }
    divisor *= size;
  }
  source.indexes_up_to(divisor);
  return terms;
}

PointWriter::PointWriter(KernelSource& source, const plan::Kernel& kernel, std::size_t row_rank,
                         char prefix)
    : source_(source), kernel_(kernel), row_rank_(row_rank), prefix_(prefix) {
  for (const Instruction& one : kernel.instructions) {
    bool bits = is_half(one.dtype);
    if (bits && one.kind == Kind::Map && one.op == ScalarOp::Select) {
      bits = holds_bits_[one.operands[1]] && holds_bits_[one.operands[2]];
    } else if (bits && one.kind == Kind::Map) {
      bits = one.op == ScalarOp::Cast || one.op == ScalarOp::Bitcast ||
             uses_bf16_arithmetic(static_cast<InstructionId>(holds_bits_.size()));
    }
    holds_bits_.push_back(bits);
  }
}

// A value that is stored is rounded anyway, so one bf16 instruction loses nothing.
bool PointWriter::uses_bf16_arithmetic(InstructionId id) const {
  const Instruction& map = instruction(id);
  return map.dtype == DType::BF16 && map.op >= ScalarOp::Add && map.op <= ScalarOp::Mul &&
         holds_bits_[map.operands[0]] && holds_bits_[map.operands[1]] &&
         std::ranges::count(kernel_.stores, id, &plan::Store::value) > 0 &&
         source_.module().passes(kBf16Arithmetic);
}

const Instruction& PointWriter::instruction(InstructionId id) const {
  return kernel_.instructions[static_cast<std::size_t>(id)];
}

std::string PointWriter::variable(InstructionId id) const {
  return fmt::format("{}{}", prefix_, id);
}

std::string_view PointWriter::variable_type(InstructionId id) const {
  return holds_bits_[id] ? "u16" : computed_type(instruction(id).dtype);
}

std::string PointWriter::computed(InstructionId id) {
  return holds_bits_[id] ? widen(source_.module(), instruction(id).dtype, variable(id))
                         : variable(id);
}

std::string PointWriter::rounded(InstructionId id) {
  return holds_bits_[id] ? variable(id)
                         : narrow(source_.module(), instruction(id).dtype, variable(id));
}

bool PointWriter::is_linear(const Access& access) const {
  for (std::size_t axis = row_rank_ + 1; axis < kernel_.domain.size(); ++axis) {
    if (access.strides[axis - 1] != access.strides[axis] * kernel_.domain[axis]) return false;
  }
  return true;
}

bool PointWriter::can_pack(const Access& access, std::int64_t width) const {
  const std::size_t rank = kernel_.domain.size();
  if (width == 1 || rank == row_rank_ || access.strides.back() != 1) return false;
  const bool linear = is_linear(access);
  if (!linear && kernel_.domain.back() % width != 0) return false;
  for (std::size_t axis = 0; axis < (linear ? row_rank_ : rank - 1); ++axis) {
    if (access.strides[axis] % width != 0) return false;
  }
  return access.offset % width == 0;
}

// Each pack must lie wholly inside the load's bounds, or wholly outside.
bool PointWriter::can_pack(const Instruction& load, std::int64_t width) const {
  return load.kind == Kind::Load && can_pack(load.access, width) &&
         std::ranges::all_of(load.bounds, [&](const plan::Bound& bound) {
           const Access& coordinate = bound.coordinate;
           const auto is_even = [&](std::int64_t step) { return step % width == 0; };
           return is_even(kernel_.domain.back()) &&
                  (coordinate.strides.back() == 0 ||
                   (can_pack(coordinate, width) && is_even(bound.extent)));
         });
}

bool PointWriter::can_pack_load(InstructionId id, const PackWork& work) const {
  const Instruction& load = instruction(id);
  if (work.given.contains(id)) return false;
  if (work.bundle == 1) return can_pack(load, work.width);
  return load.kind == Kind::Load && load.bounds.empty() && id % work.bundle == 0 &&
         is_bundled_pack(load.access, instruction(id + 1).access, work.bundle);
}

std::int64_t PointWriter::best_width() const {
  if (element_count(kernel_.domain) < kFewestStreamedPoints) return 1;
  std::int64_t width = 0;
  const auto consider = [&](const auto& transfer, BufferId buffer) {
    const std::int64_t own = kPackBytes / width_of(source_.module().buffer(buffer).dtype);
    if (can_pack(transfer, own) && (width == 0 || own < width)) width = own;
  };
  for (const Instruction& one : kernel_.instructions) {
    if (one.kind == Kind::Load) consider(one, one.buffer);
  }
  for (const plan::Store& store : kernel_.stores) consider(store.access, store.buffer);
  // Narrow data that feeds wide arithmetic would need too many registers.
  for (const Instruction& one : kernel_.instructions) {
    width = std::min(width, 2 * kPackBytes / width_of(one.dtype));
  }
  return std::max<std::int64_t>(width, 1);
}

PackWork PointWriter::whole_kernel(std::int64_t width) const {
  PackWork work{.width = width, .instructions = std::vector<InstructionId>(holds_bits_.size())};
  std::iota(work.instructions.begin(), work.instructions.end(), 0);
  for (const plan::Store& store : kernel_.stores) work.stores.push_back(&store);
  return work;
}

std::string PointWriter::position(const Access& access, At at) {
  source_.indexes_up_to(magnitude_of(access, kernel_.domain));
  const std::span<const std::int64_t> shape = kernel_.domain;
  const std::span<const std::int64_t> strides = access.strides;
  std::string terms =
      affine_terms(source_, shape.first(row_rank_), strides.first(row_rank_), "row");
  if (at != At::Row && shape.size() > row_rank_) {
    const bool steps = at == At::EachPoint && width_ > 1;
    const bool steps_evenly = is_linear(access) || shape.back() % width_ == 0;
    terms += affine_terms(source_, shape.subspan(row_rank_), strides.subspan(row_rank_),
                          steps && !steps_evenly ? "(i + j)" : "i");
    if (steps && steps_evenly && strides.back() != 0) {
      terms += strides.back() == 1 ? " + j" : fmt::format(" + j * I({})", strides.back());
    }
  }
  if (access.offset != 0 || terms.empty()) return fmt::format("I({}){}", access.offset, terms);
  return terms.substr(std::string_view(" + ").size());
}

std::string PointWriter::inside(const std::vector<plan::Bound>& bounds, At at,
                                std::string_view guard) {
  std::string test(guard);
  for (const plan::Bound& bound : bounds) {
    source_.indexes_up_to(bound.extent);
    test =
        conjunction(test, fmt::format("U({}) < {}", position(bound.coordinate, at), bound.extent));
  }
  return test;
}

std::string PointWriter::map_expression(InstructionId id) {
  ModuleSource& module = source_.module();
  const Instruction& map = instruction(id);
  const auto& [first, second, third] = map.operands;
  const DType operand_type = instruction(map.operands[arity(map.op) - 1]).dtype;
  const auto as_stored = [&](InstructionId operand) {
    return is_half(operand_type) ? widen(module, operand_type, rounded(operand))
                                 : variable(operand);
  };
  if (map.op == ScalarOp::Cast) return cast(module, operand_type, map.dtype, as_stored(first));
  // Unrounded, a value would differ from a copy of itself that was cast or stored.
  if (is_comparison(map.op)) {
    return cuda::apply(module, map.op, operand_type, as_stored(first), as_stored(second));
  }
  if (map.op == ScalarOp::Bitcast) return bitcast(module, operand_type, map.dtype, rounded(first));
  if (holds_bits_[id] && map.op != ScalarOp::Select) {
    return apply_in_bf16(module, map.op, variable(first), variable(second));
  }
  std::vector<std::string> operands;
  for (const InstructionId operand : std::span(map.operands).first(arity(map.op))) {
    operands.push_back(holds_bits_[id] ? variable(operand) : computed(operand));
  }
  return cuda::apply(module, map.op, operand_type, operands);
}

std::string PointWriter::read(const Instruction& load, At at, std::string_view guard) {
  std::string where;
  if (load.kind == Kind::Take) {
    where = fmt::format("{0} < 0 ? 0 : {0} < {1} ? {0} : {1}", variable(load.operands[0]),
                        source_.module().buffer(load.buffer).size - 1);
  } else {
    where = position(load.access, at);
  }
  const std::string element = fmt::format("{}[{}]", source_.reads(load.buffer), where);
  const std::string test = inside(load.bounds, at, guard);
  return test.empty() ? element : fmt::format("{} ? {} : 0", test, element);
}

std::string PointWriter::expression(InstructionId id, At at, std::string_view guard) {
  const Instruction& one = instruction(id);
  switch (one.kind) {
    case Kind::Literal:
      return literal(one.dtype, one.bits);
    case Kind::Load:
    case Kind::Take:
      return read(one, at, guard);
    case Kind::Index:
      return position(one.access, at);
    case Kind::Inside:
      return one.bounds.empty() ? "true" : inside(one.bounds, at, "");
    case Kind::Map:
      return map_expression(id);
    case Kind::Reduce:
    case Kind::Product:
      break;
  }
  throw std::logic_error("a reduction or product was not supplied to its kernel");
}

void PointWriter::define(InstructionId id, std::string_view value) {
  source_.line("const {} {} = {};", variable_type(id), variable(id), value);
}

void PointWriter::write_store(const plan::Store& store, At at, std::string_view guard) {
  const std::string pointer = source_.writes(store.buffer);
  source_.text(guarded(guard, fmt::format("{}[{}] = {};", pointer, position(store.access, at),
                                          rounded(store.value))));
  source_.stored(store.buffer, variable(store.value));
}

void PointWriter::write_row_value(InstructionId id, std::string_view guard) {
  define(id, expression(id, At::Row, guard));
}

void PointWriter::write_row_store(const plan::Store& store) { write_store(store, At::Row, ""); }

// A tail and a misaligned binding both go element by element.
void PointWriter::write_transfers(const std::vector<Transfer>& transfers, bool are_stores,
                                  const PackWork& work) {
  if (transfers.empty()) return;
  const std::int64_t width = work.width * work.bundle;
  Code whole;
  Code apart;
  std::vector<BufferId> buffers;
  for (const auto& [pack, buffer, access, guard] : transfers) {
    buffers.push_back(buffer);
    const std::string pointer = are_stores ? source_.writes(buffer) : source_.reads(buffer);
    const std::string first = position(*access, At::FirstPoint);
    const std::string all = fmt::format("*(decltype({})*)&{}[{}]", pack, pointer, first);
    // Spelled so, the elements share one address register.
    const std::string one = fmt::format("(&{}[{}])[j]", pointer, first);
    const std::string element = pack + ".at[j]";
    whole.line("{}{} = {};", guarded(guard, ""), are_stores ? all : pack, are_stores ? pack : all);
    apart.line("{}{} = {};", guarded(guard, ""), are_stores ? one : element,
               are_stores ? element : one);
  }
  const std::string aligned = source_.are_aligned(buffers);
  const std::string test =
      conjunction(aligned == "true" ? "" : aligned,
                  work.may_be_partial ? fmt::format("count >= {}", width) : "");
  if (test.empty()) return source_.text(whole.indented());
  source_.line("if ({}) {{\n{}}} else {{", test, whole.indented());
  source_.line("#pragma unroll\nfor (int j = 0; j < {}; ++j) {}{{\n{}}}\n}}", width,
               work.may_be_partial ? "if (j < count) " : "", apart.indented());
}

PointWriter::Transfer PointWriter::declare_pack(std::string name, BufferId buffer,
                                                const Access& access, const PackWork& work) {
  const std::string_view element = stored_type(source_.module().buffer(buffer).dtype);
  source_.line("{} {} = {{}};", pack_type(source_.module(), element, work.width * work.bundle),
               name);
  return {std::move(name), buffer, &access};
}

// The loads that move in packs become given values.
std::vector<PointWriter::Transfer> PointWriter::pack_loads(PackWork& work) {
  std::vector<Transfer> loads;
  for (const InstructionId id : work.instructions) {
    if (!can_pack_load(id, work)) continue;
    const Instruction& load = instruction(id);
    loads.push_back(declare_pack("in_" + variable(id), load.buffer, load.access, work));
    loads.back().guard = inside(load.bounds, At::FirstPoint, "");
    for (InstructionId copy = 0; copy < work.bundle; ++copy) {
      work.given[id + copy] = loads.back().pack + member_for(work, copy);
    }
  }
  return loads;
}

// The stores that move in packs leave the work, and `packing` gets the statements that fill those.
std::vector<PointWriter::Transfer> PointWriter::pack_stores(PackWork& work,
                                                            std::vector<std::string>& packing) {
  std::vector<Transfer> stores;
  const std::vector<const plan::Store*> all = std::exchange(work.stores, {});
  for (auto copies = all.begin(); copies != all.end(); copies += work.bundle) {
    const plan::Store& first = **copies;
    if (work.bundle == 1 ? !can_pack(first.access, work.width)
                         : !is_bundled_pack(first.access, copies[1]->access, work.bundle)) {
      work.stores.insert(work.stores.end(), copies, copies + work.bundle);
      continue;
    }
    stores.push_back(
        declare_pack(fmt::format("out{}", stores.size()), first.buffer, first.access, work));
    for (std::int64_t copy = 0; copy < work.bundle; ++copy) {
      packing.push_back(fmt::format("{}{} = {};", stores.back().pack, member_for(work, copy),
                                    rounded(copies[copy]->value)));
    }
  }
  return stores;
}

void PointWriter::write_pack(PackWork work) {
  width_ = work.width;
  const std::string_view guard = work.may_be_partial ? "j < count" : "";
  std::vector<std::string> packing;
  const std::vector<Transfer> loads = pack_loads(work);
  const std::vector<Transfer> stores = pack_stores(work, packing);

  write_transfers(loads, false, work);
  source_.open_unrolled("j", width_);
  for (const auto& [id, value] : work.given) define(id, value);
  for (const InstructionId id : work.instructions) {
    if (!work.given.contains(id)) define(id, expression(id, At::EachPoint, guard));
  }
  for (const std::string& statement : work.statements) source_.text(guarded(guard, statement));
  for (const std::string& statement : packing) source_.text(statement);
  for (const plan::Store* store : work.stores) write_store(*store, At::EachPoint, guard);
  source_.text("}");
  write_transfers(stores, true, work);
}

void write_epilogue(KernelSource& source, const plan::Kernel& epilogue, std::int64_t width,
                    const std::string& product) {
  PointWriter writer(source, epilogue, 0, 'e');
  PackWork work = writer.whole_kernel(width);
  for (const InstructionId id : work.instructions) {
    if (writer.instruction(id).kind == Kind::Product) work.given[id] = product;
  }
  writer.write_pack(work);
}

}  // namespace lockstep::cuda
