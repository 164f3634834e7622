#pragma once

#include <string>
#include <string_view>
#include <type_traits>

#include "program/errors.h"

namespace lockstep {

// Runs `body`, and puts "place: " before the cause of an InputError or Unsupported that it throws.
// `place` is text, or a function that makes it only when it is needed.
template <typename Place, typename Body>
decltype(auto) at_place(const Place& place, Body&& body) {
  const auto placed = [&](const std::exception& error) {
    std::string text;
    if constexpr (std::is_invocable_v<Place>) {
      text = place();
    } else {
      text = place;
    }
    return text.append(": ").append(error.what());
  };
  try {
    return body();
  } catch (const InputError& error) {
    throw InputError(placed(error));
  } catch (const Unsupported& error) {
    throw Unsupported(placed(error));
  }
}

}  // namespace lockstep
