#include "conformance/virtual_gpu/abi/image.h"

#include <elf.h>
#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <iterator>

namespace lockstep::abi {
namespace {

// NVIDIA does not document the fatbin container. These layouts are checked against what its
// fatbinary tool writes.
constexpr std::string_view kFatbinMagic = "\x50\xED\x55\xBA";
constexpr std::string_view kWrapperMagic = "\xB1\x43\x62\x46";

struct Wrapper {
  std::uint32_t magic;
  std::uint32_t version;
  const void* fatbin;
};

struct FatbinHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t member_bytes;
};

struct MemberHeader {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_bytes;
  std::uint64_t padded_bytes;
  std::uint32_t compressed_bytes;
  std::uint32_t unused[2];
  std::uint32_t sm;
  std::uint64_t name;
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t plain_bytes;
};

constexpr std::uint16_t kPtxMember = 1;
constexpr std::uint64_t kLz4Flag = 0x2000;
constexpr std::uint64_t kZstdFlag = 0x8000;
constexpr std::uint64_t kMaxMemberBytes = std::uint64_t{1} << 30;

template <class T>
T load(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// Stops at a NUL, so it is safe on text shorter than the magic.
bool has_magic(const char* image, std::string_view magic) {
  return std::strncmp(image, magic.data(), magic.size()) == 0;
}

std::optional<std::string> decompress(const MemberHeader& header, std::string_view stored) {
  if ((header.flags & (kLz4Flag | kZstdFlag)) == 0) return std::string(stored);
  if (header.plain_bytes > kMaxMemberBytes) return std::nullopt;
  stored = stored.substr(0, header.compressed_bytes);
  std::string plain(header.plain_bytes, '\0');
  const std::size_t size =
      (header.flags & kZstdFlag) != 0
          ? ZSTD_decompress(plain.data(), plain.size(), stored.data(), stored.size())
          : LZ4_decompress_safe(stored.data(), plain.data(), static_cast<int>(stored.size()),
                                static_cast<int>(plain.size()));
  if (size > plain.size()) return std::nullopt;  // both report errors as negative numbers
  plain.resize(size);
  return plain;
}

Code ptx_code(std::string_view text, int sm) {
  return {true, sm, std::string(text.substr(0, text.find('\0')))};
}

std::vector<Code> unpack_fatbin(std::string_view image) {
  if (image.size() < sizeof(FatbinHeader)) return {};
  const auto fatbin = load<FatbinHeader>(image.data());
  if (fatbin.header_bytes > image.size()) return {};
  std::vector<Code> members;
  for (auto rest = image.substr(fatbin.header_bytes, fatbin.member_bytes); !rest.empty();) {
    if (rest.size() < sizeof(MemberHeader)) return {};
    const auto header = load<MemberHeader>(rest.data());
    if (header.header_bytes < sizeof header || header.header_bytes > rest.size()) return {};
    rest.remove_prefix(header.header_bytes);
    if (header.padded_bytes > rest.size()) return {};
    auto bytes = decompress(header, rest.substr(0, header.padded_bytes));
    if (!bytes) return {};
    rest.remove_prefix(header.padded_bytes);
    const int sm = static_cast<int>(header.sm);
    members.push_back(header.kind == kPtxMember ? ptx_code(*bytes, sm)
                                                : Code{false, sm, std::move(*bytes)});
  }
  return members;
}

}  // namespace

std::string_view image_at(const void* image) {
  const auto* bytes = static_cast<const char*>(image);
  if (has_magic(bytes, kWrapperMagic)) return image_at(load<Wrapper>(bytes).fatbin);
  if (has_magic(bytes, kFatbinMagic)) {
    const auto header = load<FatbinHeader>(bytes);
    return {bytes, header.header_bytes + header.member_bytes};
  }
  if (has_magic(bytes, ELFMAG)) {
    const auto elf = load<Elf64_Ehdr>(bytes);
    return {bytes, std::max(elf.e_shoff + std::size_t{elf.e_shnum} * elf.e_shentsize,
                            elf.e_phoff + std::size_t{elf.e_phnum} * elf.e_phentsize)};
  }
  return bytes;
}

std::optional<std::string> read_image_file(const char* path) {
  std::ifstream file(path, std::ios::binary);
  file.peek();  // a folder opens, and fails only when read
  if (file.fail()) return std::nullopt;
  return std::string(std::istreambuf_iterator<char>(file), {});
}

std::vector<Code> unpack(std::string_view image) {
  if (image.starts_with(kFatbinMagic)) return unpack_fatbin(image);
  const bool is_archive = image.starts_with("!<arch>");
  if (image.starts_with(ELFMAG) || is_archive) return {{false, 0, std::string(image)}};
  return {ptx_code(image, 0)};
}

JitLogs::JitLogs(unsigned count, const CUjit_option* options, void** values) {
  if (options == nullptr || values == nullptr) return;
  Buffer info;
  for (unsigned i = 0; i < count; ++i) {
    const CUjit_option option = options[i];
    const bool is_error =
        option == CU_JIT_ERROR_LOG_BUFFER || option == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES;
    Buffer& buffer = is_error ? error_ : info;
    if (option == CU_JIT_ERROR_LOG_BUFFER || option == CU_JIT_INFO_LOG_BUFFER) {
      buffer.text = static_cast<char*>(values[i]);
    } else if (is_error || option == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES) {
      buffer.capacity = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(values[i]));
      buffer.length = &values[i];
    }
  }
  info.write("");
  error_.write("");
}

void JitLogs::Buffer::write(std::string_view message) const {
  if (text == nullptr || capacity == 0) return;
  const std::size_t size = message.copy(text, capacity - 1);
  text[size] = '\0';
  *length = reinterpret_cast<void*>(size);
}

}  // namespace lockstep::abi
