#include "conformance/virtual_gpu/engine.h"

#include <fmt/core.h>

#include <cstdio>
#include <cstring>

namespace lockstep::virtual_gpu {
namespace {

constexpr std::size_t kMaxMessages = 1000;

CUresult result_of(ptx::Fault::Kind kind) {
  using Kind = ptx::Fault::Kind;
  switch (kind) {
    case Kind::kIllegalAddress:
      return CUDA_ERROR_ILLEGAL_ADDRESS;
    case Kind::kMisalignedAddress:
      return CUDA_ERROR_MISALIGNED_ADDRESS;
    case Kind::kIllegalInstruction:
      return CUDA_ERROR_ILLEGAL_INSTRUCTION;
    case Kind::kStackOverflow:
      return CUDA_ERROR_HARDWARE_STACK_ERROR;
    case Kind::kAssert:
      return CUDA_ERROR_ASSERT;
    case Kind::kRunaway:
      return CUDA_ERROR_LAUNCH_TIMEOUT;
    default:
      return CUDA_ERROR_LAUNCH_FAILED;
  }
}

Address row_address(const Operand& operand, const Extent& extent, std::size_t row) {
  return operand.address + row / extent.rows * operand.slice_pitch +
         row % extent.rows * operand.row_pitch;
}

Ranges rows_of(const Operand& operand, const Extent& extent) {
  Ranges ranges;
  for (std::size_t row = 0; row < extent.rows * extent.slices; ++row) {
    const Address begin = row_address(operand, extent, row);
    ranges.push_back({begin, begin + extent.row_bytes});
  }
  return ranges;
}

const char* name_of(const Copy& copy) {
  const bool to_device = copy.to.place == Place::kDevice;
  if (copy.from.place == Place::kDevice) {
    return to_device ? "a device-to-device copy" : "a device-to-host copy";
  }
  return to_device ? "a host-to-device copy" : "a host-to-host copy";
}

}  // namespace

Engine::Engine(Settings settings) : settings_(std::move(settings)), random_state_(settings_.seed) {}

void Engine::run(const Operation& operation, std::vector<Footprint>* footprints) {
  if (const auto* launch = std::get_if<GraphLaunch>(&operation)) {
    run_graph(*this, *launch->snapshot, footprints);
  } else {
    run_single(operation, footprints != nullptr ? &footprints->emplace_back() : nullptr, {});
  }
}

void Engine::run_single(const Operation& operation, Footprint* footprint,
                        const SetConditional& set_conditional) {
  if (fault_ != CUDA_SUCCESS) return;
  if (const auto* launch = std::get_if<KernelLaunch>(&operation)) {
    run_kernel(*launch, footprint, set_conditional);
  } else if (const auto* copy = std::get_if<Copy>(&operation)) {
    run_copy(*copy, footprint);
  } else if (const auto* fill = std::get_if<Fill>(&operation)) {
    run_fill(*fill, footprint);
  } else if (const auto* lifetime = std::get_if<Lifetime>(&operation)) {
    run_lifetime(*lifetime, footprint);
  } else if (const auto* call = std::get_if<HostCall>(&operation)) {
    in_host_function_ = true;
    call->function();
    in_host_function_ = false;
  }
}

void Engine::run_kernel(const KernelLaunch& launch, Footprint* footprint,
                        const SetConditional& set_conditional) {
  const Function& function = *launch.function;
  if (function.module == nullptr) {
    return fail(CUDA_ERROR_LAUNCH_FAILED,
                fmt::format("kernel {} is launched after its module was unloaded", function.name));
  }
  const ptx::LaunchOptions options{
      .checks = records_footprints(),
      .reverse_blocks = choose(2) == 1,
      .defects = settings_.defects.machine,
      .set_conditional = set_conditional ? set_conditional : [](auto, auto) { return false; }};
  ptx::LaunchResult result = machine_.launch(
      *function.module, *function.kernel,
      {launch.grid, launch.block, launch.dynamic_shared_bytes, launch.parameters}, options);

  count(result);
  if (!result.printed.empty()) {
    std::fwrite(result.printed.data(), 1, result.printed.size(), stdout);
    std::fflush(stdout);
  }
  if (!settings_.checks) result.findings.clear();
  for (const std::string& finding : result.findings) report(Message::kFinding, finding);
  if (result.fault) fail(result_of(result.fault->kind), result.fault->message);
  if (footprint != nullptr) {
    *footprint = {"kernel " + function.name, std::move(result.read), std::move(result.written),
                  std::move(result.updated)};
  }
}

void Engine::count(const ptx::LaunchResult& result) {
  ++statistics_.kernels_run;
  statistics_.bytes_loaded += result.counters.bytes_loaded;
  statistics_.bytes_stored += result.counters.bytes_stored;
  statistics_.bytes_in_16_byte_accesses += result.counters.bytes_in_16_byte_accesses;
  statistics_.blocks_run += result.counters.blocks_run;
  statistics_.thread_instructions += result.counters.thread_instructions;
  statistics_.bank_conflicts += result.counters.bank_conflicts;
  for (const Ranges* ranges : {&result.read, &result.written, &result.updated}) {
    for (const auto& [begin, end] : *ranges) {
      statistics_.distinct_bytes_moved += static_cast<std::int64_t>(end - begin);
    }
  }
  statistics_.fired.machine |= result.defects_fired;
}

bool Engine::copy_row(const Copy& copy, Address to, Address from) {
  const std::size_t size = copy.extent.row_bytes;
  auto* const host_to = reinterpret_cast<void*>(to);
  const auto* const host_from = reinterpret_cast<const void*>(from);
  if (to < from + size && from < to + size && to != from) {
    report(Message::kFinding, fmt::format("the two ranges of {} overlap", name_of(copy)));
  }
  if (copy.from.place != Place::kPageable) {
    return copy.to.place == Place::kPageable ? memory_.read(host_to, from, size)
                                             : memory_.copy(to, from, size);
  }
  if (copy.to.place != Place::kPageable) return memory_.write(to, host_from, size);
  std::memmove(host_to, host_from, size);
  return true;
}

void Engine::run_copy(const Copy& copy, Footprint* footprint) {
  const Extent& extent = copy.extent;
  for (std::size_t row = 0; row < extent.rows * extent.slices; ++row) {
    if (!copy_row(copy, row_address(copy.to, extent, row), row_address(copy.from, extent, row))) {
      return fail(CUDA_ERROR_ILLEGAL_ADDRESS,
                  fmt::format("{} uses memory that has been freed", name_of(copy)));
    }
  }
  if (footprint != nullptr) {
    *footprint = {name_of(copy), copy.staging ? Ranges() : rows_of(copy.from, extent),
                  rows_of(copy.to, extent)};
  }
}

void Engine::run_fill(const Fill& fill, Footprint* footprint) {
  for (std::size_t row = 0; row < fill.extent.rows; ++row) {
    if (!memory_.fill(row_address(fill.to, fill.extent, row), fill.value, fill.element_bytes,
                      fill.extent.row_bytes / fill.element_bytes)) {
      return fail(CUDA_ERROR_ILLEGAL_ADDRESS, "a memset uses memory that has been freed");
    }
  }
  if (footprint != nullptr) *footprint = {"a memset", {}, rows_of(fill.to, fill.extent)};
}

void Engine::run_lifetime(const Lifetime& lifetime, Footprint* footprint) {
  lifetime.effect();
  if (footprint != nullptr) {
    *footprint = {lifetime.begins ? "a stream-ordered allocation" : "a stream-ordered free",
                  {},
                  {{lifetime.address, lifetime.address + lifetime.size}}};
  }
}

void Engine::fail(CUresult result, const std::string& message) {
  fault_ = result;
  report(Message::kFinding, message);
}

void Engine::report(Message kind, const std::string& text) {
  // Notes leave room for findings, so that a full log never hides the first of those.
  const std::size_t limit = kind == Message::kNote ? kMaxMessages / 2 : kMaxMessages;
  if (reported_.size() >= limit || !reported_.insert(text).second) return;
  if (settings_.listener) {
    settings_.listener(kind, text);
  } else {
    fmt::print(stderr, "virtual GPU: {}\n", text);
  }
}

void Engine::report_hazard(const Hazard& hazard, const char* between) {
  // A loop can repeat one hazard at many addresses.
  if (!settings_.checks || !racing_pairs_.insert(hazard.accesses).second) return;
  std::string place = fmt::format("at {:#x}", hazard.address);
  if (Object::find(hazard.address) != nullptr) {
    place = "a conditional handle";
  } else if (const auto allocation = memory_.find(hazard.address)) {
    place = fmt::format("byte {} of a {}-byte allocation", hazard.address - allocation->base,
                        allocation->size);
  }
  report(Message::kFinding, fmt::format("race: {} ({}), and nothing orders the two {}",
                                        hazard.accesses, place, between));
}

std::size_t Engine::choose(std::size_t count) {
  // Knuth's 64-bit linear congruential generator, which is the same on every machine.
  random_state_ = random_state_ * 6364136223846793005U + 1442695040888963407U;
  return (random_state_ >> 33) % count;
}

bool Engine::suffers(GraphDefect defect) {
  statistics_.fired.graph |= settings_.defects.graph & defect;
  return has(defect);
}

}  // namespace lockstep::virtual_gpu
