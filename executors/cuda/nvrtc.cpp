#include "executors/cuda/nvrtc.h"

#include <fmt/core.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstdlib>

#include "executors/cuda/shared_library.h"
#include "program/errors.h"

#define LOCKSTEP_NVRTC_SYMBOLS(X) \
  X(nvrtcVersion)                 \
  X(nvrtcGetErrorString)          \
  X(nvrtcGetNumSupportedArchs)    \
  X(nvrtcGetSupportedArchs)       \
  X(nvrtcCreateProgram)           \
  X(nvrtcDestroyProgram)          \
  X(nvrtcCompileProgram)          \
  X(nvrtcGetProgramLogSize)       \
  X(nvrtcGetProgramLog)           \
  X(nvrtcGetPTXSize)              \
  X(nvrtcGetPTX)                  \
  X(nvrtcGetCUBINSize)            \
  X(nvrtcGetCUBIN)

namespace lockstep::cuda {
namespace {

[[noreturn]] void refuse(const std::string& cause) {
  throw BackendError(fmt::format(
      "cuda: cannot use NVRTC, which compiles the kernels: {}. Run ci/setup, or install a CUDA "
      "Toolkit (12.4 or later) and set LOCKSTEP_NVRTC to its libnvrtc.so.",
      cause));
}

SharedLibrary open_library() {
  const char* chosen = std::getenv("LOCKSTEP_NVRTC");
  if (chosen != nullptr && *chosen != '\0') return SharedLibrary({chosen});
  return SharedLibrary({LOCKSTEP_NVRTC_HINT, "libnvrtc.so.13", "libnvrtc.so.12"});
}

// NVRTC opens this library by its bare name, which finds nothing when the two lie off the loader's
// path, as they do in NVIDIA's wheels.
void open_builtins_beside(decltype(&::nvrtcVersion) function, const std::string& version) {
  Dl_info info{};
  if (::dladdr(reinterpret_cast<void*>(function), &info) == 0) return;
  const std::string_view path = info.dli_fname;
  const std::string builtins =
      fmt::format("{}libnvrtc-builtins.so.{}", path.substr(0, path.rfind('/') + 1), version);
  const SharedLibrary kept_open({builtins.c_str()});
}

}  // namespace

struct Nvrtc::Functions {
#define LOCKSTEP_DECLARE(name) decltype(&::name) name = nullptr;
  LOCKSTEP_NVRTC_SYMBOLS(LOCKSTEP_DECLARE)
#undef LOCKSTEP_DECLARE

  void check(nvrtcResult result, const std::string& log = "") const {
    if (result == NVRTC_SUCCESS) return;
    throw BackendError(fmt::format("cuda: NVRTC failed with {}{}{}", nvrtcGetErrorString(result),
                                   log.empty() ? "" : ":\n", log));
  }

  template <typename GetSize, typename Get>
  std::string fetch(nvrtcProgram program, GetSize get_size, Get get) const {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  }

  template <typename GetSize, typename Get>
  std::string fetch_text(nvrtcProgram program, GetSize get_size, Get get) const {
    const std::string terminated = fetch(program, get_size, get);
    return terminated.substr(0, terminated.find('\0'));
  }
};

const Nvrtc& Nvrtc::get() {
  static const Nvrtc instance;
  return instance;
}

Nvrtc::Nvrtc() : functions_(std::make_unique<Functions>()) {
  const SharedLibrary library = open_library();
  if (!library) refuse(library.error());
#define LOCKSTEP_FIND(name) \
  if (!library.find(#name, functions_->name)) refuse("it lacks " #name);
  LOCKSTEP_NVRTC_SYMBOLS(LOCKSTEP_FIND)
#undef LOCKSTEP_FIND

  const Functions& api = *functions_;
  api.check(api.nvrtcVersion(&major_, &minor_));
  if (std::pair(major_, minor_) < std::pair(12, 4)) refuse("its version is " + version());
  open_builtins_beside(api.nvrtcVersion, version());
  int count = 0;
  api.check(api.nvrtcGetNumSupportedArchs(&count));
  sms_.resize(static_cast<std::size_t>(count));
  api.check(api.nvrtcGetSupportedArchs(sms_.data()));
}

Nvrtc::~Nvrtc() = default;

std::string Nvrtc::version() const { return fmt::format("{}.{}", major_, minor_); }

int Nvrtc::target_for(int device_sm) const {
  const auto above = std::ranges::upper_bound(sms_, device_sm);
  if (above != sms_.begin()) return *std::prev(above);
  throw BackendError(fmt::format(
      "cuda: NVRTC {} cannot compile for sm_{}: it starts at sm_{}. Use an older CUDA Toolkit.",
      version(), device_sm, sms_.front()));
}

std::vector<std::string> Nvrtc::options(int sm, ImageKind kind, Effort effort) const {
  // Contraction would round a value one way where it is compared and another where it is stored.
  std::vector<std::string> options = {
      fmt::format("--gpu-architecture={}_{}", kind == ImageKind::Ptx ? "compute" : "sm", sm),
      "--std=c++17", "--minimal", "--fmad=false", "--disable-warnings"};
  // NVRTC's own cache would initialize the system's driver, which need not be the one in use.
  if (std::pair(major_, minor_) >= std::pair(12, 9)) options.emplace_back("--no-cache");
  // For machine code, this option would also hold back the assembler.
  if (effort == Effort::Light && kind == ImageKind::Ptx && major_ >= 13) {
    options.emplace_back("--Ofast-compile=min");
  }
  return options;
}

std::string Nvrtc::compile(const Source& source, int sm, ImageKind kind) const {
  const Functions& api = *functions_;
  nvrtcProgram program = nullptr;
  api.check(
      api.nvrtcCreateProgram(&program, source.text.c_str(), "lockstep.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);

  const std::vector<std::string> words = options(sm, kind, source.effort);
  std::vector<const char*> arguments;
  for (const std::string& word : words) arguments.push_back(word.c_str());
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data());
  api.check(result, api.fetch_text(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog));
  return kind == ImageKind::Ptx ? api.fetch_text(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)
                                : api.fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

}  // namespace lockstep::cuda
