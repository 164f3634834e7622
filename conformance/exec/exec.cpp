#include "conformance/exec/exec.h"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <fstream>
#include <system_error>

#include "conformance/faults/catalog.h"
#include "conformance/faults/libraries.h"
#include "conformance/runner/scratch_folder.h"

namespace lockstep::exec {
namespace {

namespace fs = std::filesystem;

std::atomic<pid_t> running_command = 0;

// Keeps this process alive to report, and passes on a signal that was sent to it alone.
class SignalRelay {
 public:
  SignalRelay() {
    struct sigaction action = {};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int signal, siginfo_t* info, void*) {
      const bool from_terminal = info->si_code == SI_KERNEL;  // which signals the command too
      if (!from_terminal && running_command > 0) kill(running_command, signal);
    };
    for (auto& [signal, previous] : saved_) {
      sigaction(signal, nullptr, &previous);
      if (previous.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
    }
  }

  ~SignalRelay() {
    for (const auto& [signal, previous] : saved_) sigaction(signal, &previous, nullptr);
  }

 private:
  std::map<int, struct sigaction> saved_ = {
      {SIGHUP, {}}, {SIGINT, {}}, {SIGQUIT, {}}, {SIGTERM, {}}};
};

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!changes.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : changes) entries.push_back(name + "=" + value);
  return entries;
}

int run_to_end(std::vector<std::string> command, std::vector<std::string> environment) {
  const SignalRelay relay;
  pid_t child = 0;
  const int error = posix_spawnp(&child, command.at(0).c_str(), nullptr, nullptr,
                                 c_strings(command).data(), c_strings(environment).data());
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot run " + command[0]);
  running_command = child;
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  running_command = 0;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

void check_injection(const Request& request) {
  if (request.injection.fault == "corrupt-cache") {
    throw std::invalid_argument(
        "corrupt-cache damages Lockstep's own kernel cache, so it cannot "
        "be injected into another program");
  }
  for (const std::string& name : request.injection.defects) {
    if (!request.device.is_virtual && faults::defect_named(name).needs_virtual_gpu) {
      throw std::invalid_argument(fmt::format("the defect {} needs a virtual GPU", name));
    }
  }
}

// Absolute, as the command may change its directory.
std::string start_trace(const std::string& path) {
  if (path.empty()) return path;
  if (!std::ofstream(path)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  }
  return fs::absolute(path);
}

void read_log(const std::string& path, Outcome& outcome) {
  std::ifstream log(path);
  outcome.used_driver = log.is_open();
  for (std::string kind, text; log >> kind >> std::ws && std::getline(log, text);) {
    auto& list = kind == "finding" ? outcome.findings
                 : kind == "note"  ? outcome.notes
                                   : outcome.fired;
    if (std::find(list.begin(), list.end(), text) == list.end()) list.push_back(text);
  }
}

}  // namespace

Outcome run(const Request& request) {
  check_injection(request);
  faults::Setup setup = faults::setup_for(request.device, request.injection);
  const runner::ScratchFolder scratch;
  const fs::path folder = fs::absolute(scratch.path());
  setup.seed = request.seed;
  setup.checks = request.checks;
  setup.log_file = folder / "log";
  setup.trace_file = start_trace(request.trace_file);

  // A dangling link would let the loader go on to the system's driver.
  const fs::path layer = fs::canonical(faults::fault_layer_library());
  for (const char* name : {"libcuda.so.1", "libcuda.so"}) fs::create_symlink(layer, folder / name);
  auto variables = faults::to_environment(setup);
  const char* search_path = std::getenv("LD_LIBRARY_PATH");
  variables["LD_LIBRARY_PATH"] = search_path != nullptr && *search_path != '\0'
                                     ? fmt::format("{}:{}", folder.string(), search_path)
                                     : folder.string();

  Outcome outcome{run_to_end(request.command, environment_with(variables))};
  read_log(setup.log_file, outcome);
  return outcome;
}

}  // namespace lockstep::exec
