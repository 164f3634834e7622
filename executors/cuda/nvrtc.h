#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace lockstep::cuda {

enum class ImageKind : std::uint8_t { Ptx, Cubin };

// NVIDIA's run-time compiler. Thread-safe. Everything here throws BackendError.
class Nvrtc {
 public:
  static const Nvrtc& get();
  ~Nvrtc();

  // "13.0"
  std::string version() const;
  const std::vector<int>& supported_sms() const { return sms_; }
  // The SM to compile for: the device's own, or else the nearest below it.
  int target_for(int device_sm) const;

  std::vector<std::string> options(int sm, ImageKind kind) const;
  std::string compile(const std::string& source, int sm, ImageKind kind) const;

 private:
  struct Functions;
  Nvrtc();

  std::unique_ptr<Functions> functions_;
  int major_ = 0;
  int minor_ = 0;
  std::vector<int> sms_;
};

}  // namespace lockstep::cuda
