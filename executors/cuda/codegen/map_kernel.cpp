#include <algorithm>
#include <cstdlib>

#include "executors/cuda/codegen/kernels.h"
#include "executors/cuda/codegen/points.h"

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
  if (domain.size() < 2 || domain.back() < kTile / 2) return {};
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

// Each block turns square tiles in shared memory, so that loads and stores both coalesce.
void write_transposing(KernelSource& source, const plan::Kernel& kernel,
                       const Transposition& transposition) {
  const std::size_t axis = transposition.axis;
  Shape tiles = kernel.domain;
  tiles[axis] = ceil_div(tiles[axis], kTile);
  tiles.back() = ceil_div(tiles.back(), kTile);
  const auto corner = [&](Shape strides) {
    strides[axis] *= kTile;
    strides.back() *= kTile;
    for (std::size_t each = 0; each < tiles.size(); ++each) {
      if (tiles[each] == 1) strides[each] = 0;
    }
    return affine_terms(source, tiles, strides, "block");
  };
  const auto extent_left = [&](std::size_t along) {
    Shape backwards(tiles.size(), 0);
    backwards[along] = -1;
    return fmt::format("{}{}", kernel.domain[along], corner(backwards));
  };
  const std::string each_line = fmt::format(
      "#pragma unroll\nfor (int t = 0; t < {0}; t += {1}) {{\n"
      "const int y = threadIdx.x / {0} + t;",
      kTile, kBlockSize / kTile);

  source.set_grid(element_count(tiles), kBlockSize);
  source.indexes_up_to(element_count(kernel.domain));
  source.line("const int x = threadIdx.x % {};", kTile);
  source.line("const I height = {}, width = {};", extent_left(axis), extent_left(tiles.size() - 1));

  PointWriter writer(source, kernel, 0);
  PackWork work = writer.whole_kernel(1);
  Code staging;
  for (const InstructionId id : transposition.loads) {
    const plan::Instruction& load = writer.instruction(id);
    const std::int64_t one_bank = std::max<std::int64_t>(1, 4 / width_of(load.dtype));
    source.indexes_up_to(source.module().buffer(load.buffer).size);
    source.line("__shared__ {} tile{}[{}][{}];", stored_type(load.dtype), id, kTile,
                kTile + one_bank);
    staging.line("tile{}[y][x] = {}[I({}){} + x + y * I({})];", id, source.reads(load.buffer),
                 load.access.offset, corner(load.access.strides), load.access.strides.back());
    work.given[id] = fmt::format("tile{}[x][y]", id);
  }
  source.line("{}\nif (x < height && y < width) {{\n{}}}\n}}\n__syncthreads();", each_line,
              staging.indented());

  const Shape positions = row_major_strides(kernel.domain);
  source.line("{}\nif (y < height && x < width) {{", each_line);
  source.line("const U i = x + y * I({}){};", positions[axis], corner(positions));
  writer.write_pack(work);
  source.text("}\n}");
}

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

Launch write_map(ModuleSource& module, const plan::Kernel& kernel, std::string_view label) {
  KernelSource source(module, label);
  const Transposition transposition = find_transposition(kernel);
  if (transposition.loads.empty() || module.resident_threads) {
    write_flat(source, kernel);
  } else {
    write_transposing(source, kernel, transposition);
  }
  return source.finish();
}

}  // namespace lockstep::cuda
