#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "program/errors.h"
#include "program/files.h"

namespace lockstep {

// The message of the Error that `body` throws.
template <typename Error = InputError, typename Body>
std::string error_from(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

// A folder for one test, with a space in its name.
class ScratchFolder {
 public:
  ScratchFolder() : path_(::testing::TempDir() + "lockstep test XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  }
  ~ScratchFolder() { std::filesystem::remove_all(path_); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string path(const std::string& name) const { return path_ + "/" + name; }
  std::string write(const std::string& name, std::string_view contents) const {
    make_folders(std::filesystem::path(path(name)).parent_path());
    write_file_atomically(path(name), contents);
    return path(name);
  }

 private:
  std::string path_;
};

}  // namespace lockstep
