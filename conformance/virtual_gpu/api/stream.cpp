// Streams, events and stream capture.

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "conformance/virtual_gpu/api/entry.h"

namespace lockstep::virtual_gpu {
namespace {

void create_stream(CUstream* handle, unsigned flags, int /*priority*/) {
  required(handle);
  require(flags <= CU_STREAM_NON_BLOCKING, "the flags are unknown");
  *handle = handle_of(gpu().create_stream(gpu().current_context(), flags));
}

void destroy_stream(CUstream handle) {
  Stream& stream = lookup<Stream>(handle);
  if (const auto capture = stream.capture) {
    capture->is_invalidated = true;
    if (capture->streams.front() == &stream) gpu().end_capture(*capture);
    std::erase(capture->streams, &stream);
  }
  // The legacy stream must still wait for the work that a blocking stream leaves behind.
  Context& context = lookup<Context>(stream.context());
  if (stream.is_blocking() && !gpu().queues.has_passed(gpu().queues.end_of(stream.queue))) {
    gpu().queues.order_after(gpu().legacy_stream(context).queue, gpu().queues.end_of(stream.queue));
  }
  std::erase(context.streams, &stream);
  gpu().queues.close(stream.queue);
  gpu().destroy(stream);
}

void query_stream(CUstream handle) {
  Stream& stream = gpu().stream(handle);
  gpu().poll(gpu().end_of(stream), stream.was_polled);
}

void add_callback(CUstream stream, CUstreamCallback callback, void* data, unsigned flags) {
  require(callback != nullptr && flags == 0, "the callback is null or the flags are not 0");
  gpu().forbid_under_capture(gpu().stream(stream));
  gpu().submit(gpu().stream(stream), HostCall{[=] { callback(stream, CUDA_SUCCESS, data); }});
}

void create_event(CUevent* handle, unsigned flags) {
  required(handle);
  require(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS),
          "the flags are unknown");
  Event& event = gpu().create<Event>(gpu().current_handle());
  event.flags = flags;
  *handle = handle_of(event);
}

void destroy_event(CUevent event) { gpu().destroy(lookup<Event>(event)); }

void record_event(CUevent handle, CUstream stream_handle, unsigned flags) {
  Event& event = lookup<Event>(handle);
  Stream& stream = gpu().stream(stream_handle);
  require(event.context() == stream.context(), "the event and the stream are of different contexts",
          CUDA_ERROR_INVALID_HANDLE);
  if (flags == CU_EVENT_RECORD_EXTERNAL) {
    require(stream.capture != nullptr, "an external record needs a capture");
    return gpu().submit(stream, EventUse{true, handle});
  }
  if (stream.capture) {
    gpu().capture_graph(stream);
  } else {
    event.moment = gpu().end_of(stream);
  }
  event.capture = stream.capture;
  event.frontier = stream.frontier;
}

void extend_frontier(Stream& stream, std::span<const CUgraphNode> nodes) {
  const Graph& graph = gpu().capture_graph(stream);
  for (CUgraphNode node : nodes) {
    graph.member(node);
    if (std::find(stream.frontier.begin(), stream.frontier.end(), node) == stream.frontier.end()) {
      stream.frontier.push_back(node);
    }
  }
}

// Waiting for a captured event is how a stream forks from a capture, and how it joins again.
void wait_for_captured(Stream& stream, const Event& event) {
  Capture& capture = *event.capture;
  require(!capture.streams.empty(), "the event's capture has ended", CUDA_ERROR_CAPTURED_EVENT);
  if (stream.is_legacy) {
    invalidate(capture, "the legacy stream cannot join a capture",
               CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  if (!stream.capture) {
    stream.capture = event.capture;
    capture.streams.push_back(&stream);
  } else if (stream.capture != event.capture) {
    invalidate(*stream.capture, "two captures cannot merge", CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  extend_frontier(stream, event.frontier);
}

void wait_for_event(CUstream stream_handle, CUevent handle, unsigned flags) {
  Stream& stream = gpu().stream(stream_handle);
  const Event& event = lookup<Event>(handle);
  if (flags == CU_EVENT_WAIT_EXTERNAL) {
    require(stream.capture != nullptr, "an external wait needs a capture");
    gpu().submit(stream, EventUse{false, handle});
  } else if (event.capture) {
    wait_for_captured(stream, event);
  } else if (!stream.capture) {
    gpu().queues.order_after(stream.queue, event.moment);
  } else if (!gpu().queues.has_passed(event.moment)) {
    invalidate(*stream.capture, "a capture cannot wait for work outside it",
               CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
}

Event& uncaptured_event(CUevent handle) {
  Event& event = lookup<Event>(handle);
  if (event.capture) {
    invalidate(*event.capture, "the event was last recorded in a capture",
               CUDA_ERROR_CAPTURED_EVENT);
  }
  return event;
}

void query_event(CUevent handle) {
  Event& event = uncaptured_event(handle);
  gpu().poll(event.moment, event.was_polled);
}

// Time is not modelled: each operation takes a nominal microsecond.
double milliseconds_at(CUevent handle) {
  const Event& event = uncaptured_event(handle);
  require(!event.moment.empty() && (event.flags & CU_EVENT_DISABLE_TIMING) == 0,
          "the event was not recorded with timing", CUDA_ERROR_INVALID_HANDLE);
  query_event(handle);
  return std::accumulate(event.moment.begin(), event.moment.end(), 0.0) / 1000;
}

void get_elapsed_time(float* milliseconds, CUevent start, CUevent end) {
  const double later = milliseconds_at(end);
  required(milliseconds) = static_cast<float>(later - milliseconds_at(start));
}

void begin_capture_to(CUstream handle, CUgraph graph, const CUgraphNode* dependencies,
                      const CUgraphEdgeData* edges, std::size_t count, CUstreamCaptureMode mode) {
  static std::uint64_t captures_begun = 0;
  Stream& stream = gpu().stream(handle);
  require(!stream.is_legacy, "the legacy stream cannot be captured",
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream.capture, "the stream is already capturing", CUDA_ERROR_ILLEGAL_STATE);
  require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, "the mode is unknown");
  check_edges(edges, count);
  for (CUgraphNode node : array_of(dependencies, count)) lookup<Graph>(graph).member(node);
  const bool owns_graph = graph == nullptr;
  if (owns_graph) graph = handle_of(gpu().create<Graph>());
  stream.capture = std::make_shared<Capture>(
      Capture{++captures_begun, graph, owns_graph, mode, std::this_thread::get_id(), {&stream}});
  gpu().captures.push_back(stream.capture);
  extend_frontier(stream, {dependencies, count});
}

void begin_capture(CUstream stream, CUstreamCaptureMode mode) {
  begin_capture_to(stream, nullptr, nullptr, nullptr, 0, mode);
}

// Whether the origin stream follows the last work of every stream that forked from it.
bool is_joined(const Capture& capture) {
  if (capture.streams.size() == 1) return true;
  std::unordered_set<CUgraphNode> followed;
  for (std::vector<CUgraphNode> open = capture.streams.front()->frontier; !open.empty();) {
    const Node* node = find<Node>(open.back());
    open.pop_back();
    if (node == nullptr || !followed.insert(handle_of(*node)).second) continue;
    for (const Node* dependency : node->dependencies) open.push_back(handle_of(*dependency));
  }
  return std::all_of(capture.streams.begin(), capture.streams.end(), [&](const Stream* stream) {
    return std::all_of(stream->frontier.begin(), stream->frontier.end(),
                       [&](CUgraphNode node) { return followed.contains(node); });
  });
}

void end_capture(CUstream handle, CUgraph* graph) {
  Stream& stream = gpu().stream(handle);
  const auto capture = stream.capture;
  require(capture != nullptr, "the stream is not capturing", CUDA_ERROR_ILLEGAL_STATE);
  if (capture->streams.front() != &stream) {
    invalidate(*capture, "the capture began on another stream",
               CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  }
  const bool on_own_thread = capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                             capture->thread == std::this_thread::get_id();
  const bool joined = is_joined(*capture);
  const bool succeeded = on_own_thread && joined && !capture->is_invalidated;
  gpu().end_capture(*capture);
  if (graph != nullptr) *graph = succeeded ? capture->graph : nullptr;
  if (!succeeded && capture->owns_graph) gpu().destroy(lookup<Graph>(capture->graph));
  require(on_own_thread, "the capture began on another thread",
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  require(!capture->is_invalidated, "an earlier error invalidated the capture",
          CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  require(joined, "a stream that forked was not joined", CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

void get_capture_info(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                      CUgraph* graph, const CUgraphNode** dependencies,
                      const CUgraphEdgeData** edges, std::size_t* count) {
  Stream& stream = gpu().stream(handle);
  required(status) = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!stream.capture) return;
  *status = stream.capture->is_invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                           : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (id != nullptr) *id = stream.capture->id;
  if (graph != nullptr) *graph = stream.capture->graph;
  if (dependencies != nullptr) *dependencies = stream.frontier.data();
  if (count != nullptr) *count = stream.frontier.size();
  if (edges != nullptr) {
    stream.frontier_edges.resize(stream.frontier.size());
    *edges = stream.frontier_edges.data();
  }
}

void get_capture_info_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                         CUgraph* graph, const CUgraphNode** dependencies, std::size_t* count) {
  get_capture_info(stream, status, id, graph, dependencies, nullptr, count);
}

void get_capture_info_v1(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id) {
  get_capture_info_v2(stream, status, id, nullptr, nullptr, nullptr);
}

void update_frontier(CUstream handle, CUgraphNode* dependencies, const CUgraphEdgeData* edges,
                     std::size_t count, unsigned flags) {
  Stream& stream = gpu().stream(handle);
  require(stream.capture != nullptr, "the stream is not capturing", CUDA_ERROR_ILLEGAL_STATE);
  check_edges(edges, count);
  // The client may pass back the array that cuStreamGetCaptureInfo lent it.
  const auto given = array_of(dependencies, count);
  const std::vector<CUgraphNode> nodes(given.begin(), given.end());
  if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) stream.frontier.clear();
  extend_frontier(stream, nodes);
}

}  // namespace

HostCall make_host_call(CUhostFn function, void* data) {
  require(function != nullptr, "the host function is null");
  return {[=] { function(data); }};
}

std::vector<Entry> stream_entries() {
  return {
      LOCKSTEP_ENTRY(StreamCreate, 2000,
                     [](CUstream* stream, unsigned flags) { create_stream(stream, flags, 0); }),
      LOCKSTEP_ENTRY(StreamCreateWithPriority, 5050, create_stream),
      LOCKSTEP_ENTRY(StreamDestroy, 4000, destroy_stream),
      LOCKSTEP_OTHER_ABI(StreamDestroy, 2000, destroy_stream),
      LOCKSTEP_ENTRY(StreamSynchronize, 2000,
                     [](CUstream stream) { gpu().wait(gpu().end_of(gpu().stream(stream))); }),
      LOCKSTEP_ENTRY(StreamQuery, 2000, query_stream),
      LOCKSTEP_ENTRY(StreamWaitEvent, 3020, wait_for_event),
      LOCKSTEP_ENTRY(
          StreamGetFlags, 5050,
          [](CUstream stream, unsigned* flags) { required(flags) = gpu().stream(stream).flags; }),
      LOCKSTEP_ENTRY(StreamGetPriority, 5050,
                     [](CUstream stream, int* priority) {
                       gpu().stream(stream);
                       required(priority) = 0;
                     }),
      LOCKSTEP_ENTRY(StreamGetCtx, 9020,
                     [](CUstream stream, CUcontext* context) {
                       required(context) = gpu().stream(stream).context();
                     }),
      LOCKSTEP_ENTRY(StreamGetId, 12000,
                     [](CUstream stream, unsigned long long* id) {
                       required(id) = gpu().stream(stream).id();
                     }),
      LOCKSTEP_ENTRY(StreamAddCallback, 5000, add_callback),
      LOCKSTEP_ENTRY(LaunchHostFunc, 10000,
                     [](CUstream stream, CUhostFn function, void* data) {
                       gpu().submit(gpu().stream(stream), make_host_call(function, data));
                     }),
      LOCKSTEP_ENTRY(EventCreate, 2000, create_event),
      LOCKSTEP_ENTRY(EventDestroy, 4000, destroy_event),
      LOCKSTEP_OTHER_ABI(EventDestroy, 2000, destroy_event),
      LOCKSTEP_ENTRY(EventRecord, 2000,
                     [](CUevent event, CUstream stream) { record_event(event, stream, 0); }),
      LOCKSTEP_ENTRY(EventRecordWithFlags, 11010, record_event),
      LOCKSTEP_ENTRY(EventSynchronize, 2000,
                     [](CUevent event) { gpu().wait(uncaptured_event(event).moment); }),
      LOCKSTEP_ENTRY(EventQuery, 2000, query_event),
      LOCKSTEP_OTHER_ABI(EventElapsedTime, 2000, get_elapsed_time),
      LOCKSTEP_OTHER_ABI(EventElapsedTime, 12080, get_elapsed_time),
      LOCKSTEP_ENTRY(StreamBeginCapture, 10010, begin_capture),
      LOCKSTEP_OTHER_ABI(
          StreamBeginCapture, 10000,
          [](CUstream stream) { begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL); }),
      LOCKSTEP_ENTRY(
          StreamBeginCaptureToGraph, 12030,
          [](CUstream stream, CUgraph graph, auto dependencies, auto edges, auto count, auto mode) {
            lookup<Graph>(graph);
            begin_capture_to(stream, graph, dependencies, edges, count, mode);
          }),
      LOCKSTEP_ENTRY(StreamEndCapture, 10000, end_capture),
      LOCKSTEP_ENTRY(StreamIsCapturing, 10000,
                     [](CUstream stream, CUstreamCaptureStatus* status) {
                       get_capture_info_v1(stream, status, nullptr);
                     }),
      LOCKSTEP_OTHER_ABI(StreamGetCaptureInfo, 10010, get_capture_info_v1),
      LOCKSTEP_OTHER_ABI(StreamGetCaptureInfo, 11030, get_capture_info_v2),
      LOCKSTEP_ENTRY(StreamGetCaptureInfo, 12030, get_capture_info),
      LOCKSTEP_ENTRY(StreamUpdateCaptureDependencies, 12030, update_frontier),
      LOCKSTEP_OTHER_ABI(
          StreamUpdateCaptureDependencies, 11030,
          [](CUstream stream, CUgraphNode* dependencies, std::size_t count, unsigned flags) {
            update_frontier(stream, dependencies, nullptr, count, flags);
          }),
      LOCKSTEP_ENTRY(ThreadExchangeStreamCaptureMode, 10010,
                     [](CUstreamCaptureMode* mode) {
                       std::swap(required(mode), gpu().thread().capture_mode);
                     }),
  };
}

}  // namespace lockstep::virtual_gpu
