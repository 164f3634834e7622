// The steps whose elements depend on each other: Scan, Scatter and Compact.

#include <algorithm>

#include "executors/cpu/element_types.h"
#include "executors/cpu/scalar_math.h"
#include "executors/cpu/task.h"

namespace lockstep::cpu {
namespace {

using plan::ScalarOp;

template <typename Run>
std::unique_ptr<Task> task_of(Run run, std::size_t workspace = 0) {
  struct FunctionTask final : Task {
    FunctionTask(Run run, std::size_t workspace) : function(std::move(run)), bytes(workspace) {}
    void run(const Memory& memory) const override { function(memory); }
    std::size_t workspace_bytes() const override { return bytes; }
    Run function;
    std::size_t bytes;
  };
  return std::make_unique<FunctionTask>(std::move(run), workspace);
}

template <typename T>
T* elements(const Memory& memory, plan::BufferId buffer) {
  return reinterpret_cast<T*>(memory.buffers[buffer]);
}

template <typename T, typename Op>
void scan_rows(const plan::Scan& scan, const Memory& memory) {
  const T* in = elements<T>(memory, scan.input);
  T* out = elements<T>(memory, scan.output);
  const std::int64_t inner = scan.inner;
  const std::int64_t size = scan.length * inner;
  for (std::int64_t row = 0; row < scan.outer; ++row, in += size, out += size) {
    std::copy_n(in, inner, out);
    if (inner == 1) {
      T total = in[0];
      for (std::int64_t i = 1; i < size; ++i) out[i] = total = Op()(total, in[i]);
    } else {
      for (std::int64_t i = inner; i < size; ++i) out[i] = Op()(out[i - inner], in[i]);
    }
  }
}

template <typename T, typename Combine>
std::unique_ptr<Task> scatter_task(const plan::Scatter& scatter, const Buffers& buffers,
                                   Combine combine) {
  const std::int64_t count = buffers[scatter.positions].size;
  const std::int64_t run = buffers[scatter.updates].size / count;
  const auto last_start = static_cast<std::uint64_t>(buffers[scatter.target].size - run);
  return task_of([=](const Memory& memory) {
    T* target = elements<T>(memory, scatter.target);
    const T* updates = elements<T>(memory, scatter.updates);
    const auto* positions = elements<std::uint64_t>(memory, scatter.positions);
    for (std::int64_t i = 0; i < count; ++i, updates += run) {
      if (positions[i] > last_start) continue;
      T* place = target + positions[i];
      place[0] = combine(place[0], updates[0]);
#pragma omp simd
      for (std::int64_t j = 1; j < run; ++j) place[j] = combine(place[j], updates[j]);
    }
  });
}

template <typename Op>
std::unique_ptr<Task> combining_scatter(const plan::Scatter& scatter, const Buffers& buffers) {
  const DType dtype = buffers[scatter.target].dtype;
  if (is_half(dtype)) {
    return scatter_task<std::uint16_t>(scatter, buffers, [dtype](std::uint16_t a, std::uint16_t b) {
      return dtype == DType::F16 ? narrow_f16(Op()(widen_f16(a), widen_f16(b)))
                                 : narrow_bf16(Op()(widen_bf16(a), widen_bf16(b)));
    });
  }
  return with_number_type(
      dtype, [&](auto zero) { return scatter_task<decltype(zero)>(scatter, buffers, Op()); });
}

}  // namespace

std::unique_ptr<Task> make_task(const plan::Scan& scan, const Buffers& buffers) {
  const auto function = with_number_type(buffers[scan.input].dtype, [&](auto zero) {
    return scan.op == ScalarOp::Add ? scan_rows<decltype(zero), Sum>
                                    : scan_rows<decltype(zero), Product>;
  });
  return task_of([=](const Memory& memory) { function(scan, memory); });
}

std::unique_ptr<Task> make_task(const plan::Scatter& scatter, const Buffers& buffers) {
  if (scatter.combine == ScalarOp::Add) return combining_scatter<Sum>(scatter, buffers);
  if (scatter.combine == ScalarOp::Mul) return combining_scatter<Product>(scatter, buffers);
  if (scatter.combine == ScalarOp::Max) return combining_scatter<Larger>(scatter, buffers);
  if (scatter.combine == ScalarOp::Min) return combining_scatter<Smaller>(scatter, buffers);
  return with_width(size_of(buffers[scatter.target].dtype), [&](auto zero) {
    return scatter_task<decltype(zero)>(scatter, buffers, [](auto, auto update) { return update; });
  });
}

std::unique_ptr<Task> make_task(const plan::Compact& compact, const Buffers& buffers) {
  return task_of([compact, size = buffers[compact.mask].size,
                  count = buffers[compact.positions].size](const Memory& memory) {
    const auto* mask = elements<std::uint8_t>(memory, compact.mask);
    auto* positions = elements<std::int64_t>(memory, compact.positions);
    std::int64_t found = 0;
    for (std::int64_t i = 0; i < size && found < count; ++i) {
      positions[found] = i;
      found += mask[i];
    }
  });
}

}  // namespace lockstep::cpu
