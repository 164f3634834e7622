#include <algorithm>
#include <set>

#include "executors/cuda/codegen/kernels.h"
#include "executors/cuda/codegen/points.h"
#include "executors/cuda/codegen/row_layout.h"
#include "executors/cuda/codegen/scalars.h"

namespace lockstep::cuda {
namespace {

using plan::Instruction;
using Kind = Instruction::Kind;

// The 32-bit registers that a thread may fill with values of its row, and that a block may: a
// quarter of a multiprocessor's, since each value brings its addresses and operands along.
constexpr std::int64_t kMostKeptWords = 32;
constexpr std::int64_t kMostKeptWordsInBlock = 16384;
constexpr std::int64_t kMostUnrolledTurns = 8;
constexpr std::int64_t kFewestUnrolledPoints = 4096;

// One pass along each row.
struct Sweep {
  std::vector<InstructionId> reductions;
  std::vector<const plan::Store*> stores;
  // What it computes at each point, and what an earlier sweep left in registers for it.
  std::vector<InstructionId> instructions;
  std::set<InstructionId> recalled;
};

// Orders a kernel's work by how many reductions it waits for.
class Sweeps {
 public:
  explicit Sweeps(const plan::Kernel& kernel) : kernel_(kernel) {
    for (const Instruction& one : kernel.instructions) {
      std::size_t depth = 0;
      for (const InstructionId operand : one.operands) {
        if (operand >= 0) depth = std::max(depth, depth_of(operand));
      }
      if (one.kind == Kind::Reduce) {
        sweep_at(depth++).reductions.push_back(static_cast<InstructionId>(depths_.size()));
      }
      depths_.push_back(depth);
    }
    // Stores wait for the last sweep, since an earlier one could overwrite what a later one loads.
    std::size_t last = all.size() - 1;
    for (const plan::Store& store : kernel.stores) {
      if (!store.per_row) last = std::max(last, depth_of(store.value));
    }
    for (const plan::Store& store : kernel.stores) {
      if (!store.per_row) sweep_at(last).stores.push_back(&store);
    }
  }

  std::size_t depth_of(InstructionId id) const { return depths_[static_cast<std::size_t>(id)]; }

  // Either each value is computed once and kept, or each sweep starts again from memory.
  void assign_instructions(bool keep) {
    kept.clear();
    std::set<InstructionId> earlier;
    for (Sweep& sweep : all) {
      std::set<InstructionId> needed;
      for (const InstructionId id : sweep.reductions) needed.insert(at(id).operands[0]);
      for (const plan::Store* store : sweep.stores) needed.insert(store->value);
      sweep.instructions.clear();
      sweep.recalled.clear();
      while (!needed.empty()) {
        const InstructionId id = needed.extract(std::prev(needed.end())).value();
        if (id < 0 || at(id).per_row) continue;
        if (earlier.contains(id)) {
          sweep.recalled.insert(id);
          continue;
        }
        sweep.instructions.push_back(id);
        needed.insert(at(id).operands.begin(), at(id).operands.end());
      }
      std::ranges::reverse(sweep.instructions);
      kept.insert(sweep.recalled.begin(), sweep.recalled.end());
      if (keep) earlier.insert(sweep.instructions.begin(), sweep.instructions.end());
    }
  }

  // The most that are held between any two sweeps.
  std::int64_t kept_words_per_point() const {
    std::int64_t most = 0;
    std::set<InstructionId> held;
    for (auto sweep = all.rbegin(); sweep != all.rend(); ++sweep) {
      for (const InstructionId id : sweep->instructions) held.erase(id);
      held.insert(sweep->recalled.begin(), sweep->recalled.end());
      std::int64_t words = 0;
      for (const InstructionId id : held) words += ceil_div(width_of(at(id).dtype), 4);
      most = std::max(most, words);
    }
    return most;
  }

  std::vector<Sweep> all;
  std::set<InstructionId> kept;

 private:
  const Instruction& at(InstructionId id) const {
    return kernel_.instructions[static_cast<std::size_t>(id)];
  }
  Sweep& sweep_at(std::size_t index) {
    all.resize(std::max(all.size(), index + 1));
    return all[index];
  }

  const plan::Kernel& kernel_;
  std::vector<std::size_t> depths_;
};

// What all the launches of one row kernel share.
struct RowJob {
  const plan::Kernel& kernel;
  const plan::Kernel* epilogue;
  Sweeps sweeps;
  RowLayout layout;
  // Where reductions are left for later launches, when rows are split over blocks.
  std::map<InstructionId, BufferId> results;
};

// Writes one launch: all the sweeps, or one of them when rows are split over blocks.
class RowWriter {
 public:
  RowWriter(ModuleSource& module, RowJob& job, std::string_view label)
      : job_(job),
        layout_(job.layout),
        source_(module, label),
        points_(source_, job.kernel, job.kernel.outer_rank),
        rows_(job.kernel.rows()),
        guard_(has_spare_threads() && layout_.lanes > 1 ? "live" : "") {}

  Launch write(std::size_t first, std::size_t end) {
    write_thread_roles();
    for (std::size_t depth = 0; depth <= first; ++depth) write_row_values(depth, true);
    for (const InstructionId id : job_.sweeps.kept) {
      source_.line("{} kept{}[{}][{}];", points_.variable_type(id), id, layout_.turns,
                   layout_.width);
    }
    const bool is_last = end == job_.sweeps.all.size();
    for (std::size_t index = first; index < end; ++index) {
      const Sweep& sweep = job_.sweeps.all[index];
      write_sweep(sweep);
      if (layout_.parts > 1 && (!sweep.reductions.empty() || has_row_stores())) {
        write_meeting_of_parts(sweep);
      }
      if (is_last) write_row_values(index + 1, false);
    }
    if (is_last) {
      write_row_stores();
    } else {
      write_results(job_.sweeps.all[first]);
    }
    return source_.finish();
  }

 private:
  ModuleSource& module() const { return source_.module(); }
  bool has_spare_threads() const { return job_.kernel.rows() % layout_.rows_per_block() != 0; }
  // The start of a statement that runs only for rows that exist, and where `test` holds.
  std::string if_live(std::string_view test) const {
    return guarded(conjunction(guard_, test), "");
  }
  bool has_row_stores() const {
    return std::ranges::any_of(job_.kernel.stores, &plan::Store::per_row);
  }

  void write_thread_roles() {
    const std::int64_t per_block = layout_.rows_per_block();
    source_.set_grid(ceil_div(rows_, per_block) * layout_.parts, layout_.threads);
    if (layout_.lanes == 1 && layout_.parts == 1) source_.teamwork = Teamwork::None;
    source_.indexes_up_to(std::max(rows_ * layout_.parts, job_.kernel.row_length()));
    const std::string by_row = fmt::format("threadIdx.x {} {}", layout_.interleaved ? '%' : '/',
                                           layout_.interleaved ? per_block : layout_.lanes);
    const std::string by_lane = fmt::format("threadIdx.x {} {}", layout_.interleaved ? '/' : '%',
                                            layout_.interleaved ? per_block : layout_.lanes);
    source_.line("const U group = block / {0}, part = block % {0};", layout_.parts);
    source_.line("const U row = group * {} + {}, lane = {};", per_block, by_row, by_lane);
    if (!has_spare_threads()) return;
    // Lanes past the last row cannot leave, as the others wait for them.
    source_.line("const bool live = row < {};", rows_);
    if (guard_.empty()) source_.text("if (!live) return;");
  }

  void write_row_values(std::size_t depth, bool from_earlier_launch) {
    for (InstructionId id = 0; id < std::ssize(job_.kernel.instructions); ++id) {
      const Instruction& one = points_.instruction(id);
      if (!one.per_row || job_.sweeps.depth_of(id) != depth) continue;
      if (one.kind != Kind::Reduce) {
        points_.write_row_value(id, guard_);
      } else if (from_earlier_launch) {
        source_.line("const {} {} = {} ? {}[row] : 0;", computed_type(one.dtype),
                     points_.variable(id), guard_.empty() ? "true" : guard_,
                     source_.reads(job_.results.at(id)));
      }
    }
  }

  std::string accumulate(InstructionId id, std::string term) {
    const Instruction& reduce = points_.instruction(id);
    const std::string total = points_.variable(id);
    return fmt::format("{} = {};", total,
                       cuda::apply(module(), reduce.op, reduce.dtype, total, std::move(term)));
  }

  void write_combination(InstructionId id) {
    if (layout_.lanes == 1) return;
    const Instruction& reduce = points_.instruction(id);
    source_.line("{0} = {1}({0});", points_.variable(id),
                 combine_lanes(module(), layout_, reduce.op, reduce.dtype));
  }

  void write_turns(PackWork work) {
    const std::int64_t length = job_.kernel.row_length();
    const std::int64_t per_turn = layout_.parts * layout_.lanes * layout_.width;
    work.width = layout_.width;
    work.bundle = layout_.bundle;
    work.may_be_partial = length % layout_.width != 0;
    // Kept values need constant indices. Other short loops are not worth their code.
    const bool is_long =
        element_count(job_.kernel.domain) * layout_.bundle >= kFewestUnrolledPoints;
    const std::string_view unroll = !job_.sweeps.kept.empty() ? "" : is_long ? " 4" : " 1";
    if (layout_.turns == 1) {
      source_.text("{\nconstexpr U turn = 0;");
    } else {
      source_.line("#pragma unroll{}\nfor (U turn = 0; turn < {}; ++turn) {{", unroll,
                   layout_.turns);
    }
    source_.line("const U i = turn * {} + (part * {} + lane) * {};", per_turn, layout_.lanes,
                 layout_.width);
    source_.line("{}{{", if_live(length % per_turn == 0 ? "" : fmt::format("i < {}", length)));
    if (work.may_be_partial) source_.line("const I count = {} - i;", length);
    points_.write_pack(std::move(work));
    source_.text("}\n}");
  }

  std::string keep(InstructionId id) const {
    return fmt::format("kept{}[turn][j] = {};", id, points_.variable(id));
  }

  void write_sweep(const Sweep& sweep) {
    PackWork work{.instructions = sweep.instructions, .stores = sweep.stores};
    for (const InstructionId id : sweep.recalled)
      work.given[id] = fmt::format("kept{}[turn][j]", id);
    // Loads that are kept go first, so that those of all turns are in flight together.
    PackWork loads;
    for (const InstructionId id : sweep.instructions) {
      if (!job_.sweeps.kept.contains(id)) continue;
      if (points_.instruction(id).kind == Kind::Load && layout_.turns > 1) {
        loads.instructions.push_back(id);
        loads.statements.push_back(keep(id));
        work.given[id] = fmt::format("kept{}[turn][j]", id);
      } else {
        work.statements.push_back(keep(id));
      }
    }
    for (const InstructionId id : sweep.reductions) {
      const Instruction& reduce = points_.instruction(id);
      source_.line("{} {} = {};", computed_type(reduce.dtype), points_.variable(id),
                   identity(reduce.op, reduce.dtype));
      work.statements.push_back(accumulate(id, points_.computed(reduce.operands[0])));
    }
    if (!loads.instructions.empty()) write_turns(std::move(loads));
    write_turns(std::move(work));
    for (const InstructionId id : sweep.reductions) write_combination(id);
  }

  // Only a row's last block goes on from here. It adds the parts in order, so runs repeat exactly.
  void write_meeting_of_parts(const Sweep& sweep) {
    const std::int64_t parts = layout_.parts;
    std::map<InstructionId, std::string> partials;
    for (const InstructionId id : sweep.reductions) {
      const DType dtype = points_.instruction(id).dtype;
      partials[id] = source_.writes(module().add_workspace(dtype, rows_ * parts));
      source_.line("{}{}[row * {} + part] = {};", if_live("lane == 0"), partials[id], parts,
                   points_.variable(id));
    }
    const BufferId tickets = module().add_tickets(ceil_div(rows_, layout_.rows_per_block()));
    source_.leave_unless_last(source_.writes(tickets) + " + group", parts);
    for (const auto& [id, partial] : partials) {
      const Instruction& reduce = points_.instruction(id);
      source_.line("{} = {};", points_.variable(id), identity(reduce.op, reduce.dtype));
      source_.line("{}for (U other = lane; other < {}; other += {}) {{", if_live(""), parts,
                   layout_.lanes);
      source_.line("const {} term = ((volatile {}*){})[row * {} + other];\n{}\n}}",
                   computed_type(reduce.dtype), stored_type(reduce.dtype), partial, parts,
                   accumulate(id, "term"));
      write_combination(id);
    }
  }

  void write_results(const Sweep& sweep) {
    for (const InstructionId id : sweep.reductions) {
      job_.results[id] = module().add_workspace(points_.instruction(id).dtype, rows_);
      source_.line("{}{}[row] = {};", if_live("lane == 0"), source_.writes(job_.results[id]),
                   points_.variable(id));
    }
  }

  bool overwrites_a_row_value() const {
    return std::ranges::any_of(job_.kernel.stores, [&](const plan::Store& store) {
      return store.per_row &&
             std::ranges::count(job_.kernel.instructions, store.buffer, &Instruction::buffer) > 0;
    });
  }

  void write_row_stores() {
    if (!has_row_stores() && job_.epilogue == nullptr) return;
    if (layout_.lanes > 1 && overwrites_a_row_value()) source_.text("__syncthreads();");
    source_.line("{}{{", if_live("lane == 0"));
    for (const plan::Store& store : job_.kernel.stores) {
      if (store.per_row) points_.write_row_store(store);
    }
    if (job_.epilogue != nullptr) write_epilogue_of_row();
    source_.text("}");
  }

  void write_epilogue_of_row() {
    const auto end = static_cast<InstructionId>(job_.kernel.instructions.size());
    std::string products;
    for (auto id = static_cast<InstructionId>(end - layout_.bundle); id < end; ++id) {
      products += points_.variable(id) + (id + 1 < end ? ", " : "");
    }
    source_.line("const {} products[] = {{{}}};", points_.variable_type(end - 1), products);
    source_.line("const U i = row * {};", layout_.bundle);
    write_epilogue(source_, *job_.epilogue, layout_.bundle, "products[j]");
  }

  RowJob& job_;
  const RowLayout& layout_;
  KernelSource source_;
  PointWriter points_;
  std::int64_t rows_;
  std::string_view guard_;
};

}  // namespace

Launches write_rows(ModuleSource& module, const plan::Kernel& kernel, std::string_view label,
                    const plan::Kernel* epilogue) {
  const std::size_t sweeps = Sweeps(kernel).all.size();
  KernelSource unused(module, label);
  const std::int64_t width = PointWriter(unused, kernel, kernel.outer_rank).best_width();
  const RowLayout layout = choose_row_layout(module, kernel, width, sweeps);
  const plan::Kernel bundled = with_rows_bundled(kernel, layout.bundle);
  RowJob job{bundled, epilogue, Sweeps(bundled), layout};

  job.sweeps.assign_instructions(true);
  const std::int64_t words = job.sweeps.kept_words_per_point() * layout.turns * layout.width;
  if (layout.parts > 1 || layout.turns > kMostUnrolledTurns ||
      words > std::min(kMostKeptWords, kMostKeptWordsInBlock / layout.threads)) {
    job.sweeps.assign_instructions(false);
  }

  if (layout.parts == 1) return {RowWriter(module, job, label).write(0, sweeps)};
  Launches launches;
  for (std::size_t index = 0; index < sweeps; ++index) {
    launches.push_back(RowWriter(module, job, label).write(index, index + 1));
  }
  return launches;
}

}  // namespace lockstep::cuda
