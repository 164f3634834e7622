#include "conformance/fuzz/recipes.h"
#include "conformance/reduce/trace.h"

namespace lockstep::fuzz {
namespace {

constexpr std::size_t kDeepest = 3;

// One number that depends on all of `value`.
const Value& summary(Builder& b, const Value& value) {
  const Value& number = is_float(value.dtype) ? value : cast(b, value, DType::F32);
  return Call(b, b.one_of({"ReduceSum", "ReduceMax"})).in(number).integer("keepdims", 0).done();
}

const Value& condition(Builder& b, const Value& about) {
  if (b.chance(0.4)) return b.fresh(DType::Bool, {});
  const Value& number = summary(b, about);
  return apply(b, b.chance(0.5) ? "Less" : "Greater",
               {&number, &b.number(number.dtype, b.one_of({0.3, 1.7, 5.3}))});
}

// A value of `like`'s type and shape, made from the newest one where that can be done.
const Value& successor(Builder& b, const Value& like) {
  const Value& newest = *b.visible().back();
  if (newest.dtype == like.dtype && newest.shape == like.shape) return newest;
  const Value* result = &like;
  b.attempt([&] {
    const Value& change =
        cast(b, newest.shape == like.shape ? newest : summary(b, newest), like.dtype);
    result = newest.shape == like.shape
                 ? &change
                 : &apply(b, like.dtype == DType::Bool ? "Xor" : "Add", {&like, &change});
  });
  return *result;
}

const Value& compute_from(Builder& b, const Value& start) {
  b.focus_on(start);
  grow(b, static_cast<int>(b.between(1, 3)));
  return successor(b, start);
}

const Value& branch(Builder& b, Call& call) {
  require(b.depth() < kDeepest);
  const Value& x = b.pick(kAnyType);
  call.in(condition(b, x));
  const std::size_t count = b.one_of({1, 1, 2});
  for (const char* name : {"then_branch", "else_branch"}) {
    b.enter();
    std::vector<const Value*> outputs = {b.chance(0.1) ? &x : &compute_from(b, x)};
    // The branches may differ in size.
    if (x.rank() > 0 && b.chance(0.1))
      outputs[0] = &Call(b, "Concat").in(*outputs[0]).in(x).integer("axis", 0).done();
    if (count == 2)
      outputs.push_back(b.chance(0.5) ? &b.fresh(x.dtype, x.shape) : &compute_from(b, x));
    call.set(name, b.leave(outputs));
  }
  return call.done(count);
}

// Two carried values sometimes change places, which a loop that updates in place gets wrong.
std::vector<const Value*> next_values(Builder& b, const std::vector<const Value*>& carried) {
  std::vector<const Value*> next;
  for (const Value* value : carried)
    next.push_back(next.empty() || b.chance(0.8) ? &compute_from(b, *value) : value);
  if (next.size() == 2 && next[0]->dtype == next[1]->dtype && next[0]->shape == next[1]->shape &&
      b.chance(0.5)) {
    next[1] = carried[0];
  }
  return next;
}

const Value& loop(Builder& b, Call& call) {
  require(b.depth() < kDeepest);
  std::vector<const Value*> first = {&b.pick(kAnyType)};
  if (b.chance(0.4)) first.push_back(&b.partner(first[0]->dtype, first[0]->shape));
  const Value& limit = b.fresh(DType::I64, {}, Interval{b.chance(0.25) ? 0.0 : 1.0, 4});
  const bool counted = b.chance(0.7);
  const bool tested = !counted || b.chance(0.6);
  if (counted) call.operand("M", limit);
  if (tested)
    call.operand("cond", b.chance(0.85) ? b.number(DType::Bool, 1) : condition(b, *first[0]));
  call.operand("v_initial", *first[0]);
  if (first.size() == 2) call.in(*first[1]);

  b.enter();
  const Value& trip = b.parameter({reduce::scalar(DType::I64, 0)});
  const Value* again = &b.parameter({reduce::scalar(DType::Bool, 1)});
  std::vector<const Value*> carried;
  for (const Value* value : first) carried.push_back(&b.parameter(value->runs));
  std::vector<const Value*> outputs = next_values(b, carried);
  if (carried[0]->rank() > 0 && b.chance(0.08))
    outputs[0] = &Call(b, "Concat").in(*outputs[0]).in(*first[0]).integer("axis", 0).done();
  if (b.chance(0.3)) outputs.push_back(b.chance(0.5) ? b.visible().back() : carried[0]);
  if (!counted) {
    again = &apply(b, "Less", {&trip, &limit});
  } else if (tested && b.chance(0.5)) {
    again = &condition(b, *outputs[0]);
  }
  outputs.insert(outputs.begin(), again);
  return call.set("body", b.leave(outputs)).done(outputs.size() - 1);
}

const Value& scan(Builder& b, Call& call) {
  require(b.depth() < kDeepest);
  const Value& sequence = b.pick(kAnyType, 1);
  require(sequence.shape[0].least() > 0 && sequence.shape[0].least() < 10);
  const Value& first = b.fresh(sequence.dtype, {sequence.shape.begin() + 1, sequence.shape.end()});
  std::vector<Tensor> rows;
  for (std::size_t run = 0; run < sequence.runs.size(); ++run) {
    rows.push_back(
        reduce::slice_axis(sequence.runs[run], 0, 0, 1).reshaped(first.runs[run].shape()));
  }
  b.enter();
  const Value& state = b.parameter(first.runs);
  const Value& row = b.parameter(rows);
  const Value& next =
      compute_from(b, apply(b, state.dtype == DType::Bool ? "Xor" : "Add", {&state, &row}));
  call.in(first)
      .in(sequence)
      .set("body", b.leave({&next, b.visible().back()}))
      .integer("num_scan_inputs", 1);
  return call.maybe("scan_input_directions", Shape{1})
      .maybe("scan_output_directions", Shape{1})
      .done(2);
}

constexpr Recipe kRecipes[] = {{"If", 4, branch}, {"Loop", 6, loop}, {"Scan", 1, scan}};

}  // namespace

std::span<const Recipe> control_flow_recipes() { return kRecipes; }

}  // namespace lockstep::fuzz
