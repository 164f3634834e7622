// The Builder's choice of sizes, types and data.

#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "conformance/fuzz/builder.h"

namespace lockstep::fuzz {
namespace {

enum class Style : std::uint8_t { Continuous, Whole, Quarters, Wide, Special };

// Small sizes, and those on either side of a vector, a warp and a block.
constexpr std::int64_t kSmallSizes[] = {1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9};
constexpr std::int64_t kLargeSizes[] = {12, 15, 16,  17,  31,  32,  33,  48,
                                        64, 65, 127, 128, 130, 257, 1025};

double special_float(DType dtype, Random& random) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const double largest = dtype == DType::F16 ? 65504 : dtype == DType::F64 ? 1e308 : 3e38;
  const double tiny = dtype == DType::F16 ? 0x1p-14 : dtype == DType::F64 ? 0x1p-1022 : 0x1p-126;
  const double magnitudes[] = {0,  0,   kInfinity, kInfinity, 1,    0.5,     2.5,
                               20, 100, 1e4,       largest,   tiny, tiny / 4};
  if (random.chance(0.1)) return std::nan("");
  const double magnitude = random.pick(magnitudes);
  return random.chance(0.5) ? magnitude : -magnitude;
}

// Around the powers of two where a narrower or a floating type would give out.
std::int64_t special_integer(DType dtype, Random& random) {
  constexpr int kPowers[] = {0, 7, 8, 15, 16, 24, 31, 32, 53, 63};
  const int power = std::min(random.pick(kPowers), static_cast<int>(8 * size_of(dtype)) - 1);
  const std::uint64_t bits =
      (std::uint64_t{1} << power) + static_cast<std::uint64_t>(random.between(-1, 1));
  return static_cast<std::int64_t>(random.chance(0.3) ? 0 - bits : bits);
}

Tensor draw(DType dtype, Shape shape, Style style, Random& random) {
  if (dtype == DType::Bool) return uniform_tensor(dtype, std::move(shape), 0, 1, random);
  const double reach = style == Style::Wide ? (is_float(dtype) ? 10 : 100)
                       : is_float(dtype)    ? 2
                                            : 5;
  Tensor tensor = uniform_tensor(dtype, std::move(shape), -reach, reach, random);
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    if (style == Style::Special && random.chance(0.35)) {
      if (is_float(dtype)) {
        tensor.set_double(i, special_float(dtype, random));
      } else {
        tensor.set_int64(i, special_integer(dtype, random));
      }
    } else if (is_float(dtype) && (style == Style::Whole || style == Style::Quarters)) {
      const double steps = style == Style::Whole ? 1 : 4;
      tensor.set_double(i, std::round(tensor.as_double(i) * steps) / steps + 0.0);
    }
  }
  return tensor;
}

Shape shape_in_run(const Extents& extents, std::size_t run) {
  Shape shape;
  for (const Extent& extent : extents) shape.push_back(extent.sizes[run]);
  return shape;
}

std::int64_t most_elements(const Extents& shape) {
  Extent product;
  for (const Extent& extent : shape) product = product * extent;
  return *std::max_element(product.sizes.begin(), product.sizes.end());
}

bool broadcasts(const Extents& other, const Extents& shape, bool may_widen) {
  if (!may_widen && other.size() > shape.size()) return false;
  for (auto a = other.rbegin(), b = shape.rbegin(); a != other.rend() && b != shape.rend();
       ++a, ++b) {
    if (*a != *b && *a != 1 && !(may_widen && *b == 1)) return false;
  }
  return true;
}

}  // namespace

Extent Extent::operator*(const Extent& other) const {
  Extent product;
  for (std::size_t run = 0; run < kMaxRuns; ++run)
    product.sizes[run] = sizes[run] * other.sizes[run];
  return product;
}

Theme Theme::draw(Random& random) {
  constexpr int kOpsets[] = {9,  11, 12, 13, 13, 14, 16, 17, 17, 18, 18, 19,
                             20, 21, 21, 21, 22, 22, 23, 23, 24, 25, 26};
  constexpr std::size_t kRuns[] = {1, 1, 2, 2, 2, 3};
  constexpr DType kCommon[] = {DType::F32, DType::F32, DType::F32, DType::F32, DType::F32,
                               DType::F16, DType::F64, DType::I32, DType::I64};
  Theme theme{.opset = random.pick(kOpsets),
              .runs = random.pick(kRuns),
              .special_values = random.chance(0.15)};
  theme.types.assign(3, random.chance(0.75) ? random.pick(kCommon) : random.pick(kAllDTypes));
  if (random.chance(0.3)) theme.types.push_back(random.pick(kAllDTypes));

  for (int i = 0; i < 5; ++i) theme.sizes.emplace_back(random.pick(kSmallSizes));
  const bool large = random.chance(0.1);
  theme.most_elements = large ? 2500 : 200;
  for (int i = 0; large && i < 2; ++i) theme.sizes[i] = random.pick(kLargeSizes);
  const bool has_empty = random.chance(0.07);
  if (has_empty) theme.sizes[3] = 0;
  // A third run has the sizes of the first again.
  for (std::size_t i = 1; theme.runs > 1 && i < 4; ++i) {
    if (random.chance(0.3))
      theme.sizes[i].sizes[1] = has_empty && i == 2 ? 0 : random.pick(kSmallSizes);
  }
  return theme;
}

Shape Builder::permutation(std::int64_t count) {
  Shape order(count);
  std::iota(order.begin(), order.end(), 0);
  for (std::int64_t i = 1; i < count; ++i) std::swap(order[i], order[between(0, i)]);
  return order;
}

DType Builder::type_among(TypeSet types) {
  for (int tries = 0; tries < 4; ++tries) {
    if (const DType type = random_.pick(theme_.types); types.contains(type)) return type;
  }
  // Mostly stay with the theme, by leaving this operator to other programs.
  require(types.bits != 0 && chance(0.3));
  while (true) {
    const DType type = chance(0.5) ? DType::F32 : random_.pick(kAllDTypes);
    if (types.contains(type)) return type;
  }
}

const Value& Builder::new_input(DType dtype, std::int64_t least_rank, std::int64_t most_rank) {
  const auto rank = one_of<std::int64_t>({0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5});
  Extents shape(std::clamp(rank, least_rank, most_rank));
  for (Extent& size : shape) size = extent();
  while (most_elements(shape) > theme_.most_elements) {
    Extent& size = shape[between(0, std::ssize(shape) - 1)];
    size = between(1, 3);
  }
  return *visible_.emplace_back(&input(draw_runs(dtype, shape, theme_.runs, {})));
}

const Value& Builder::pick(TypeSet types, std::int64_t least_rank, std::int64_t most_rank) {
  const auto has_rank = [&](const Value* value) {
    return value->rank() >= least_rank && value->rank() <= most_rank;
  };
  const auto fits = [&](const Value* value) {
    return has_rank(value) && types.contains(value->dtype);
  };
  if (const Value* focus = std::exchange(focus_, nullptr); focus != nullptr && fits(focus))
    return *focus;
  std::vector<const Value*> fitting;
  std::copy_if(visible_.begin(), visible_.end(), std::back_inserter(fitting), fits);
  if (!fitting.empty() && chance(0.95))
    return chance(0.6) ? *fitting.back() : *random_.pick(fitting);
  const DType dtype = type_among(types);
  if (!visible_.empty() && has_rank(visible_.back()) && chance(0.6))
    return cast(*this, *visible_.back(), dtype);
  return new_input(dtype, least_rank, most_rank);
}

Extents Builder::broadcastable(Extents shape, bool may_widen) {
  if (chance(0.3)) return shape;
  if (chance(0.3))
    return Extents(chance(0.7) ? 0 : between(0, std::ssize(shape) + (may_widen ? 1 : 0)), 1);
  shape.erase(shape.begin(),
              shape.begin() + between(0, std::max<std::int64_t>(std::ssize(shape) - 1, 0)));
  for (Extent& size : shape) {
    if (chance(0.3)) size = size == 1 && may_widen ? extent() : 1;
  }
  return shape;
}

const Value& Builder::partner(DType dtype, const Extents& shape, bool may_widen) {
  std::vector<const Value*> fitting;
  for (const Value* value : visible_) {
    if (value->dtype == dtype && broadcasts(value->shape, shape, may_widen))
      fitting.push_back(value);
  }
  if (fitting.size() > 1 ? chance(0.5) : !fitting.empty() && chance(0.1))
    return *random_.pick(fitting);
  Extents other = broadcastable(shape, may_widen);
  if (may_widen && other.size() == shape.size() && shape.size() < 4 && chance(0.1))
    other.insert(other.begin(), extent());
  if (most_elements(other) != 1 || chance(0.3)) return fresh(dtype, other);
  // The constants that rewrites look for.
  const double value = one_of({0.0, 1.0, 1.0, -1.0, 2.0, 0.5});
  return given({Tensor::from_doubles(dtype, Shape(other.size(), 1), {&value, 1})});
}

std::vector<Tensor> Builder::draw_runs(DType dtype, const Extents& shape, std::size_t count,
                                       std::optional<Interval> interval) {
  require(most_elements(shape) <= 4 * theme_.most_elements);
  const Style style = theme_.special_values && chance(0.6)
                          ? Style::Special
                          : one_of({Style::Continuous, Style::Continuous, Style::Continuous,
                                    Style::Whole, Style::Quarters, Style::Wide});
  std::vector<Tensor> runs;
  for (std::size_t run = 0; run < count; ++run) {
    runs.push_back(interval ? uniform_tensor(dtype, shape_in_run(shape, run), interval->low,
                                             interval->high, random_)
                            : draw(dtype, shape_in_run(shape, run), style, random_));
  }
  return runs;
}

const Value& Builder::fresh(DType dtype, const Extents& shape, std::optional<Interval> interval) {
  const bool fixed =
      std::all_of(shape.begin(), shape.end(), [](const Extent& size) { return size.is_fixed(); });
  if (fixed && chance(0.6)) return given(draw_runs(dtype, shape, 1, interval), 0);
  return input(draw_runs(dtype, shape, theme_.runs, interval));
}

const Value& Builder::number(DType dtype, double value) {
  return given({Tensor::from_doubles(dtype, {}, {&value, 1})}, 0.05);
}

const Value& Builder::integers(const Shape& values) {
  return given({Tensor::from_integers(DType::I64, {std::ssize(values)}, values)});
}

const Value& Builder::sizes(const Extents& extents) {
  std::vector<Tensor> runs;
  for (std::size_t run = 0; run < theme_.runs; ++run) {
    runs.push_back(
        Tensor::from_integers(DType::I64, {std::ssize(extents)}, shape_in_run(extents, run)));
  }
  return given(std::move(runs));
}

}  // namespace lockstep::fuzz
