// Fourier transforms, their windows and the mel scale.

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "reference/ops/estimate.h"
#include "reference/ops/families.h"
#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

// exp(-2 pi i * part / whole), exact at the quarter turns.
Complex clockwise(std::size_t part, std::size_t whole) {
  constexpr std::array<Complex, 4> kQuarters = {{{1, 0}, {0, -1}, {-1, 0}, {0, 1}}};
  const std::size_t quarters = 4 * (part % whole);
  const double rest = static_cast<double>(quarters % whole) / static_cast<double>(whole);
  return kQuarters[quarters / whole] * std::polar(1.0, -std::numbers::pi / 2 * rest);
}

// Cooley and Tukey's, for a power of two. It transforms every `step`th element of the signal.
void halve(const Complex* signal, std::size_t step, const Signal& roots,
           std::span<Complex> spectrum) {
  const std::size_t half = spectrum.size() / 2;
  if (half == 0) {
    spectrum[0] = *signal;
    return;
  }
  halve(signal, 2 * step, roots, spectrum.first(half));
  halve(signal + step, 2 * step, roots, spectrum.last(half));
  for (std::size_t k = 0; k < half; ++k) {
    const Complex turned = roots[k * step] * spectrum[half + k];
    spectrum[half + k] = spectrum[k] - turned;
    spectrum[k] += turned;
  }
}

// The first half of the roots of unity, clockwise. Those of the last size asked for are kept.
const Signal& roots_of_unity(std::size_t size) {
  thread_local Signal roots;
  if (roots.size() == size / 2) return roots;
  roots.resize(size / 2);
  for (std::size_t k = 0; k < roots.size(); ++k) roots[k] = clockwise(k, size);
  return roots;
}

Signal halving_transform(const Signal& signal) {
  Signal spectrum(signal.size());
  halve(signal.data(), 1, roots_of_unity(signal.size()), spectrum);
  return spectrum;
}

Signal conjugated(Signal signal) {
  for (Complex& each : signal) each = std::conj(each);
  return signal;
}

// Other lengths are Bluestein's convolution with a chirp, since 2kn = k² + n² - (k - n)².
Signal transform(Signal signal) {
  const std::size_t size = signal.size();
  if (std::has_single_bit(size)) return halving_transform(signal);
  const std::size_t padded = std::bit_ceil(2 * size);
  const auto chirp = [&](std::size_t n) { return clockwise(n * n, 2 * size); };
  Signal filter(scratch_count({static_cast<std::int64_t>(padded)}));
  signal.resize(padded);
  for (std::size_t n = 0; n < size; ++n) {
    signal[n] *= chirp(n);
    filter[n] = filter[(padded - n) % padded] = std::conj(chirp(n));
  }
  signal = halving_transform(signal);
  filter = halving_transform(filter);
  for (std::size_t k = 0; k < padded; ++k) signal[k] *= filter[k] / static_cast<double>(padded);
  signal = conjugated(halving_transform(conjugated(std::move(signal))));
  signal.resize(size);
  for (std::size_t k = 0; k < size; ++k) signal[k] *= chirp(k);
  return signal;
}

// Reads a complex element of a tensor whose last axis is 1 or 2.
Complex complex_at(const Value& value, std::int64_t element) {
  const std::int64_t parts = value.shape().back();
  return {value.reals()[element * parts], parts == 2 ? value.reals()[element * 2 + 1] : 0};
}

void require_signal(const Value& value) {
  require_least_rank(value, 2, "the signal");
  require(value.dim(-1) == 1 || value.dim(-1) == 2,
          "the signal's last axis must have size 1 or 2, not {}", value.dim(-1));
}

// Stores `count` elements of a transform, `step` elements apart. Each may be a direct sum of terms
// with rounded factors, or come out of a fast transform.
void store_transform(const Signal& signal, bool is_inverse, const Arithmetic& arithmetic,
                     Inexact& y, std::int64_t start, std::int64_t step, std::int64_t count) {
  const auto size = static_cast<double>(signal.size());
  const double scale = is_inverse ? 1 / size : 1;
  const Signal spectrum =
      is_inverse ? conjugated(transform(conjugated(signal))) : transform(signal);
  double norm = 0;
  for (const Complex& each : signal) norm = std::hypot(norm, std::abs(each));
  const std::int64_t parts = y.value.dim(-1);
  for (std::int64_t k = 0; k < count; ++k) {
    const double error =
        8 * arithmetic.working_unit() * norm +
        format_of(arithmetic.working_type()).sum_error(size, norm, std::abs(spectrum[k]), 0);
    for (std::int64_t part = 0; part < parts; ++part) {
      const std::int64_t at = (start + k * step) * parts + part;
      y.set(at, scale * (part == 0 ? spectrum[k].real() : spectrum[k].imag()), scale * error);
      if (!std::isfinite(norm)) y.value.set_free(at);
    }
  }
}

void dft(Call& call) {
  const Value& x = call.input(0);
  require_signal(x);
  const bool is_inverse = call.node.integer("inverse") != 0;
  const bool is_onesided = call.node.integer("onesided") != 0;
  const bool gives_real = is_inverse && is_onesided;
  require(!is_onesided || x.dim(-1) == (is_inverse ? 2 : 1),
          "a one-sided transform takes a real signal, and its inverse a complex one");
  const std::size_t axis = normalize_axis(
      call.has_input(2) ? call.integer(2) : call.node.integer_or("axis", -2), x.rank());
  require(axis + 1 < x.rank(), "the last axis holds the parts of a complex number");
  Shape shape = axes_between(x.shape(), 0, x.rank() - 1);
  const Lanes in(shape, axis);
  const std::int64_t length = call.has_input(1) ? call.integer(1)
                              : gives_real      ? checked_multiply(2, in.length - 1)
                                                : in.length;
  require(length > 0, "the transform's length must be positive, not {}", length);
  shape[axis] = is_onesided && !is_inverse ? length / 2 + 1 : length;
  const Lanes out(shape, axis);
  Inexact y = call.inexact(joined({shape, {gives_real ? 1 : 2}}));
  for (std::int64_t lane = 0; lane < out.count(); ++lane) {
    Signal signal(length);
    for (std::int64_t n = 0; n < std::min(in.length, gives_real ? length / 2 + 1 : length); ++n) {
      signal[n] = complex_at(x, in.start(lane) + n * in.inner);
      if (gives_real && n > 0) signal[length - n] = std::conj(signal[n]);
    }
    store_transform(signal, is_inverse, call.arithmetic(), y, out.start(lane), out.inner,
                    out.length);
  }
  call.output(std::move(y));
}

void stft(Call& call) {
  const Value& x = call.input(0);
  require_rank(x, 3, "the signal");
  require_signal(x);
  const std::int64_t step = call.integer(1);
  const std::int64_t length = call.has_input(3)   ? call.integer(3)
                              : call.has_input(2) ? call.input(2).size()
                                                  : x.dim(1);
  require(step > 0, "frame_step must be positive, not {}", step);
  require(length > 0 && length <= x.dim(1), "a frame of {} does not fit a signal of {}", length,
          x.dim(1));
  if (call.has_input(2)) require_shape(call.input(2), {length}, "window");
  const std::int64_t frames = (x.dim(1) - length) / step + 1;
  const std::int64_t bins = call.node.integer("onesided") != 0 ? length / 2 + 1 : length;
  Inexact y = call.inexact({x.dim(0), frames, bins, 2});
  for (std::int64_t frame = 0; frame < x.dim(0) * frames; ++frame) {
    const std::int64_t start = frame / frames * x.dim(1) + frame % frames * step;
    Signal signal(length);
    for (std::int64_t n = 0; n < length; ++n) {
      signal[n] = complex_at(x, start + n) * (call.has_input(2) ? call.input(2).reals()[n] : 1);
    }
    store_transform(signal, false, call.arithmetic(), y, frame * bins, 1, bins);
  }
  call.output(std::move(y));
}

// a0 - a1 cos(angle) + a2 cos(2 angle). The function body works in f32 whatever the result's type.
void cosine_window(Call& call, double a0, double a1, double a2) {
  const std::int64_t size = call.integer(0);
  const auto period = static_cast<double>(size) - (call.node.integer("periodic") != 0 ? 0 : 1);
  Inexact y = float_result(float_arithmetic(call), {size});
  for (std::int64_t n = 0; n < size; ++n) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(n) / period;
    y.set(n, a0 - a1 * std::cos(angle) + a2 * std::cos(2 * angle),
          format_of(DType::F32).unit * (3 + angle));
    if (period == 0) y.value.set_free(n);
  }
  output_as_declared(call, std::move(y));
}

// The text leaves out where the triangles' corners fall. As in ONNX's test, they are whole bins,
// and the scale is cut into one step for each corner.
std::vector<std::int64_t> mel_corners(Call& call, std::int64_t count) {
  const auto bins_per_hertz = (call.real(1) + 1) / call.real(2);
  const auto mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const double low = mel(call.real(3));
  const double step = (mel(call.real(4)) - low) / static_cast<double>(count);
  require(call.real(2) > 0 && call.real(3) >= 0 && step >= 0,
          "the sample rate must be positive, and the edges in order from 0 up");
  std::vector<std::int64_t> corners(scratch_count({count}));
  for (std::int64_t i = 0; i < count; ++i) {
    const double hertz = 700 * (std::pow(10, (low + static_cast<double>(i) * step) / 2595) - 1);
    const double error = hertz == 0 ? 0 : 16 * format_of(DType::F32).unit * (hertz + 700);
    corners[i] = checked_size(
        std::max(floor_either_way(call, hertz * bins_per_hertz, error * bins_per_hertz), 0.0));
  }
  return corners;
}

void mel_weight_matrix(Call& call) {
  const std::int64_t bands = call.integer(0);
  require(call.integer(1) >= 0, "dft_length cannot be {}", call.integer(1));
  const Arithmetic arithmetic = float_arithmetic(call);
  Inexact y = float_result(arithmetic, {call.integer(1) / 2 + 1, bands});
  const std::vector<std::int64_t> corners = mel_corners(call, bands + 2);
  for (std::int64_t band = 0; band < bands; ++band) {
    const std::int64_t peak = corners[band + 1];
    const std::int64_t end = std::min(std::max(corners[band + 2], peak + 1), y.value.dim(0));
    for (std::int64_t bin = std::min(corners[band] + 1, peak); bin < end; ++bin) {
      const auto width =
          static_cast<double>(std::abs(peak - corners[bin < peak ? band : band + 2]));
      const double weight = (width - static_cast<double>(std::abs(peak - bin))) / width;
      const double error = 2 * format_of(DType::F32).unit * weight;
      bin == peak ? y.set(bin * bands + band, 1, 0) : y.set(bin * bands + band, weight, error);
    }
  }
  output_as_declared(call, std::move(y));
}

}  // namespace

void add_signal_operators(Registry& registry) {
  registry.add("DFT", dft);
  registry.add("STFT", stft);
  registry.add("HannWindow", [](Call& call) { cosine_window(call, 0.5, 0.5, 0); });
  registry.add("HammingWindow", [](Call& call) { cosine_window(call, 25.0 / 46, 21.0 / 46, 0); });
  registry.add("BlackmanWindow", [](Call& call) { cosine_window(call, 0.42, 0.5, 0.08); });
  registry.add("MelWeightMatrix", mel_weight_matrix);
}

}  // namespace lockstep::reference
