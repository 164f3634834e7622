#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "conformance/executor_tests/lowering/one_node.h"
#include "program/random.h"

// Operators that are mostly index arithmetic, on random valid attributes and odd and empty shapes.
namespace lockstep::plan::lower {
namespace {

class Draw : public Random {
 public:
  using Random::Random;

  std::size_t index_below(std::size_t count) {
    return static_cast<std::size_t>(between(0, static_cast<std::int64_t>(count) - 1));
  }
  std::size_t rank() { return 1 + index_below(3); }
  std::string one_of(std::initializer_list<const char*> words) { return pick(words); }
  Shape list(std::size_t count, std::int64_t low, std::int64_t high) {
    Shape values(count);
    for (std::int64_t& value : values) value = between(low, high);
    return values;
  }
  Shape shape(std::size_t rank) { return list(rank, chance(0.1) ? 0 : 1, 5); }
};

std::string floats(const Shape& shape) { return " f32" + format_shape(shape); }
std::string integers(const Shape& values) {
  return fmt::format(" i64[{}]={}", values.size(), format_shape(values));
}
std::string indices(const Shape& shape, std::int64_t size) {
  return fmt::format(" i64{}~{},{}", format_shape(shape), -size, size - 1);
}
std::string attribute(const char* name, const Shape& values) {
  return fmt::format(" {}={}", name, format_shape(values));
}
Shape operator+(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void expect_agreement(const std::function<std::string(Draw&)>& make_line, int trials = 150) {
  for (int seed = 0; seed < trials; ++seed) {
    Draw draw(seed);
    const std::string line = make_line(draw);
    ASSERT_EQ(disagreement_on(line), "") << line;
  }
}

// Every window holds at least one element of the image.
struct RandomWindow {
  explicit RandomWindow(Draw& draw)
      : kernel(draw.list(draw.rank(), 1, 3)),
        strides(draw.list(kernel.size(), 1, 3)),
        dilations(draw.list(kernel.size(), 1, 2)),
        pads(2 * kernel.size()) {
    for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
      image.push_back((kernel[axis] - 1) * dilations[axis] + draw.between(1, 4));
      pads[axis] = draw.between(0, kernel[axis] - 1);
      pads[axis + kernel.size()] = draw.between(0, kernel[axis] - 1);
    }
    attributes =
        attribute("strides", strides) + attribute("dilations", dilations) +
        (draw.chance(0.7) ? attribute("pads", pads)
                          : " auto_pad=" + draw.one_of({"VALID", "SAME_UPPER", "SAME_LOWER"}));
  }

  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads;
  Shape image;
  std::string attributes;
};

TEST(LoweringProperty, Slice) {
  expect_agreement([](Draw& draw) {
    const std::size_t rank = draw.rank();
    std::string line = "Slice" + floats(draw.shape(rank));
    line += integers(draw.list(rank, -7, 7));
    line += integers(draw.list(rank, -7, 7)) + " _";
    Shape steps = draw.list(rank, -3, 3);
    std::replace(steps.begin(), steps.end(), 0, 1);
    return line + integers(steps);
  });
}

TEST(LoweringProperty, Pad) {
  expect_agreement([](Draw& draw) {
    const std::string mode = draw.one_of({"constant", "reflect", "edge", "wrap"});
    const Shape shape = draw.list(draw.rank(), 3, 5);
    return "Pad" + floats(shape) +
           integers(draw.list(2 * shape.size(), mode == "constant" ? -1 : 0, 9)) +
           " f32[] mode=" + mode;
  });
}

TEST(LoweringProperty, Concat) {
  expect_agreement([](Draw& draw) {
    Shape shape = draw.shape(draw.rank());
    const std::size_t axis = draw.index_below(shape.size());
    std::string line = fmt::format("Concat axis={}", axis);
    for (std::int64_t parts = draw.between(1, 20); parts > 0; --parts) {
      shape[axis] = draw.between(0, 3);
      line += floats(shape);
    }
    return line;
  });
}

// `cpu` cuts kernels of this size at the seams.
TEST(LoweringProperty, LargeConcatAndPad) {
  expect_agreement(
      [](Draw& draw) {
        Shape shape = {draw.between(1, 3), draw.between(20, 40), draw.between(64, 99)};
        if (draw.chance(0.3))
          return "Pad" + floats(shape) + integers({1, 0, 70, 0, draw.between(-9, 50), 3}) +
                 " f32[]";
        const std::size_t axis = draw.index_below(shape.size());
        const std::int64_t unit = shape[axis];
        std::string line = fmt::format("Concat axis={}", axis);
        for (std::int64_t parts = draw.between(2, 6); parts > 0; --parts) {
          shape[axis] = draw.chance(0.2) ? 1 : unit * draw.between(1, 3);
          line += floats(shape);
        }
        return line;
      },
      /*trials=*/40);
}

TEST(LoweringProperty, TopKOfLongRowsWithTies) {
  expect_agreement([](Draw& draw) {
    std::string line = "TopK outputs=2 axis=0 " + draw.one_of({"i32", "f32", "f16", "u8"});
    line += format_shape({draw.between(9, 1500), 2}) + draw.one_of({"~0,3", "~0,200"});
    line += integers({draw.between(1, 9)});
    return line + " largest=" + draw.one_of({"0", "1"});
  });
}

TEST(LoweringProperty, Convolutions) {
  expect_agreement([](Draw& draw) {
    const RandomWindow window(draw);
    const std::int64_t groups = draw.between(1, 3);
    const std::int64_t in = draw.between(1, 3);
    const std::int64_t out = draw.between(1, 3);
    const std::string input = floats(Shape{draw.between(0, 2), groups * in} + window.image);
    const std::string rest =
        floats({groups * out}) + window.attributes + fmt::format(" group={}", groups);
    return draw.chance(0.5)
               ? "Conv" + input + floats(Shape{groups * out, in} + window.kernel) + rest
               : "ConvTranspose" + input + floats(Shape{groups * in, out} + window.kernel) + rest;
  });
}

TEST(LoweringProperty, Pools) {
  expect_agreement([](Draw& draw) {
    const RandomWindow window(draw);
    std::string line = draw.one_of({"MaxPool outputs=2", "MaxPool", "AveragePool", "LpPool",
                                    "AveragePool count_include_pad=1"});
    if (window.attributes.find("auto_pad") == std::string::npos && draw.chance(0.5))
      line += " ceil_mode=1";
    return line + floats(draw.list(2, 1, 2) + window.image) + window.attributes +
           attribute("kernel_shape", window.kernel);
  });
}

TEST(LoweringProperty, Resize) {
  expect_agreement([](Draw& draw) {
    const Shape shape = draw.list(draw.rank(), 2, 7);
    std::string line = "Resize" + floats(shape) + " _";
    line += draw.chance(0.5) ? " _" + integers(draw.list(shape.size(), 2, 9))
                             : fmt::format(" f32[{}]={}", shape.size(),
                                           draw.one_of({"1.25", "0.75", "2", "2.6"}));
    line += " coordinate_transformation_mode=" +
            draw.one_of({"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                         "align_corners", "asymmetric"});
    return line + " " +
           draw.one_of({"nearest_mode=floor", "nearest_mode=ceil", "nearest_mode=round_prefer_ceil",
                        "mode=nearest", "mode=linear", "mode=cubic", "mode=linear antialias=1",
                        "mode=cubic antialias=1 exclude_outside=1 cubic_coeff_a=-0.5"});
  });
}

TEST(LoweringProperty, GatherAndScatterAlongAnAxis) {
  expect_agreement([](Draw& draw) {
    const Shape shape = draw.list(draw.rank(), 1, 5);
    const std::size_t axis = draw.index_below(shape.size());
    const std::string data = fmt::format(" axis={}", axis) + floats(shape);
    if (draw.chance(0.3))
      return "Gather" + data + indices(draw.shape(draw.index_below(3)), shape[axis]);
    Shape part = shape;
    for (std::int64_t& size : part) size = draw.between(1, size);
    part[axis] = draw.between(0, 6);
    if (draw.chance(0.5)) return "GatherElements" + data + indices(part, shape[axis]);
    return "ScatterElements" + data + indices(part, shape[axis]) + floats(part) +
           " reduction=" + draw.one_of({"add", "mul", "max", "min"});
  });
}

TEST(LoweringProperty, GatherAndScatterOfSlices) {
  expect_agreement([](Draw& draw) {
    const Shape indexed = draw.list(draw.rank(), 2, 4);
    const Shape slice = draw.shape(draw.index_below(3));
    const Shape outer = draw.shape(draw.index_below(3));
    const Shape depth = {std::ssize(indexed)};
    if (draw.chance(0.5)) {
      return "ScatterND reduction=add" + floats(indexed + slice) + indices(outer + depth, 2) +
             floats(outer + slice);
    }
    const Shape batch = draw.list(draw.index_below(3), 1, 3);
    return fmt::format("GatherND batch_dims={}", batch.size()) + floats(batch + indexed + slice) +
           indices(batch + outer + depth, 2);
  });
}

}  // namespace
}  // namespace lockstep::plan::lower
