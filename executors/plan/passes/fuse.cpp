#include "executors/plan/passes/fuse.h"

#include <algorithm>

#include "executors/plan/passes/kernel.h"
#include "executors/plan/passes/liveness.h"
#include "executors/plan/passes/use.h"
#include "executors/plan/simplify.h"

namespace lockstep::plan {
namespace {

using Kind = PrimitiveKind;

constexpr std::size_t kMaxRecomputations = 4;
constexpr std::size_t kMaxStencil = 9;
// Below this many points, a launch costs more than computing a broadcast value at each.
constexpr std::int64_t kSmallKernelPoints = 4096;

struct Reader {
  int draft;
  Use use;
};

// Visits each value after all that read it, so that every decision is made once.
class Fuser {
 public:
  Fuser(const PrimitiveGraph& graph, const Flags& flags, Costs costs)
      : graph_(graph), flags_(flags), costs_(costs), readers_(graph.values.size()) {
    fusion_.live = live_values(graph);
    fusion_.stored.assign(graph.values.size(), false);
    fusion_.draft_of.assign(graph.values.size(), -1);
    find_reduced_lengths();
  }

  Fusion run() && {
    store_outputs();
    for (ValueId id = graph_.size(); id-- > 0;) {
      if (fusion_.live[id]) visit(id);
    }
    return std::move(fusion_);
  }

 private:
  // For a reduction, and for what is computed from it element by element: the row's length.
  void find_reduced_lengths() {
    reduced_length_.assign(graph_.values.size(), 0);
    for (ValueId id = 0; id < graph_.size(); ++id) {
      const Primitive& value = graph_[id];
      if (value.kind == Kind::Reduce) {
        reduced_length_[id] = size_of_value(value.operands[0]) / size_of_value(id);
      } else if (value.kind == Kind::Map || is_reshape(graph_, value)) {
        for (const ValueId operand : value.operands) {
          reduced_length_[id] = std::max(reduced_length_[id], reduced_length_[operand]);
        }
      }
    }
  }

  std::int64_t size_of_value(ValueId id) const { return element_count(graph_[id].shape); }

  void store(ValueId id) { fusion_.stored[without_reshapes(graph_, id)] = true; }

  int new_draft(ValueId root, ScopeId scope) {
    const Shape& shape = graph_[root].shape;
    fusion_.drafts.push_back({root, scope, shape, std::vector<bool>(shape.size(), false)});
    return static_cast<int>(fusion_.drafts.size()) - 1;
  }

  void copy(CopyKey key, ValueId id, ScopeId scope) {
    id = without_reshapes(graph_, id);
    const int draft = fusion_.copies[key] = new_draft(id, scope);
    read(id, draft, identity_use(graph_[id].shape));
  }

  void read(ValueId id, int draft, Use use) { readers_[id].push_back({draft, std::move(use)}); }

  void store_outputs() {
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const ValueId id = without_reshapes(graph_, graph_.outputs[i]);
      if (size_of_value(id) == 0) continue;
      if (graph_[id].kind <= Kind::Constant || fusion_.stored[id]) {
        copy({kGraphOutputs, i}, id, 0);
      } else {
        store(id);
      }
    }
  }

  void visit(ValueId id) {
    const Primitive& value = graph_[id];
    if (value.kind == Kind::Loop) return visit_loop(id);
    if (value.kind == Kind::Branch) return visit_branch(id);
    std::vector<Reader> readers = distinct_readers(id);
    if (readers.empty() && !fusion_.stored[id]) return;

    if (!runs_in_kernel(value.kind)) {
      fusion_.stored[id] = true;
      if (value.kind == Kind::Scatter) copy({id, 0}, value.operands[0], value.scope);
      if (value.kind >= Kind::Carried) return;
      for (std::size_t i = value.kind == Kind::Scatter; i < value.operands.size(); ++i) {
        store(value.operands[i]);
      }
      return;
    }
    if (fusion_.stored[id] || !should_inline(id, readers)) {
      fusion_.stored[id] = true;
      fusion_.draft_of[id] = new_draft(id, value.scope);
      readers = {{fusion_.draft_of[id], identity_use(value.shape)}};
    }
    for (Reader& reader : readers) inline_into(id, reader);
  }

  static bool runs_in_kernel(Kind kind) {
    return (kind >= Kind::Iota && kind <= Kind::Reduce) || kind == Kind::MatMul;
  }

  void visit_loop(ValueId id) {
    const Primitive& loop = graph_[id];
    const std::size_t count = result_count(loop);
    for (std::size_t i = 0; i < count; ++i) {
      const ValueId carried = loop.operands[i];
      if (!fusion_.live[carried]) continue;
      copy({id, i}, graph_[carried].operands[0], loop.scope);
      const ValueId next = without_reshapes(graph_, loop.operands[count + i]);
      if (next == carried) continue;
      // All carried values change at once, so one that is read needs a copy to be read from.
      if (graph_[next].scope == loop.index && graph_[next].kind != Kind::Carried) {
        store(next);
      } else {
        copy({id, count + i}, next, loop.index);
      }
    }
  }

  void visit_branch(ValueId id) {
    const Primitive& branch = graph_[id];
    const std::size_t count = result_count(branch);
    store(branch.operands[0]);
    for (std::size_t i = 1; i <= count; ++i) {
      if (!fusion_.live[id + static_cast<ValueId>(i)]) continue;
      copy({id, i}, branch.operands[i], branch.index);
      copy({id, count + i}, branch.operands[count + i], branch.index + 1);
    }
  }

  std::vector<Reader> distinct_readers(ValueId id) {
    std::vector<Reader> all = std::move(readers_[id]);
    std::stable_sort(all.begin(), all.end(),
                     [](const Reader& a, const Reader& b) { return a.draft < b.draft; });
    std::vector<Reader> distinct;
    for (Reader& reader : all) {
      reader.use.extend_to(fusion_.drafts[reader.draft].domain.size());
      auto same = distinct.rbegin();
      while (same != distinct.rend() && same->draft == reader.draft &&
             !same->use.reads_same_elements(reader.use)) {
        ++same;
      }
      if (same == distinct.rend() || same->draft != reader.draft) {
        distinct.push_back(std::move(reader));
      } else {
        same->use.along_row |= reader.use.along_row;
      }
    }
    return distinct;
  }

  bool should_inline(ValueId id, const std::vector<Reader>& readers) {
    const Primitive& value = graph_[id];
    const auto all = [&](const auto& holds) {
      return std::all_of(readers.begin(), readers.end(), holds);
    };
    if (value.kind == Kind::Iota) return true;
    if (value.kind == Kind::View) {
      return all([&](const Reader& reader) {
        return use_through_view(fusion_.drafts[reader.draft].domain, reader.use, value).has_value();
      });
    }
    if (!all([&](const Reader& reader) { return may_join(id, reader); })) return false;
    if (value.kind == Kind::MatMul) return readers.size() == 1 && is_epilogue(id, readers[0]);
    if (readers.size() == 1) adopt_row(id, readers[0]);
    if (value.kind == Kind::Reduce) return readers.size() == 1 && fits_row(id, readers[0]);

    std::int64_t evaluations = 0;
    for (const Reader& reader : readers) evaluations += evaluations_of(reader);
    if (evaluations <= size_of_value(id)) return true;
    if ((readers.size() == 1 || is_stencil(value, readers)) && is_part_of_a_load(value))
      return true;
    return is_worth_recomputing(id, readers) && flags_.enabled("recompute");
  }

  bool may_join(ValueId id, const Reader& reader) const {
    const Primitive& value = graph_[id];
    const Draft& draft = fusion_.drafts[reader.draft];
    if (value.scope != draft.scope) return false;
    if (id == draft.root) return true;
    if (value.group != graph_[draft.root].group || draft.size >= kMaxKernelSize) return false;
    // A tree of concatenations would test every leaf's bounds at every point.
    if (value.kind == Kind::Pad && !reader.use.bounds.empty()) return false;
    if (value.kind == Kind::Pad &&
        !use_through_pad(draft.domain, reader.use, value, graph_[value.operands[0]].shape)) {
      return false;
    }
    return value.group != 0 || flags_.enabled("fuse");
  }

  bool is_epilogue(ValueId id, const Reader& reader) const {
    const Draft& draft = fusion_.drafts[reader.draft];
    return draft.product < 0 && draft.row_length == 1 && reader.use.bounds.empty() &&
           element_count(draft.domain) == size_of_value(id) &&
           reader.use.position == row_major(draft.domain);
  }

  // A reduction that is broadcast back over as many points as it reduced makes those its row.
  void adopt_row(ValueId id, const Reader& reader) {
    Draft& draft = fusion_.drafts[reader.draft];
    const std::int64_t length = reduced_length_[id];
    if (length == 0 || !may_revisit_rows(size_of_value(id), length) || draft.row_length > 1 ||
        draft.product >= 0 || !reader.use.bounds.empty()) {
      return;
    }
    std::vector<bool> repeats(draft.domain.size(), false);
    std::int64_t points = 1;
    for (std::size_t axis = 0; axis < draft.domain.size(); ++axis) {
      repeats[axis] = draft.domain[axis] > 1 && reader.use.position.strides[axis] == 0;
      if (repeats[axis]) points *= draft.domain[axis];
    }
    if (points != length) return;
    draft.row_axes = std::move(repeats);
    draft.row_length = length;
  }

  bool fits_row(ValueId id, const Reader& reader) const {
    const Draft& draft = fusion_.drafts[reader.draft];
    if (draft.product >= 0 || !reader.use.bounds.empty()) return false;
    if (evaluations_of(reader) > size_of_value(id)) return false;
    if (draft.row_length == 1) return true;
    return draft.row_length == reduced_length_[id] && !varies_along_row(reader) &&
           (!reader.use.along_row || may_revisit_rows(size_of_value(id), draft.row_length));
  }

  bool varies_along_row(const Reader& reader) const {
    const Draft& draft = fusion_.drafts[reader.draft];
    for (std::size_t axis = 0; axis < draft.domain.size(); ++axis) {
      if (draft.row_axes[axis] && reader.use.position.strides[axis] != 0) return true;
    }
    return false;
  }

  std::int64_t evaluations_of(const Reader& reader) const {
    const Draft& draft = fusion_.drafts[reader.draft];
    std::int64_t points = element_count(draft.domain);
    if (!varies_along_row(reader)) points /= draft.row_length;
    // A piece of a concatenation counts only where it lies.
    for (const Bound& bound : reader.use.bounds) {
      const Interval range = range_of(bound.coordinate, draft.domain);
      const std::int64_t span = range.highest - range.lowest + 1;
      if (span > bound.extent && points % span == 0) points = points / span * bound.extent;
    }
    return points;
  }

  bool is_stencil(const Primitive& value, const std::vector<Reader>& readers) const {
    return costs_.masks_are_free && value.kind == Kind::Pad && readers.size() <= kMaxStencil &&
           readers.front().draft == readers.back().draft;
  }

  // Masking or widening as each element is read costs less than a padded or a wider copy.
  bool is_part_of_a_load(const Primitive& value) const {
    if (value.kind == Kind::Pad) return uniform_constant(graph_, value.operands[1]) != nullptr;
    return value.kind == Kind::Map && value.op == ScalarOp::Cast && value.dtype == DType::F32 &&
           is_half(graph_[value.operands[0]].dtype);
  }

  // Cheap to compute, and no dearer to read the operands of than the value itself.
  bool is_worth_recomputing(ValueId id, const std::vector<Reader>& readers) const {
    const Primitive& value = graph_[id];
    if (value.kind != Kind::Map || readers.size() > kMaxRecomputations) return false;
    const std::int64_t size = size_of_value(id);
    if (size == 1) return !is_expensive(value.op);
    const bool is_broadcast =
        std::any_of(readers.begin(), readers.end(), [&](const Reader& reader) {
          return evaluations_of(reader) > std::max(size, kSmallKernelPoints);
        });
    if (is_broadcast || is_expensive(value.op)) return false;
    std::size_t bytes = 0;
    for (auto operand = value.operands.begin(); operand != value.operands.end(); ++operand) {
      const bool repeated = std::find(value.operands.begin(), operand, *operand) != operand;
      if (!repeated && size_of_value(matrix_source(graph_, *operand)) >= size) {
        bytes += size_of(graph_[*operand].dtype);
      }
    }
    return bytes <= size_of(value.dtype);
  }

  void inline_into(ValueId id, Reader& reader) {
    const Primitive& value = graph_[id];
    Draft& draft = fusion_.drafts[reader.draft];
    Use& use = reader.use;
    if (value.kind != Kind::View) ++draft.size;
    switch (value.kind) {
      case Kind::Map:
        for (const ValueId operand : value.operands) read(operand, reader.draft, use);
        break;
      case Kind::View:
        read(value.operands[0], reader.draft, use_through_view(draft.domain, use, value).value());
        break;
      case Kind::Pad: {
        const PaddedUse padded =
            use_through_pad(draft.domain, use, value, graph_[value.operands[0]].shape).value();
        if (padded.operand) read(value.operands[0], reader.draft, *padded.operand);
        if (!padded.operand || !padded.inside.empty()) read(value.operands[1], reader.draft, use);
        break;
      }
      case Kind::Take:
        store(value.operands[0]);
        read(value.operands[1], reader.draft, use);
        break;
      case Kind::Reduce:
        if (draft.row_length == 1) append_row(draft, id);
        use.extend_to(draft.domain.size());
        read(value.operands[0], reader.draft,
             use_through_reduce(draft.domain, use, draft.row_axes));
        break;
      case Kind::MatMul:
        draft.product = id;
        store(matrix_source(graph_, value.operands[0]));
        store(is_transposed_invariant(value) ? value.operands[1]
                                             : matrix_source(graph_, value.operands[1]));
        break;
      default:
        break;
    }
  }

  // A right operand that every trip would read across its rows is laid out once, before the loop.
  bool is_transposed_invariant(const Primitive& product) const {
    const Primitive& right = graph_[product.operands[1]];
    return right.kind == Kind::View && right.scope < product.scope && !right.is_constant &&
           right.access.strides.back() > 1 && product.shape.end()[-2] > 2 &&
           size_of_value(product.operands[1]) <= size_of_value(right.operands[0]);
  }

  void append_row(Draft& draft, ValueId reduce) const {
    const Shape& shape = graph_[graph_[reduce].operands[0]].shape;
    for (auto size = shape.end() - graph_[reduce].index; size != shape.end(); ++size) {
      if (*size == 1) continue;
      draft.domain.push_back(*size);
      draft.row_axes.push_back(true);
    }
    draft.row_length = reduced_length_[reduce];
  }

  const PrimitiveGraph& graph_;
  const Flags& flags_;
  Costs costs_;
  Fusion fusion_;
  std::vector<std::vector<Reader>> readers_;
  std::vector<std::int64_t> reduced_length_;
};

}  // namespace

bool is_view_of_memory(const PrimitiveGraph& graph, const Primitive& value) {
  return value.kind == Kind::View && graph[value.operands[0]].kind != Kind::Iota;
}

ValueId matrix_source(const PrimitiveGraph& graph, ValueId operand) {
  if (is_view_of_memory(graph, graph[operand])) operand = graph[operand].operands[0];
  return without_reshapes(graph, operand);
}

Fusion fuse(const PrimitiveGraph& graph, const Flags& flags, Costs costs) {
  return Fuser(graph, flags, costs).run();
}

}  // namespace lockstep::plan
