#include "conformance/runner/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>
#include <thread>
#include <vector>

namespace lockstep::runner {
namespace {

constexpr int kChildSocket = 3;
volatile std::sig_atomic_t interrupt_seen = 0;

// False at the deadline.
bool wait_for_bytes(int socket, Clock::time_point deadline) {
  constexpr std::int64_t kLongestWait = 60'000;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  pollfd ready{.fd = socket, .events = POLLIN};
  if (left > 0) poll(&ready, 1, static_cast<int>(std::min<std::int64_t>(left, kLongestWait)));
  return left > 0;
}

bool receive_all(int socket, char* bytes, std::size_t size, Clock::time_point deadline) {
  const int flags = deadline == Clock::time_point::max() ? 0 : MSG_DONTWAIT;
  while (size > 0) {
    const ssize_t got = recv(socket, bytes, size, flags);
    if (got > 0) {
      bytes += got;
      size -= got;
    } else if (got == 0 || (errno != EINTR && errno != EAGAIN) ||
               !wait_for_bytes(socket, deadline)) {
      return false;
    }
  }
  return true;
}

void set_handler(std::initializer_list<int> signals, void (*handler)(int)) {
  for (const int signal : signals) std::signal(signal, handler);
}

void leave_parent(pid_t parent, int socket) {
  setpgid(0, 0);
  set_handler({SIGINT, SIGTERM, SIGALRM}, SIG_DFL);
  set_handler({SIGTTOU}, SIG_IGN);
  // Takes along whatever a backend has started, such as a Python interpreter.
  set_handler({SIGHUP}, [](int) { kill(0, SIGKILL); });
  prctl(PR_SET_PDEATHSIG, SIGHUP);
  if (getppid() != parent) _exit(1);

  // Holding a sibling's socket open would hide its parent's end from it.
  dup2(socket, kChildSocket);
  closefrom(kChildSocket + 1);
  fcntl(kChildSocket, F_SETFD, FD_CLOEXEC);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

}  // namespace

Clock::time_point deadline_after(double seconds) {
  constexpr double kForever = 1e9;
  const std::chrono::duration<double> span(std::min(seconds, kForever));
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(span);
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

bool Channel::send_together(std::initializer_list<std::string_view> messages) const {
  std::vector<std::uint64_t> sizes;
  sizes.reserve(messages.size());
  std::vector<iovec> parts;
  for (const std::string_view message : messages) {
    parts.push_back({&sizes.emplace_back(message.size()), sizeof(std::uint64_t)});
    parts.push_back({const_cast<char*>(message.data()), message.size()});
  }
  const auto is_unsent = [](const iovec& part) { return part.iov_len > 0; };
  while (std::any_of(parts.begin(), parts.end(), is_unsent)) {
    const msghdr header{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    const ssize_t sent = sendmsg(socket_, &header, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    std::size_t left = std::max<ssize_t>(sent, 0);
    for (iovec& part : parts) {
      const std::size_t taken = std::min(left, part.iov_len);
      part = {static_cast<char*>(part.iov_base) + taken, part.iov_len - taken};
      left -= taken;
    }
  }
  return true;
}

std::optional<std::string> Channel::receive(Clock::time_point deadline) const {
  constexpr std::size_t kFirstPiece = 1 << 20;
  std::uint64_t size = 0;
  if (!receive_all(socket_, reinterpret_cast<char*>(&size), sizeof size, deadline))
    return std::nullopt;
  // A broken backend may have written the size, so memory grows only as bytes arrive.
  std::string message;
  while (message.size() < size) {
    const std::size_t have = message.size();
    message.resize(std::min<std::size_t>(size, std::max(kFirstPiece, 8 * have)));
    if (!receive_all(socket_, &message[have], message.size() - have, deadline)) return std::nullopt;
  }
  return message;
}

std::string Ending::describe() const {
  if (signal == 0) return fmt::format("exited with status {}", status);
  const char* name = sigabbrev_np(signal);
  return fmt::format("was killed by SIG{} ({})", name != nullptr ? name : "NAL", strsignal(signal));
}

Process::Process(const std::function<void(const Channel&)>& serve) {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot connect to a worker");
  }
  std::fflush(nullptr);
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ == 0) {
    leave_parent(parent, sockets[1]);
    try {
      serve(Channel(kChildSocket));
    } catch (const std::exception& error) {
      fmt::print(stderr, "lockstep worker: {}\n", error.what());
      _exit(1);
    } catch (...) {
      std::abort();
    }
    _exit(0);
  }
  const int error = errno;
  close(sockets[1]);
  if (pid_ < 0) {
    close(sockets[0]);
    throw std::system_error(error, std::generic_category(), "cannot start a worker");
  }
  setpgid(pid_, pid_);
  channel_ = Channel(sockets[0]);
}

Ending Process::stop() {
  if (pid_ <= 0) return {};
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  close(channel_.socket());
  pid_ = -1;
  if (WIFSIGNALED(status)) return {.signal = WTERMSIG(status)};
  return {.status = WEXITSTATUS(status)};
}

InterruptGuard::InterruptGuard() {
  interrupt_seen = 0;
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  set_handler({SIGINT, SIGTERM}, [](int) { interrupt_seen = 1; });
}

InterruptGuard::~InterruptGuard() {
  const Clock::time_point deadline = deadline_after(2);
  for (pid_t reaped = 0; reaped >= 0 && Clock::now() < deadline;) {
    reaped = waitpid(-1, nullptr, WNOHANG);
    if (reaped == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  prctl(PR_SET_CHILD_SUBREAPER, 0);
  set_handler({SIGINT, SIGTERM}, SIG_DFL);
}

bool InterruptGuard::interrupted() { return interrupt_seen != 0; }

}  // namespace lockstep::runner
