#include "executors/cuda/codegen/source.h"

#include <algorithm>
#include <limits>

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

bool overlap(const plan::Buffer& left, const plan::Buffer& right) {
  return left.kind == plan::Buffer::Kind::Scratch && right.kind == plan::Buffer::Kind::Scratch &&
         left.offset < right.offset + right.byte_size() &&
         right.offset < left.offset + left.byte_size();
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

const std::string& ModuleSource::kernel_name(std::size_t kernel) const {
  return schedule_.kernel_names[kernel];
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

std::size_t ModuleSource::add_kernel(std::string_view label, const std::string& qualifiers,
                                     const std::string& parameters_and_body) {
  const auto [entry, is_new] = kernels_.emplace(qualifiers + parameters_and_body, kernels_.size());
  if (is_new) {
    const std::string name = fmt::format("k{}_{}", entry->second, label.substr(0, kLongestLabel));
    kernel_text_.line("{} {}{}", qualifiers, name, parameters_and_body);
    // Device functions are named here too, but no launch refers to them.
    schedule_.kernel_names.push_back(name);
  }
  return entry->second;
}

std::string ModuleSource::source() const {
  if (kernels_.empty()) return "";
  return std::string(kTypes.substr(1)) + helpers_.indented() + kernel_text_.indented();
}

std::string KernelSource::add_parameter(Argument argument, bool is_written) {
  parameters_.push_back({argument, is_written});
  return fmt::format("p{}", parameters_.size() - 1);
}

std::string KernelSource::pointer(BufferId buffer, bool is_written) {
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    Parameter& parameter = parameters_[index];
    if (parameter.argument.kind == Argument::Kind::Buffer && parameter.argument.value == buffer) {
      parameter.is_written |= is_written;
      return fmt::format("p{}", index);
    }
  }
  return add_parameter({Argument::Kind::Buffer, buffer}, is_written);
}

std::string KernelSource::integer(std::int64_t value) {
  return add_parameter({Argument::Kind::Integer, value});
}

std::string KernelSource::are_aligned(const std::vector<BufferId>& buffers) {
  // Only a caller's own memory can be misaligned, and no address may cause a recompile.
  std::string addresses;
  for (const BufferId id : buffers) {
    const plan::Buffer::Kind kind = module_.buffer(id).kind;
    if (kind != plan::Buffer::Kind::Input && kind != plan::Buffer::Kind::Output) continue;
    addresses += fmt::format("{}(u64){}", addresses.empty() ? "" : " | ", reads(id));
  }
  return addresses.empty() ? "true" : fmt::format("({}) % {} == 0", addresses, kPackBytes);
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

bool KernelSource::pointers_may_alias() const {
  std::vector<std::pair<const plan::Buffer*, bool>> buffers;
  for (const Parameter& parameter : parameters_) {
    if (parameter.argument.kind != Argument::Kind::Buffer) continue;
    const plan::Buffer& buffer = module_.buffer(static_cast<BufferId>(parameter.argument.value));
    for (const auto& [other, is_written] : buffers) {
      if ((is_written || parameter.is_written) && overlap(buffer, *other)) return true;
    }
    buffers.emplace_back(&buffer, parameter.is_written);
  }
  return false;
}

std::string KernelSource::parameter_list() const {
  // __restrict__ allows loads through a cache that does not see the same kernel's stores. On a
  // pointer that is written, it would also let the compiler move accesses across barriers.
  const bool restricted = !module_.resident_threads && !pointers_may_alias();
  std::string list = module_.resident_threads ? "u32 block_index" : "";
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    const auto& [argument, is_written] = parameters_[index];
    std::string type = argument.kind == Argument::Kind::Integer ? "i64" : "u64";
    if (argument.kind == Argument::Kind::Buffer) {
      type = fmt::format("{}{}*{}", is_written ? "" : "const ",
                         stored_type(module_.buffer(static_cast<BufferId>(argument.value)).dtype),
                         restricted && !is_written ? " __restrict__" : "");
    }
    list += fmt::format("{}{} p{}", list.empty() ? "" : ", ", type, index);
  }
  return list;
}

Launch KernelSource::finish() {
  const bool is_resident = module_.resident_threads.has_value();
  // Left to itself, ptxas spills registers to fit a second large block on a multiprocessor.
  const std::string qualifiers =
      is_resident ? "HELPER void"
                  : fmt::format("extern \"C\" __global__ void __launch_bounds__({}{})", threads_,
                                threads_ > kBlockSize ? ", 1" : "");
  const std::string text = fmt::format(
      "({0}) {{\ntypedef i{1} I; typedef u{1} U;\nconst U block = {2};\n{3}}}", parameter_list(),
      has_wide_indices_ ? 64 : 32, is_resident ? "block_index" : "blockIdx.x", indented());

  Launch launch{.kernel = module_.add_kernel(label_, qualifiers, text),
                .blocks = static_cast<std::uint32_t>(blocks_),
                .threads = static_cast<std::uint32_t>(threads_)};
  for (const Parameter& parameter : parameters_) launch.arguments.push_back(parameter.argument);
  return launch;
}

}  // namespace lockstep::cuda
