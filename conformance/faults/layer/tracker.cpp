#include "conformance/faults/layer/tracker.h"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep::faults {
namespace {

constexpr char kDeviceMemory[] = "device memory";
constexpr char kPinnedMemory[] = "pinned memory";
constexpr char kRegisteredMemory[] = "registered memory";
constexpr char kPrimaryContext[] = "primary context";
constexpr char kContext[] = "context";
constexpr char kModule[] = "module";
constexpr char kLinker[] = "linker";
constexpr char kStream[] = "stream";
constexpr char kEvent[] = "event";
constexpr char kGraph[] = "graph";
constexpr char kExecutable[] = "executable graph";

// What a call returns through its first argument.
const char* created_by(Api api) {
  switch (api) {
    case Api::kMemAlloc:
    case Api::kMemAllocPitch:
    case Api::kMemAllocManaged:
    case Api::kMemAllocAsync:
    case Api::kMemAllocFromPoolAsync:
      return kDeviceMemory;
    case Api::kMemAllocHost:
    case Api::kMemHostAlloc:
      return kPinnedMemory;
    case Api::kCtxCreate:
      return kContext;
    case Api::kModuleLoad:
    case Api::kModuleLoadData:
    case Api::kModuleLoadDataEx:
    case Api::kModuleLoadFatBinary:
    case Api::kLibraryLoadData:
    case Api::kLibraryLoadFromFile:
      return kModule;
    case Api::kStreamCreate:
    case Api::kStreamCreateWithPriority:
      return kStream;
    case Api::kEventCreate:
      return kEvent;
    case Api::kGraphCreate:
    case Api::kGraphClone:
      return kGraph;
    default:
      return is_instantiation(api) ? kExecutable : nullptr;
  }
}

// What a call's first argument names.
constexpr std::pair<Api, const char*> kReleases[] = {
    {Api::kMemFree, kDeviceMemory},
    {Api::kMemFreeAsync, kDeviceMemory},
    {Api::kMemFreeHost, kPinnedMemory},
    {Api::kMemHostUnregister, kRegisteredMemory},
    {Api::kDevicePrimaryCtxRelease, kPrimaryContext},
    {Api::kCtxDestroy, kContext},
    {Api::kModuleUnload, kModule},
    {Api::kLibraryUnload, kModule},
    {Api::kLinkDestroy, kLinker},
    {Api::kStreamDestroy, kStream},
    {Api::kEventDestroy, kEvent},
    {Api::kGraphDestroy, kGraph},
    {Api::kGraphExecDestroy, kExecutable},
};

bool waits_for_device(Api api) {
  return api == Api::kCtxSynchronize || api == Api::kStreamSynchronize ||
         api == Api::kEventSynchronize || api == Api::kStreamQuery || api == Api::kEventQuery ||
         api == Api::kMemcpyHtoD || api == Api::kMemcpyDtoH;
}

Word result_of(const Call& call, std::size_t position) { return *call.argument<Word*>(position); }

}  // namespace

void Tracker::acquire(const char* noun, Word handle, std::size_t bytes) {
  Resource& resource = live_[{noun, handle}];
  resource = {bytes, resource.references + 1};
  if (noun != kDeviceMemory) return;
  device_bytes_ += static_cast<std::int64_t>(bytes);
  counters_.peak_device_bytes = std::max(counters_.peak_device_bytes, device_bytes_);
}

void Tracker::release(const char* noun, Word handle) {
  const auto found = live_.find({noun, noun == kPrimaryContext ? 0 : handle});
  if (found == live_.end()) return;
  if (noun == kDeviceMemory) device_bytes_ -= static_cast<std::int64_t>(found->second.bytes);
  if (--found->second.references == 0) live_.erase(found);
  conditional_graphs_.erase(handle);
}

void Tracker::before(const Call& call) {
  digest_ = (digest_ ^ (digest_ >> 29) ^ (call.index + 1)) * 0x9E3779B97F4A7C15;
  const Api api = call.api();
  for (const auto& [releaser, noun] : kReleases) {
    if (releaser == api) release(noun, call.words[0]);
  }
}

void Tracker::after_success(const Call& call) {
  note_creation(call);
  note_work(call);
  note_graph(call);
}

void Tracker::note_creation(const Call& call) {
  const Api api = call.api();
  if (api == Api::kDevicePrimaryCtxRetain) return acquire(kPrimaryContext, 0);
  if (api == Api::kLinkCreate) return acquire(kLinker, result_of(call, 3));
  if (api == Api::kMemHostRegister) return acquire(kRegisteredMemory, call.words[0], call.words[1]);
  const char* noun = created_by(api);
  if (noun == nullptr || result_of(call, 0) == 0) return;
  std::size_t bytes = 0;
  if (noun == kDeviceMemory || noun == kPinnedMemory) {
    bytes = api == Api::kMemAllocPitch ? result_of(call, 1) * call.words[3] : call.words[1];
    ++counters_.allocations;
  }
  if (noun == kModule) ++counters_.module_loads;
  // A real driver may reuse the address of a conditional node's body.
  if (noun == kGraph) conditional_graphs_.erase(result_of(call, 0));
  acquire(noun, result_of(call, 0), bytes);
}

bool Tracker::is_captured(const Call& call) const {
  if (!has_captured_ || (stream_of(call) == nullptr && !call.symbol().per_thread_stream)) {
    return false;
  }
  auto status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver_.call("cuStreamIsCapturing_ptsz", stream_of(call), &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void Tracker::note_work(const Call& call) {
  const Api api = call.api();
  if (waits_for_device(api)) ++counters_.host_synchronizations;
  if (is_kernel_launch(api) && !is_captured(call)) {
    ++counters_.stream_kernel_launches;
    routes_.insert("stream");
  }
  if (const Transfer transfer = transfer_of(api);
      transfer != Transfer::kNone && !is_captured(call)) {
    (transfer == Transfer::kUpload ? counters_.bytes_to_device : counters_.bytes_to_host) +=
        call.argument<std::int64_t>(2);
  }
}

void Tracker::note_graph(const Call& call) {
  const Api api = call.api();
  if (api == Api::kGraphAddNode) {
    const std::size_t position = call.symbol().version >= 12030 ? 5 : 4;
    if (call.argument<CUgraphNodeParams*>(position)->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
      conditional_graphs_.insert(call.words[1]);
    }
  } else if (is_instantiation(api)) {
    ++counters_.instantiations;
    if (conditional_graphs_.contains(call.words[1])) conditional_graphs_.insert(result_of(call, 0));
  } else if (api == Api::kGraphLaunch) {
    ++counters_.graph_launches;
    routes_.insert("cuda-graph");
    if (conditional_graphs_.contains(call.words[0])) routes_.insert("conditional-node");
  } else if (api == Api::kStreamBeginCapture || api == Api::kStreamBeginCaptureToGraph) {
    has_captured_ = true;
    if (api == Api::kStreamBeginCaptureToGraph) lent_to_capture_.insert(call.words[1]);
  } else if (api == Api::kStreamEndCapture && call.words[1] != 0) {
    if (lent_to_capture_.erase(result_of(call, 1)) == 0) acquire(kGraph, result_of(call, 1));
  }
}

void Tracker::report(Observations& observations) const {
  observations.counters = counters_;
  observations.call_digest = digest_;
  for (const std::string_view route : routes_) observations.routes.emplace(route);
  for (const auto& [key, resource] : live_) {
    observations.live_resources.push_back(
        resource.bytes == 0 ? key.first : fmt::format("{} bytes of {}", resource.bytes, key.first));
  }
  std::sort(observations.live_resources.begin(), observations.live_resources.end());
}

}  // namespace lockstep::faults
