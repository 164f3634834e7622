// Convolutions, as products of the weights with the image's windows laid out in columns.

#include "reference/ops/convolution.h"

#include <algorithm>
#include <cmath>

#include "reference/matrix.h"
#include "reference/ops/estimate.h"
#include "reference/ops/families.h"
#include "reference/ops/interpolation.h"
#include "reference/ops/support.h"
#include "reference/ops/window.h"

namespace lockstep::reference {
namespace {

// The columns are laid out a band of the image at a time, so that they stay in the cache.
constexpr std::int64_t kBandElements = 1 << 17;
constexpr std::int64_t kLeastBandWidth = 192;

struct Filters {
  // The weights are [filters, channels / group, ...], or transposed [channels, filters / group,
  // ...].
  Filters(const Node& node, const Value& x, const Value& weights, bool is_transposed = false)
      : groups(node.integer("group")) {
    require_least_rank(x, 3, "X");
    require_rank(weights, x.rank(), "W");
    kernel = axes_from(weights.shape(), 2);
    require(node.integers_or("kernel_shape", kernel) == kernel,
            "kernel_shape differs from the weights' {}", format_shape(kernel));
    require(groups > 0 && weights.dim(0) % groups == 0,
            "the weights' first axis, {}, does not divide into {} groups", weights.dim(0), groups);
    channels = is_transposed ? weights.dim(0) / groups : weights.dim(1);
    filters = is_transposed ? weights.dim(1) : weights.dim(0) / groups;
    require(x.dim(1) == checked_multiply(channels, groups),
            "X has {} channels, but the weights take {} in each of {} groups", x.dim(1), channels,
            groups);
    taps = element_count(kernel);
  }

  std::int64_t total() const { return checked_multiply(filters, groups); }
  std::int64_t depth() const { return channels * taps; }
  Matrix of_group(const Value& weights, std::int64_t group) const {
    return Matrix::row_major(weights.reals().data() + group * filters * depth(), filters, depth());
  }

  std::int64_t groups;
  std::int64_t channels = 0;  // in one group
  std::int64_t filters = 0;   // likewise
  Shape kernel;
  std::int64_t taps = 0;
};

// Row (channel, tap) of `columns` gets what that tap sees from each output. Padding is left alone.
void lay_out_columns(const Window& window, const Filters& filters, const double* image,
                     double* columns) {
  const std::int64_t inputs = window.count(&WindowAxis::input);
  const std::int64_t outputs = window.count(&WindowAxis::output);
  for (std::int64_t channel = 0; channel < filters.channels; ++channel) {
    window.for_each_run([&](const Window::Run& run) {
      const double* from = image + channel * inputs + run.input;
      double* to = columns + (channel * filters.taps + run.tap) * outputs + run.output;
      if (run.input_step == 1) {
        std::copy_n(from, run.count, to);
      } else {
        for (std::int64_t i = 0; i < run.count; ++i) to[i] = from[i * run.input_step];
      }
    });
  }
}

// An implementation may start its sum from the bias, and then rounds that at every step.
void add_bias(Inexact& y, const Value& bias, std::int64_t depth, const Arithmetic& arithmetic) {
  const Lanes lanes(y.value.shape(), 1);
  require_shape(bias, {lanes.length}, "B");
  const double largest = format_of(arithmetic.working_type()).largest;
  for (std::int64_t plane = 0; plane * lanes.inner < y.value.size(); ++plane) {
    const double addend = bias.reals()[plane % lanes.length];
    for (std::int64_t i = plane * lanes.inner; i < (plane + 1) * lanes.inner; ++i) {
      double& element = y.value.reals()[i];
      if (double* error = y.error_at(i)) {
        const bool may_overflow =
            std::isfinite(element) && (std::isinf(*error) || std::abs(element) > largest);
        if (may_overflow && std::isinf(addend)) element = kNaN;
        if (may_overflow && element * addend < 0) *error = kInfinity;
        *error +=
            arithmetic.working_unit() * std::sqrt(static_cast<double>(depth)) * std::abs(addend);
      }
      element += addend;
    }
  }
}

// Fills the outputs of one band, which start at `offset` in each plane.
void convolve_band(const Window& band, std::int64_t offset, const Filters& filters, const Value& x,
                   const Value& weights, const Value* bias, const Arithmetic& arithmetic,
                   Inexact& y) {
  const std::int64_t width = band.count(&WindowAxis::output);
  const std::int64_t inputs = band.count(&WindowAxis::input);
  const std::int64_t outputs = Lanes(y.value.shape(), 1).inner;
  Value columns(DType::F64, {filters.depth(), width});
  Inexact product = float_result(arithmetic, {filters.filters, width});
  for (std::int64_t part = 0; part < x.dim(0) * filters.groups; ++part) {
    lay_out_columns(band, filters, x.reals().data() + part * filters.channels * inputs,
                    columns.reals().data());
    const std::int64_t group = part % filters.groups;
    const Matrix addend{bias == nullptr ? nullptr : &bias->reals()[group * filters.filters],
                        filters.filters, width, 1, 0};
    multiply(filters.of_group(weights, group),
             Matrix::row_major(columns.reals().data(), filters.depth(), width), arithmetic,
             product.value.reals().data(), product.error_at(0),
             bias == nullptr ? nullptr : &addend);
    for (std::int64_t filter = 0; filter < filters.filters; ++filter) {
      const std::int64_t to = (part * filters.filters + filter) * outputs + offset;
      y.value.copy(to, product.value, filter * width, width);
      if (arithmetic.wants_error) {
        std::copy_n(product.error_at(filter * width), width, y.error_at(to));
      }
    }
  }
}

void conv(Call& call) {
  const Value* bias = call.has_input(2) ? &call.input(2) : nullptr;
  call.output(convolve(call.node, call.input(0), call.input(1), bias, call.arithmetic()));
}

// The window of the convolution that this one transposes: its input is the result here.
Window transposed_window(Call& call, const Shape& image, const Shape& kernel) {
  const Node& node = call.node;
  std::vector<WindowAxis> axes = window_axes(node, image, kernel);
  const Shape extra = node.integers_or("output_padding", Shape(image.size(), 0));
  const Shape wanted = node.integers_or("output_shape", image);
  require_count(extra.size(), image.size(), "output_padding");
  require_count(wanted.size(), image.size(), "output_shape");
  const std::size_t mode =
      position_among(node, "auto_pad", {"SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET"});
  for (std::size_t i = 0; i < axes.size(); ++i) {
    WindowAxis& axis = axes[i];
    require(extra[i] >= 0 && extra[i] < std::max(axis.stride, axis.dilation),
            "output_padding must be less than the stride or the dilation, not {}", extra[i]);
    const std::int64_t full = (image[i] - 1) * axis.stride + axis.extent() + extra[i];
    axis.output = image[i];
    axis.input = node.has("output_shape") ? wanted[i]
                 : mode < 2               ? image[i] * axis.stride
                                          : full - axis.pad_before - axis.pad_after;
    require(axis.input >= 0, "the result would have size {}", axis.input);
    if (!node.has("output_shape") && mode >= 2) continue;
    const std::int64_t total = std::max<std::int64_t>(full - axis.input, 0);
    // Version 1 gives the odd pad to one end in its formula and to the other in its text.
    const bool is_swapped = node.version == 1 && total % 2 == 1 && call.alternative();
    axis.pad_before = (mode == 0) != is_swapped ? total / 2 : total - total / 2;
  }
  return Window(std::move(axes));
}

// Adds row `tap` of `columns` back to where that tap reads, giving one plane of `y`.
void fold_plane(const Window& window, const double* columns, const double* errors,
                const Arithmetic& arithmetic, std::int64_t plane, Inexact& y) {
  const std::int64_t size = window.count(&WindowAxis::input);
  const std::int64_t width = window.count(&WindowAxis::output);
  Sums sums(arithmetic);
  sums.reset(size);
  std::vector<double> inherited(errors == nullptr ? 0 : size);
  window.for_each_run([&](const Window::Run& run) {
    const std::int64_t start = run.tap * width + run.output;
    sums.add_run(run.input, run.input_step, run.count,
                 [=](std::int64_t i) { return columns[start + i]; });
    for (std::int64_t i = 0; errors != nullptr && i < run.count; ++i) {
      if (std::isfinite(columns[start + i]))
        inherited[run.input + i * run.input_step] += errors[start + i];
    }
  });
  for (std::int64_t at = 0; at < size; ++at) {
    y.set(plane * size + at, sums[at]);
    if (errors == nullptr) continue;
    y.error[plane * size + at] += inherited[at];
    // A term that may be anything may be the other infinity.
    if (std::isinf(inherited[at]) && std::isinf(sums[at].value()))
      y.set(plane * size + at, kNaN, 0);
  }
}

void conv_transpose(Call& call) {
  const Value& x = call.input(0);
  const Value& weights = call.input(1);
  const Filters filters(call.node, x, weights, true);
  const Window window = transposed_window(call, axes_from(x.shape(), 2), filters.kernel);
  const Arithmetic arithmetic = call.arithmetic();
  Inexact y = call.inexact(joined({{x.dim(0), filters.total()}, window.sizes(&WindowAxis::input)}));
  const std::int64_t width = window.count(&WindowAxis::output);
  const std::int64_t planes = y.value.size() == 0 ? 0 : x.dim(0) * filters.total();
  const std::int64_t row = filters.filters * filters.taps;
  Inexact columns = float_result(arithmetic, {filters.taps, width});
  for (std::int64_t plane = 0; plane < planes && x.size() > 0; ++plane) {
    const std::int64_t part = plane / filters.filters;
    const double* filter = &weights.reals()[part % filters.groups * filters.channels * row +
                                            plane % filters.filters * filters.taps];
    multiply(
        {filter, filters.taps, filters.channels, 1, row},
        Matrix::row_major(&x.reals()[part * filters.channels * width], filters.channels, width),
        arithmetic, columns.value.reals().data(), columns.error_at(0));
    fold_plane(window, columns.value.reals().data(), columns.error_at(0), arithmetic, plane, y);
  }
  if (call.has_input(2)) add_bias(y, call.input(2), filters.depth(), arithmetic);
  call.output(std::move(y));
}

void col2im(Call& call) {
  const Value& columns = call.input(0);
  require_rank(columns, 3, "the input");
  const Shape image = call.integers(1);
  const Window window(call.node, image, call.integers(2));
  const std::int64_t taps = window.count(&WindowAxis::kernel);
  const std::int64_t width = window.count(&WindowAxis::output);
  require(columns.dim(1) % taps == 0, "{} rows do not divide into blocks of {}", columns.dim(1),
          taps);
  require(columns.dim(2) == width, "the image has {} blocks, not {}", width, columns.dim(2));
  const Shape shape = joined({{columns.dim(0), columns.dim(1) / taps}, image});
  const std::int64_t planes = columns.size() == 0 ? 0 : shape[0] * shape[1];
  if (columns.is_float()) {
    Inexact y = call.inexact(shape);
    for (std::int64_t plane = 0; plane < planes; ++plane) {
      fold_plane(window, &columns.reals()[plane * taps * width], nullptr, call.arithmetic(), plane,
                 y);
    }
    return call.output(std::move(y));
  }
  Value y = call.zeros(shape);
  const std::int64_t size = element_count(image);
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    window.for_each_tap([&](std::int64_t tap, std::int64_t column, std::int64_t at) {
      y.elements<std::uint64_t>()[plane * size + at] +=
          columns.elements<std::uint64_t>()[(plane * taps + tap) * width + column];
    });
  }
  call.output(std::move(y));
}

// What DeformConv's taps see from one output: a sample for each channel and tap.
Estimates deformed_column(const Call& call, const Window& window, std::int64_t image,
                          const Shape& output) {
  const Value& x = call.input(0);
  const Arithmetic arithmetic = working_arithmetic(call.arithmetic());
  const Shape kernel = window.sizes(&WindowAxis::kernel);
  const Shape outputs = window.sizes(&WindowAxis::output);
  const std::int64_t at = offset_of(output, row_major_strides(outputs));
  const std::int64_t width = element_count(outputs);
  const std::int64_t taps = element_count(kernel);
  const std::int64_t groups = call.node.integer("offset_group");
  const auto rank = std::ssize(kernel);
  const std::int64_t members = x.dim(1) / groups;
  Estimates column(x.dim(1) * taps);
  for (std::int64_t first = 0; first < x.dim(1); first += members) {
    const std::int64_t group = image * groups + first / members;
    for_each_index(kernel, [&](const Shape& tap, std::int64_t flat) {
      const std::int64_t row = group * taps + flat;
      std::vector<Taps> axes;
      for (std::int64_t i = 0; i < rank; ++i) {
        const WindowAxis& axis = window.axes()[i];
        const Estimate offset(call.input(2).reals()[(row * rank + i) * width + at], arithmetic);
        const auto regular = static_cast<double>(axis.start(output[i]) + tap[i] * axis.dilation);
        axes.push_back(within(filter_taps({}, offset + regular), axis.input, Border::Constant));
      }
      const double mask = call.has_input(4) ? call.input(4).reals()[row * width + at] : 1;
      const Taps read = plane_taps(x, axes, arithmetic);
      for (std::int64_t channel = first; channel < first + members; ++channel) {
        column[channel * taps + flat] =
            Estimate(mask, call.arithmetic()) *
            sample(plane_of(x, image * x.dim(1) + channel), read, arithmetic);
      }
    });
  }
  return column;
}

void deform_conv(Call& call) {
  const Value& x = call.input(0);
  const Filters filters(call.node, x, call.input(1));
  const Window window(call.node, axes_from(x.shape(), 2), filters.kernel);
  const Shape outputs = window.sizes(&WindowAxis::output);
  const std::int64_t groups = call.node.integer("offset_group");
  require(groups > 0 && x.dim(1) % groups == 0, "{} channels do not divide into {} offset groups",
          x.dim(1), groups);
  const std::int64_t rows = checked_multiply(groups, filters.taps);
  require_shape(call.input(2),
                joined({{x.dim(0), checked_multiply(rows, std::ssize(outputs))}, outputs}),
                "offset");
  if (call.has_input(4)) require_shape(call.input(4), joined({{x.dim(0), rows}, outputs}), "mask");

  Inexact y = call.inexact(joined({{x.dim(0), filters.total()}, outputs}));
  const Lanes lanes(y.value.shape(), 1);
  for (std::int64_t lane = 0; lane < lanes.count() && y.value.size() > 0; ++lane) {
    const Estimates column =
        deformed_column(call, window, lane / lanes.inner, index_of(lane % lanes.inner, outputs));
    std::int64_t to = lanes.start(lane);
    for (std::int64_t group = 0; group < filters.groups; ++group) {
      const std::span part = std::span(column).subspan(group * filters.depth(), filters.depth());
      const Matrix weights = filters.of_group(call.input(1), group).transposed();
      for (const Estimate& element : matrix_product(part, 1, weights, call.arithmetic())) {
        store(y, std::exchange(to, to + lanes.inner), element);
      }
    }
  }
  if (call.has_input(3)) add_bias(y, call.input(3), filters.depth(), call.arithmetic());
  call.output(std::move(y));
}

}  // namespace

Inexact convolve(const Node& node, const Value& x, const Value& weights, const Value* bias,
                 const Arithmetic& arithmetic) {
  const Filters filters(node, x, weights);
  const Window window(node, axes_from(x.shape(), 2), filters.kernel);
  const Shape outputs = window.sizes(&WindowAxis::output);
  Inexact y = float_result(arithmetic, joined({{x.dim(0), filters.total()}, outputs}));
  if (bias != nullptr) require_shape(*bias, {filters.total()}, "B");
  if (y.value.size() > 0) {
    const std::int64_t row = element_count(outputs) / outputs[0];
    const std::int64_t rows =
        ceil_divide(std::max(kBandElements / (filters.depth() + 1), kLeastBandWidth), row);
    for (std::int64_t first = 0; first < outputs[0]; first += rows) {
      convolve_band(window.band(first, std::min(rows, outputs[0] - first)), first * row, filters, x,
                    weights, bias, arithmetic, y);
    }
  }

  return y;
}

void add_convolution_operators(Registry& registry) {
  registry.add("Conv", conv);
  registry.add("ConvTranspose", conv_transpose);
  registry.add("DeformConv", deform_conv);
  registry.add("Col2Im", col2im);
}

}  // namespace lockstep::reference
