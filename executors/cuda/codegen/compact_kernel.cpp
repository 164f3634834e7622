#include <algorithm>

#include "executors/cuda/codegen/kernels.h"
#include "executors/cuda/codegen/points.h"
#include "executors/cuda/codegen/row_layout.h"
#include "executors/cuda/codegen/scalars.h"
#include "executors/plan/passes/kernel.h"

// A thread turns 16 elements of the mask into bits, and the block counts them. Each warp then goes
// through its bits 32 at a time, so that neighbouring lanes write neighbouring results.
namespace lockstep::cuda {
namespace {

constexpr std::int64_t kBitsPerThread = 16;
// Points of the consumer for each position.
constexpr std::int64_t kMostConsumerPoints = 8;

class CompactWriter {
 public:
  CompactWriter(ModuleSource& module, const plan::Compact& compact, std::string_view label)
      : source_(module, label),
        compact_(compact),
        size_(module.buffer(compact.mask).size),
        threads_(module.resident_threads.value_or(std::clamp(
            power_of_two_at_least(ceil_div(size_, kBitsPerThread)), kWarpSize, kBlockSize))) {
    source_.constant("SIZE", size_);
  }

  std::int64_t chunks() const { return ceil_div(size_, threads_ * kBitsPerThread); }

  Launch bits_and_counts(BufferId bits, BufferId counts) {
    write_item("block");
    write_bits_of_mask();
    source_.line("{}[item] = bits;", source_.writes(bits));
    source_.line("const u32 count = {}(__popc(bits));",
                 combine_lanes(source_.module(), {threads_, threads_, true}, plan::ScalarOp::Add,
                               DType::U32));
    source_.line("if (threadIdx.x == 0) {}[block] = count;", source_.writes(counts));
    source_.set_grid(chunks(), threads_);
    return source_.finish();
  }

  Launch block_per_chunk(BufferId bits, BufferId running_counts, const plan::Kernel& consumer) {
    write_item("block");
    source_.line("const u32 bits = {}[item];", source_.reads(bits));
    source_.line("U before = block > 0 ? {}[block - 1] : 0;", source_.reads(running_counts));
    write_results(consumer);
    source_.set_grid(chunks(), threads_);
    return source_.finish();
  }

  Launch in_one_block(const plan::Kernel& consumer) {
    source_.text("U before = 0;");
    source_.open_loop("chunk", chunks());
    write_item("chunk");
    write_bits_of_mask();
    write_results(consumer);
    source_.text("}");
    source_.set_grid(1, threads_);
    return source_.finish();
  }

 private:
  void write_item(std::string_view chunk) {
    source_.line("const U item = {} * {} + threadIdx.x;", chunk, threads_);
  }

  void write_bits_of_mask() {
    const std::int64_t width = std::min(kBitsPerThread, power_of_two_at_least(size_));
    const PackPlace place{.pointer = source_.reads(compact_.mask),
                          .at = fmt::format("item * {}", kBitsPerThread),
                          .width = width,
                          .count = fmt::format("SIZE - item * {}", kBitsPerThread),
                          .is_aligned = size_ < kFewestStreamedPoints
                                            ? "false"
                                            : source_.are_aligned({compact_.mask})};
    source_.line("const auto mask = {};\nu32 bits = 0;", fetch(source_.module(), place));
    source_.open_unrolled("j", width);
    source_.text("bits |= (mask.at[j] != 0) << j;\n}");
  }

  // Defines `first`, how many true elements precede the thread's, and adds the chunk's to `before`.
  void write_counts_before() {
    const std::int64_t warps = threads_ / kWarpSize;
    source_.text("const u32 lane = threadIdx.x % 32;\nu32 count = __popc(bits), other;");
    for (std::int64_t apart = 1; apart < std::min(kWarpSize, ceil_div(size_, kBitsPerThread));
         apart *= 2) {
      source_.line("other = __shfl_up_sync(~0u, count, {0});\nif (lane >= {0}) count += other;",
                   apart);
    }
    source_.text("U first = before + count - __popc(bits);");
    if (size_ <= kWarpSize * kBitsPerThread) return;
    source_.line("__shared__ u32 of_warp[{}];", warps);
    source_.text("if (lane == 31) of_warp[threadIdx.x / 32] = count;\n__syncthreads();");
    source_.open_unrolled("warp", warps);
    source_.text("if (warp < threadIdx.x / 32) first += of_warp[warp];\nbefore += of_warp[warp];");
    source_.text("}\n__syncthreads();");
  }

  void write_results(const plan::Kernel& consumer) {
    const std::int64_t found = source_.module().buffer(compact_.positions).size;
    write_counts_before();
    source_.open_loop("word", std::min(kBitsPerThread, ceil_div(size_, kWarpSize)));
    source_.line(R"(
        const u32 owner = 2 * word + lane / 16, owned = __shfl_sync(~0u, bits, owner);
        const U rank = __shfl_sync(~0u, first, owner) + __popc(owned & ((1u << lane % 16) - 1));
        const i64 position = (item - lane) * 16 + word * 32 + lane;
        if ((owned >> lane % 16 & 1) && rank < {}) {{)",
                 found);
    PointWriter writer(source_, consumer, 0);
    PackWork work = writer.whole_kernel(1);
    for (const InstructionId id : work.instructions) {
      if (writer.instruction(id).buffer == compact_.positions) work.given[id] = "position";
    }
    source_.indexes_up_to(element_count(consumer.domain));
    source_.open_unrolled("line", element_count(consumer.domain) / found);
    source_.line("const U i = line * U({}) + rank;", found);
    writer.write_pack(std::move(work));
    source_.text("}\n}\n}");
  }

  KernelSource source_;
  const plan::Compact& compact_;
  std::int64_t size_;
  std::int64_t threads_;
};

}  // namespace

bool can_consume(const ModuleSource& module, const plan::Compact& compact,
                 const plan::Kernel& kernel) {
  const std::int64_t found = module.buffer(compact.positions).size;
  if (kernel.domain.empty() || kernel.outer_rank != kernel.domain.size() ||
      kernel.domain.back() != found || kernel.rows() > kMostConsumerPoints * found) {
    return false;
  }
  plan::Access along_last{0, Shape(kernel.domain.size(), 0)};
  along_last.strides.back() = 1;
  return plan::reads_only_at(kernel, compact.positions, along_last) &&
         std::ranges::none_of(kernel.stores, [&](const plan::Store& store) {
           return store.buffer == compact.positions ||
                  module.share_memory(store.buffer, compact.mask);
         });
}

Launches write_compact(ModuleSource& module, const plan::Compact& compact, std::string_view label,
                       const plan::Kernel* consumer) {
  const plan::Kernel keep = copy_kernel(module, compact.positions, compact.positions);
  if (consumer == nullptr) consumer = &keep;
  CompactWriter writer(module, compact, label);
  const std::int64_t chunks = writer.chunks();
  if (chunks == 1 || module.resident_threads) return {writer.in_one_block(*consumer)};

  const BufferId bits = module.add_workspace(DType::U16, chunks * kBlockSize);
  const DType counter = module.buffer(compact.mask).size >> 32 == 0 ? DType::U32 : DType::U64;
  const BufferId counts = module.add_workspace(counter, chunks);
  Launches launches =
      write_scan(module, {counts, counts, plan::ScalarOp::Add, 1, chunks, 1}, label);
  launches.insert(launches.begin(), writer.bits_and_counts(bits, counts));
  launches.push_back(
      CompactWriter(module, compact, label).block_per_chunk(bits, counts, *consumer));
  return launches;
}

}  // namespace lockstep::cuda
