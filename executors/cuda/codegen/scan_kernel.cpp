#include <algorithm>
#include <numeric>

#include "executors/cuda/codegen/kernels.h"
#include "executors/cuda/codegen/row_layout.h"
#include "executors/cuda/codegen/scalars.h"

namespace lockstep::cuda {
namespace {

constexpr std::int64_t kLongestSerialLine = 32;
constexpr std::int64_t kItemsPerThread = 4;
constexpr std::int64_t kLargestBundle = 4;
// The least that memory delivers.
constexpr std::int64_t kSectorBytes = 32;
// A longer line is cut into chunks, whose totals are scanned first.
constexpr std::int64_t kLongestChunk = 4096;

struct ScanJob {
  plan::Scan scan;
  DType dtype;

  std::int64_t lines() const { return scan.outer * scan.inner; }
};

// How a block's threads share lines that lie side by side in memory: `columns` neighbouring threads
// each take a bundle of lines, as one pack.
struct Across {
  std::int64_t columns = 1;
  std::int64_t bundle = 1;

  std::int64_t lines() const { return columns * bundle; }
};

// A thread visits `items_` neighbouring places at a time, from `first`, in each line of its bundle.
// They are numbered by `j` and `b`.
class ScanWriter {
 public:
  ScanWriter(ModuleSource& module, const ScanJob& job, std::string_view label, Across across = {})
      : source_(module, label),
        job_(job),
        across_(across),
        is_streamed_(job.lines() * job.scan.length >= kFewestStreamedPoints) {
    source_.indexes_up_to(job.lines() * job.scan.length);
    source_.alias("T", computed_type(job.dtype));
    source_.constant("LENGTH", job.scan.length);
    source_.constant("INNER", job.scan.inner);
    source_.line("const T none = {};", identity(job.scan.op, job.dtype));
  }

  Launch thread_per_bundle() {
    source_.thread_per_item(job_.lines() / across_.bundle);
    write_start(fmt::format("item * {}", across_.bundle));
    declare_for_each_line("total", "none");
    source_.line("constexpr U end = LENGTH;\n#pragma unroll {}", is_streamed_ ? 4 : 1);
    source_.text("for (U first = 0; first < end; ++first) {");
    write_loads();
    write_running_totals();
    source_.text("}");
    return source_.finish();
  }

  Launch chunk_totals(std::int64_t chunk, BufferId totals) {
    items_ = items_in_packs();
    write_chunk_bounds(chunk);
    declare_for_each_line("total", "none");
    source_.line("for (U first = begin + threadIdx.x * {}; first < end; first += {}) {{", items_,
                 threads_ * items_);
    write_loads();
    for_each_item(add_term());
    source_.line(
        "}}\ntotal[0] = {}(total[0]);",
        combine_lanes(source_.module(), {threads_, threads_, true}, job_.scan.op, job_.dtype));
    source_.line("if (threadIdx.x == 0) {}[block] = total[0];", source_.writes(totals));
    return source_.finish();
  }

  Launch block_per_chunk(std::int64_t chunk, std::optional<BufferId> running_totals) {
    if (is_streamed_) items_ = job_.scan.inner == 1 ? items_in_packs() : kItemsPerThread;
    write_chunk_bounds(chunk);
    declare_for_each_line("carried", running_totals
                                         ? fmt::format("begin > 0 ? {}[block - 1] : none",
                                                       source_.reads(*running_totals))
                                         : "none");
    const std::int64_t tile = threads_ / across_.columns * items_;
    source_.open_loop("tile", ceil_div(chunk, tile));
    source_.line("const U first = begin + tile * {} + threadIdx.x / {} * {};", tile,
                 across_.columns, items_);
    declare_for_each_line("total", "none");
    write_loads();
    for_each_item(add_term());
    write_totals_before();
    write_running_totals();
    source_.text("}");
    return source_.finish();
  }

 private:
  std::string combined(std::string left, std::string right) {
    return cuda::apply(source_.module(), job_.scan.op, job_.dtype, std::move(left),
                       std::move(right));
  }

  std::int64_t items_in_packs() const {
    return std::max(kItemsPerThread, kPackBytes / width_of(job_.dtype));
  }

  std::string add_term() { return fmt::format("total[b] = {};", combined("total[b]", "term")); }

  // Packs run along the line, unless the thread has a bundle of lines.
  std::int64_t pack_width() const { return across_.bundle > 1 ? across_.bundle : items_; }
  std::int64_t packs() const { return across_.bundle > 1 ? items_ : 1; }
  std::string_view element() const { return across_.bundle > 1 ? "[j].at[b]" : "[0].at[j]"; }

  // Of pack number `p`.
  PackPlace place(BufferId buffer, std::string pointer) {
    const bool is_bundled = across_.bundle > 1;
    const bool packs_along = is_streamed_ && job_.scan.inner == 1 &&
                             (job_.lines() == 1 || job_.scan.length % items_ == 0);
    return {.pointer = std::move(pointer),
            .at = "start + (first + p) * INNER",
            .stride = is_bundled ? 1 : job_.scan.inner,
            .width = pack_width(),
            .count = is_bundled ? fmt::format("first + p < end ? {} : 0", across_.bundle)
                                : "end - first",
            .is_aligned = is_bundled || packs_along ? source_.are_aligned({buffer}) : "false"};
  }

  void declare_packs(std::string_view name) {
    source_.line("{} {}[{}];", pack_type(source_.module(), stored_type(job_.dtype), pack_width()),
                 name, packs());
  }

  void for_each_line(std::string_view statements) {
    source_.open_unrolled("b", across_.bundle);
    source_.line("{}\n}}", statements);
  }

  void declare_for_each_line(std::string_view name, std::string_view value) {
    source_.line("T {}[{}];", name, across_.bundle);
    for_each_line(fmt::format("{}[b] = {};", name, value));
  }

  // The statements see the element as `term`.
  void for_each_item(std::string_view statements) {
    source_.open_unrolled("j", items_);
    for_each_line(
        fmt::format("const T term = first + j < end ? in{} : none;\n{}", element(), statements));
    source_.text("}");
  }

  void write_loads() {
    declare_packs("in");
    source_.open_unrolled("p", packs());
    const BufferId input = job_.scan.input;
    source_.line("in[p] = {};\n}}", fetch(source_.module(), place(input, source_.reads(input))));
  }

  // Adds the items to `total` one by one, and writes the output for each.
  void write_running_totals() {
    const BufferId output = job_.scan.output;
    const std::string pointer = source_.writes(output);
    declare_packs("out");
    for_each_item(fmt::format("{}\nout{} = total[b];", add_term(), element()));
    source_.open_unrolled("p", packs());
    source_.line("{}\n}}", deposit(source_.module(), place(output, pointer), "out[p]"));
  }

  // Turns each thread's own `total` into that of all before its items, and adds the tile to
  // `carried`.
  void write_totals_before() {
    const std::int64_t columns = across_.columns;
    const std::int64_t warps = threads_ / kWarpSize;
    source_.line("__shared__ T of_warp[{}][{}][{}];", warps, across_.bundle, columns);
    source_.text("const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;");
    Code within_warp;
    within_warp.text("T other;");
    for (std::int64_t apart = columns; apart < kWarpSize; apart *= 2) {
      within_warp.line(
          "other = __shfl_up_sync(~0u, +total[b], {0});\nif (lane >= {0}) total[b] = {1};", apart,
          combined("other", "total[b]"));
    }
    within_warp.line("if (lane >= {}) of_warp[warp][b][column] = total[b];", kWarpSize - columns);
    within_warp.line(
        "other = __shfl_up_sync(~0u, +total[b], {0});\ntotal[b] = lane < {0} ? none : other;",
        columns);
    for_each_line(within_warp.indented());
    source_.text("__syncthreads();");
    source_.open_unrolled("each", warps);
    for_each_line(fmt::format("if (each == warp) total[b] = {};\ncarried[b] = {};",
                              combined("carried[b]", "total[b]"),
                              combined("carried[b]", "of_warp[each][b][column]")));
    source_.text("}\n__syncthreads();");
  }

  void write_start(std::string_view line) {
    source_.line("const U line = {}, start = line / INNER * LENGTH * INNER + line % INNER;", line);
  }

  void write_chunk_bounds(std::int64_t chunk) {
    const std::int64_t chunks = ceil_div(job_.scan.length, chunk);
    const std::int64_t busy = power_of_two_at_least(ceil_div(chunk, items_)) * across_.columns;
    threads_ = source_.module().resident_threads.value_or(std::clamp(busy, kWarpSize, kBlockSize));
    source_.set_grid(job_.lines() / across_.lines() * chunks, threads_);
    source_.line("const U column = threadIdx.x % {};", across_.columns);
    write_start(
        fmt::format("block / {} * {} + column * {}", chunks, across_.lines(), across_.bundle));
    source_.line(
        "const U begin = block % {0} * {1}, end = LENGTH - begin < {1} ? LENGTH : begin + {1};",
        chunks, chunk);
  }

  KernelSource source_;
  const ScanJob& job_;
  Across across_;
  bool is_streamed_;
  std::int64_t items_ = 1;
  std::int64_t threads_ = 0;
};

// As many neighbouring lines as divide the inner axis, up to `bytes` of each place.
Across across_lines(const ScanJob& job, std::int64_t bytes) {
  if (job.lines() * job.scan.length < kFewestStreamedPoints) return {};
  const std::int64_t lines = std::gcd(job.scan.inner, bytes / width_of(job.dtype));
  const std::int64_t bundle = std::min({lines, kPackBytes / width_of(job.dtype), kLargestBundle});
  return {lines / bundle, bundle};
}

Launches write_job(ModuleSource& module, const ScanJob& job, std::string_view label) {
  const std::int64_t length = job.scan.length;
  const Across one_pack{.bundle = across_lines(job, kPackBytes).bundle};
  const bool threads_fill_the_device =
      job.lines() / one_pack.bundle >= kMultiprocessors * kBlockSize;
  if (length <= kLongestSerialLine || (job.scan.inner >= kWarpSize && threads_fill_the_device)) {
    return {ScanWriter(module, job, label, one_pack).thread_per_bundle()};
  }
  const Across sector = across_lines(job, kSectorBytes);
  if (length <= kLongestChunk || job.lines() / sector.lines() >= kMultiprocessors ||
      module.resident_threads) {
    return {ScanWriter(module, job, label, sector).block_per_chunk(length, std::nullopt)};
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

}  // namespace lockstep::cuda
