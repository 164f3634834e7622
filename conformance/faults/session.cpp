#include "conformance/faults/session.h"

#include <dlfcn.h>

#include <atomic>
#include <stdexcept>

#include "conformance/faults/libraries.h"

namespace lockstep::faults {
namespace {

std::atomic<bool> session_is_open = false;

Layer& load_layer() {
  void* library = dlopen(fault_layer_library().c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "lockstep_fault_layer") : nullptr;
  if (entry == nullptr) {
    throw std::runtime_error(std::string("cannot load the fault layer: ") + dlerror());
  }
  return *reinterpret_cast<decltype(&lockstep_fault_layer)>(entry)();
}

Layer& the_layer() {
  static Layer& layer = load_layer();
  return layer;
}

}  // namespace

Session::Session(const Device& device, const Injection& injection) : layer_(the_layer()) {
  if (session_is_open) throw std::runtime_error("another device session is open in this process");
  const Setup setup = setup_for(device, injection);
  layer_.open(setup);
  sm_ = setup.sm;
  session_is_open = true;
}

Session::~Session() {
  layer_.close();
  session_is_open = false;
}

const std::filesystem::path& Session::driver_library() const { return fault_layer_library(); }
int Session::sm() const { return sm_; }
Observations Session::observe() const { return layer_.observe(); }
void Session::inject(const Injection& injection) { layer_.inject(injection); }
std::uint64_t Session::upload(std::span<const std::byte> bytes) { return layer_.upload(bytes); }
void Session::download(std::uint64_t address, std::span<std::byte> bytes) {
  layer_.download(address, bytes);
}
bool Session::process_is_spent() const { return layer_.real_driver_is_spent(); }

}  // namespace lockstep::faults
