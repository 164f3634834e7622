#include <cmath>
#include <limits>

#include "executors/plan/lower/rule.h"

namespace lockstep::plan::lower {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// To [batch, heads, sequence, size], from that or from [batch, sequence, heads * size].
Value split_heads(const Call& call, Value x, std::string_view attribute) {
  if (x.rank() == 4) return x;
  require(x.rank() == 3, "{} must have rank 3 or 4", x);
  const Shape& shape = x.shape();
  const std::int64_t heads = call.node.integer_or(attribute, 0);
  require(heads > 0 && shape[2] % heads == 0, "{} must be given and divide the last axis of {}",
          attribute, x);
  return move_axis(reshape(x, {shape[0], shape[1], heads, shape[2] / heads}), 2, 1);
}

// Back to the form of operand 0.
Value merge_heads(const Call& call, Value y) {
  if (call[0].rank() == 4) return y;
  const Shape& shape = y.shape();
  return reshape(move_axis(y, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

// The keys or values of operand `index`, after those of the past.
Value with_past(const Call& call, std::size_t index) {
  const Value recent = split_heads(call, call[index], "kv_num_heads");
  const Value past = call.ranked(index + 3, "the past", 4);
  if (!past) return recent;
  Shape shape = recent.shape();
  shape[2] = past.shape()[2];
  return concat({call.shaped(index + 3, "the past", shape), recent}, 2);
}

// Multiplies each head of `left` by the head of `right` that its group shares.
Value multiply_heads(Value left, Value right) {
  const Shape& shape = left.shape();
  const std::int64_t groups = right.shape()[1];
  const Value grouped = reshape(left, {shape[0], groups, shape[1] / groups, shape[2], shape[3]});
  return reshape(matmul(grouped, unsqueeze(right, 2)),
                 {shape[0], shape[1], shape[2], right.shape()[3]});
}

Value apply_masks(const Call& call, Value scores) {
  const Shape shape = scores.shape();
  const Value zero = call.builder.scalar(scores.dtype(), 0);
  const auto bias_from = [&](Value allowed) { return where(allowed, zero, kMasked); };
  if (Value mask = call[3]) {
    mask = mask.dtype() == DType::Bool ? bias_from(mask) : cast(mask, scores.dtype());
    const std::int64_t length = mask.rank() > 0 ? mask.shape().back() : shape[3];
    if (length < shape[3] && length != 1) {
      mask = pad_axis(mask, mask.rank() - 1, 0, shape[3] - length, kMasked);
    }
    scores = scores + broadcast(mask, shape);
  }
  const Value key = coordinate(call.builder, shape, 3);
  if (call.flag("is_causal")) {
    const std::int64_t past = call[4] ? call[4].shape()[2] : 0;
    scores = scores + bias_from(key <= coordinate(call.builder, shape, 2) + past);
  }
  if (const Value lengths = call.shaped(6, "nonpad_kv_seqlen", {shape[0]})) {
    scores = scores + bias_from(key < along(lengths, 0, 4));
  }
  return scores;
}

Values attention(const Call& call) {
  const Value query = split_heads(call, call[0], "q_num_heads");
  const Value key = with_past(call, 1);
  const Value value = with_past(call, 2);
  const Shape& q = query.shape();
  const Shape& k = key.shape();
  require(k[0] == q[0] && k[1] > 0 && q[1] % k[1] == 0 && k[3] == q[3] &&
              subshape(k, 0, 3) == subshape(value.shape(), 0, 3),
          "split into heads, Q {}, K {} and V {} do not fit each other", query, key, value);
  const double scale =
      call.node.has("scale") ? call.node.real("scale") : 1 / std::sqrt(static_cast<double>(q[3]));
  const double cap = call.node.real("softcap");
  const bool in_f64 = value.dtype() == DType::F64 ||
                      call.node.integer_or("softmax_precision", 0) == onnx_code(DType::F64);

  const Value product = multiply_heads(query, transpose_matrices(key)) * scale;
  // The cap comes first, or it would turn a mask's -inf into a finite score.
  const Value capped = cap != 0 ? cap * tanh(product / cap) : product;
  const Value masked = apply_masks(call, capped);
  const Value weights = softmax(in_f64 ? cast(masked, DType::F64) : masked, {3});
  const Value y = multiply_heads(weights, cast(value, weights.dtype()));

  const Values stages = {product, cap != 0 ? capped : masked, masked, weights};
  const auto shown = static_cast<std::size_t>(call.node.integer("qk_matmul_output_mode"));
  require(shown < stages.size(), "qk_matmul_output_mode must be 0, 1, 2 or 3");
  return {merge_heads(call, y), key, value, stages[shown]};
}

Value rotary_embedding(const Call& call) {
  const Value x = split_heads(call, call[0], "num_heads");
  const Shape& shape = x.shape();
  const std::int64_t asked = call.node.integer("rotary_embedding_dim");
  const std::int64_t rotated = asked == 0 ? shape[3] : asked;
  require(rotated >= 0 && rotated <= shape[3] && rotated % 2 == 0,
          "cannot rotate {} of a head's {} elements in pairs", rotated, shape[3]);
  const std::int64_t half = rotated / 2;
  const auto table = [&](std::size_t index, std::string_view name) {
    Value cache = call.ranked(index, name, call[3] ? 2 : 3);
    require(cache.shape().back() == half, "the last axis of {} {} must have size {}", name, cache,
            half);
    if (call[3]) cache = gather(cache, call.ranked(3, "position_ids", 2), 0);
    return unsqueeze(broadcast(cache, {shape[0], shape[2], half}), 1);
  };
  // With the two elements of a pair along an axis of their own, each meets the other by a flip.
  const bool interleaved = call.flag("interleaved");
  const std::size_t across = interleaved ? 4 : 3;
  const Shape heads = subshape(shape, 0, 3);
  const Value pairs = reshape(slice(x, 3, 0, rotated),
                              joined(heads, interleaved ? Shape{half, 2} : Shape{2, half}));
  const Value sign = along(cast(integer_list(call.builder, {-1, 1}), x.dtype()), across, 5);
  const Value cosine = unsqueeze(table(1, "cos_cache"), across);
  const Value sine = unsqueeze(table(2, "sin_cache"), across);
  const Value turned =
      reshape(cosine * pairs + sine * sign * flip(pairs, across), joined(heads, {rotated}));
  return merge_heads(call, concat({turned, slice(x, 3, rotated, shape[3] - rotated)}, 3));
}

constexpr Rule kRules[] = {
    {"Attention", Form::Composite, attention},
    {"RotaryEmbedding", Form::Widened, rotary_embedding},
};

}  // namespace

Rules attention_rules() { return kRules; }

}  // namespace lockstep::plan::lower
