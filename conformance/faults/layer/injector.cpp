#include "conformance/faults/layer/injector.h"

#include <algorithm>

#include "conformance/virtual_gpu/abi/image.h"
#include "conformance/virtual_gpu/abi/symbols.h"

namespace lockstep::faults {
namespace {

constexpr int kOldDriverVersion = 12020;

bool is_load(Api api) {
  return api == Api::kModuleLoad || api == Api::kModuleLoadData || api == Api::kModuleLoadDataEx ||
         api == Api::kModuleLoadFatBinary || api == Api::kLibraryLoadData ||
         api == Api::kLibraryLoadFromFile || api == Api::kLinkAddData || api == Api::kLinkAddFile;
}

std::string image_of(const Call& call) {
  const Api api = call.api();
  const bool is_link = api == Api::kLinkAddData || api == Api::kLinkAddFile;
  const auto* source = call.argument<const char*>(is_link ? 2 : 1);
  if (source == nullptr) return {};
  if (api == Api::kLinkAddData) return {source, call.words[3]};
  if (is_link || api == Api::kModuleLoad || api == Api::kLibraryLoadFromFile) {
    return abi::read_image_file(source).value_or("");
  }
  return std::string(abi::image_at(source));
}

// The name is in the symbol table of machine code, too.
bool loads_conditional_kernel(const Call& call) {
  if (!is_load(call.api())) return false;
  const std::vector<abi::Code> members = abi::unpack(image_of(call));
  return std::any_of(members.begin(), members.end(), [](const abi::Code& code) {
    return code.bytes.find("cudaGraphSetConditional") != std::string::npos;
  });
}

void write_error_log(const Call& call, std::string_view message) {
  if (call.api() != Api::kModuleLoadDataEx) return;
  abi::JitLogs(call.argument<unsigned>(2), call.argument<CUjit_option*>(3),
               call.argument<void**>(4))
      .write_error(message);
}

bool is_launch(Api api) { return is_kernel_launch(api) || api == Api::kGraphLaunch; }

bool is_release(const abi::Symbol& symbol) {
  return symbol.base_name.starts_with("cuMemFree") || symbol.base_name.ends_with("Destroy") ||
         symbol.base_name.ends_with("Unload") || symbol.api == Api::kMemHostUnregister;
}

}  // namespace

void Injector::inject(const Injection& injection) {
  // corrupt-cache is not here, as it happens to files and not at the driver.
  static constexpr std::pair<std::string_view, Behaviour> kBehaviours[] = {
      {"conditional-kernel-missing", &Injector::lack_conditional_kernel},
      {"driver-too-old", &Injector::be_too_old},
      {"no-driver", &Injector::lack_device},
      {"out-of-memory", &Injector::run_out_of_memory},
      {"compile-failure", &Injector::fail_to_compile},
      {"instantiate-failure", &Injector::fail_to_instantiate},
      {"launch-failure", &Injector::fail_to_launch},
      {"device-lost", &Injector::lose_device},
  };
  behaviour_ = nullptr;
  for (const auto& [name, behaviour] : kBehaviours) {
    if (name == injection.fault) behaviour_ = behaviour;
  }
  at_call_ = injection.at_call;
  eligible_calls_ = 0;
  fired_ = false;
}

std::optional<CUresult> Injector::intercept(const Call& call) {
  if (device_is_lost_ && !abi::survives_sticky_error(call.symbol())) {
    // The wrapped driver is well, and will serve later sessions.
    if (is_release(call.symbol())) driver_.forward(call);
    return CUDA_ERROR_LAUNCH_FAILED;
  }
  return behaviour_ != nullptr ? (this->*behaviour_)(call) : std::nullopt;
}

Injector::Outcome Injector::strike(CUresult result) {
  ++eligible_calls_;
  fired_ = true;
  return result;
}

Injector::Outcome Injector::strike_in_turn(CUresult result) {
  if (eligible_calls_ == at_call_) return strike(result);
  ++eligible_calls_;
  return std::nullopt;
}

Injector::Outcome Injector::lack_conditional_kernel(const Call& call) {
  if (!loads_conditional_kernel(call)) return std::nullopt;
  write_error_log(call, "injected fault: no image of the conditional kernel suits this device");
  return strike(CUDA_ERROR_NO_BINARY_FOR_GPU);
}

Injector::Outcome Injector::be_too_old(const Call& call) {
  if (call.api() == Api::kDriverGetVersion && call.words[0] != 0) {
    *call.argument<int*>(0) = kOldDriverVersion;
    return strike(CUDA_SUCCESS);
  }
  if (call.api() == Api::kGetProcAddress && call.argument<int>(2) > kOldDriverVersion) {
    if (call.words[1] != 0) *call.argument<void**>(1) = nullptr;
    return strike(CUDA_ERROR_INVALID_VALUE);
  }
  if (call.symbol().version > kOldDriverVersion) return strike(CUDA_ERROR_NOT_SUPPORTED);
  if (!loads_conditional_kernel(call)) return std::nullopt;
  write_error_log(call, "injected fault: unresolved extern function 'cudaGraphSetConditional'");
  return strike(CUDA_ERROR_INVALID_PTX);
}

Injector::Outcome Injector::lack_device(const Call& call) {
  if (call.api() == Api::kInit) return strike(CUDA_ERROR_NO_DEVICE);
  if (abi::works_uninitialized(call.api())) return std::nullopt;
  if (is_release(call.symbol())) driver_.forward(call);
  return strike(CUDA_ERROR_NOT_INITIALIZED);
}

Injector::Outcome Injector::run_out_of_memory(const Call& call) {
  if (!call.symbol().base_name.starts_with("cuMemAlloc") && call.api() != Api::kMemHostAlloc) {
    return std::nullopt;
  }
  return strike_in_turn(CUDA_ERROR_OUT_OF_MEMORY);
}

Injector::Outcome Injector::fail_to_compile(const Call& call) {
  if (!is_load(call.api())) return std::nullopt;
  write_error_log(call, "injected fault: the module does not compile");
  return strike(CUDA_ERROR_INVALID_PTX);
}

Injector::Outcome Injector::fail_to_instantiate(const Call& call) {
  if (!is_instantiation(call.api())) return std::nullopt;
  const Outcome outcome = strike_in_turn(CUDA_ERROR_OUT_OF_MEMORY);
  if (outcome && call.api() == Api::kGraphInstantiateWithParams && call.words[2] != 0) {
    call.argument<CUDA_GRAPH_INSTANTIATE_PARAMS*>(2)->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  }
  return outcome;
}

Injector::Outcome Injector::fail_to_launch(const Call& call) {
  return is_launch(call.api()) ? strike_in_turn(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES) : std::nullopt;
}

// As with a real fault, the launch itself succeeds and the error comes from later calls.
Injector::Outcome Injector::lose_device(const Call& call) {
  if (!is_launch(call.api()) || !strike_in_turn(CUDA_SUCCESS)) return std::nullopt;
  // Earlier work must not touch the client's memory after the client has given up on it.
  driver_.call("cuCtxSynchronize");
  device_is_lost_ = true;
  return CUDA_SUCCESS;
}

}  // namespace lockstep::faults
