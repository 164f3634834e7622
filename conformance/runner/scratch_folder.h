#pragma once

#include <string>

namespace lockstep::runner {

// A new private folder, removed with all it holds.
class ScratchFolder {
 public:
  // Under the system's temporary folder if `parent` is empty.
  explicit ScratchFolder(const std::string& parent = "");
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace lockstep::runner
