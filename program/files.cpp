#include "program/files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>

#include "program/errors.h"
#include "program/size_limits.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const std::string& path, std::string_view action, int error = errno) {
  throw InputError(
      fmt::format("{}: cannot {}: {}", path, action, std::generic_category().message(error)));
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }

 private:
  int number_;
};

// Stops short only at the end of the file.
std::size_t read_into(const Descriptor& file, const std::string& path, std::span<std::byte> bytes) {
  std::size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t count = ::read(file.number(), bytes.data() + done, bytes.size() - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) refuse(path, "read");
    done += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }
  return done;
}

void write_all(const Descriptor& file, const std::string& path, std::string_view contents) {
  if (file.number() < 0) refuse(path, "write");
  while (!contents.empty()) {
    const ssize_t count = ::write(file.number(), contents.data(), contents.size());
    if (count < 0 && errno != EINTR) refuse(path, "write");
    contents.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  }
}

// A new file in the target's folder, removed unless it replaces the target.
class Replacement {
 public:
  explicit Replacement(const std::string& path)
      : path_(path), target_(link_target(path)), file_(create()) {}
  ~Replacement() {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
  }

  void commit(std::string_view contents) {
    write_all(file_, path_, contents);
    if (::rename(temporary_.c_str(), target_.c_str()) != 0) refuse(path_, "write");
    temporary_.clear();
  }

 private:
  static fs::path link_target(const std::string& path) {
    std::error_code missing;
    fs::path target = fs::canonical(path, missing);
    return missing ? fs::path(path) : target;
  }

  // mkstemp would ignore the umask and make the file private.
  int create() {
    static std::atomic<unsigned> counter{0};
    while (true) {
      temporary_ =
          target_.parent_path() / fmt::format(".lockstep-{}-{}.tmp", ::getpid(), counter++);
      const int number = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      if (number >= 0) return number;
      if (errno != EEXIST) refuse(path_, "write");
    }
  }

  std::string path_;
  fs::path target_;
  fs::path temporary_;
  Descriptor file_;
};

// Refuses a folder or a read-only file, which a rename would replace regardless.
bool is_written_in_place(const std::string& path) {
  struct stat status {};
  if (path.empty()) refuse(path, "write", ENOENT);
  if (::stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT) refuse(path, "write");
    return false;
  }
  if (S_ISDIR(status.st_mode)) refuse(path, "write", EISDIR);
  if (::access(path.c_str(), W_OK) != 0) refuse(path, "write");
  return !S_ISREG(status.st_mode) || path.starts_with("/dev/std") || path.starts_with("/dev/fd/");
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

}  // namespace

std::string read_file(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (file.number() < 0 || ::fstat(file.number(), &status) != 0) refuse(path, "read");
  std::string contents;
  // One byte more than expected finds the end. A pipe has no size, and grows the buffer.
  for (auto capacity = static_cast<std::size_t>(status.st_size) + 1;;
       capacity = 2 * capacity + 4096) {
    if (capacity > kMaxFileBytes) {
      throw InputError(
          fmt::format("{}: the file is past the size limit of {} GiB", path, kMaxFileBytes >> 30));
    }
    const std::size_t filled = contents.size();
    contents.resize(capacity);
    const auto free_space = std::as_writable_bytes(std::span(contents)).subspan(filled);
    contents.resize(filled + read_into(file, path, free_space));
    if (contents.size() < capacity) return contents;
  }
}

void read_file_part(const std::string& path, std::uint64_t offset, std::span<std::byte> bytes) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.number() < 0 || ::lseek(file.number(), static_cast<off_t>(offset), SEEK_SET) < 0) {
    refuse(path, "read");
  }
  if (read_into(file, path, bytes) != bytes.size()) {
    throw InputError(fmt::format("{}: the file is too short for {} bytes at offset {}", path,
                                 bytes.size(), offset));
  }
}

void write_file_atomically(const std::string& path, std::string_view contents) {
  if (is_written_in_place(path)) {
    write_all(Descriptor(::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC)), path, contents);
  } else {
    Replacement(path).commit(contents);
  }
}

void require_writable(const std::string& path) {
  if (!is_written_in_place(path)) const Replacement probe(path);
}

void make_folders(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) refuse(path, "make the folder", error.value());
}

std::vector<FolderEntry> list_folder(const std::string& path) {
  std::vector<FolderEntry> entries;
  std::error_code error;
  for (fs::directory_iterator at(path, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    std::error_code dangling;
    entries.push_back(
        {at->path().filename(), at->is_directory(dangling), at->is_symlink(dangling)});
  }
  if (error) refuse(path, "read", error.value());
  std::sort(entries.begin(), entries.end(), [](const FolderEntry& left, const FolderEntry& right) {
    return left.name < right.name;
  });
  return entries;
}

std::string file_beside(const std::string& owner, const std::string& relative) {
  const fs::path folder = fs::absolute(owner).parent_path();
  const auto outside = [&] {
    return InputError(fmt::format("{}: a case cannot read files outside its own folder", relative));
  };
  const fs::path tidy = fs::path(relative).lexically_normal();
  if (tidy.is_absolute() || (!tidy.empty() && *tidy.begin() == "..")) throw outside();
  std::error_code error;
  const fs::path file = fs::canonical(folder / relative, error);
  if (error) refuse(relative, "read", error.value());
  if (!is_inside(file, fs::canonical(folder, error)) || error) throw outside();
  if (!fs::is_regular_file(file)) throw InputError(fmt::format("{}: not a regular file", relative));
  return file;
}

}  // namespace lockstep
