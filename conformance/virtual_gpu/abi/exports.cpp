// Every symbol of libcuda.so.1. On x86-64 and AArch64 Linux a variadic function receives integer
// arguments exactly as a prototyped one does, so one shape of function serves them all.

#include <cstdarg>

#include "conformance/virtual_gpu/abi/call.h"

namespace lockstep::abi {
namespace {

enum Index : std::size_t {
#define LOCKSTEP_SYMBOL(symbol, ...) index_##symbol,
#include "driver_symbols.inc"
#undef LOCKSTEP_SYMBOL
};

// Words past a call's last argument are whatever the caller's stack holds, and are never used.
[[gnu::noinline, gnu::no_sanitize_address]] int receive(Index index, Word first,
                                                        std::va_list rest) {
  Call call{index, {first}};
  for (std::size_t i = 1; i < call.words.size(); ++i) call.words[i] = va_arg(rest, Word);
  return dispatch(call);
}

}  // namespace

#define LOCKSTEP_SYMBOL(symbol, ...)                         \
  extern "C" int symbol(Word first, ...) {                   \
    std::va_list rest;                                       \
    va_start(rest, first);                                   \
    const int result = receive(index_##symbol, first, rest); \
    va_end(rest);                                            \
    return result;                                           \
  }
#include "driver_symbols.inc"  // NOLINT(readability-duplicate-include)
#undef LOCKSTEP_SYMBOL

void* exported_address(std::size_t index) {
  static constexpr int (*kExports[])(Word, ...) = {
#define LOCKSTEP_SYMBOL(symbol, ...) symbol,
#include "driver_symbols.inc"  // NOLINT(readability-duplicate-include)
#undef LOCKSTEP_SYMBOL
  };
  return reinterpret_cast<void*>(kExports[index]);
}

}  // namespace lockstep::abi
