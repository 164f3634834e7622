#pragma once
#include <string>
#include <vector>
namespace lockstep::cuda {
struct Nvrtc {
  static const Nvrtc& get();
  std::string version() const;
  std::vector<int> supported_sms() const;
};
}  // namespace lockstep::cuda
