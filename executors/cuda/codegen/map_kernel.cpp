#include <algorithm>
#include <cstdlib>

#include "executors/cuda/codegen/kernels.h"
#include "executors/cuda/codegen/points.h"
#include "executors/cuda/codegen/scalars.h"

namespace lockstep::cuda {
namespace {

constexpr std::int64_t kTile = 32;
constexpr std::size_t kMostTiles = 4;

// Loads that are contiguous along `axis`, while threads run along the last axis.
struct Transposition {
  std::size_t axis = 0;
  std::vector<InstructionId> loads;
};

Transposition find_transposition(const plan::Kernel& kernel) {
  const Shape& domain = kernel.domain;
  if (domain.size() < 2 || domain.back() < kTile / 2 ||
      element_count(domain) < kFewestStreamedPoints) {
    return {};
  }
  for (std::size_t axis = 0; axis + 1 < domain.size(); ++axis) {
    if (domain[axis] < kTile / 2) continue;
    Transposition found{axis};
    for (std::size_t id = 0; id < kernel.instructions.size(); ++id) {
      const plan::Instruction& load = kernel.instructions[id];
      // A short stride, as in a sliding window, coalesces well enough without help.
      if (load.kind == plan::Instruction::Kind::Load && load.bounds.empty() &&
          load.access.strides[axis] == 1 && std::abs(load.access.strides.back()) >= kTile / 2 &&
          found.loads.size() < kMostTiles) {
        found.loads.push_back(static_cast<InstructionId>(id));
      }
    }
    if (!found.loads.empty()) return found;
  }
  return {};
}

// Each block turns square tiles in shared memory, so that loads and stores both coalesce. A thread
// brings in a pack along one side of the tile, and takes away one along the other.
class Transposer {
 public:
  Transposer(KernelSource& source, const plan::Kernel& kernel, const Transposition& transposition)
      : source_(source),
        kernel_(kernel),
        writer_(source, kernel, 0),
        axis_(transposition.axis),
        loads_(transposition.loads),
        width_(writer_.best_width()),
        tiles_(kernel.domain) {
    if (kernel.domain.back() % width_ != 0) width_ = 1;
    // A line of a tile spans the banks at most once.
    for (const InstructionId id : loads_) {
      if (size_of(writer_.instruction(id).dtype) == 8) side_ = kTile / 2;
    }
    tiles_[axis_] = ceil_div(tiles_[axis_], side_);
    tiles_.back() = ceil_div(tiles_.back(), side_);
    threads_ = std::clamp(side_ * side_ / width_, kWarpSize, kBlockSize);
  }

  void write() {
    source_.set_grid(element_count(tiles_), threads_);
    source_.teamwork = Teamwork::Tiles;
    source_.indexes_up_to(element_count(kernel_.domain));
    source_.line("const int x = threadIdx.x % {} * {};", side_ / width_, width_);
    source_.line("const I height = {}, width = {};", extent_left(axis_),
                 extent_left(tiles_.size() - 1));

    PackWork work = writer_.whole_kernel(width_);
    for (const InstructionId id : loads_) {
      // Narrow elements take a word each, which keeps them in different banks.
      const DType dtype = writer_.instruction(id).dtype;
      source_.line("__shared__ {} tile{}[{}][{}];", size_of(dtype) < 4 ? "i32" : stored_type(dtype),
                   id, side_, side_ + 1);
      work.given[id] = fmt::format("tile{}[x + j][y]", id);
    }
    open_lines("x < height && y < width");
    for (const InstructionId id : loads_) write_staging(id);
    source_.text("}\n}\n__syncthreads();");

    const Shape positions = row_major_strides(kernel_.domain);
    open_lines("y < height && x < width");
    source_.line("const U i = x + y * I({}){};", positions[axis_], corner(positions));
    writer_.write_pack(work);
    source_.text("}\n}");
  }

 private:
  std::string corner(Shape strides) {
    strides[axis_] *= side_;
    strides.back() *= side_;
    for (std::size_t each = 0; each < tiles_.size(); ++each) {
      if (tiles_[each] == 1) strides[each] = 0;
    }
    return affine_terms(source_, tiles_, strides, "block");
  }

  std::string extent_left(std::size_t along) {
    Shape backwards(tiles_.size(), 0);
    backwards[along] = -1;
    return fmt::format("{}{}", kernel_.domain[along], corner(backwards));
  }

  // Opens two scopes, which visit this thread's lines `y` of the tile where `test` holds.
  void open_lines(std::string_view test) {
    const std::int64_t lines_at_once = threads_ * width_ / side_;
    source_.open_unrolled("t", ceil_div(side_, lines_at_once));
    source_.line("const int y = threadIdx.x / {} + t * {};", side_ / width_, lines_at_once);
    source_.line("if ({}{}) {{", test,
                 lines_at_once > side_ ? fmt::format(" && y < {}", side_) : "");
  }

  void write_staging(InstructionId id) {
    const plan::Instruction& load = writer_.instruction(id);
    const plan::Access& access = load.access;
    const bool packs = keeps_packs_aligned(access, width_);
    source_.indexes_up_to(source_.module().buffer(load.buffer).size);
    const PackPlace place{.pointer = source_.reads(load.buffer),
                          .at = fmt::format("I({}){} + x + y * I({})", access.offset,
                                            corner(access.strides), access.strides.back()),
                          .width = width_,
                          .count = "height - x",
                          .is_aligned = packs ? source_.are_aligned({load.buffer}) : "false"};
    source_.line("const auto staged{} = {};", id, fetch(source_.module(), place));
    source_.open_unrolled("j", width_);
    source_.line("tile{0}[y][x + j] = staged{0}.at[j];\n}}", id);
  }

  KernelSource& source_;
  const plan::Kernel& kernel_;
  PointWriter writer_;
  std::size_t axis_;
  const std::vector<InstructionId>& loads_;
  std::int64_t width_;
  // How many lie along each axis.
  Shape tiles_;
  std::int64_t side_ = kTile;
  std::int64_t threads_ = 0;
};

void write_flat(KernelSource& source, const plan::Kernel& kernel) {
  const std::int64_t points = element_count(kernel.domain);
  PointWriter writer(source, kernel, 0);
  PackWork work = writer.whole_kernel(writer.best_width());
  work.may_be_partial = points % work.width != 0;

  source.indexes_up_to(points);
  source.thread_per_item(ceil_div(points, work.width));
  source.line("const U i = item * {};", work.width);
  if (work.may_be_partial) source.line("const I count = {} - i;", points);
  writer.write_pack(work);
}

}  // namespace

plan::Kernel copy_kernel(const ModuleSource& module, BufferId from, BufferId to) {
  using Kind = plan::Instruction::Kind;
  plan::Kernel kernel{.domain = {module.buffer(from).size}, .outer_rank = 1};
  const plan::Access each = plan::row_major(kernel.domain);
  const DType dtype = module.buffer(from).dtype;
  kernel.instructions = {{.kind = Kind::Load, .dtype = dtype, .buffer = from, .access = each}};
  if (module.buffer(to).dtype != dtype) {
    kernel.instructions.push_back(
        {Kind::Map, module.buffer(to).dtype, plan::ScalarOp::Cast, {0, -1, -1}});
  }
  kernel.stores = {{to, each, static_cast<std::int32_t>(kernel.instructions.size() - 1)}};
  return kernel;
}

Launch write_map(ModuleSource& module, const plan::Kernel& kernel, std::string_view label) {
  KernelSource source(module, label);
  const Transposition transposition = find_transposition(kernel);
  if (transposition.loads.empty() || module.resident_threads) {
    write_flat(source, kernel);
  } else {
    Transposer(source, kernel, transposition).write();
  }
  return source.finish();
}

}  // namespace lockstep::cuda
