#include "conformance/faults/libraries.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <stdexcept>

#include "conformance/faults/catalog.h"

namespace lockstep::faults {
namespace {

int sm_to_report(const Device& device) {
  const std::vector<RealGpu> gpus = real_gpus();
  const auto gpu = std::find_if(gpus.begin(), gpus.end(), [&](const RealGpu& candidate) {
    return candidate.device.ordinal == device.ordinal;
  });
  if (gpu == gpus.end()) {
    throw std::runtime_error(
        fmt::format("cannot open {}: this machine has {} usable GPUs", device.name(), gpus.size()));
  }
  if (device.sm > gpu->sm) {
    throw std::runtime_error(fmt::format(
        "cannot open {}: the GPU is sm_{}, and can only be lowered", device.name(), gpu->sm));
  }
  return device.sm.value_or(gpu->sm);
}

}  // namespace

const std::filesystem::path& fault_layer_library() {
  static const std::filesystem::path library =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() /
      "lib/lockstep/liblockstep_fault_layer.so";
  return library;
}

std::optional<std::string> real_driver_library() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  // That name can lead to one of our own libraries, as under `lockstep exec`. They are no hardware.
  if (library == nullptr || dlsym(library, "lockstep_fault_layer") != nullptr ||
      dlsym(library, "lockstep_virtual_gpu_control") != nullptr) {
    return std::nullopt;
  }
  const link_map* map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, &map);
  return std::filesystem::absolute(map->l_name);
}

Setup setup_for(const Device& device, const Injection& injection) {
  if (!injection.fault.empty()) fault_named(injection.fault);
  for (const std::string& defect : injection.defects) defect_named(defect);
  Setup setup{.is_virtual = device.is_virtual, .ordinal = device.ordinal, .injection = injection};
  if (device.is_virtual) {
    setup.sm = device.sm.value_or(setup.sm);
    setup.driver_library = fault_layer_library().parent_path() / "liblockstep_virtual_driver.so";
  } else {
    setup.sm = sm_to_report(device);
    setup.driver_library = real_driver_library().value();
  }
  return setup;
}

}  // namespace lockstep::faults
