#pragma once

// Leaves out cuda.h, whose declarations would clash with the untyped exports.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

namespace lockstep::abi {

// A driver call, whichever ABI it comes through: kMemAlloc for cuMemAlloc and cuMemAlloc_v2.
enum class Api : std::uint16_t {
#include "driver_calls.inc"
};

struct Symbol {
  std::string_view name;       // as exported, and followed by a NUL
  std::string_view base_name;  // as cuGetProcAddress takes it
  Api api;
  int version;                  // that introduced this ABI: 12030 for 12.3
  bool per_thread_stream;       // the null stream means the thread's own
  std::string_view parameters;  // as the header declares them
};

std::span<const Symbol> all_symbols();

// The driver's arguments are integers and pointers, so each travels as one machine word. That
// lets one function receive, inspect and forward any call.
using Word = std::uint64_t;
using Words = std::array<Word, 16>;

template <class T>
Word to_word(T value) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<Word>(value);
  } else {
    return static_cast<Word>(value);
  }
}

struct Call {
  std::size_t index;  // into all_symbols()
  Words words;

  const Symbol& symbol() const { return all_symbols()[index]; }
  Api api() const { return symbol().api; }

  template <class T>
  T argument(std::size_t position) const {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(words[position]);
    } else {
      return static_cast<T>(words[position]);
    }
  }
};

// Defined by each stand-in driver. Returns a CUresult.
int dispatch(Call& call);

// This library's own export of all_symbols()[index].
void* exported_address(std::size_t index);

}  // namespace lockstep::abi
