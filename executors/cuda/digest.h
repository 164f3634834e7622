#pragma once

#include <fmt/core.h>
#include <xxhash.h>

#include <cstddef>
#include <string>

namespace lockstep::cuda {

inline constexpr std::size_t kDigestLength = 32;

// 128 bits, in hexadecimal.
inline std::string digest_of(const void* bytes, std::size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(bytes, size);
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

inline std::string digest_of(const std::string& text) {
  return digest_of(text.data(), text.size());
}

}  // namespace lockstep::cuda
