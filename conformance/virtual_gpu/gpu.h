#pragma once

// The driver's state between two resets. Everything here is guarded by the driver's one lock.

#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "conformance/virtual_gpu/allocator.h"
#include "conformance/virtual_gpu/engine.h"
#include "conformance/virtual_gpu/graph.h"
#include "conformance/virtual_gpu/stream_queues.h"

namespace lockstep::virtual_gpu {

struct Stream;

// One sequence from cuStreamBeginCapture to cuStreamEndCapture.
struct Capture {
  std::uint64_t id = 0;
  CUgraph graph = nullptr;
  bool owns_graph = false;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread;
  std::vector<Stream*> streams;  // the origin first; empty once ended
  bool is_invalidated = false;
};

struct Stream final : Object {
  using Handle = CUstream;
  static constexpr auto kNoun = "stream";
  static constexpr CUresult kInvalid = CUDA_ERROR_INVALID_HANDLE;
  using Object::Object;

  std::size_t queue = 0;
  unsigned flags = 0;
  bool is_legacy = false;
  bool was_polled = false;
  std::shared_ptr<Capture> capture;
  std::vector<CUgraphNode> frontier;            // what the next captured node depends on
  std::vector<CUgraphEdgeData> frontier_edges;  // all default, for clients that ask

  // Whether it takes turns with the legacy stream.
  bool is_blocking() const { return !is_legacy && (flags & CU_STREAM_NON_BLOCKING) == 0; }
};

struct Event final : Object {
  using Handle = CUevent;
  static constexpr auto kNoun = "event";
  static constexpr CUresult kInvalid = CUDA_ERROR_INVALID_HANDLE;
  using Object::Object;

  unsigned flags = 0;
  bool was_polled = false;
  Clock moment;                      // empty until recorded
  std::shared_ptr<Capture> capture;  // if it was last recorded in one
  std::vector<CUgraphNode> frontier;
};

struct Context final : Object {
  using Handle = CUcontext;
  static constexpr auto kNoun = "context";
  static constexpr CUresult kInvalid = CUDA_ERROR_INVALID_CONTEXT;

  unsigned flags = 0;
  bool is_active = true;  // false for a primary context that nobody retains
  std::map<CUlimit, std::size_t> limits;
  std::vector<Stream*> streams;
  Stream* legacy_stream = nullptr;
  std::map<std::thread::id, Stream*> thread_streams;
};

struct ThreadState {
  std::vector<CUcontext> contexts;  // the current one last
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
};

class Gpu {
 public:
  explicit Gpu(Settings settings) : engine(std::move(settings)) {}

  // Makes an object that lives until the client destroys it or its context.
  template <class T, class... Arguments>
  T& create(Arguments&&... arguments) {
    auto object = std::make_unique<T>(std::forward<Arguments>(arguments)...);
    T& result = *object;
    adopt(std::move(object));
    return result;
  }
  void adopt(std::unique_ptr<Object> object);
  void destroy(const Object& object) { objects_.erase(object.id()); }

  ThreadState& thread();
  Context& current_context();
  CUcontext current_handle() { return handle_of(current_context()); }
  // Frees everything in the context.
  void empty_context(Context& context);

  Stream& create_stream(Context& context, unsigned flags);
  Stream& legacy_stream(Context& context);
  // Understands the null, legacy and per-thread handles.
  Stream& stream(CUstream handle);
  // Queues the operation, or captures it.
  void submit(Stream& stream, Operation operation);
  // The moment after the stream's work and whatever it implicitly follows. Not under capture.
  const Clock& end_of(Stream& stream);
  // Each throws the sticky error if the work faults.
  void wait(const Clock& moment);
  void wait_for_all();
  // Answers NOT_READY the first time that work is pending, and then runs it.
  void poll(const Clock& moment, bool& was_polled);

  // Each of these throws, and invalidates the capture, if one forbids the call.
  void check_unsafe_call();
  void forbid_under_capture(const Stream& stream) const;
  Graph& capture_graph(const Stream& stream) const;
  void end_capture(Capture& capture);

  Engine engine;
  Allocator& allocator = engine.allocator();
  StreamQueues queues{engine};
  bool is_initialized = false;
  bool null_stream_is_per_thread = false;  // for the call in progress
  Context primary;
  int primary_references = 0;
  std::vector<std::shared_ptr<Capture>> captures;  // in progress
  CUmemoryPool default_pool = nullptr;

 private:
  std::map<std::uintptr_t, std::unique_ptr<Object>> objects_;
  std::map<std::uint64_t, ThreadState> threads_;
};

Gpu& gpu();

[[noreturn]] void invalidate(Capture& capture, const char* reason, CUresult result);

}  // namespace lockstep::virtual_gpu
