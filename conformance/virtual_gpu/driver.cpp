// The way in: every exported symbol arrives at dispatch.

#include <fmt/core.h>
#include <pthread.h>

#include <mutex>

#include "conformance/virtual_gpu/abi/symbols.h"
#include "conformance/virtual_gpu/api/entry.h"
#include "conformance/virtual_gpu/gpu.h"

namespace lockstep::virtual_gpu {
namespace {

// For each of abi::all_symbols(), its implementation or an empty entry.
std::vector<Entry> tabulate_entries() {
  const auto symbols = abi::all_symbols();
  std::vector<Entry> table(symbols.size());
  for (const auto entries : {device_entries, module_entries, memory_entries, copy_entries,
                             stream_entries, graph_entries, executable_entries}) {
    for (const Entry& entry : entries()) {
      for (std::size_t i = 0; i < symbols.size(); ++i) {
        if (symbols[i].api == entry.api && symbols[i].version == entry.version) table[i] = entry;
      }
    }
  }
  return table;
}

class Driver final : public Control {
 public:
  // Never destroyed, as clients call the driver from their own exit handlers.
  static Driver& instance() {
    static Driver& driver = *new Driver;
    return driver;
  }

  void reset(Settings settings) override {
    // A forked child inherits the lock of a thread that it does not have.
    if (forked_) new (&mutex_) std::recursive_mutex;
    const std::lock_guard lock(mutex_);
    gpu_.reset();
    gpu_ = std::make_unique<Gpu>(std::move(settings));
    forked_ = false;
  }

  void set_defects(Defects defects, bool checks) override {
    const std::lock_guard lock(mutex_);
    gpu_->engine.settings().defects = defects;
    gpu_->engine.settings().checks = checks;
    gpu_->engine.statistics().fired = {};
  }

  Statistics statistics() override {
    const std::lock_guard lock(mutex_);
    return gpu_->engine.statistics();
  }

  CUresult call(const abi::Call& call) {
    if (forked_ && (call.api() == abi::Api::kInit || !abi::works_uninitialized(call.api()))) {
      return CUDA_ERROR_NOT_INITIALIZED;
    }
    const std::lock_guard lock(mutex_);
    try {
      invoke(call);
      return CUDA_SUCCESS;
    } catch (const Refusal& refusal) {
      explain(call.symbol(), refusal);
      return refusal.result();
    } catch (const std::bad_alloc&) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    } catch (const std::exception& error) {
      explain(call.symbol(), {CUDA_ERROR_UNKNOWN, error.what(), Refusal::Kind::kUndefined});
      return CUDA_ERROR_UNKNOWN;
    }
  }

  Gpu& gpu() { return *gpu_; }

 private:
  Driver() {
    pthread_atfork(nullptr, nullptr, [] { instance().forked_ = instance().gpu_->is_initialized; });
  }

  void invoke(const abi::Call& call) {
    const abi::Symbol& symbol = call.symbol();
    require(gpu_->is_initialized || abi::works_uninitialized(symbol.api),
            "cuInit has not been called", CUDA_ERROR_NOT_INITIALIZED);
    require(!gpu_->engine.in_host_function(), "a host function cannot call the driver",
            CUDA_ERROR_NOT_PERMITTED);
    const CUresult fault = gpu_->engine.fault();
    if (fault != CUDA_SUCCESS && !abi::survives_sticky_error(symbol)) answer(fault);
    const Entry& entry = entries_[call.index];
    require(entry.invoke != nullptr, "the virtual GPU does not implement this call",
            CUDA_ERROR_NOT_SUPPORTED);
    gpu_->null_stream_is_per_thread = symbol.per_thread_stream;
    entry.invoke(entry.function, call);
  }

  void explain(const abi::Symbol& symbol, const Refusal& refusal) {
    if (refusal.kind() == Refusal::Kind::kAnswer) return;
    const bool is_finding = refusal.kind() == Refusal::Kind::kUndefined;
    gpu_->engine.report(is_finding ? Message::kFinding : Message::kNote,
                        fmt::format("{} returned {}: {}", symbol.name,
                                    abi::result_name(refusal.result()), refusal.what()));
  }

  // Recursive so that a host function that calls the driver is refused, not deadlocked.
  std::recursive_mutex mutex_;
  std::unique_ptr<Gpu> gpu_ = std::make_unique<Gpu>(Settings{});
  bool forked_ = false;
  const std::vector<Entry> entries_ = tabulate_entries();
};

}  // namespace

Gpu& gpu() { return Driver::instance().gpu(); }

}  // namespace lockstep::virtual_gpu

int lockstep::abi::dispatch(Call& call) { return virtual_gpu::Driver::instance().call(call); }

lockstep::virtual_gpu::Control* lockstep_virtual_gpu_control() {
  return &lockstep::virtual_gpu::Driver::instance();
}
