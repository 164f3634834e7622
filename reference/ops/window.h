#pragma once

#include <cstdint>
#include <vector>

#include "reference/operator.h"

// The geometry that convolutions and pools share: a kernel of taps that slides over an image.
namespace lockstep::reference {

struct WindowAxis {
  // From the first tap to the last.
  std::int64_t extent() const { return (kernel - 1) * dilation + 1; }
  // The input position of an output's first tap.
  std::int64_t start(std::int64_t at) const { return at * stride - pad_before; }
  // How many of an output's taps lie in [low, high).
  std::int64_t taps_within(std::int64_t at, std::int64_t low, std::int64_t high) const;

  std::int64_t input = 0;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad_before = 0;
  std::int64_t pad_after = 0;
  std::int64_t output = 0;
};

// Reads and checks strides, dilations and pads. It leaves `output` and auto_pad to the caller.
std::vector<WindowAxis> window_axes(const Node& node, const Shape& image, const Shape& kernel);

class Window {
 public:
  // One tap for `count` consecutive outputs. Positions are flat, within one channel.
  struct Run {
    std::int64_t tap = 0;
    std::int64_t output = 0;
    std::int64_t input = 0;
    std::int64_t count = 0;
    std::int64_t input_step = 0;
  };

  // From a node's attributes, auto_pad and ceil_mode included. `image` is the spatial sizes.
  Window(const Node& node, const Shape& image, const Shape& kernel);
  explicit Window(std::vector<WindowAxis> axes);

  const std::vector<WindowAxis>& axes() const { return axes_; }
  // One field of every axis, as in sizes(&WindowAxis::output), and their product.
  Shape sizes(std::int64_t WindowAxis::*field) const;
  std::int64_t count(std::int64_t WindowAxis::*field) const { return element_count(sizes(field)); }
  // The part that makes outputs [first, first + count) along the first axis.
  Window band(std::int64_t first, std::int64_t count) const;

  // Covers each pair of a tap and an output that meets the image, padding aside. An output sees
  // its taps in row-major order.
  template <typename Visit>
  void for_each_run(Visit&& visit) const {
    visit_runs(visit, 0, {});
  }
  // The same, one pair at a time: visit(tap, output, input).
  template <typename Visit>
  void for_each_tap(Visit&& visit) const {
    for_each_run([&](const Run& run) {
      for (std::int64_t i = 0; i < run.count; ++i) {
        visit(run.tap, run.output + i, run.input + i * run.input_step);
      }
    });
  }

 private:
  template <typename Visit>
  void visit_runs(Visit& visit, std::size_t axis, const Run& outer) const {
    const WindowAxis& sizes = axes_[axis];
    for (Run run : runs_[axis]) {
      run.tap += outer.tap * sizes.kernel;
      run.output += outer.output * sizes.output;
      run.input += outer.input * sizes.input;
      if (axis + 1 == axes_.size()) {
        visit(run);
        continue;
      }
      for (; run.count > 0; --run.count, ++run.output, run.input += run.input_step) {
        visit_runs(visit, axis + 1, run);
      }
    }
  }

  std::vector<WindowAxis> axes_;
  std::vector<std::vector<Run>> runs_;  // along each axis alone
};

}  // namespace lockstep::reference
