#include "conformance/virtual_gpu/gpu.h"

#include <utility>

namespace lockstep::virtual_gpu {

void invalidate(Capture& capture, const char* reason, CUresult result) {
  capture.is_invalidated = true;
  refuse(reason, result);
}

void Gpu::adopt(std::unique_ptr<Object> object) { objects_[object->id()].swap(object); }

ThreadState& Gpu::thread() {
  // The system reuses thread ids, and a thread_local vector would die before exit handlers run.
  static std::uint64_t threads_seen = 0;
  thread_local const std::uint64_t number = ++threads_seen;
  return threads_[number];
}

Context& Gpu::current_context() {
  const auto& contexts = thread().contexts;
  require(!contexts.empty(), "this thread has no current context", CUDA_ERROR_INVALID_CONTEXT);
  Context* context = find<Context>(contexts.back());
  require(context != nullptr && context->is_active, "the current context has been destroyed",
          CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return *context;
}

void Gpu::empty_context(Context& context) {
  queues.wait_for_all();
  for (Stream* stream : context.streams) {
    if (const auto capture = stream->capture) end_capture(*capture);
    queues.close(stream->queue);
  }
  context.streams.clear();
  context.thread_streams.clear();
  context.legacy_stream = nullptr;
  CUcontext handle = handle_of(context);
  std::erase_if(objects_, [&](const auto& entry) { return entry.second->context() == handle; });
  allocator.release_all_of(handle);
}

Stream& Gpu::create_stream(Context& context, unsigned flags) {
  Stream& stream = create<Stream>(handle_of(context));
  stream.queue = queues.open();
  stream.flags = flags;
  context.streams.push_back(&stream);
  return stream;
}

Stream& Gpu::stream(CUstream handle) {
  if (handle == nullptr) {
    handle = null_stream_is_per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  }
  if (handle == CU_STREAM_LEGACY) return legacy_stream(current_context());
  if (handle != CU_STREAM_PER_THREAD) return lookup<Stream>(handle);
  Stream*& stream = current_context().thread_streams[std::this_thread::get_id()];
  if (stream == nullptr) stream = &create_stream(current_context(), CU_STREAM_DEFAULT);
  return *stream;
}

Stream& Gpu::legacy_stream(Context& context) {
  if (context.legacy_stream == nullptr) {
    context.legacy_stream = &create_stream(context, CU_STREAM_DEFAULT);
    context.legacy_stream->is_legacy = true;
  }
  return *context.legacy_stream;
}

const Clock& Gpu::end_of(Stream& stream) {
  forbid_under_capture(stream);
  const Context& context = lookup<Context>(stream.context());
  if (stream.is_legacy) {
    for (const Stream* other : context.streams) {
      if (!other->is_blocking()) continue;
      if (other->capture) {
        invalidate(*other->capture, "the legacy stream would wait for a capturing stream",
                   CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
      }
      queues.order_after(stream.queue, queues.end_of(other->queue));
    }
  } else if (stream.is_blocking() && context.legacy_stream != nullptr) {
    queues.order_after(stream.queue, queues.end_of(context.legacy_stream->queue));
  }
  return queues.end_of(stream.queue);
}

void Gpu::submit(Stream& stream, Operation operation) {
  auto shared = std::make_shared<const Operation>(std::move(operation));
  if (stream.capture) {
    stream.frontier = {handle_of(capture_graph(stream).add(std::move(shared), stream.frontier))};
    return;
  }
  end_of(stream);
  queues.push(stream.queue, std::move(shared));
}

void Gpu::wait(const Clock& moment) {
  queues.wait(moment);
  if (engine.fault() != CUDA_SUCCESS) answer(engine.fault());
}

void Gpu::wait_for_all() {
  queues.wait_for_all();
  if (engine.fault() != CUDA_SUCCESS) answer(engine.fault());
}

void Gpu::poll(const Clock& moment, bool& was_polled) {
  was_polled = !was_polled && !queues.has_passed(moment);
  if (was_polled) answer(CUDA_ERROR_NOT_READY);
  wait(moment);
}

void Gpu::check_unsafe_call() {
  if (captures.empty()) return;
  const CUstreamCaptureMode mode = thread().capture_mode;
  if (mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto& capture : captures) {
    const bool forbids =
        capture->thread == std::this_thread::get_id()
            ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
            : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && mode == capture->mode;
    if (forbids) {
      invalidate(*capture, "this call is unsafe while a capture is in progress",
                 CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
  }
}

void Gpu::forbid_under_capture(const Stream& stream) const {
  if (!stream.capture) return;
  invalidate(*stream.capture, "this call cannot be captured",
             CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

Graph& Gpu::capture_graph(const Stream& stream) const {
  require(!stream.capture->is_invalidated, "an earlier error invalidated the capture",
          CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  return lookup<Graph>(stream.capture->graph);
}

void Gpu::end_capture(Capture& capture) {
  for (Stream* stream : std::exchange(capture.streams, {})) {
    stream->capture = nullptr;
    stream->frontier.clear();
  }
  std::erase_if(captures, [&](const auto& other) { return other.get() == &capture; });
}

}  // namespace lockstep::virtual_gpu
