#pragma once

#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "conformance/oracle/envelope.h"
#include "conformance/oracle/trials.h"
#include "reference/rounding.h"
#include "reference/value.h"

namespace lockstep::oracle {

// The outcomes of perturbed runs for one output, summed up element by element.
class Tally {
 public:
  explicit Tally(reference::Value value);

  void add(const reference::Value& outcome, Role role);
  // What to accept, once the runs of `stage` and those before it are in.
  Envelope envelope(Stage stage) const;

 private:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  struct Range {
    void include(double position);
    bool is_empty() const { return low > high; }

    double low = kInfinity;
    double high = -kInfinity;
  };

  struct Element {
    Range all;      // of finite outcomes
    Range anchors;  // of the value and the runs with no noise
    Range near;     // of the runs with noise up to the allowance
    double squares = 0;
    double nearest_reach = kInfinity;
    std::uint8_t spread_runs = 0;
    std::uint8_t specials = 0;
    bool has_many_outcomes = false;  // more than two finite ones
    bool becomes_free = false;
  };

  double centre(std::int64_t index) const;
  double in_range(double position) const;
  static void record(Element& element, double middle, double position, Role role);
  Element element_at(std::int64_t index) const;
  void record_shape(const Shape& shape);
  Range accepted_range(const Element& element, double middle, double spread, Stage stage) const;
  double largest_useful_tolerance(std::int64_t index, const Element& element) const;
  Worth worth_of(std::int64_t index, const Element& element, const Bounds& bounds,
                 Stage stage) const;
  Bounds bounds_of(std::int64_t index, const Element& element, Stage stage) const;

  reference::Value value_;
  reference::FloatFormat format_;
  double typical_magnitude_;
  std::vector<Element> earlier_;
  std::vector<std::pair<reference::Value, Role>> recent_;
  int spread_runs_ = 0;
  Envelope shapes_;
};

}  // namespace lockstep::oracle
