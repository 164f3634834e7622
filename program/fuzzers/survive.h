#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "program/errors.h"

namespace lockstep {

// A reader may refuse any input, but only with one of these two errors.
template <typename Read>
int survive(const std::uint8_t* data, std::size_t size, const Read& read) {
  try {
    read(std::string_view(reinterpret_cast<const char*>(data), size));
  } catch (const InputError&) {
  } catch (const Unsupported&) {
  }
  return 0;
}

}  // namespace lockstep
