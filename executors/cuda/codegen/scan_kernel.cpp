#include <algorithm>

#include "executors/cuda/codegen/kernels.h"
#include "executors/cuda/codegen/row_layout.h"
#include "executors/cuda/codegen/scalars.h"

namespace lockstep::cuda {
namespace {

using plan::ScalarOp;

constexpr std::int64_t kLongestSerialLine = 32;
constexpr std::int64_t kItemsPerThread = 4;
// A longer line is cut into chunks, whose totals are scanned first.
constexpr std::int64_t kLongestChunk = 4096;

struct ScanJob {
  plan::Scan scan;
  DType dtype;
  // The input is a mask, and the output gets the position of each true element.
  bool compacts = false;

  std::int64_t lines() const { return scan.outer * scan.inner; }
};

class ScanWriter {
 public:
  ScanWriter(ModuleSource& module, const ScanJob& job, std::string_view label)
      : source_(module, label), job_(job) {
    source_.indexes_up_to(job.lines() * job.scan.length);
    source_.alias("T", computed_type(job.dtype));
    source_.constant("LENGTH", job.scan.length);
    source_.constant("INNER", job.scan.inner);
    source_.line("const T none = {};", identity(job.scan.op, job.dtype));
  }

  Launch thread_per_line() {
    source_.thread_per_item(job_.lines());
    write_start("item");
    source_.text("T total = none;\n#pragma unroll 1\nfor (U at = 0; at < LENGTH; ++at) {");
    source_.line("const T term = {};\ntotal = {};", load("at"), combined("total", "term"));
    source_.line("{}\n}}", store("at", "term", "total"));
    return source_.finish();
  }

  Launch chunk_totals(std::int64_t chunk, BufferId totals) {
    const std::int64_t threads = write_chunk_bounds(chunk);
    source_.line("T total = none;\nfor (U at = begin + threadIdx.x; at < end; at += {}) {{",
                 threads);
    source_.line("const T term = {};\ntotal = {};\n}}", load("at"), combined("total", "term"));
    source_.line("total = {}(total);", combine_lanes(source_.module(), {threads, threads, true},
                                                     job_.scan.op, job_.dtype));
    source_.line("if (threadIdx.x == 0) {}[block] = total;", source_.writes(totals));
    return source_.finish();
  }

  Launch block_per_chunk(std::int64_t chunk, std::optional<BufferId> running_totals) {
    const std::int64_t threads = write_chunk_bounds(chunk);
    source_.line("T carried = {};", running_totals ? fmt::format("begin > 0 ? {}[block - 1] : none",
                                                                 source_.reads(*running_totals))
                                                   : "none");
    source_.line(R"(
        __shared__ T of_warp[{warps}];
        const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
        #pragma unroll 1
        for (U tile = begin; tile < end; tile += {tile}) {{
          const U first = tile + threadIdx.x * {items};
          T terms[{items}], total = none;
          #pragma unroll
          for (int j = 0; j < {items}; ++j) {{
            terms[j] = first + j < end ? {load} : none;
            total = {add_term};
          }}
          #pragma unroll
          for (int apart = 1; apart < 32; apart *= 2) {{
            const T other = __shfl_up_sync(~0u, +total, apart);
            if (lane >= apart) total = {add_other};
          }}
          if (lane == 31) of_warp[warp] = total;
          __syncthreads();
          total = __shfl_up_sync(~0u, +total, 1);
          if (lane == 0) total = none;
          for (int each = 0; each < {warps}; ++each) {{
            if (each == warp) total = {add_carried};
            carried = {carry_warp};
          }}
          __syncthreads();
          #pragma unroll
          for (int j = 0; j < {items}; ++j) {{
            total = {add_term};
            if (first + j < end) {store}
          }}
        }})",
                 fmt::arg("warps", threads / kWarpSize), fmt::arg("items", kItemsPerThread),
                 fmt::arg("tile", threads * kItemsPerThread), fmt::arg("load", load("(first + j)")),
                 fmt::arg("add_term", combined("total", "terms[j]")),
                 fmt::arg("add_other", combined("other", "total")),
                 fmt::arg("add_carried", combined("carried", "total")),
                 fmt::arg("carry_warp", combined("carried", "of_warp[each]")),
                 fmt::arg("store", store("(first + j)", "terms[j]", "total")));
    return source_.finish();
  }

 private:
  std::string combined(std::string left, std::string right) {
    return cuda::apply(source_.module(), job_.scan.op, job_.dtype, std::move(left),
                       std::move(right));
  }

  std::string load(std::string_view at) {
    return fmt::format("T({}[start + {} * INNER]{})", source_.reads(job_.scan.input), at,
                       job_.compacts ? " != 0" : "");
  }

  std::string store(std::string_view at, std::string_view term, std::string_view total) {
    const std::string output = source_.writes(job_.scan.output);
    if (!job_.compacts) return fmt::format("{}[start + {} * INNER] = {};", output, at, total);
    return fmt::format("if ({0} && {1} <= {2}) {3}[{1} - 1] = {4};", term, total,
                       source_.module().buffer(job_.scan.output).size, output, at);
  }

  void write_start(std::string_view line) {
    source_.line("const U start = {0} / INNER * LENGTH * INNER + {0} % INNER;", line);
  }

  // Gives the size of the block.
  std::int64_t write_chunk_bounds(std::int64_t chunk) {
    const std::int64_t chunks = ceil_div(job_.scan.length, chunk);
    const std::int64_t threads = source_.module().resident_threads.value_or(
        std::clamp(power_of_two_at_least(ceil_div(chunk, kItemsPerThread)), kWarpSize, kBlockSize));
    source_.set_grid(job_.lines() * chunks, threads);
    write_start(fmt::format("block / {}", chunks));
    source_.line(
        "const U begin = block % {0} * {1}, end = LENGTH - begin < {1} ? LENGTH : begin + {1};",
        chunks, chunk);
    return threads;
  }

  KernelSource source_;
  const ScanJob& job_;
};

Launches write_job(ModuleSource& module, const ScanJob& job, std::string_view label) {
  const std::int64_t length = job.scan.length;
  const bool lines_fill_the_device = job.lines() >= kMultiprocessors * kWarpSize;
  if (length <= kLongestSerialLine || (job.scan.inner >= kWarpSize && lines_fill_the_device)) {
    return {ScanWriter(module, job, label).thread_per_line()};
  }
  if (length <= kLongestChunk || lines_fill_the_device || module.resident_threads) {
    return {ScanWriter(module, job, label).block_per_chunk(length, std::nullopt)};
  }
  const std::int64_t chunks = ceil_div(length, kLongestChunk);
  const BufferId totals = module.add_workspace(job.dtype, job.lines() * chunks);
  Launches launches =
      write_job(module, {{totals, totals, job.scan.op, job.lines(), chunks, 1}, job.dtype}, label);
  launches.insert(launches.begin(),
                  ScanWriter(module, job, label).chunk_totals(kLongestChunk, totals));
  launches.push_back(ScanWriter(module, job, label).block_per_chunk(kLongestChunk, totals));
  return launches;
}

}  // namespace

Launches write_scan(ModuleSource& module, const plan::Scan& scan, std::string_view label) {
  return write_job(module, {scan, module.buffer(scan.output).dtype}, label);
}

Launches write_compact(ModuleSource& module, const plan::Compact& compact, std::string_view label) {
  const std::int64_t size = module.buffer(compact.mask).size;
  const DType counter = size >> 32 == 0 ? DType::U32 : DType::U64;
  return write_job(
      module, {{compact.mask, compact.positions, ScalarOp::Add, 1, size, 1}, counter, true}, label);
}

}  // namespace lockstep::cuda
