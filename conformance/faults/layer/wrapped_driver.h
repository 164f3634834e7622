#pragma once

#include <cuda.h>

#include <optional>
#include <string>
#include <vector>

#include "conformance/virtual_gpu/abi/call.h"

namespace lockstep::faults {

using abi::Api;
using abi::Call;
using abi::Word;

// The driver behind the layer, virtual or real. It is never unloaded.
class WrappedDriver {
 public:
  // Throws std::runtime_error.
  explicit WrappedDriver(const std::string& library);

  // NOT_SUPPORTED if the driver lacks the symbol.
  CUresult forward(const Call& call) const { return invoke(functions_[call.index], call.words); }
  bool has(std::size_t symbol_index) const { return functions_[symbol_index] != nullptr; }
  void* find(const char* symbol) const;

  // A call of the layer's own, which the client does not see.
  template <class... Arguments>
  CUresult call(const char* symbol, Arguments... arguments) const {
    return invoke(find(symbol), {abi::to_word(arguments)...});
  }

 private:
  static CUresult invoke(void* function, const abi::Words& words);

  void* library_;
  std::vector<void*> functions_;
};

// What the calls of one family have in common.

bool is_instantiation(Api api);
bool is_kernel_launch(Api api);
// The stream of a launch, or of an asynchronous linear copy.
CUstream stream_of(const Call& call);

// A linear copy between host and device. Its arguments are the destination, source and size.
enum class Transfer { kNone, kUpload, kDownload };
Transfer transfer_of(Api api);

}  // namespace lockstep::faults
