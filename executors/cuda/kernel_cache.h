#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

namespace lockstep::cuda {

// Compiled code by content, in memory and in a folder that any number of processes share. A damaged
// entry is made again, and a folder that cannot be used only costs time. Thread-safe.
class KernelCache {
 public:
  struct Limits {
    std::size_t entries_in_memory = 64;
    std::uintmax_t bytes_on_disk = std::uintmax_t{1} << 30;
    // Listing the folder is slow, so about one write in this many trims it.
    std::size_t writes_per_trim = 1024;
  };
  using Listener = std::function<void(const std::string& path)>;

  KernelCache(std::string folder, Listener on_entry, Limits limits)
      : folder_(std::move(folder)), on_entry_(std::move(on_entry)), limits_(limits) {}

  // `recipe` is everything that the result of `make` depends on.
  std::string get(const std::string& recipe, const std::function<std::string()>& make);

 private:
  std::optional<std::string> recall(const std::string& key);
  void remember(const std::string& key, const std::string& image);
  std::optional<std::string> read(const std::string& key) const;
  void write(const std::string& key, const std::string& image) const;
  void trim_folder() const;
  std::string path_of(const std::string& key) const;

  std::string folder_;
  Listener on_entry_;
  Limits limits_;
  std::mutex mutex_;
  // Keys and images, the most recently used first.
  std::list<std::pair<std::string, std::string>> recent_;
};

}  // namespace lockstep::cuda
