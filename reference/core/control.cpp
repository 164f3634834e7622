#include <algorithm>
#include <numeric>

#include "reference/core/families.h"
#include "reference/execution.h"
#include "reference/indexing.h"

namespace lockstep::reference {
namespace {

Value scalar(DType dtype, std::int64_t element) {
  return Value::of_integers(dtype, {}, {&element, 1});
}

// A scan output: one slice from each trip, joined along a new first axis.
class Stack {
 public:
  explicit Stack(DType dtype) : elements_(dtype, {0}) {}

  void push(const Value& slice) {
    if (slice.shape_is_free()) shape_is_free_ = true;
    if (shape_is_free_) return;
    if (count_ == 0) slice_shape_ = slice.shape();
    if (slice.shape() != slice_shape_) {
      throw InputError(fmt::format("a scan output changes shape from {} to {}",
                                   format_shape(slice_shape_), format_shape(slice.shape())));
    }
    const std::int64_t used = count_ * slice.size();
    if (used + slice.size() > elements_.size()) {
      Value larger = Value::uninitialized(slice.dtype(), {2 * used + slice.size()});
      larger.copy(0, elements_, 0, used);
      elements_ = std::move(larger);
    }
    elements_.copy(used, slice, 0, slice.size());
    ++count_;
  }

  // With no trip, the shape that a slice would have had, if that can be known.
  void set_unvisited(const Value* slice) {
    shape_is_free_ = slice == nullptr || slice->shape_is_free();
    if (slice != nullptr) slice_shape_ = slice->shape();
  }

  // The trips run along `axis` of the result.
  Value joined(std::int64_t axis = 0, bool is_reversed = false) const {
    Shape shape = slice_shape_;
    Shape strides = row_major_strides(shape);
    const std::int64_t step = element_count(shape);
    const std::size_t position = shape_is_free_ ? 0 : normalize_axis(axis, shape.size() + 1);
    shape.insert(shape.begin() + position, count_);
    strides.insert(strides.begin() + position, is_reversed ? -step : step);
    Value result = strided(elements_, shape, strides, is_reversed ? (count_ - 1) * step : 0);
    if (shape_is_free_) result.set_shape_free();
    return result;
  }

 private:
  Value elements_;
  Shape slice_shape_;
  std::int64_t count_ = 0;
  bool shape_is_free_ = false;
};

// What Loop and Scan share: from `first` on, a body's outputs are the carried values and then a
// slice of each scan output.
class Recurrence {
 public:
  Recurrence(const Body& body, std::size_t first, std::vector<Value> initial)
      : carried(std::move(initial)), first_(first) {
    const std::vector<DType>& types = body.graph().output_types;
    require(types.size() >= first + carried.size(), "the body has too few outputs");
    for (std::size_t i = first + carried.size(); i < types.size(); ++i) {
      stacks.emplace_back(types[i]);
    }
  }

  void absorb(std::vector<Value> outputs) {
    std::move(outputs.begin() + first_, outputs.begin() + first_slice(), carried.begin());
    for (std::size_t i = 0; i < stacks.size(); ++i) stacks[i].push(outputs[first_slice() + i]);
  }

  // For when there was no trip.
  void learn_shapes(const Body& body, std::vector<Value> inputs) {
    if (stacks.empty()) return;
    const std::vector<Value> outputs = body.rehearse(std::move(inputs));
    for (std::size_t i = 0; i < stacks.size(); ++i) {
      stacks[i].set_unvisited(outputs.empty() ? nullptr : &outputs[first_slice() + i]);
    }
  }

  std::vector<Value> carried;
  std::vector<Stack> stacks;

 private:
  std::size_t first_slice() const { return first_ + carried.size(); }

  std::size_t first_;
};

std::vector<Value> operands_between(const Call& call, std::size_t begin, std::size_t end) {
  std::vector<Value> operands;
  for (std::size_t i = begin; i < end; ++i) operands.push_back(call.input(i));
  return operands;
}

void branch(Call& call) {
  const Body taken(call, call.integer(0) != 0 ? "then_branch" : "else_branch");
  for (Value& output : taken.run({})) call.output(std::move(output));
}

void loop(Call& call) {
  const Body body(call, "body");
  const std::int64_t most_trips = call.has_input(0) ? call.integer(0) : INT64_MAX;
  // With no condition operand, the one that the body gives is ignored.
  const bool has_condition = call.has_input(1);
  bool goes_on = !has_condition || call.integer(1) != 0;
  Value condition = has_condition ? call.input(1) : scalar(DType::Bool, 1);
  Recurrence state(body, 1, operands_between(call, 2, call.input_count()));
  const auto body_inputs = [&](std::int64_t trip) {
    std::vector<Value> inputs;
    inputs.reserve(2 + state.carried.size());
    inputs.push_back(scalar(DType::I64, trip));
    inputs.push_back(condition);
    inputs.insert(inputs.end(), state.carried.begin(), state.carried.end());
    return inputs;
  };

  std::int64_t trip = 0;
  for (; trip < most_trips && goes_on; ++trip) {
    std::vector<Value> outputs = body.run_trip(body_inputs(trip));
    condition = std::move(outputs[0]);
    state.absorb(std::move(outputs));
    if (!has_condition || trip + 1 == most_trips) continue;
    if (condition.any_free() || condition.shape_is_free()) {
      body.steer_by_free();
      goes_on = false;
      continue;
    }
    require(condition.size() == 1, "the condition must have one element, not {}", condition.size());
    goes_on = condition.integers()[0] != 0;
  }
  if (trip == 0) state.learn_shapes(body, body_inputs(0));
  for (Value& value : state.carried) call.output(std::move(value));
  for (const Stack& stack : state.stacks) {
    Value slices = stack.joined();
    if (slices.rank() > 1 && slices.dim(0) == 0) slices.set_unvisited();
    call.output(std::move(slices));
  }
}

// The elements at one index of an axis, without that axis. Zeros if the axis is empty.
Value slice_at(const Value& x, std::size_t axis, std::int64_t index) {
  Shape shape = x.shape();
  Shape strides = row_major_strides(shape);
  const std::int64_t offset = index * strides[axis];
  shape.erase(shape.begin() + axis);
  strides.erase(strides.begin() + axis);
  return x.shape()[axis] == 0 ? Value(x.dtype(), shape) : strided(x, shape, strides, offset);
}

// An attribute with one entry for each of `count` things, and zeros by default.
std::vector<std::int64_t> one_each(const Call& call, const char* name, std::size_t count) {
  std::vector<std::int64_t> entries = call.node.integers_or(name, Shape(count, 0));
  require(entries.size() == count, "{} needs {} entries, not {}", name, count, entries.size());
  return entries;
}

struct Sequences {
  std::vector<Value> values;
  std::vector<std::int64_t> axes;
  std::vector<std::int64_t> directions;
};

// Runs the body over the first `length` slices of each sequence.
Recurrence scan_slices(const Body& body, std::vector<Value> initial, const Sequences& sequences,
                       std::int64_t length) {
  Recurrence state(body, 0, std::move(initial));
  const auto body_inputs = [&](std::int64_t step) {
    std::vector<Value> inputs = state.carried;
    for (std::size_t i = 0; i < sequences.values.size(); ++i) {
      const Value& x = sequences.values[i];
      const bool is_reversed = sequences.directions[i] != 0 && length > 0;
      inputs.push_back(slice_at(x, normalize_axis(sequences.axes[i], x.rank()),
                                is_reversed ? length - 1 - step : step));
    }
    return inputs;
  };
  for (std::int64_t step = 0; step < length; ++step) state.absorb(body.run_trip(body_inputs(step)));
  if (length == 0) state.learn_shapes(body, body_inputs(0));
  return state;
}

std::int64_t common_length(const Sequences& sequences) {
  const std::int64_t length = sequences.values[0].dim(sequences.axes[0]);
  for (std::size_t i = 0; i < sequences.values.size(); ++i) {
    const std::int64_t other = sequences.values[i].dim(sequences.axes[i]);
    require(other == length, "scan inputs have lengths {} and {}", length, other);
  }
  return length;
}

// Rows past a short sequence's end are undefined.
Value padded_to(const Value& x, std::int64_t length) {
  Shape shape = x.shape();
  shape[0] = length;
  Value result(x.dtype(), shape);
  result.set_all_free();
  result.copy(0, x, 0, x.size());
  if (x.shape_is_free()) result.set_shape_free();
  return result;
}

// Opset 8 scans each entry of a batch by itself, and takes their lengths first.
void scan_batches(Call& call, const Body& body, std::size_t first_sequence) {
  const std::vector<Value> operands = operands_between(call, 1, call.input_count());
  const std::size_t count = call.input_count() - first_sequence;
  const std::int64_t batch = operands[0].dim(0);
  const std::int64_t longest = common_length(
      {operands_between(call, first_sequence, call.input_count()), Shape(count, 1), {}});
  for (const Value& x : operands) require(x.dim(0) == batch, "the operands' batch sizes differ");
  const Shape lengths = call.has_input(0) ? call.integers(0) : Shape{};
  require(!call.has_input(0) || std::ssize(lengths) == batch, "sequence_lens needs {} entries",
          batch);

  std::vector<Stack> results(body.graph().output_types.begin(), body.graph().output_types.end());
  for (std::int64_t entry = 0; entry < batch; ++entry) {
    std::vector<Value> initial;
    Sequences sequences{{}, Shape(count, 0), one_each(call, "directions", count)};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      (i + 1 < first_sequence ? initial : sequences.values)
          .push_back(slice_at(operands[i], 0, entry));
    }
    const std::int64_t length = lengths.empty() ? longest : lengths[entry];
    require(length >= 0 && length <= longest, "length {} is not in [0, {}]", length, longest);
    const Recurrence state = scan_slices(body, std::move(initial), sequences, length);
    auto result = results.begin();
    for (const Value& value : state.carried) (result++)->push(value);
    for (const Stack& stack : state.stacks) (result++)->push(padded_to(stack.joined(), longest));
  }
  for (Stack& result : results) {
    if (batch == 0) result.set_unvisited(nullptr);
    call.output(result.joined());
  }
}

void scan(Call& call) {
  const Body body(call, "body");
  const bool is_batched = call.node.version < 9;
  const std::int64_t count = call.node.integer("num_scan_inputs");
  const auto available = static_cast<std::int64_t>(call.input_count()) - is_batched;
  require(count >= 1 && count <= available, "num_scan_inputs must be in [1, {}]", available);
  const std::size_t first_sequence = call.input_count() - count;
  if (is_batched) return scan_batches(call, body, first_sequence);

  const Sequences sequences{operands_between(call, first_sequence, call.input_count()),
                            one_each(call, "scan_input_axes", count),
                            one_each(call, "scan_input_directions", count)};
  Recurrence state = scan_slices(body, operands_between(call, 0, first_sequence), sequences,
                                 common_length(sequences));
  const Shape axes = one_each(call, "scan_output_axes", state.stacks.size());
  const Shape directions = one_each(call, "scan_output_directions", state.stacks.size());
  for (Value& value : state.carried) call.output(std::move(value));
  for (std::size_t i = 0; i < state.stacks.size(); ++i) {
    call.output(state.stacks[i].joined(axes[i], directions[i] != 0));
  }
}

}  // namespace

void add_control_operators(Registry& registry) {
  registry.add("If", branch, Flow::Moves);
  registry.add("Loop", loop, Flow::Moves);
  registry.add("Scan", scan, Flow::Moves);
}

}  // namespace lockstep::reference
