#include <array>

#include "executors/plan/lower/rule.h"

namespace lockstep::plan::lower {
namespace {

// The extent of every box along one of the image's two axes.
struct Span {
  Value low;
  Value high;
};

Span span_of(Value boxes, std::int64_t axis, bool centered) {
  const Value first = pick(boxes, boxes.rank() - 1, axis);
  const Value second = pick(boxes, boxes.rank() - 1, axis + 2);
  if (centered) return {first - second / 2, first + second / 2};
  return {minimum(first, second), maximum(first, second)};
}

// Which boxes overlap the chosen one of their batch and class by more than `threshold`.
Value suppressed(const std::array<Span, 2>& spans, Value chosen, Operand threshold) {
  const auto of_chosen = [&](Value value) { return gather_along(value, chosen, 2); };
  const auto overlap = [&](const Span& span) {
    return maximum(
        minimum(span.high, of_chosen(span.high)) - maximum(span.low, of_chosen(span.low)), 0);
  };
  const Value area = (spans[0].high - spans[0].low) * (spans[1].high - spans[1].low);
  const Value shared = overlap(spans[0]) * overlap(spans[1]);
  return (shared > 0) & (shared / (area + of_chosen(area) - shared) > threshold);
}

// Chooses among boxes in the order of their scores, in every batch and class at once.
class Suppression {
 public:
  Suppression(const Call& call, Value boxes, Value order, Value limit)
      : call_(call), boxes_(unsqueeze(boxes, 1)), order_(order), limit_(limit) {}

  // Which boxes are taken. The best few nearly always settle that, so they are tried first.
  Value taken(std::int64_t tried) const {
    constexpr std::int64_t kGrowth = 8;
    const std::int64_t count = order_.shape()[2];
    if (2 * tried >= count) return taken_among(order_);
    const Value few = taken_among(slice(order_, 2, 0, tried));
    const Value wants_more = (sum(cast(few, DType::I64), {2}, true) < limit_) &
                             are_candidates(slice(order_, 2, tried, 1));
    return call_.builder.branch(
        reduce(ScalarOp::Max, wants_more, {0, 1, 2}),
        [&] { return Values{taken(tried * kGrowth)}; },
        [&] { return Values{pad_axis(few, 2, 0, count - tried, 0)}; })[0];
  }

 private:
  Value are_candidates(Value order) const {
    if (!call_[4]) return filled(call_.builder, DType::Bool, order.shape(), 1);
    return logical_not(gather_along(call_[1], order, 2) < call_.scalar(4, "score_threshold"));
  }

  // Each trip takes the best box that is left.
  Value taken_among(Value order) const {
    Builder& builder = call_.builder;
    const Operand threshold = call_[3] ? Operand(call_.scalar(3, "iou_threshold")) : Operand(0);
    const Value sorted = gather_along(boxes_, unsqueeze(order, 3), 2);
    const bool centered = call_.flag("center_point_box");
    const std::array spans = {span_of(sorted, 0, centered), span_of(sorted, 1, centered)};
    const Value place = cast(coordinate(builder, order.shape(), 2), DType::I32);
    const auto take_best = [&](const Values& state) -> Values {
      const Value best = reduce(ScalarOp::Min, where(state[2], place, place.size() - 1), {2}, true);
      const Value is_best = equal(place, best);
      const Value gone = is_best | suppressed(spans, cast(best, DType::I64), threshold);
      const Value left = state[2] & logical_not(gone);
      const Value trips = state[1] + 1;
      return {(trips < limit_) & reduce(ScalarOp::Max, left, {0, 1, 2}), trips, left,
              state[3] | (is_best & state[2])};
    };
    const Values start = {limit_ > 0, builder.integer(DType::I64, 0), are_candidates(order),
                          filled(builder, DType::Bool, order.shape(), 0)};
    return builder.loop(start, take_best)[3];
  }

  const Call& call_;
  Value boxes_;
  Value order_;
  Value limit_;
};

Value non_max_suppression(const Call& call) {
  constexpr std::int64_t kFirstTried = 128;
  const Value scores = call.ranked(1, "scores", 3);
  const Shape& shape = scores.shape();
  require(shape[2] <= INT32_MAX, "{} boxes are more than the limit of {}", shape[2], INT32_MAX);
  const Value boxes = call.shaped(0, "boxes", {shape[0], shape[2], 4});
  const Value limit = call.scalar(2, "max_output_boxes_per_class");
  if (!limit || scores.size() == 0) return filled(call.builder, DType::I64, {0, 3}, 0);
  const Value order = call.builder.argsort(scores, true);
  const Value taken = true_positions(Suppression(call, boxes, order, limit).taken(kFirstTried));
  return stack({taken / (shape[1] * shape[2]), taken / shape[2] % shape[1],
                gather(reshape(order, {order.size()}), taken, 0)},
               1);
}

constexpr Rule kRules[] = {{"NonMaxSuppression", Form::DataDependent, non_max_suppression}};

}  // namespace

Rules suppression_rules() { return kRules; }

}  // namespace lockstep::plan::lower
