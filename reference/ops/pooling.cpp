// Operators that reduce each window of each channel to one number.

#include <algorithm>
#include <cmath>

#include "reference/core/elementwise.h"
#include "reference/ops/families.h"
#include "reference/ops/support.h"
#include "reference/ops/window.h"

namespace lockstep::reference {
namespace {

struct Pool {
  // A global pool has no kernel_shape, and its window is the whole image.
  explicit Pool(const Call& call)
      : x(call.input(0)),
        window(window_of(call.node, x)),
        shape(joined({{x.dim(0), x.dim(1)}, window.sizes(&WindowAxis::output)})),
        inputs(window.count(&WindowAxis::input)),
        outputs(window.count(&WindowAxis::output)),
        planes(outputs == 0 ? 0 : element_count(shape) / outputs),
        is_global(!call.node.has("kernel_shape")) {}

  static Window window_of(const Node& node, const Value& x) {
    require_least_rank(x, 3, "X");
    const Shape image = axes_from(x.shape(), 2);
    return {node, image, node.integers_or("kernel_shape", image)};
  }

  // How many taps of each output meet the image, or the image and its pads, or anything at all.
  enum class Reach : std::uint8_t { Image, Pads, Overhang };
  std::vector<double> tap_counts(Reach reach) const {
    std::vector<double> counts;
    for_each_index(axes_from(shape, 2), [&](const Shape& index, std::int64_t) {
      double& count = counts.emplace_back(1);
      for (std::size_t i = 0; i < index.size(); ++i) {
        const WindowAxis& axis = window.axes()[i];
        count *= static_cast<double>(
            reach == Reach::Overhang ? axis.kernel
            : reach == Reach::Pads
                ? axis.taps_within(index[i], -axis.pad_before, axis.input + axis.pad_after)
                : axis.taps_within(index[i], 0, axis.input));
      }
    });
    return counts;
  }

  const Value& x;
  Window window;
  Shape shape;
  std::int64_t inputs;   // in one plane
  std::int64_t outputs;  // likewise
  std::int64_t planes;
  bool is_global;
};

// Sets each output to finish(sum of term(element) over its window, position in the plane).
template <typename Term, typename Finish>
void output_window_sums(Call& call, const Pool& pool, Term term, Finish finish) {
  const Arithmetic arithmetic = call.arithmetic();
  Inexact y = call.inexact(pool.shape);
  Sums sums(arithmetic);
  for (std::int64_t plane = 0; plane < pool.planes; ++plane) {
    const double* x = pool.x.reals().data() + plane * pool.inputs;
    Sum whole(arithmetic);
    if (pool.is_global) {
      whole.add_each(std::span(x, pool.inputs), term);
    } else {
      sums.reset(pool.outputs);
      pool.window.for_each_run([&](const Window::Run& run) {
        sums.add_run(run.output, 1, run.count,
                     [=](std::int64_t i) { return term(x[run.input + i * run.input_step]); });
      });
    }
    for (std::int64_t out = 0; out < pool.outputs; ++out) {
      const Sum sum = pool.is_global ? whole : sums[out];
      const double error = arithmetic.wants_error ? sum.error() : 0;
      const auto [element, element_error] = finish(sum, error, out);
      y.set(plane * pool.outputs + out, element, element_error);
    }
  }
  call.output(std::move(y));
}

// With count_include_pad, the specification does not say whether ceil_mode's overhang counts.
void average_pool(Call& call) {
  const Pool pool(call);
  const bool counts_pads = call.node.integer_or("count_include_pad", 0) != 0;
  const std::vector<double> counts = counts_pads ? either(call, pool.tap_counts(Pool::Reach::Pads),
                                                          pool.tap_counts(Pool::Reach::Overhang))
                                                 : pool.tap_counts(Pool::Reach::Image);
  const double unit = call.arithmetic().working_unit();
  output_window_sums(
      call, pool, [](double x) { return x; },
      [&](const Sum& sum, double error, std::int64_t out) {
        const double count = counts[out];
        if (count == 0) return std::pair(0.0, kInfinity);
        const bool is_exact = error == 0 && lowest_bit(count) == count;
        const double mean = sum.over(count);
        return std::pair(mean, is_exact ? 0 : error / count + 3 * unit * std::abs(mean));
      });
}

void lp_pool(Call& call) {
  const double p =
      call.node.version == 1 ? call.node.real("p") : static_cast<double>(call.node.integer("p"));
  require(p > 0, "p must be positive, not {}", p);
  const double unit = call.arithmetic().working_unit();
  const double smallest_normal = format_of(call.arithmetic().working_type()).smallest_normal;
  output_window_sums(
      call, Pool(call), [p](double x) { return power_in_range(x, p); },
      [&](const Sum& powers, double error, std::int64_t) {
        const double sum = powers.value();
        const double norm = std::pow(sum, 1 / p);
        if (sum == 0) return std::pair(norm, 0.0);
        if (overflows_f64(powers)) return std::pair(DBL_MAX, kInfinity);
        if (sum < smallest_normal) return std::pair(norm, kInfinity);  // the powers may vanish
        // The exponent 1 / p is itself rounded.
        return std::pair(norm, norm * (error / sum / p + unit * (8 + std::abs(std::log(norm)))));
      });
}

std::int64_t column_major(std::int64_t position, const Shape& image) {
  const Shape index = index_of(position, image);
  std::int64_t result = 0;
  for (std::size_t axis = image.size(); axis-- > 0;) result = result * image[axis] + index[axis];
  return result;
}

// For each output of a plane, where its first largest element is. A NaN wins.
template <typename T>
void find_largest(const Pool& pool, const T* x, std::vector<std::int64_t>& best) {
  if (pool.is_global)
    return best.assign(1, position_of_extreme(std::span(x, pool.inputs), true, false));
  best.assign(pool.outputs, kOutside);
  std::vector<T> largest(pool.outputs);
  pool.window.for_each_run([&](const Window::Run& run) {
    for_each_element(run.count, [=, positions = &best[run.output],
                                 held = &largest[run.output]](std::int64_t i) {
      const std::int64_t in = run.input + i * run.input_step;
      const T element = x[in];
      const bool is_better = (positions[i] == kOutside) | (element > held[i]) | std::isnan(element);
      positions[i] = is_better ? in : positions[i];
      held[i] = is_better ? element : held[i];
    });
  });
}

void max_pool(Call& call) {
  const Pool pool(call);
  const bool wants_indices = call.node.has_output(1);
  const bool is_column_major = call.node.integer_or("storage_order", 0) != 0;
  const Shape image = axes_from(pool.x.shape(), 2);
  Value y = call.zeros(pool.shape);
  Value indices(DType::I64, wants_indices ? pool.shape : Shape{});
  std::vector<std::int64_t> best;
  for (std::int64_t plane = 0; plane < pool.planes; ++plane) {
    const std::int64_t base = plane * pool.inputs;
    with_element_type(y.dtype(), [&]<typename T>(T) {
      find_largest(pool, pool.x.elements<T>().data() + base, best);
    });
    for (std::int64_t out = 0; out < pool.outputs; ++out) {
      const std::int64_t to = plane * pool.outputs + out;
      const bool is_all_padding = best[out] == kOutside;
      is_all_padding ? y.set_free(to) : y.copy(to, pool.x, base + best[out]);
      // What others make of a NaN depends on where in the window it is.
      if (std::isnan(y.number(to))) y.set_free(to);
      if (!wants_indices) continue;
      if (y.is_free(to)) {
        indices.set_free(to);
      } else {
        indices.integers()[to] =
            base + (is_column_major ? column_major(best[out], image) : best[out]);
      }
    }
  }
  call.output(std::move(y));
  if (wants_indices) call.output(std::move(indices));
}

}  // namespace

void add_pooling_operators(Registry& registry) {
  registry.add("AveragePool", average_pool);
  registry.add("GlobalAveragePool", average_pool);
  registry.add("LpPool", lp_pool);
  registry.add("GlobalLpPool", lp_pool);
  registry.add("MaxPool", max_pool);
  registry.add("GlobalMaxPool", max_pool);
}

}  // namespace lockstep::reference
