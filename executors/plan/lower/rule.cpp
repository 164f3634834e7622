#include "executors/plan/lower/rule.h"

#include <algorithm>
#include <string>

#include "program/errors.h"

namespace lockstep::plan::lower {

Value Call::operator[](std::size_t index) const {
  return index < operands.size() ? operands[index] : Value();
}

Value Call::ranked(std::size_t index, std::string_view name, std::size_t rank) const {
  const Value value = (*this)[index];
  require(!value || value.rank() == rank, "{} must have rank {}, but is {}", name, rank, value);
  return value;
}

Value Call::at_least_ranked(std::size_t index, std::string_view name, std::size_t rank) const {
  const Value value = (*this)[index];
  require(!value || value.rank() >= rank, "{} must have rank {} or more, but is {}", name, rank,
          value);
  return value;
}

Value Call::shaped(std::size_t index, std::string_view name, const Shape& shape) const {
  const Value value = (*this)[index];
  require(!value || value.shape() == shape, "{} must have shape {}, but is {}", name,
          format_shape(shape), value);
  return value;
}

Value Call::scalar(std::size_t index, std::string_view name) const {
  const Value value = (*this)[index];
  if (!value) return value;
  require(value.size() == 1, "{} must have one element, but is {}", name, value);
  return reshape(value, {});
}

Shape Call::known_list(std::size_t index) const {
  return builder.known(operands[index]).to_int64s();
}

std::int64_t Call::known_integer(std::size_t index, std::string_view name) const {
  scalar(index, name);
  return known_list(index)[0];
}

std::optional<Shape> Call::list(std::size_t index, std::string_view name) const {
  if ((*this)[index]) return known_list(index);
  if (node.has(name)) return node.integers(name);
  return std::nullopt;
}

std::size_t Call::axis() const { return normalize_axis(node.integer("axis"), operands[0].rank()); }

std::size_t Call::choice(std::string_view name,
                         std::initializer_list<std::string_view> choices) const {
  if (!node.has(name)) return 0;
  const std::string given = node.text(name);
  const auto* found = std::find(choices.begin(), choices.end(), given);
  if (found == choices.end()) {
    throw InputError(fmt::format("unknown {} '{}'{}", name, given, suggestion(given, choices)));
  }
  return static_cast<std::size_t>(found - choices.begin());
}

}  // namespace lockstep::plan::lower
