#include "executors/cuda/codegen/source.h"

#include <algorithm>
#include <limits>
#include <span>

#include "executors/cuda/conditional_kernels.h"
#include "program/errors.h"

namespace lockstep::cuda {
namespace {

// Leaves room for the threads of a last block, which count past the end before they are masked.
constexpr std::int64_t kLargestNarrowIndex = (std::int64_t{1} << 31) - (std::int64_t{1} << 24);
constexpr std::size_t kLongestLabel = 48;

constexpr std::string_view kTypes = R"(
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64;
#define HELPER __device__ __forceinline__
)";

constexpr std::string_view kIsLastBlock = R"(
    HELPER bool is_last_block(u32* tickets, u32 blocks) {
      __threadfence();
      __syncthreads();
      const bool is_last = __syncthreads_or(threadIdx.x == 0 && atomicInc(tickets, blocks - 1) == blocks - 1);
      __threadfence();
      return is_last;
    })";

std::string alignment_test(const std::set<std::string>& pointers) {
  std::string addresses;
  for (const std::string& pointer : pointers) {
    addresses += fmt::format("{}(u64){}", addresses.empty() ? "" : " | ", pointer);
  }
  return fmt::format("({}) % {} == 0", addresses, kPackBytes);
}

}  // namespace

std::string_view stored_type(DType dtype) {
  if (dtype == DType::Bool) return "u8";
  return is_half(dtype) ? "u16" : computed_type(dtype);
}

std::string_view computed_type(DType dtype) {
  if (dtype == DType::F64) return "double";
  return is_float(dtype) ? "float" : name_of(dtype);
}

void Code::text(std::string_view lines) {
  text_ += lines;
  text_ += '\n';
}

void Code::open_unrolled(std::string_view index, std::int64_t count) {
  // Even a loop of one turn costs NVRTC time.
  if (count == 1) return line("{{\nconstexpr int {} = 0;", index);
  line("#pragma unroll\nfor (int {0} = 0; {0} < {1}; ++{0}) {{", index, count);
}

void Code::open_loop(std::string_view index, std::int64_t count) {
  if (count == 1) return open_unrolled(index, 1);
  line("#pragma unroll 1\nfor (U {0} = 0; {0} < {1}; ++{0}) {{", index, count);
}

std::string Code::indented() const {
  std::string result;
  std::ptrdiff_t depth = 0;
  for (std::string_view rest = text_; !rest.empty();) {
    std::string_view row = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(row.size() + 1);
    row.remove_prefix(std::min(row.find_first_not_of(' '), row.size()));
    if (row.empty()) continue;
    if (depth == 0 && (row.starts_with("extern") || row.starts_with("HELPER"))) result += '\n';
    result.append(2 * static_cast<std::size_t>(depth - (row.front() == '}' ? 1 : 0)), ' ');
    result.append(row).push_back('\n');
    depth += std::ranges::count(row, '{') - std::ranges::count(row, '}');
  }
  return result;
}

const plan::Buffer& ModuleSource::buffer(BufferId id) const {
  return schedule_.buffers[static_cast<std::size_t>(id)];
}

BufferId ModuleSource::add_workspace(DType dtype, std::int64_t size) {
  const std::size_t offset = (schedule_.arena_bytes + plan::kBufferAlignment - 1) /
                             plan::kBufferAlignment * plan::kBufferAlignment;
  schedule_.buffers.push_back({.dtype = dtype, .size = size, .offset = offset});
  schedule_.arena_bytes = offset + schedule_.buffers.back().byte_size();
  return static_cast<BufferId>(schedule_.buffers.size() - 1);
}

BufferId ModuleSource::add_tickets(std::int64_t count) {
  return schedule_.tickets.emplace_back(add_workspace(DType::U32, count));
}

BufferId ModuleSource::trips_left() {
  if (schedule_.trips_left < 0) schedule_.trips_left = add_workspace(DType::I64, 1);
  return schedule_.trips_left;
}

bool ModuleSource::share_memory(BufferId first, BufferId second) const {
  const plan::Buffer& left = buffer(first);
  const plan::Buffer& right = buffer(second);
  return first == second ||
         (left.kind == plan::Buffer::Kind::Scratch && right.kind == plan::Buffer::Kind::Scratch &&
          left.offset < right.offset + right.byte_size() &&
          right.offset < left.offset + left.byte_size());
}

bool ModuleSource::may_be_misaligned(BufferId id) const {
  const plan::Buffer::Kind kind = buffer(twin_of_.contains(id) ? twin_of_.at(id) : id).kind;
  return kind == plan::Buffer::Kind::Input || kind == plan::Buffer::Kind::Output;
}

void ModuleSource::make_twins(BufferId first, BufferId scratch) {
  const BufferId fresh = add_workspace(buffer(scratch).dtype, buffer(scratch).size);
  schedule_.buffers[scratch].offset = buffer(fresh).offset;
  twin_of_[scratch] = first;
}

plan::Plan ModuleSource::plan_of(plan::Steps steps) const {
  return {schedule_.buffers, std::move(steps), schedule_.arena_bytes};
}

bool ModuleSource::passes(const Gate& gate, bool wanted) {
  const bool is_native = wanted && target_.sm >= gate.min_sm;
  schedule_.routes.insert(is_native ? gate.native_route : gate.fallback_route);
  return is_native;
}

bool ModuleSource::passes_with_tf32() {
  return passes(kTf32Products, target_.sm >= kTf32Products.min_sm && target_.wants_tf32());
}

std::string ModuleSource::define(std::string name, std::string_view definition) {
  if (defined_.insert(name).second) helpers_.text(definition);
  return name;
}

std::size_t ModuleSource::add_routine(Routine routine) {
  const auto [entry, is_new] = routine_with_text_.emplace(
      fmt::format("{} {} {}", routine.threads, routine.kernel_parameters, routine.body),
      routines_.size());
  if (is_new) routines_.push_back(std::move(routine));
  return entry->second;
}

std::string ModuleSource::kernel_name(std::size_t routine) const {
  return fmt::format("k{}_{}", routine, routines_[routine].label.substr(0, kLongestLabel));
}

std::string ModuleSource::function_name(std::size_t routine) const {
  return "block_of_" + kernel_name(routine);
}

std::string ModuleSource::finish() {
  if (routines_.empty()) return "";
  std::set<std::size_t> functions;
  Code code = helpers_;
  for (std::size_t index = 0; index < routines_.size(); ++index) {
    const Routine& kernel = routines_[index];
    schedule_.kernel_names.push_back(kernel.is_kernel ? kernel_name(index) : "");
    if (!kernel.is_kernel) continue;
    for (const std::size_t called : kernel.calls) {
      if (!functions.insert(called).second) continue;
      code.line("HELPER void {}(u32 block_index, {}) {{\n{}}}", function_name(called),
                routines_[called].parameters, routines_[called].body);
    }
    // Left to itself, ptxas spills registers to fit more large or joint blocks on a multiprocessor.
    code.line("extern \"C\" __global__ void __launch_bounds__({}{}) {}({}) {{", kernel.threads,
              kernel.threads > kBlockSize || !kernel.calls.empty() ? ", 1" : "",
              schedule_.kernel_names[index], kernel.kernel_parameters);
    code.line("const u32 block_index = blockIdx.x;\n{}}}", kernel.body);
  }
  return std::string(kTypes.substr(1)) + code.indented();
}

std::string KernelSource::add_parameter(Argument argument) {
  parameters_.push_back(argument);
  return fmt::format("p{}", parameters_.size() - 1);
}

std::string KernelSource::pointer(BufferId buffer, bool is_written) {
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    Argument& parameter = parameters_[index];
    if (parameter.kind == Argument::Kind::Buffer && parameter.value == buffer) {
      parameter.is_written |= is_written;
      return fmt::format("p{}", index);
    }
  }
  return add_parameter({Argument::Kind::Buffer, buffer, is_written});
}

std::string KernelSource::integer(std::int64_t value) {
  return add_parameter({Argument::Kind::Integer, value});
}

std::string KernelSource::function(std::size_t routine) {
  calls_.insert(routine);
  calls_.insert(module_.routine(routine).calls.begin(), module_.routine(routine).calls.end());
  return module_.function_name(routine);
}

std::string KernelSource::are_aligned(const std::vector<BufferId>& buffers) {
  // No address may cause a recompile.
  std::set<std::string> pointers;
  for (const BufferId id : buffers) {
    if (module_.may_be_misaligned(id)) pointers.insert(reads(id));
  }
  if (pointers.empty()) return "true";
  if (tests_alignment_at_each_use) return alignment_test(pointers);
  maybe_aligned_.merge(pointers);
  return "aligned";
}

void KernelSource::stored(BufferId buffer, std::string_view value) {
  if (module_.loop_condition != buffer) return;
  module_.loop_condition.reset();
  const std::string helper = module_.define("continue_loop", continue_loop_source());
  const std::string handle = loop_handle();
  line("{}({}, {}, {});", helper, handle, value, writes(module_.trips_left()));
}

void KernelSource::constant(std::string_view name, std::int64_t value) {
  indexes_up_to(value);
  line("constexpr I {} = {};", name, value);
}

void KernelSource::alias(std::string_view name, std::string_view type) {
  line("typedef {} {};", type, name);
}

void KernelSource::indexes_up_to(std::int64_t magnitude) {
  has_wide_indices_ |= magnitude > kLargestNarrowIndex;
}

void KernelSource::thread_per_item(std::int64_t count) {
  // Smaller blocks spread a modest amount of work over more multiprocessors.
  const std::int64_t usual = count < kMultiprocessors * kBlockSize ? kBlockSize / 2 : kBlockSize;
  const std::int64_t threads = module_.resident_threads.value_or(std::min(count, usual));
  set_grid(ceil_div(count, threads), threads);
  indexes_up_to(count);
  teamwork = Teamwork::None;
  if (blocks_ == 1) {
    text("const U item = threadIdx.x;");
  } else {
    line("const U item = block * {} + threadIdx.x;", threads);
  }
  if (count % threads != 0) line("if (item >= {}) return;", count);
}

void KernelSource::set_grid(std::int64_t blocks, std::int64_t threads) {
  if (blocks > std::numeric_limits<std::int32_t>::max()) {
    throw Unsupported(
        fmt::format("cuda: {} needs {} blocks, more than a grid has", label_, blocks));
  }
  blocks_ = blocks;
  threads_ = threads;
}

void KernelSource::leave_unless_last(std::string_view tickets, std::int64_t blocks) {
  line("if (!{}({}, {})) return;", module_.define("is_last_block", kIsLastBlock), tickets, blocks);
}

bool KernelSource::pointers_may_alias() const {
  for (auto one = parameters_.begin(); one != parameters_.end(); ++one) {
    for (const Argument& other : std::span(parameters_.begin(), one)) {
      if (one->kind == Argument::Kind::Buffer && other.kind == Argument::Kind::Buffer &&
          (one->is_written || other.is_written) &&
          module_.share_memory(static_cast<BufferId>(one->value),
                               static_cast<BufferId>(other.value))) {
        return true;
      }
    }
  }
  return false;
}

// __restrict__ allows loads through a cache that does not see the same kernel's stores. On a
// pointer that is written, it would also let the compiler move accesses across barriers.
std::string KernelSource::parameter_list(bool restricted) const {
  std::string list;
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    const auto& [kind, value, is_written] = parameters_[index];
    std::string type = kind == Argument::Kind::Integer ? "i64" : "u64";
    if (kind == Argument::Kind::Buffer) {
      type = fmt::format("{}{}*{}", is_written ? "" : "const ",
                         stored_type(module_.buffer(static_cast<BufferId>(value)).dtype),
                         restricted && !is_written ? " __restrict__" : "");
    }
    list += fmt::format("{}{} p{}", list.empty() ? "" : ", ", type, index);
  }
  return list;
}

// Alignment is tested once, so that no branch stands between one load and the next.
std::string KernelSource::body() const {
  if (maybe_aligned_.empty()) return indented();
  return fmt::format(
      "const auto run = [=](bool aligned) __attribute__((always_inline)) {{\n{}}};\n"
      "if ({}) run(true); else run(false);\n",
      indented(), alignment_test(maybe_aligned_));
}

Launch KernelSource::finish() {
  Routine routine{
      .label = label_,
      .parameters = parameter_list(false),
      .kernel_parameters = parameter_list(!pointers_may_alias()),
      .body = fmt::format("typedef i{0} I; typedef u{0} U;\nconst U block = block_index;\n{1}",
                          has_wide_indices_ ? 64 : 32, body()),
      .threads = threads_,
      .teamwork = teamwork,
      .calls = calls_};
  return {.kernel = module_.add_routine(std::move(routine)),
          .blocks = static_cast<std::uint32_t>(blocks_),
          .threads = static_cast<std::uint32_t>(threads_),
          .arguments = parameters_};
}

}  // namespace lockstep::cuda
