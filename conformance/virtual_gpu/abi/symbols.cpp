#include "conformance/virtual_gpu/abi/symbols.h"

#include <utility>

namespace lockstep::abi {
namespace {

constexpr bool has_stream_suffix(std::string_view name) {
  return name.ends_with("_ptsz") || name.ends_with("_ptds");
}

constexpr Symbol kSymbols[] = {
#define LOCKSTEP_SYMBOL(symbol, call, version, parameters) \
  {#symbol, "cu" #call, Api::k##call, version, has_stream_suffix(#symbol), parameters},
#include "driver_symbols.inc"
#undef LOCKSTEP_SYMBOL
};

constexpr std::pair<CUresult, const char*> kResults[] = {
#define LOCKSTEP_RESULT(name) {name, #name},
#include "driver_results.inc"
#undef LOCKSTEP_RESULT
};

}  // namespace

std::span<const Symbol> all_symbols() { return kSymbols; }

Resolution resolve(std::string_view base_name, int version, cuuint64_t flags) {
  const bool per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
  const auto rank = [](const Symbol& s) { return std::pair(s.version, s.per_thread_stream); };
  const Symbol* best = nullptr;
  bool known = false;
  for (const Symbol& symbol : kSymbols) {
    if (symbol.base_name != base_name) continue;
    known = true;
    if (symbol.version > version || (symbol.per_thread_stream && !per_thread)) continue;
    if (best == nullptr || rank(symbol) > rank(*best)) best = &symbol;
  }
  if (best != nullptr) {
    return {CU_GET_PROC_ADDRESS_SUCCESS, static_cast<std::size_t>(best - kSymbols)};
  }
  return {known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND};
}

bool works_uninitialized(Api api) {
  return api == Api::kInit || api == Api::kDriverGetVersion || api == Api::kGetErrorName ||
         api == Api::kGetErrorString || api == Api::kGetProcAddress || api == Api::kGetExportTable;
}

bool survives_sticky_error(const Symbol& symbol) {
  return works_uninitialized(symbol.api) || symbol.name.starts_with("cuDevice") ||
         symbol.base_name.ends_with("Current") || symbol.api == Api::kCtxDestroy;
}

bool is_sticky(CUresult result) {
  return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
         result == CUDA_ERROR_ASSERT || result == CUDA_ERROR_ECC_UNCORRECTABLE ||
         (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

const char* result_name(CUresult result) {
  for (const auto& [value, name] : kResults) {
    if (value == result) return name;
  }
  return nullptr;
}

}  // namespace lockstep::abi
