#include <bit>
#include <numbers>

#include "executors/plan/lower/rule.h"

namespace lockstep::plan::lower {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
// Up to this length a transform is one matrix product. Longer ones are split into factors.
constexpr std::int64_t kDirectLength = 64;
// A product of two indices below it fits an i64.
constexpr std::int64_t kLongestTransform = std::int64_t{1} << 30;

struct Complex {
  Value real;
  Value imaginary;

  Complex each(const std::function<Value(Value)>& change) const {
    return {change(real), change(imaginary)};
  }
  Complex conjugate() const { return {real, -imaginary}; }
  Complex times(const Complex& other) const {
    return {real * other.real - imaginary * other.imaginary,
            real * other.imaginary + imaginary * other.real};
  }
  std::int64_t length() const { return real.shape().back(); }
  // Crops the last axis, or pads it with zeros.
  Complex with_length(std::int64_t wanted) const {
    return each(
        [&](Value part) { return pad_axis(part, part.rank() - 1, 0, wanted - length(), 0); });
  }
};

// exp(-2 pi i steps / period)
Complex unit_roots(Value steps, std::int64_t period, DType dtype) {
  const Value angle = cast(steps % period, DType::F64) * (-kTurn / static_cast<double>(period));
  return {cast(cos(angle), dtype), cast(sin(angle), dtype)};
}

Complex twiddles(Value like, std::int64_t rows, std::int64_t columns, std::int64_t period) {
  Builder& builder = like.builder();
  return unit_roots(along(builder.iota(rows), 0, 2) * builder.iota(columns), period, like.dtype());
}

Complex transform(const Complex& x);

// Cooley and Tukey: transforms the columns of a matrix, and then its rows.
Complex transform_by_factors(const Complex& x, std::int64_t rows) {
  const Shape shape = x.real.shape();
  const std::int64_t columns = x.length() / rows;
  const Shape matrices = joined(subshape(shape, 0, shape.size() - 1), {rows, columns});
  const Complex down =
      transform(x.each([&](Value part) { return transpose_matrices(reshape(part, matrices)); }));
  const Complex across =
      transform(down.times(twiddles(x.real, columns, rows, x.length())).each(transpose_matrices));
  return across.each([&](Value part) { return reshape(transpose_matrices(part), shape); });
}

// Bluestein: any length is a convolution, which transforms of a power of two can take.
Complex transform_by_chirps(const Complex& x) {
  Builder& builder = x.real.builder();
  const std::int64_t length = x.length();
  const auto padded =
      static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * length)));
  const Value index = builder.iota(padded);
  const Complex chirp = unit_roots(square(minimum(index, padded - index)), 2 * length, DType::F64);
  const Complex wide = x.each([](Value part) { return cast(part, DType::F64); });
  const Complex spectrum =
      transform(wide.with_length(padded).times(chirp)).times(transform(chirp.conjugate()));
  return transform(spectrum.conjugate())
      .conjugate()
      .times(chirp)
      .with_length(length)
      .each([&](Value part) { return cast(part / padded, x.real.dtype()); });
}

// The forward discrete Fourier transform of the last axis.
Complex transform(const Complex& x) {
  const std::int64_t length = x.length();
  if (length <= kDirectLength) {
    const Complex roots = twiddles(x.real, length, length, length);
    return {matmul(x.real, roots.real) - matmul(x.imaginary, roots.imaginary),
            matmul(x.real, roots.imaginary) + matmul(x.imaginary, roots.real)};
  }
  for (std::int64_t factor = kDirectLength / 2; factor > 1; --factor) {
    if (length % factor == 0) return transform_by_factors(x, factor);
  }
  return transform_by_chirps(x);
}

// From a last axis of one or two parts.
Complex as_complex(Value x) {
  const std::size_t last = x.rank() - 1;
  require(x.shape()[last] == 1 || x.shape()[last] == 2, "the last axis of {} must have size 1 or 2",
          x);
  const Value real = pick(x, last, 0);
  return {real, x.shape()[last] == 2 ? pick(x, last, 1)
                                     : filled(x.builder(), x.dtype(), real.shape(), 0)};
}

void require_transform_length(std::int64_t length) {
  require(length > 0 && length <= kLongestTransform, "a transform's length of {} is out of range",
          length);
}

Value spectrum_of(const Call& call, const Complex& signal) {
  Complex spectrum = transform(signal);
  if (call.flag("onesided")) spectrum = spectrum.with_length(signal.length() / 2 + 1);
  return stack({spectrum.real, spectrum.imaginary}, spectrum.real.rank());
}

Value signal_of(const Call& call, Complex spectrum) {
  const std::int64_t length = spectrum.length();
  const std::size_t rank = spectrum.real.rank();
  const bool onesided = call.flag("onesided");
  if (onesided) {
    // Each bin with a mirror image stands for both.
    const Value twice = 2 * call.builder.iota(length);
    const Value alone = equal(twice, 0) | equal(twice, length);
    spectrum = spectrum.each(
        [&](Value part) { return where(alone, part, where(twice < length, 2 * part, 0)); });
  }
  const Complex signal =
      transform(spectrum.conjugate()).conjugate().each([&](Value part) { return part / length; });
  return onesided ? unsqueeze(signal.real, rank) : stack({signal.real, signal.imaginary}, rank);
}

Value dft(const Call& call) {
  const Value x = call.at_least_ranked(0, "input", 2);
  const std::size_t last = x.rank() - 2;
  const std::size_t axis = normalize_axis(
      call[2] ? call.known_integer(2, "axis") : call.node.integer_or("axis", -2), x.rank());
  require(axis <= last, "the last axis holds the parts of a complex number, and is no signal");
  const bool inverse = call.flag("inverse");
  const std::int64_t size = x.shape()[axis];
  const std::int64_t length = call[1] ? call.known_integer(1, "dft_length")
                              : inverse && call.flag("onesided") ? 2 * (size - 1)
                                                                 : size;
  require_transform_length(length);
  const Complex input = as_complex(move_axis(x, axis, last)).with_length(length);
  return move_axis(inverse ? signal_of(call, input) : spectrum_of(call, input), last, axis);
}

Value stft(const Call& call) {
  const Value signal = call.ranked(0, "signal", 3);
  const Shape& shape = signal.shape();
  const std::int64_t step = call.known_integer(1, "frame_step");
  const std::int64_t length = call[3]   ? call.known_integer(3, "frame_length")
                              : call[2] ? call[2].size()
                                        : shape[1];
  require_transform_length(length);
  require(step > 0 && length <= shape[1], "frames of {} every {} do not fit {}", length, step,
          signal);
  Value frames = strided(signal, {shape[0], (shape[1] - length) / step + 1, length, shape[2]},
                         {shape[1] * shape[2], std::min(step, shape[1]) * shape[2], shape[2], 1});
  if (const Value window = call.shaped(2, "window", {length}))
    frames = frames * unsqueeze(window, 1);
  return spectrum_of(call, as_complex(frames));
}

Value cosine_window(const Call& call, double constant, double first, double second) {
  const std::int64_t size = call.known_integer(0, "size");
  require(size >= 0, "size is negative");
  const std::int64_t period = call.flag("periodic") ? size : size - 1;
  const Value angle = cast(call.builder.iota(size), DType::F64) * kTurn / period;
  const Value window = constant - first * cos(angle);
  return second == 0 ? window : window + second * cos(2 * angle);
}

// The matrix [bins, bands], where band i rises from edges[i] to 1 at the next edge, and falls to
// the one after. A bin lies on two slopes at most, so only those and the peaks are computed.
Value triangles(Value edges, std::int64_t bins, DType dtype) {
  Builder& builder = edges.builder();
  const std::int64_t bands = edges.size() - 2;
  const auto put_at = [&](Value matrix, Value holds, Value bin, Value band, Value weights) {
    const Value positions = where(holds, cast(bin, DType::I64) * bands + band, -1);
    return builder.scatter(matrix, positions, cast(weights, dtype));
  };
  const Value edges_at =
      builder.scatter(filled(builder, DType::I64, {bins}, 0), cast(maximum(edges, 0), DType::I64),
                      filled(builder, DType::I64, edges.shape(), 1), ScalarOp::Add);
  const Value band =
      builder.scan(ScalarOp::Add, edges_at, 0) - along(integer_list(builder, {1, 2}), 0, 2);
  const Value bin = cast(builder.iota(bins), DType::F64);
  const Value left = builder.take(edges, band);
  const Value peak = builder.take(edges, band + 1);
  const Value right = builder.take(edges, band + 2);
  const Value slopes = put_at(
      filled(builder, dtype, {bins, bands}, 0), inside(band, bands) & (bin > left) & (bin < right),
      bin, band, where(bin < peak, (bin - left) / (peak - left), (right - bin) / (right - peak)));
  const Value peaks = slice(edges, 0, 1, bands);
  return put_at(slopes, inside(peaks, bins), peaks, builder.iota(bands),
                filled(builder, dtype, {bands}, 1));
}

Value mel_weight_matrix(const Call& call) {
  const std::int64_t bands = call.known_integer(0, "num_mel_bins");
  const std::int64_t length = call.known_integer(1, "dft_length");
  require(bands >= 0 && bands <= kLongestTransform, "num_mel_bins is out of range");
  require_transform_length(length);
  const auto real = [&](std::size_t index, std::string_view name) {
    return cast(call.scalar(index, name), DType::F64);
  };

  // Even steps in mels are even steps in this logarithm.
  constexpr double kCornerHertz = 700;
  const Value lowest = log(1 + real(3, "lower_edge_hertz") / kCornerHertz);
  const Value step = (log(1 + real(4, "upper_edge_hertz") / kCornerHertz) - lowest) / (bands + 2);
  const Value hertz =
      kCornerHertz * expm1(lowest + cast(call.builder.iota(bands + 2), DType::F64) * step);
  const Value edges = floor((length + 1) * hertz / real(2, "sample_rate"));
  return triangles(edges, length / 2 + 1, call.node.output_types[0]);
}

using enum Form;

constexpr Rule kRules[] = {
    {"DFT", Widened, dft},
    {"STFT", Widened, stft},
    {"HannWindow", Composite, [](const Call& c) { return cosine_window(c, 0.5, 0.5, 0); }},
    {"HammingWindow", Composite,
     [](const Call& c) { return cosine_window(c, 25. / 46, 21. / 46, 0); }},
    {"BlackmanWindow", Composite, [](const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
    {"MelWeightMatrix", Composite, mel_weight_matrix},
};

}  // namespace

Rules signal_rules() { return kRules; }

}  // namespace lockstep::plan::lower
