#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace lockstep::cuda {

enum class ImageKind : std::uint8_t { Ptx, Cubin };

// How hard NVRTC optimizes before it writes PTX, which the driver then optimizes in any case.
enum class Effort : std::uint8_t {
  Light,  // a third sooner, for up to a third more instructions
  Full,
};

struct Source {
  std::string text;
  Effort effort = Effort::Full;
};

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

  std::vector<std::string> options(int sm, ImageKind kind, Effort effort) const;
  std::string compile(const Source& source, int sm, ImageKind kind) const;

 private:
  struct Functions;
  Nvrtc();

  std::unique_ptr<Functions> functions_;
  int major_ = 0;
  int minor_ = 0;
  std::vector<int> sms_;
};

}  // namespace lockstep::cuda
