#pragma once

#include <cuda.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::abi {

// One piece of a module image: PTX text, or machine code for one SM.
struct Code {
  bool is_ptx = false;
  int sm = 0;  // known for the members of a fatbin only
  std::string bytes;
};

// The bytes of an image that a client passed without a size: PTX, a cubin or a fatbin.
std::string_view image_at(const void* image);
// Empty if the file cannot be read.
std::optional<std::string> read_image_file(const char* path);
// The image's members, decompressed. Empty for a damaged fatbin.
std::vector<Code> unpack(std::string_view image);

// The log buffers among a call's JIT options.
class JitLogs {
 public:
  JitLogs() = default;
  // Empties the logs. The option values must outlive this object.
  JitLogs(unsigned count, const CUjit_option* options, void** values);

  void write_error(std::string_view message) const { error_.write(message); }

 private:
  struct Buffer {
    char* text = nullptr;
    std::size_t capacity = 0;
    void** length = nullptr;

    void write(std::string_view message) const;
  };

  Buffer error_;
};

}  // namespace lockstep::abi
