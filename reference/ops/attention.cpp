// Attention and rotary position embeddings.

#include <algorithm>
#include <cmath>

#include "reference/ops/estimate.h"
#include "reference/ops/families.h"
#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

// [batch, length, heads * size] as [batch, heads, length, size], which rank 4 already is.
Value split_heads(const Call& call, std::size_t index, std::string_view attribute) {
  const Value& x = call.input(index);
  if (x.rank() == 4) return x;
  require(x.rank() == 3, "operand {} must have rank 3 or 4, not {}", index, x.rank());
  const std::int64_t heads = call.node.integer(attribute);
  require(heads > 0 && x.dim(2) % heads == 0, "size {} does not divide into {} heads", x.dim(2),
          heads);
  return transposed(x.reshaped({x.dim(0), x.dim(1), heads, x.dim(2) / heads}), {0, 2, 1, 3});
}

// A result that is [batch, heads, length, size], stored in the first operand's layout.
struct HeadRows {
  HeadRows(const Call& call, const Shape& sizes)
      : is_merged(call.input(0).rank() == 3),
        shape(sizes),
        result(call.inexact(
            is_merged ? Shape{shape[0], shape[2], checked_multiply(shape[1], shape[3])} : shape)) {}

  // `head` counts through the whole batch.
  std::int64_t start(std::int64_t head, std::int64_t position) const {
    const std::int64_t heads = shape[1];
    return shape[3] * (is_merged ? (head / heads * shape[2] + position) * heads + head % heads
                                 : head * shape[2] + position);
  }

  bool is_merged;
  Shape shape;
  Inexact result;
};

Value with_past(const Call& call, std::size_t index, const Value& latest) {
  if (!call.has_input(index)) return latest;
  return concatenated(std::array{call.input(index), latest}, 2);
}

// What is added to the scores: 0, a mask's number, or -inf.
class Bias {
 public:
  Bias(const Call& call, const Shape& scores)
      : call_(call),
        heads_(scores[1]),
        is_causal_(call.node.integer("is_causal") != 0),
        past_(call.has_input(4) ? call.input(4).dim(2) : 0) {
    if (call.has_input(6)) require_shape(call.input(6), {scores[0]}, "nonpad_kv_seqlen");
    if (!call.has_input(3)) return;
    const Value& given = call.input(3);
    Shape shape = scores;
    // A last axis of 1 broadcasts. Any other short one is padded, from version 24.
    if (call.node.version >= 24 && given.rank() > 0 && given.dim(-1) != 1) {
      shape[3] = std::min(shape[3], given.dim(-1));
    }
    mask_ = broadcast_to(given, shape);
  }

  double at(std::int64_t head, std::int64_t query, std::int64_t key) const {
    if (is_causal_ && key > query + past_) return -kInfinity;
    if (call_.has_input(6) && key >= call_.input(6).integers()[head / heads_]) return -kInfinity;
    if (!mask_.defined()) return 0;
    const Shape& shape = mask_.shape();
    if (key >= shape[3]) return -kInfinity;
    const double entry = mask_.number((head * shape[2] + query) * shape[3] + key);
    if (mask_.dtype() != DType::Bool) return entry;
    return entry != 0 ? 0 : -kInfinity;
  }

 private:
  const Call& call_;
  std::int64_t heads_;
  bool is_causal_;
  std::int64_t past_;
  Value mask_;
};

// Over no keys, or only masked ones, a softmax is undefined.
void take_softmax(std::span<Estimate> row, const Arithmetic& arithmetic) {
  const bool is_masked = std::all_of(row.begin(), row.end(),
                                     [](const Estimate& each) { return each.value == -kInfinity; });
  Estimates scores(row.begin(), row.end());
  for (Estimate& each : scores) each = Estimate(1, arithmetic) * each;  // rounds to its precision
  const Estimates weights = exponentials(below_largest(std::move(scores)));
  const Estimate total = sum_of(weights, arithmetic);
  for (std::size_t i = 0; i < row.size(); ++i) {
    Estimate weight = is_masked ? unbounded(row[i]) : weights[i] / total;
    weight.type = row[i].type;
    row[i] = weight * 1;  // and back
  }
}

Matrix head_of(const Value& value, std::int64_t head) {
  const std::int64_t rows = value.dim(2);
  return Matrix::row_major(value.reals().data() + head * rows * value.dim(3), rows, value.dim(3));
}

// Takes one head's scores through the stages that qk_matmul_output_mode numbers.
template <typename Show>
void to_weights(Call& call, const Bias& bias, std::int64_t head, std::int64_t keys,
                Estimates& scores, Show show) {
  const auto add_bias = [&] {
    for (std::int64_t query = 0; query * keys < std::ssize(scores); ++query) {
      for (std::int64_t key = 0; key < keys; ++key) {
        const double addend = bias.at(head, query, key);
        Estimate& score = scores[query * keys + key];
        if (addend != 0) score = score + addend;
      }
    }
  };
  const double cap = call.node.real("softcap");
  const auto apply_cap = [&] {
    if (cap == 0) return;
    for (Estimate& score : scores) {
      score = cap * apply([](double x) { return std::tanh(x); }, score / cap);
    }
  };
  // ONNX 1.21 caps after masking, which lets masked keys back in. 1.22 swapped the two stages.
  const bool caps_first = cap != 0 && !call.alternative();
  show(0);
  caps_first ? apply_cap() : add_bias();
  show(1);
  caps_first ? add_bias() : apply_cap();
  show(2);
  const DType precision = call.node.has("softmax_precision")
                              ? dtype_from_onnx(call.node.integer("softmax_precision"))
                              : call.output_type();
  require(is_float(precision), "softmax_precision cannot be {}", name_of(precision));
  for (std::size_t start = 0; start < scores.size(); start += keys) {
    take_softmax(std::span(scores).subspan(start, keys), call.arithmetic(precision));
  }
  show(3);
}

// Q and K may each be multiplied by a root of the scale, which is rounded to f32 or less.
Estimates scaled_scores(const Call& call, const Value& queries, std::int64_t head,
                        const Matrix& keys) {
  const Arithmetic arithmetic = call.arithmetic();
  const double scale = call.node.has("scale") ? call.node.real("scale")
                                              : 1 / std::sqrt(static_cast<double>(queries.dim(3)));
  const std::int64_t count = queries.dim(2) * queries.dim(3);
  Estimates rows = estimates_of(queries, head * count, count, arithmetic);
  for (Estimate& each : rows) {
    each.value *= scale;
    each.error = 2 * arithmetic.unit() * std::abs(each.value);
  }
  Estimates scores = matrix_product(rows, queries.dim(2), keys.transposed(), arithmetic);
  const double scale_error = 2 * std::max(arithmetic.unit(), format_of(DType::F32).unit);
  for (Estimate& score : scores) {
    if (score.type && std::isfinite(score.value))
      score.error += scale_error * std::abs(score.value);
  }
  return scores;
}

void attention(Call& call) {
  require(call.has_input(4) == call.has_input(5), "give both past_key and past_value, or neither");
  const Value queries = split_heads(call, 0, "q_num_heads");
  const Value keys = with_past(call, 4, split_heads(call, 1, "kv_num_heads"));
  const Value values = with_past(call, 5, split_heads(call, 2, "kv_num_heads"));
  require_shape(keys, {queries.dim(0), keys.dim(1), keys.dim(2), queries.dim(3)}, "K");
  require_shape(values, {keys.dim(0), keys.dim(1), keys.dim(2), values.dim(3)}, "V");
  require(keys.dim(1) > 0 && queries.dim(1) % keys.dim(1) == 0,
          "{} query heads cannot share {} key heads", queries.dim(1), keys.dim(1));
  const std::int64_t shown_stage = call.node.integer("qk_matmul_output_mode");
  require(shown_stage >= 0 && shown_stage <= 3, "qk_matmul_output_mode cannot be {}", shown_stage);

  const std::int64_t length = queries.dim(2);
  const Shape rows = axes_between(queries.shape(), 0, 3);
  const Bias bias(call, joined({rows, {keys.dim(2)}}));
  const Arithmetic arithmetic = call.arithmetic();
  HeadRows y(call, joined({rows, {values.dim(3)}}));
  const bool shows = call.node.has_output(3);
  Inexact shown = float_result(arithmetic, shows ? joined({rows, {keys.dim(2)}}) : Shape{0});
  const bool is_empty = y.result.value.size() + shown.value.size() == 0;
  for (std::int64_t head = 0; !is_empty && head < rows[0] * rows[1]; ++head) {
    const std::int64_t shared = head / (queries.dim(1) / keys.dim(1));
    Estimates scores = scaled_scores(call, queries, head, head_of(keys, shared));
    to_weights(call, bias, head, keys.dim(2), scores, [&](std::int64_t stage) {
      for (std::int64_t i = 0; shows && stage == shown_stage && i < std::ssize(scores); ++i) {
        store(shown, head * std::ssize(scores) + i, scores[i]);
      }
    });
    const Estimates mixed = matrix_product(scores, length, head_of(values, shared), arithmetic);
    for (std::int64_t i = 0, size = values.dim(3); i < std::ssize(mixed); ++i) {
      // An infinite value's weight may vanish in the declared type.
      const bool is_spoiled = std::isinf(mixed[i].value) && call.alternative();
      store(y.result, y.start(head, i / size) + i % size, is_spoiled ? kNaN : mixed[i]);
    }
  }
  call.output(std::move(y.result));
  call.output(keys);
  call.output(values);
  call.output(std::move(shown));
}

void rotary_embedding(Call& call) {
  const Value x = split_heads(call, 0, "num_heads");
  const Value& cosines = call.input(1);
  const Value& sines = call.input(2);
  const std::int64_t length = x.dim(2);
  const std::int64_t size = x.dim(3);
  const std::int64_t given = call.node.integer("rotary_embedding_dim");
  const std::int64_t rotated = given == 0 ? size : given;
  require(rotated >= 0 && rotated <= size && rotated % 2 == 0,
          "cannot rotate {} of a head's {} elements in pairs", rotated, size);
  const std::int64_t pairs = rotated / 2;
  if (call.has_input(3)) require_shape(call.input(3), {x.dim(0), length}, "position_ids");
  require_shape(cosines,
                call.has_input(3) ? Shape{cosines.dim(0), pairs} : Shape{x.dim(0), length, pairs},
                "cos_cache");
  require_shape(sines, cosines.shape(), "sin_cache");
  const bool is_interleaved = call.node.integer("interleaved") != 0;

  const Arithmetic arithmetic = call.arithmetic();
  HeadRows y(call, x.shape());
  for (std::int64_t row = 0; row * size < x.size(); ++row) {
    const std::int64_t token = row / length / x.dim(1) * length + row % length;
    const auto angles =
        call.has_input(3) ? position_in(call.input(3), token, cosines.dim(0)) : token;
    const double* const head = &x.reals()[row * size];
    const std::int64_t start = y.start(row / length, row % length);
    y.result.value.copy(start, x, row * size, size);
    if (!angles) {
      call.allow_trap();
      y.result.value.set_run_free(start, rotated);
    }
    for (std::int64_t pair = 0; angles && pair < pairs; ++pair) {
      const std::int64_t first = is_interleaved ? 2 * pair : pair;
      const std::int64_t second = is_interleaved ? 2 * pair + 1 : pairs + pair;
      const Estimate a(head[first], arithmetic);
      const Estimate b(head[second], arithmetic);
      const double cosine = cosines.reals()[*angles * pairs + pair];
      const double sine = sines.reals()[*angles * pairs + pair];
      store(y.result, start + first, cosine * a - sine * b);
      store(y.result, start + second, sine * a + cosine * b);
    }
  }
  call.output(std::move(y.result));
}

}  // namespace

void add_attention_operators(Registry& registry) {
  registry.add("Attention", attention);
  registry.add("RotaryEmbedding", rotary_embedding);
}

}  // namespace lockstep::reference
