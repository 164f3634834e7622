#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "executors/cuda/gemm.h"
#include "executors/cuda/nvrtc.h"
#include "executors/plan/plan.h"

// A plan turned into CUDA C++ and one list of launches, which graphs and streams both follow.
namespace lockstep::cuda {

struct Argument {
  enum class Kind : std::uint8_t {
    Buffer,
    Integer,
    LoopHandle,  // of the WHILE node whose body holds the launch
  };

  Kind kind = Kind::Buffer;
  std::int64_t value = 0;
  bool is_written = false;
};

// Grids have one axis, as the other two stop at 65,535.
struct Launch {
  std::size_t kernel = 0;
  std::uint32_t blocks = 1;
  std::uint32_t threads = 1;
  std::vector<Argument> arguments;
};

struct Task;
using Tasks = std::vector<Task>;

struct LoopTask {
  plan::BufferId condition = -1;
  Tasks body;
  // The kernel that computes the condition also hands it to the WHILE node.
  bool body_sets_handle = false;
};

struct BranchTask {
  plan::BufferId condition = -1;
  Tasks if_true;
  Tasks if_false;
};

struct Task {
  std::variant<Launch, Gemm, LoopTask, BranchTask> work;
  // The earlier tasks of the same list that must finish first.
  std::vector<std::size_t> after;

  bool is_control_flow() const {
    return std::holds_alternative<LoopTask>(work) || std::holds_alternative<BranchTask>(work);
  }
};

// Tasks [begin, end) of a list. Whatever precedes them has been submitted already.
struct Segment {
  const Tasks* tasks = nullptr;
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct Schedule {
  // The plan's buffers, then the kernels' own workspace.
  std::vector<plan::Buffer> buffers;
  std::size_t arena_bytes = 0;
  // Counters that are zero before the first run, and that each run leaves zero.
  std::vector<plan::BufferId> tickets;
  // The i64 number of trips that loops on the device may still make, if there is such a loop.
  plan::BufferId trips_left = -1;
  // The workspace that every Gemm shares, if there is one.
  plan::BufferId gemm_workspace = -1;

  Tasks tasks;
  Source source;
  // By Launch::kernel, and empty for code that only other kernels call.
  std::vector<std::string> kernel_names;
  std::set<std::string_view> routes;
};

enum class ControlFlow : std::uint8_t {
  Host,
  ConditionalNodes,
  Resident,  // inside one kernel where that fits, and otherwise conditional nodes
};

struct Target {
  int sm = 0;
  ControlFlow control_flow = ControlFlow::Host;
  // Asked only where the answer changes the code.
  std::function<bool()> wants_tf32 = [] { return false; };
  std::function<bool()> wants_cublas = [] { return false; };
  std::function<bool()> wants_few_launches = [] { return true; };
};

Schedule make_schedule(const plan::Plan& plan, const Target& target);

}  // namespace lockstep::cuda
