// Lets the program link without the CUDA backend and the virtual GPU.
#include "conformance/faults/catalog.h"
#include "conformance/faults/session.h"
#include "executors/cuda/cuda_backend.h"
#include "executors/cuda/nvrtc.h"
#include "program/errors.h"

namespace lockstep {
[[noreturn]] static void absent() { throw BackendError("this build has no cuda backend"); }
std::string default_kernel_cache() { absent(); }
std::unique_ptr<Backend> make_cuda_backend(const CudaOptions&) { absent(); }
const cuda::Nvrtc& cuda::Nvrtc::get() { absent(); }
std::string cuda::Nvrtc::version() const { absent(); }
std::vector<int> cuda::Nvrtc::supported_sms() const { absent(); }
namespace faults {
std::span<const Fault> all_faults() { return {}; }
std::span<const Defect> all_defects() { return {}; }
std::string Device::name() const { absent(); }
std::optional<Device> parse_device(std::string_view) { return Device{.sm = 90}; }
std::vector<Device> default_virtual_devices() { return {{.sm = 90}}; }
std::vector<RealGpu> real_gpus() { return {}; }
Session::Session(const Device&, const Injection&)
    : layer_(*(absent(), static_cast<Layer*>(nullptr))) {}
Session::~Session() = default;
const std::filesystem::path& Session::driver_library() const { absent(); }
int Session::sm() const { absent(); }
Observations Session::observe() const { absent(); }
void Session::inject(const Injection&) { absent(); }
bool Session::process_is_spent() const { absent(); }
}  // namespace faults
}  // namespace lockstep
