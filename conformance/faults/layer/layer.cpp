// The fault layer: every exported symbol arrives at dispatch, and most go on to the wrapped driver.

#include <fmt/core.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "conformance/faults/layer/caller_memory.h"
#include "conformance/faults/layer/injector.h"
#include "conformance/faults/layer/journal.h"
#include "conformance/faults/layer/saboteur.h"
#include "conformance/faults/layer/tracker.h"
#include "conformance/faults/setup.h"
#include "conformance/virtual_gpu/abi/symbols.h"
#include "conformance/virtual_gpu/control.h"

namespace lockstep::faults {
namespace {

using virtual_gpu::Control;
using virtual_gpu::Message;

void add_statistics(const virtual_gpu::Statistics& statistics, Counters& counters) {
  counters.bytes_to_device += statistics.graph_bytes_to_device;
  counters.bytes_to_host += statistics.graph_bytes_to_host;
  counters.bytes_loaded = statistics.bytes_loaded;
  counters.bytes_stored = statistics.bytes_stored;
  counters.bytes_in_16_byte_accesses = statistics.bytes_in_16_byte_accesses;
  counters.distinct_bytes_moved = statistics.distinct_bytes_moved;
  counters.kernels_run = statistics.kernels_run;
  counters.blocks_run = statistics.blocks_run;
  counters.thread_instructions = statistics.thread_instructions;
  counters.bank_conflicts = statistics.bank_conflicts;
}

// One driver with the layer in front of it, from open to close.
class Interposer {
 public:
  Interposer(const WrappedDriver& driver, const Setup& setup)
      : driver_(driver), setup_(setup), log_(setup.log_file), trace_(setup.trace_file) {
    if (setup.is_virtual) {
      void* entry = driver.find("lockstep_virtual_gpu_control");
      if (entry == nullptr) throw std::runtime_error(setup.driver_library + " is no virtual GPU");
      control_ = reinterpret_cast<decltype(&lockstep_virtual_gpu_control)>(entry)();
      const auto listener = [this](Message kind, const std::string& text) { hear(kind, text); };
      control_->reset({.sm = setup.sm, .seed = setup.seed, .listener = listener});
    }
    inject(setup.injection);
  }

  ~Interposer() {
    if (control_ != nullptr) control_->reset({});
  }

  void inject(const Injection& injection) {
    if (!injection.fault.empty()) fault_named(injection.fault);
    const std::lock_guard lock(mutex_);
    defects_.clear();
    for (const std::string& name : injection.defects) {
      const Defect& defect = defect_named(name);
      const Mechanism& mechanism = defect.mechanism;
      if (setup_.sm >= mechanism.min_sm && setup_.sm <= mechanism.max_sm) {
        defects_.push_back(&defect);
      }
    }
    setup_.injection = injection;
    injector_.inject(injection);
    saboteur_.emplace(driver_, defects_);
    set_virtual_defects();
  }

  // The lock is not held while the wrapped driver works, so a real one stays concurrent.
  CUresult handle(const Call& call) {
    std::unique_lock lock(mutex_);
    tracker_.before(call);
    std::optional<CUresult> result = injector_.intercept(call);
    if (!result) result = saboteur_->intercept(call);
    if (!result) {
      lock.unlock();
      result = forward(call);
      lock.lock();
      if (control_ == nullptr && abi::is_sticky(*result)) driver_is_spent_ = true;
    }
    if (*result == CUDA_SUCCESS) tracker_.after_success(call);
    if (trace_.is_open()) trace_.add(describe_call(call, *result));
    if (log_.is_open()) log_what_fired();
    return *result;
  }

  Observations observe() {
    const std::lock_guard lock(mutex_);
    Observations seen;
    tracker_.report(seen);
    if (control_ != nullptr) add_statistics(control_->statistics(), seen.counters);
    seen.fault_fired = injector_.fired();
    seen.eligible_calls = injector_.eligible_calls();
    seen.defects_fired = defects_fired();
    const std::lock_guard messages_lock(messages_mutex_);
    seen.findings = findings_;
    seen.notes = notes_;
    return seen;
  }

  static bool driver_is_spent() { return driver_is_spent_; }

 private:
  // A defect is there to be noticed by its wrong outputs, so the sanitizer stays quiet.
  void set_virtual_defects() {
    if (control_ == nullptr) return;
    virtual_gpu::Defects bits;
    for (const Defect* defect : defects_) {
      bits.graph |= defect->mechanism.graph;
      bits.machine |= defect->mechanism.machine;
    }
    control_->set_defects(bits, setup_.checks && defects_.empty());
  }

  void hear(Message kind, const std::string& text) {
    const std::lock_guard lock(messages_mutex_);
    const bool is_finding = kind == Message::kFinding;
    (is_finding ? findings_ : notes_).push_back(text);
    log_.add((is_finding ? "finding " : "note ") + text);
  }

  std::set<std::string> defects_fired() {
    std::set<std::string> names;
    if (defects_.empty()) return names;
    const auto bits = control_ != nullptr ? control_->statistics().fired : virtual_gpu::Defects{};
    for (const Defect* defect : defects_) {
      if (saboteur_->fired(*defect) || (bits.graph & defect->mechanism.graph) != 0 ||
          (bits.machine & defect->mechanism.machine) != 0) {
        names.emplace(defect->name);
      }
    }
    return names;
  }

  void log_what_fired() {
    std::set<std::string> names = defects_fired();
    if (injector_.fired()) names.insert(setup_.injection.fault);
    for (const std::string& name : names) {
      if (logged_.insert(name).second) log_.add("fired " + name);
    }
  }

  CUresult forward(Call call) const {
    const Api api = call.api();
    // The chosen GPU is the client's only one.
    if (api == Api::kDeviceGet) {
      call.words[1] = call.argument<int>(1) == 0 ? setup_.ordinal : -1;
    }
    const CUresult result = driver_.forward(call);
    if (result != CUDA_SUCCESS) return result;
    if (api == Api::kGetProcAddress) keep_in_front(call);
    if (api == Api::kDeviceGetCount) *call.argument<int*>(0) = 1;
    if (api == Api::kDeviceComputeCapability) {
      *call.argument<int*>(0) = setup_.sm / 10;
      *call.argument<int*>(1) = setup_.sm % 10;
    } else if (api == Api::kDeviceGetAttribute) {
      const int attribute = call.argument<int>(1);
      int& value = *call.argument<int*>(0);
      if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) value = setup_.sm / 10;
      if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) value = setup_.sm % 10;
    }
    return result;
  }

  // Gives the client this library's function in place of the wrapped driver's, unless that is of
  // an ABI newer than the headers that this was built with.
  void keep_in_front(const Call& call) const {
    const auto* name = call.argument<const char*>(0);
    void*& address = *call.argument<void**>(1);
    const int version = call.argument<int>(2);
    const abi::Resolution own = abi::resolve(name, version, call.words[3]);
    if (address == nullptr || own.status != CU_GET_PROC_ADDRESS_SUCCESS ||
        !driver_.has(own.index)) {
      return;
    }
    void* known = address;
    if (version > CUDA_VERSION) {
      driver_.call("cuGetProcAddress", name, &known, CUDA_VERSION, call.words[3]);
    }
    if (known == address) address = abi::exported_address(own.index);
  }

  static inline std::atomic<bool> driver_is_spent_ = false;

  const WrappedDriver& driver_;
  Setup setup_;
  Control* control_ = nullptr;
  Journal log_;
  Journal trace_;

  // Recursive because a client's host function may run inside a call that a defect makes.
  std::recursive_mutex mutex_;
  Tracker tracker_{driver_};
  Injector injector_{driver_};
  std::optional<Saboteur> saboteur_;
  std::vector<const Defect*> defects_;  // those that apply to this SM
  std::set<std::string> logged_;

  // Taken with the virtual GPU's lock held, so it cannot be the one above.
  std::mutex messages_mutex_;
  std::vector<std::string> findings_;
  std::vector<std::string> notes_;
};

// Opening and closing must not overlap the client's calls.
class FaultLayer final : public Layer {
 public:
  // Never destroyed, as clients call the driver from their own exit handlers.
  static FaultLayer& instance() {
    static FaultLayer& layer = *new FaultLayer;
    return layer;
  }

  void open(const Setup& setup) override {
    std::call_once(environment_read_, [] {});
    const WrappedDriver& driver = start(setup);
    caller_memory_.emplace(driver, setup.ordinal);
    // Creating a real context is slow, so one is kept from session to session.
    if (setup.is_virtual) return;
    const auto [keeper, is_new] = warm_gpus_.try_emplace(setup.ordinal, driver, setup.ordinal);
    if (is_new) keeper->second.upload({});
  }

  void close() override {
    caller_memory_.reset();
    interposer_.reset();
  }

  void inject(const Injection& injection) override { interposer_->inject(injection); }
  Observations observe() override { return interposer_->observe(); }
  std::uint64_t upload(std::span<const std::byte> bytes) override {
    return caller_memory_->upload(bytes);
  }
  void download(std::uint64_t address, std::span<std::byte> bytes) override {
    caller_memory_->download(address, bytes);
  }
  bool real_driver_is_spent() override { return Interposer::driver_is_spent(); }

  CUresult handle(const Call& call) {
    std::call_once(environment_read_, [this] { start_from_environment(); });
    return interposer_ ? interposer_->handle(call) : CUDA_ERROR_DEINITIALIZED;
  }

 private:
  const WrappedDriver& start(const Setup& setup) {
    close();
    const auto& driver =
        drivers_.try_emplace(setup.driver_library, setup.driver_library).first->second;
    interposer_ = std::make_unique<Interposer>(driver, setup);
    return driver;
  }

  void start_from_environment() {
    try {
      const std::optional<Setup> setup = setup_from_environment();
      if (!setup) throw std::runtime_error("run the program with `lockstep exec`");
      start(*setup);
    } catch (const std::exception& error) {
      fmt::print(stderr, "lockstep: the fault layer has no device: {}\n", error.what());
    }
  }

  std::once_flag environment_read_;
  std::map<std::string, WrappedDriver> drivers_;
  std::map<int, CallerMemory> warm_gpus_;
  std::optional<CallerMemory> caller_memory_;
  std::unique_ptr<Interposer> interposer_;
};

}  // namespace
}  // namespace lockstep::faults

int lockstep::abi::dispatch(Call& call) { return faults::FaultLayer::instance().handle(call); }

lockstep::faults::Layer* lockstep_fault_layer() {
  return &lockstep::faults::FaultLayer::instance();
}
