#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::runner {

using Clock = std::chrono::steady_clock;

Clock::time_point deadline_after(double seconds);
double seconds_since(Clock::time_point start);

// Whole messages, between a process and its parent.
class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}

  int socket() const { return socket_; }
  // False if the other end has gone.
  bool send(std::string_view message) const { return send_together({message}); }
  // The reader wakes once for them all.
  bool send_together(std::initializer_list<std::string_view> messages) const;
  // Empty if the other end has gone, or at the deadline.
  std::optional<std::string> receive(Clock::time_point deadline = Clock::time_point::max()) const;

 private:
  int socket_;
};

// How a process ended.
struct Ending {
  int signal = 0;
  int status = 0;

  // "was killed by SIGSEGV (Segmentation fault)"
  std::string describe() const;
};

// A forked copy of this process. It and whatever it starts die with this object, or with the
// thread that made it. Its standard output goes to standard error, and the terminal's signals do
// not reach it.
class Process {
 public:
  explicit Process(const std::function<void(const Channel&)>& serve);
  ~Process() { stop(); }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  const Channel& channel() const { return channel_; }
  // Kills it if it still runs.
  Ending stop();

 private:
  pid_t pid_ = -1;
  Channel channel_{-1};
};

// While one lives, SIGINT and SIGTERM only set a flag. On leaving, it waits for the orphans of
// stopped workers, so that none outlives the program.
class InterruptGuard {
 public:
  InterruptGuard();
  ~InterruptGuard();
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;

  static bool interrupted();
};

}  // namespace lockstep::runner
