#include "conformance/runner/execution.h"

#include <fmt/core.h>

#include "conformance/runner/backends.h"
#include "executors/external/external_backends.h"
#include "executors/routes.h"
#include "program/errors.h"
#include "reports/text.h"

namespace lockstep::runner {
namespace {

constexpr std::size_t kMostFindings = 3;

// A tensor that the backend had its hands on, and what it must still hold.
struct Watched {
  Tensor held;
  Tensor original;
  std::string complaint;
};

template <typename Step>
void record_exceptions(Execution& execution, const Step& step) {
  const auto stop = [&](Stop kind, const std::exception& error) {
    execution.stop = kind;
    execution.error = error.what();
  };
  try {
    step();
  } catch (const Unsupported& error) {
    stop(Stop::Unsupported, error);
  } catch (const InputError& error) {
    stop(Stop::BadInput, error);
  } catch (const BackendError& error) {
    stop(Stop::BackendError, error);
  } catch (const RunawayLoop& error) {
    stop(Stop::Runaway, error);
  } catch (const external::BackendCrash& error) {
    stop(Stop::Crash, error);
  } catch (const std::exception& error) {
    stop(Stop::OtherException, error);
  }
}

faults::Injection injection_for(const Request& request) {
  faults::Injection injection{.fault = request.cell.fault, .at_call = request.at_call};
  if (!request.cell.defect.empty()) injection.defects = {request.cell.defect};
  return injection;
}

// Fills an output beforehand, so that an element which is never written cannot be right.
Tensor opposite_of(const Tensor& tensor) {
  Tensor opposite = tensor.clone();
  const std::byte mask{static_cast<unsigned char>(tensor.dtype() == DType::Bool ? 1 : 0xff)};
  for (std::byte& byte : std::span(opposite.bytes(), opposite.byte_size())) byte ^= mask;
  return opposite;
}

// One request, from opening the device to counting what is left on it.
class Attempt {
 public:
  Attempt(const Workload& workload, const Request& request, BackendSetup setup,
          std::int64_t trip_limit, std::shared_ptr<Backend>& kept)
      : workload_(workload),
        request_(request),
        setup_(std::move(setup)),
        trip_limit_(std::min(trip_limit, request.most_trips)),
        kept_(kept) {}

  Execution perform() {
    record_exceptions(execution_, [&] { work(); });
    if (flags_) execution_.flags_read = flags_->flags_read();
    executable_.reset();
    backend_.reset();
    for (const Watched& watched : watched_) {
      if (!identical(watched.held, watched.original))
        execution_.misconduct.push_back(watched.complaint);
    }
    for (const char* seen : {route::kCudaGraph, route::kStream, route::kConditionalNode}) {
      execution_.routes.erase(seen);
    }
    if (session_) observe_device();
    return std::move(execution_);
  }

 private:
  void work() {
    const BackendKind& kind = find_backend_kind(request_.cell.backend);
    if (kind.on_device) open_device();
    recovering([&] {
      backend_ = kept_ ? kept_ : std::shared_ptr<Backend>(kind.make(setup_));
      if (!kind.on_device) kept_ = backend_;
    });
    if (request_.job == Job::DescribeFlags) {
      execution_.flag_specs.assign(backend_->flag_specs().begin(), backend_->flag_specs().end());
      return;
    }
    flags_.emplace(backend_->flag_specs());
    for (const auto& [name, value] : request_.cell.flags) flags_->set(name, value);
    flags_->track_reads();
    recovering([&] { executable_ = backend_->compile(workload_.program, *flags_); });

    if (request_.job == Job::Explain) {
      execution_.text =
          executable_->explain(Context(workload_.runs.front().inputs), request_.explanation);
    } else if (request_.job == Job::DigestPlan) {
      digest_plans();
    } else {
      for (const Run& run : workload_.runs) {
        recovering([&] { run_once(run); });
        if (execution_.recovered_from) return;
      }
      if (request_.rebind) rebind();
    }
  }

  void open_device() {
    const std::optional<faults::Device> device = faults::parse_device(request_.cell.device);
    if (!device) throw InputError(fmt::format("unknown device '{}'", request_.cell.device));
    session_.emplace(*device, injection_for(request_));
    execution_.sm = session_->sm();
    setup_.cuda.driver_library = session_->driver_library();
    setup_.cuda.kernel_cache = request_.kernel_cache;
    setup_.cuda.on_cache_entry = [this](const std::string& path) {
      execution_.cache_entries.insert(path);
    };
  }

  template <typename Step>
  void recovering(const Step& step) {
    try {
      step();
      return;
    } catch (const BackendError& error) {
      if (!request_.recover || execution_.recovered_from || !session_->observe().fault_fired) throw;
      execution_.recovered_from = error.what();
    }
    session_->inject({.defects = injection_for(request_).defects});
    step();
  }

  void digest_plans() {
    std::string all;
    for (const Run& run : workload_.runs) {
      const std::optional<std::string> digest = executable_->plan_digest(Context(run.inputs));
      if (!digest) return;
      all += *digest + " ";
    }
    execution_.text = all;
  }

  // Every input is a new buffer, and the old ones stay allocated so that no address comes again.
  Bindings fresh_inputs(const Run& run, std::size_t number) {
    Bindings inputs;
    for (const auto& [name, output] : run.fed_back) {
      const auto own = previous_.find(output);
      const auto given = run.inputs.find(name);
      if (own == previous_.end()) continue;
      if (given == run.inputs.end() || identical(own->second, given->second))
        inputs[name] = own->second;
    }
    for (const auto& [name, tensor] : run.inputs) {
      if (inputs.contains(name)) continue;
      watched_.push_back({inputs[name] = tensor.clone(), tensor,
                          fmt::format("the backend changed input '{}' of run {}", name, number)});
    }
    return inputs;
  }

  void run_once(const Run& run) {
    const std::size_t number = execution_.outputs.size() + 1;
    Context context(fresh_inputs(run, number));
    context.trip_limit = trip_limit_;
    executable_->run(context);
    execution_.routes.merge(context.routes);
    execution_.notices.insert(execution_.notices.end(), context.notices.begin(),
                              context.notices.end());
    previous_ = std::move(context.outputs);
    std::erase_if(previous_, [](const auto& output) { return !output.second.defined(); });
    Bindings& copies = execution_.outputs.emplace_back();
    for (const auto& [name, tensor] : previous_) {
      watched_.push_back(
          {tensor, copies[name] = tensor.clone(),
           fmt::format("output '{}' of run {} changed after that run had returned", name, number)});
    }
  }

  DeviceTensor upload(const Tensor& tensor) {
    const bool is_empty = tensor.size() == 0;
    return {tensor.dtype(), tensor.shape(),
            is_empty ? 0 : session_->upload({tensor.bytes(), tensor.byte_size()})};
  }

  Tensor download(const DeviceTensor& bound) {
    Tensor tensor = Tensor::uninitialized(bound.dtype, bound.shape);
    if (tensor.size() > 0) session_->download(bound.address, {tensor.bytes(), tensor.byte_size()});
    return tensor;
  }

  // Host tensors are staged at fixed addresses, so only these runs make a graph's pointers move.
  // Everything is read back after the last, which shows a write through a stale pointer.
  void rebind() {
    before_rebinding_ = session_->observe();
    std::vector<Context> contexts(std::min<std::size_t>(workload_.runs.size(), 2));
    for (std::size_t run = 0; run < contexts.size(); ++run) {
      Context& context = contexts[run];
      context.trip_limit = trip_limit_;
      for (const auto& [name, tensor] : workload_.runs[run].inputs)
        context.bind(name, upload(tensor));
      for (const auto& [name, tensor] : execution_.outputs[run])
        context.bind_output(name, upload(opposite_of(tensor)));
      executable_->run(context);
    }
    for (std::size_t run = 0; run < contexts.size(); ++run) {
      Bindings& outputs = execution_.rebound_outputs.emplace_back();
      for (const auto& [name, bound] : contexts[run].device_outputs)
        outputs[name] = download(bound);
      for (const auto& [name, bound] : contexts[run].device_inputs) {
        watched_.push_back(
            {download(bound), workload_.runs[run].inputs.at(name),
             fmt::format("the backend changed input '{}' of run {} on the device", name, run + 1)});
      }
    }
  }

  void observe_device() {
    faults::Observations seen = session_->observe();
    execution_.routes.merge(seen.routes);
    const faults::Observations& own_runs = before_rebinding_ ? *before_rebinding_ : seen;
    execution_.counters = own_runs.counters;
    execution_.call_digest = own_runs.call_digest;
    execution_.fault_fired = seen.fault_fired || execution_.recovered_from;
    execution_.eligible_calls = seen.eligible_calls;
    execution_.defect_fired = !seen.defects_fired.empty();
    execution_.process_is_spent = session_->process_is_spent();
    if (execution_.stop == Stop::BackendError && !seen.fault_fired && !seen.notes.empty()) {
      execution_.error += "\nthe virtual GPU said: " + seen.notes.back();
    }
    seen.findings.resize(std::min(seen.findings.size(), kMostFindings));
    for (const std::string& finding : seen.findings)
      execution_.misconduct.push_back("sanitizer: " + finding);
    // A real driver with a sticky error refuses to release anything.
    if (!seen.live_resources.empty() && !execution_.process_is_spent) {
      const std::string count =
          reports::counted(std::ssize(seen.live_resources), "device resource");
      seen.live_resources.resize(std::min(seen.live_resources.size(), kMostFindings));
      execution_.misconduct.push_back(fmt::format("the backend leaked {}: {}", count,
                                                  reports::join(seen.live_resources, "; ")));
    }
  }

  const Workload& workload_;
  const Request& request_;
  BackendSetup setup_;
  std::int64_t trip_limit_;
  std::shared_ptr<Backend>& kept_;

  Execution execution_;
  std::optional<faults::Session> session_;
  std::shared_ptr<Backend> backend_;
  std::optional<Flags> flags_;
  std::unique_ptr<Executable> executable_;
  std::optional<faults::Observations> before_rebinding_;
  Bindings previous_;
  std::vector<Watched> watched_;
};

}  // namespace

Execution BackendHost::perform(const Workload& workload, const Request& request) {
  BackendSetup setup{.argument = backend_argument(request.cell.backend), .python = python_};
  return Attempt(workload, request, std::move(setup), trip_limit_, kept_).perform();
}

}  // namespace lockstep::runner
