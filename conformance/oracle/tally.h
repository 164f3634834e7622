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

  // What is kept of the runs with noise, once their outcomes are dropped.
  struct Summary {
    Range all;   // of finite outcomes
    Range near;  // of the runs with noise up to the allowance
    double squares = 0;
    std::uint8_t spread_runs = 0;
    std::uint8_t specials = 0;
    bool has_many_outcomes = false;  // more than two finite ones
    bool becomes_free = false;
  };

  struct Element : Summary {
    Range anchors;                     // of the value and the runs with no noise
    double nearest_reach = kInfinity;  // among the recent runs, which the probes are at their stage
  };

  double centre(std::int64_t index) const;
  double in_range(double position) const;
  static void record(Element& element, double middle, double position, Role role);
  void record(Element& element, const reference::Value& outcome, std::int64_t index,
              Role role) const;
  Element noisy_element_at(std::int64_t index) const;
  Element element_at(std::int64_t index) const;
  void record_shape(const Shape& shape);
  Range accepted_range(const Element& element, double middle, double spread, Stage stage) const;
  double largest_useful_tolerance(std::int64_t index, const Element& element) const;
  Worth worth_of(std::int64_t index, const Element& element, const Bounds& bounds,
                 Stage stage) const;
  static double spread_of(const Element& element, double middle, Stage stage);
  Bounds bounds_of(std::int64_t index, const Element& element, double spread, Stage stage) const;

  reference::Value value_;
  reference::FloatFormat format_;
  double typical_magnitude_;
  std::vector<reference::Value> anchors_;
  std::vector<Summary> earlier_;
  std::vector<std::pair<reference::Value, Role>> recent_;
  int spread_runs_ = 0;
  Envelope shapes_;
};

}  // namespace lockstep::oracle
