#pragma once

#include <fmt/core.h>

#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "executors/cuda/gates.h"
#include "executors/cuda/schedule.h"

namespace lockstep::cuda {

using plan::BufferId;
using Launches = std::vector<Launch>;

inline constexpr std::int64_t kWarpSize = 32;
inline constexpr std::int64_t kBlockSize = 256;
inline constexpr std::int64_t kPackBytes = 16;
// With fewer points, a step is too short for bandwidth to matter. A thread for each point finishes
// sooner than packs or loops would, and compiles in a fraction of the time.
inline constexpr std::int64_t kFewestStreamedPoints = 512;
// Launches are sized for an H100, whatever the device, so that code depends on the SM alone.
inline constexpr std::int64_t kMultiprocessors = 132;

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr std::int64_t power_of_two_at_least(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}
constexpr std::int64_t width_of(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

// How generated code spells a type in memory, where bool, f16 and bf16 are bits, and in arithmetic.
std::string_view stored_type(DType dtype);
std::string_view computed_type(DType dtype);

// Lines of CUDA C++, which are indented by their braces at the end.
class Code {
 public:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text(fmt::vformat(format, fmt::make_format_args(args...)));
  }
  void text(std::string_view lines);
  // Opens a scope that is repeated in line, with the constant `index` counting from 0.
  void open_unrolled(std::string_view index, std::int64_t count);
  // The same, but as a loop.
  void open_loop(std::string_view index, std::int64_t count);
  std::string indented() const;

 private:
  std::string text_;
};

// What the threads of a block need of each other.
enum class Teamwork : std::uint8_t {
  None,
  Barriers,  // or shuffles, so the block has exactly the size that the code was written for
  Tiles,     // barriers, and most of the block's shared memory
};

// Code that a grid can run as a kernel, and another kernel can call a block at a time.
struct Routine {
  std::string label;
  std::string parameters;
  // The same, with what a whole kernel may promise of its pointers.
  std::string kernel_parameters;
  std::string body;
  std::int64_t threads = 1;
  Teamwork teamwork = Teamwork::Barriers;
  std::set<std::size_t> calls;
  bool is_kernel = false;
};

// The one module that holds all of a plan's kernels, and the schedule that they add to.
class ModuleSource {
 public:
  ModuleSource(Schedule& schedule, const Target& target) : schedule_(schedule), target_(target) {}

  const Target& target() const { return target_; }
  const plan::Buffer& buffer(BufferId id) const;
  BufferId add_workspace(DType dtype, std::int64_t size);
  BufferId add_tickets(std::int64_t count);
  BufferId trips_left();
  bool share_memory(BufferId first, BufferId second) const;
  // Only a caller's own memory can be, and a buffer that stands in for it.
  bool may_be_misaligned(BufferId id) const;
  // Lets a scratch buffer trade places with another, by giving it memory that nothing else uses.
  void make_twins(BufferId first, BufferId scratch);
  plan::Plan plan_of(plan::Steps steps) const;

  // Whether to take the gate's native route. The route taken is reported.
  bool passes(const Gate& gate, bool wanted = true);
  bool passes_with_tf32();
  // Puts a helper into the module unless it is there already, and gives its name back.
  std::string define(std::string name, std::string_view definition);
  // Equal routines are added once. One is compiled only in the forms that are asked for.
  std::size_t add_routine(Routine routine);
  void as_kernel(std::size_t routine) { routines_[routine].is_kernel = true; }
  const Routine& routine(std::size_t index) const { return routines_[index]; }
  std::string function_name(std::size_t routine) const;
  // Gives the text, and names the kernels in the schedule.
  std::string finish();

  // While set, steps are written for one block of this size to run, a block at a time.
  std::optional<std::int64_t> resident_threads;
  // While set, the kernel that stores this buffer passes it to its WHILE node, and clears this.
  std::optional<BufferId> loop_condition;

 private:
  std::string kernel_name(std::size_t routine) const;

  Schedule& schedule_;
  const Target& target_;
  std::set<std::string, std::less<>> defined_;
  std::vector<Routine> routines_;
  std::map<std::string, std::size_t> routine_with_text_;
  std::map<BufferId, BufferId> twin_of_;
  Code helpers_;
};

// One kernel being written. Its body sees `block`, and the index types I and U.
class KernelSource : public Code {
 public:
  KernelSource(ModuleSource& module, std::string_view label) : module_(module), label_(label) {}

  ModuleSource& module() const { return module_; }

  // These give the name of a parameter.
  std::string reads(BufferId buffer) { return pointer(buffer, false); }
  std::string writes(BufferId buffer) { return pointer(buffer, true); }
  std::string integer(std::int64_t value);
  std::string loop_handle() { return add_parameter({Argument::Kind::LoopHandle}); }
  // Names a routine as a function, whose first argument is the number of the block.
  std::string function(std::size_t routine);
  // An expression that holds only if all these buffers start at a multiple of kPackBytes.
  std::string are_aligned(const std::vector<BufferId>& buffers);
  // To follow each store of one element.
  void stored(BufferId buffer, std::string_view value);

  void constant(std::string_view name, std::int64_t value);
  void alias(std::string_view name, std::string_view type);
  // Widens I and U to 64 bits if an index of this magnitude needs it.
  void indexes_up_to(std::int64_t magnitude);

  // Gives each of `count` items a thread, numbered `item`, and sets the launch's size.
  void thread_per_item(std::int64_t count);
  void set_grid(std::int64_t blocks, std::int64_t threads);
  // Of the `blocks` that count on the zeroed u32 at `tickets`, only the last to arrive goes on. It
  // sees all that they wrote, and leaves the counter zero for the next launch.
  void leave_unless_last(std::string_view tickets, std::int64_t blocks);
  Launch finish();

  Teamwork teamwork = Teamwork::Barriers;
  // Otherwise the body is compiled twice, once for aligned buffers and once for any.
  bool tests_alignment_at_each_use = false;

 private:
  std::string add_parameter(Argument argument);
  std::string pointer(BufferId buffer, bool is_written);
  bool pointers_may_alias() const;
  std::string body() const;
  std::string parameter_list(bool restricted) const;

  ModuleSource& module_;
  std::string label_;
  std::vector<Argument> parameters_;
  std::set<std::size_t> calls_;
  // The pointers that `aligned` speaks of.
  std::set<std::string> maybe_aligned_;
  bool has_wide_indices_ = false;
  std::int64_t blocks_ = 1;
  std::int64_t threads_ = 1;
};

}  // namespace lockstep::cuda
