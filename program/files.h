#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// These throw InputError, as "PATH: cause".

std::string read_file(const std::string& path);
// Fills `bytes` from a regular file, starting at `offset`.
void read_file_part(const std::string& path, std::uint64_t offset, std::span<std::byte> bytes);

// Readers see the old contents or the new and never a part, however many processes write at once.
// The folder must exist. A device or pipe, such as /dev/stdout, is written in place.
void write_file_atomically(const std::string& path, std::string_view contents);
// Refuses now, and leaves nothing behind, if write_file_atomically would fail later.
void require_writable(const std::string& path);
void make_folders(const std::string& path);

struct FolderEntry {
  std::string name;
  bool is_folder = false;  // or a link to one
  bool is_link = false;
};
// Sorted by name.
std::vector<FolderEntry> list_folder(const std::string& path);

// The regular file that `relative` names from the folder of `owner`. Refuses one outside that
// folder, by way of "..", an absolute path or a symbolic link.
std::string file_beside(const std::string& owner, const std::string& relative);

}  // namespace lockstep
