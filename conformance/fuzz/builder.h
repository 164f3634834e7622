#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <unordered_map>

#include "conformance/fuzz/generator.h"
#include "program/operator_table.h"
#include "program/random.h"

// A program grows one node at a time, and the reference runs each new node on every run's real
// values. So a recipe only has to propose something likely to be valid, and knows all shapes.
namespace lockstep::fuzz {

inline constexpr std::size_t kMaxRuns = 3;

// The size of an axis in each run.
struct Extent {
  std::array<std::int64_t, kMaxRuns> sizes;

  Extent(std::int64_t size = 1) { sizes.fill(size); }
  std::int64_t least() const { return *std::min_element(sizes.begin(), sizes.end()); }
  bool is_fixed() const { return *this == Extent(sizes[0]); }
  Extent operator*(const Extent& other) const;
  bool operator==(const Extent&) const = default;
};
using Extents = std::vector<Extent>;

struct Value {
  std::string name;
  DType dtype = DType::F32;
  Extents shape;
  std::vector<Tensor> runs;
  std::string producer;   // empty for an input or a constant
  std::size_t depth = 0;  // of the graph that defines it

  std::int64_t rank() const { return std::ssize(shape); }
  // Correct backends may differ in its last bits.
  bool is_rounded() const { return is_float(dtype) && !producer.empty(); }
};

struct Interval {
  double low;
  double high;
};

// The proposal is not valid, not defined, not finite or not wanted.
struct Rejected {};

inline void require(bool condition) {
  if (!condition) throw Rejected{};
}

// What one program is about. Few types and sizes make its values fit together.
struct Theme {
  int opset = 0;
  std::size_t runs = 1;
  std::vector<DType> types;
  std::vector<Extent> sizes;
  std::int64_t most_elements = 0;
  bool special_values = false;  // NaN, infinities, -0, subnormals and the ends of integer types

  static Theme draw(Random& random);
};

class Builder {
 public:
  Builder(std::uint64_t seed, const Steering& steering, int tries);

  Random& random() { return random_; }
  const Theme& theme() const { return theme_; }
  bool chance(double probability) { return random_.chance(probability); }
  std::int64_t between(std::int64_t low, std::int64_t high) { return random_.between(low, high); }
  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return random_.pick(choices);
  }
  // The same axis, half the time counted from the end.
  std::int64_t spell(std::int64_t axis, std::int64_t rank) {
    return chance(0.5) ? axis : axis - rank;
  }
  Shape permutation(std::int64_t count);
  Extent extent() { return random_.pick(theme_.sizes); }
  DType type_among(TypeSet types);

  // An existing value if one fits, most often the newest, and otherwise a new input.
  const Value& pick(TypeSet types, std::int64_t least_rank = 0, std::int64_t most_rank = 5);
  // The next pick() takes this value if it fits.
  void focus_on(const Value& value) { focus_ = &value; }
  // The visible values, oldest first.
  const std::vector<const Value*>& visible() const { return visible_; }
  // Old or new, and broadcasts with `shape`: to no larger a shape unless `may_widen`.
  const Value& partner(DType dtype, const Extents& shape, bool may_widen = true);
  Extents broadcastable(Extents shape, bool may_widen);

  // A new input or constant. Without an interval its values are whatever the theme likes.
  const Value& fresh(DType dtype, const Extents& shape, std::optional<Interval> interval = {});
  // The same for given values: one tensor for all runs, or one for each.
  const Value& given(std::vector<Tensor> runs, double input_chance = 0.12);
  const Value& number(DType dtype, double value);
  const Value& integers(const Shape& values);
  // Sizes as a list of i64, in each run.
  const Value& sizes(const Extents& extents);

  // Adds the node and returns its outputs, which it names. Throws Rejected.
  std::vector<const Value*> add(Node node, std::size_t output_count);

  // Nodes go to a nested graph until leave().
  void enter();
  const Value& parameter(std::vector<Tensor> runs);
  std::shared_ptr<const Graph> leave(const std::vector<const Value*>& outputs);
  std::size_t depth() const { return scopes_.size() - 1; }
  int node_count() const { return node_count_; }

  // Runs `recipe`, and undoes it if it throws Rejected.
  bool attempt(const std::function<void()>& recipe);
  // Attempts in nested graphs count too, or their numbers would multiply.
  bool may_try() const { return tries_left_ > 0; }
  Case finish();

 private:
  struct Scope {
    Graph graph;
    std::size_t visible_before = 0;
  };

  Value& record(std::string_view prefix, std::vector<Tensor> runs, std::size_t depth);
  const Value& input(std::vector<Tensor> runs);
  const Value& new_input(DType dtype, std::int64_t least_rank, std::int64_t most_rank);
  std::vector<Tensor> draw_runs(DType dtype, const Extents& shape, std::size_t count,
                                std::optional<Interval> interval);
  std::vector<const Value*> operands_of(const Node& node) const;
  std::vector<std::vector<Tensor>> evaluate(Node& node);

  Random random_;
  const Steering& steering_;
  Theme theme_;
  std::deque<Value> values_;
  std::unordered_map<std::string_view, const Value*> by_name_;
  std::vector<Scope> scopes_;
  std::vector<const Value*> visible_;
  std::vector<const Value*> inputs_;
  const Value* focus_ = nullptr;
  int node_count_ = 0;
  int tries_left_;
};

// One node in the making. Options go by name, and the operator table says whether a name is an
// attribute or an operand at this opset. An option that the opset lacks is dropped.
class Call {
 public:
  // Throws Rejected if the opset lacks the operator.
  Call(Builder& builder, std::string_view op);

  const std::string& op() const { return node_.op; }
  const OperatorSchema& schema() const { return *node_.schema; }
  TypeSet types(std::size_t operand) const { return schema().input(operand)->types; }

  // Picks the next operand.
  const Value& take(std::int64_t least_rank = 0, std::int64_t most_rank = 5);
  Call& in(const Value& value);
  Call& operand(std::string_view name, const Value& value);
  Call& set(std::string_view name, Attribute value);
  Call& integer(std::string_view name, std::int64_t value) { return set(name, value); }
  Call& maybe(std::string_view name, Attribute value) {
    return builder_.chance(0.5) ? set(name, std::move(value)) : *this;
  }
  // Leaves the attribute out, or sets it to 0 or 1.
  Call& toggle(std::string_view name) {
    return builder_.chance(0.6) ? integer(name, builder_.between(0, 1)) : *this;
  }
  // As maybe() for one of several words.
  Call& word(std::string_view name, std::initializer_list<const char*> words) {
    return maybe(name, builder_.one_of(words));
  }
  // Names an axis of `value`, and returns it counted from 0.
  std::int64_t axis_of(const Value& value);

  // Returns the first output.
  const Value& done(std::size_t output_count = 1) {
    return *builder_.add(node_, output_count).front();
  }

 private:
  Builder& builder_;
  Node node_;
};

// A node with these operands and no options.
const Value& apply(Builder& builder, std::string_view op,
                   std::initializer_list<const Value*> operands);
const Value& cast(Builder& builder, const Value& value, DType dtype);
// The value itself if it lies in the interval, and otherwise one made from it that does.
const Value& within(Builder& builder, const Value& value, Interval interval);

}  // namespace lockstep::fuzz
