#include "executors/cuda/kernel_cache.h"

#include <algorithm>
#include <filesystem>
#include <tuple>
#include <vector>

#include "executors/cuda/digest.h"
#include "program/errors.h"
#include "program/files.h"

namespace lockstep::cuda {
namespace {

namespace fs = std::filesystem;

constexpr char kEnding[] = ".bin";

// It covers the key, so an entry under the wrong name counts as damaged too.
std::string checksum(const std::string& key, const std::string& image) {
  return digest_of(key + digest_of(image));
}

bool is_entry(const fs::path& path) {
  const std::string stem = path.stem();
  return path.extension() == kEnding && stem.size() == kDigestLength &&
         stem.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace

std::string KernelCache::get(const std::string& recipe, const std::function<std::string()>& make) {
  const std::string key = digest_of(recipe);
  std::optional<std::string> image = recall(key);
  if (image) return *image;
  image = read(key);
  if (!image) {
    image = make();
    write(key, *image);
  }
  remember(key, *image);
  return *image;
}

std::optional<std::string> KernelCache::recall(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(recent_, key, &std::pair<std::string, std::string>::first);
  if (found == recent_.end()) return std::nullopt;
  recent_.splice(recent_.begin(), recent_, found);
  return found->second;
}

void KernelCache::remember(const std::string& key, const std::string& image) {
  const std::scoped_lock lock(mutex_);
  recent_.emplace_front(key, image);
  if (recent_.size() > limits_.entries_in_memory) recent_.pop_back();
}

std::string KernelCache::path_of(const std::string& key) const {
  return folder_ + "/" + key + kEnding;
}

std::optional<std::string> KernelCache::read(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  std::string entry;
  try {
    entry = read_file(path_of(key));
  } catch (const InputError&) {
    return std::nullopt;
  }
  std::string image = entry.substr(std::min(entry.size(), kDigestLength));
  if (!entry.starts_with(checksum(key, image))) return std::nullopt;
  if (on_entry_) on_entry_(path_of(key));
  return image;
}

void KernelCache::write(const std::string& key, const std::string& image) const {
  if (folder_.empty()) return;
  try {
    make_folders(folder_);
    write_file_atomically(path_of(key), checksum(key, image) + image);
  } catch (const InputError&) {
    return;
  }
  if (on_entry_) on_entry_(path_of(key));
  if (std::hash<std::string>()(key) % limits_.writes_per_trim == 0) trim_folder();
}

// Removes the oldest entries past the limit. Other processes may be doing the same.
void KernelCache::trim_folder() const {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, std::string>> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder_, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    std::error_code gone;
    const std::uintmax_t size = at->file_size(gone);
    if (!gone && is_entry(*at)) entries.emplace_back(at->last_write_time(gone), size, at->path());
  }
  std::ranges::sort(entries, std::greater());
  std::uintmax_t total = 0;
  for (const auto& [time, size, path] : entries) {
    total += size;
    if (total > limits_.bytes_on_disk) fs::remove(path, error);
  }
}

}  // namespace lockstep::cuda
