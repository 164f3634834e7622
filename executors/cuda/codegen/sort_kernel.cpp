
#include "executors/cuda/codegen/kernels.h"
#include "executors/cuda/codegen/scalars.h"

// A merge sort in which every element finds its own place: first among a short run, by counting,
// and then in each merge, by a binary search of the other run.
namespace lockstep::cuda {
namespace {

constexpr std::int64_t kFirstRun = 128;

// Sorted runs: their keys, and where in its row each came from.
struct Runs {
  std::optional<BufferId> keys;
  BufferId order = -1;
};

DType key_type_of(DType dtype) { return size_of(dtype) == 8 ? DType::U64 : DType::U32; }

// Names a function from an element to an unsigned integer that rises in the order wanted.
std::string key_function(ModuleSource& module, DType dtype, bool descending) {
  const DType key = key_type_of(dtype);
  Code body;
  body.line("const {} x = {};", computed_type(dtype), widen(module, dtype, "element"));
  body.line("constexpr {0} top = ({0})1 << {1};", computed_type(key), 8 * size_of(key) - 1);
  if (is_float(dtype)) {
    body.line("{} key = {};", computed_type(key),
              bitcast(module, dtype == DType::F64 ? dtype : DType::F32, key, "x"));
    body.text("key = x != x ? top | (top - 1) : x == 0 ? top : key & top ? ~key : key | top;");
  } else {
    body.line("const {} key = x{};", computed_type(key), is_signed_integer(dtype) ? " ^ top" : "");
  }
  const std::string name =
      fmt::format("{}_key_{}", descending ? "falling" : "rising", name_of(dtype));
  return module.define(
      name, fmt::format("HELPER {} {}({} element) {{\n{}return {}key;\n}}", computed_type(key),
                        name, stored_type(dtype), body.indented(), descending ? "~" : ""));
}

void write_own_place(KernelSource& source, const plan::Sort& sort) {
  source.thread_per_item(source.module().buffer(sort.order).size);
  source.constant("LENGTH", sort.length);
  source.text("const U own = item % LENGTH, start = item - own;");
}

void write_placement(KernelSource& source, const Runs& to, std::string_view origin) {
  if (to.keys) source.line("{}[start + place] = key;", source.writes(*to.keys));
  source.line("{}[start + place] = {};", source.writes(to.order), origin);
}

Launch write_first_runs(ModuleSource& module, const plan::Sort& sort, const Runs& to,
                        std::string_view label) {
  KernelSource source(module, label);
  write_own_place(source, sort);
  source.line(
      R"(
      const U begin = own / {run} * {run}, end = LENGTH - begin < {run} ? LENGTH : begin + {run};
      const auto key = {key_of}({keys}[item]);
      U place = begin;
      #pragma unroll 1
      for (U at = begin; at < end; ++at) {{
        const auto other = {key_of}({keys}[start + at]);
        place += other < key || (other == key && at < own);
      }})",
      fmt::arg("run", kFirstRun), fmt::arg("keys", source.reads(sort.keys)),
      fmt::arg("key_of", key_function(module, module.buffer(sort.keys).dtype, sort.descending)));
  write_placement(source, to, "own");
  return source.finish();
}

// The run's length is an argument, so that all the merges share one kernel.
Launch write_merge(ModuleSource& module, const plan::Sort& sort, std::int64_t run, const Runs& from,
                   const Runs& to, std::string_view label) {
  KernelSource source(module, label);
  write_own_place(source, sort);
  const std::string keys = source.reads(*from.keys);
  source.line(R"(
      const U run = {run}, sibling = (own ^ run) & ~(run - 1);
      const bool is_second = own & run;
      const auto key = {keys}[item];
      U low = sibling, high = sibling + run < LENGTH ? sibling + run : LENGTH;
      while (low < high) {{
        const U middle = low + (high - low) / 2;
        const auto other = {keys}[start + middle];
        if (other < key || (other == key && is_second)) low = middle + 1; else high = middle;
      }}
      const U place = (own & ~run) + low - sibling;)",
              fmt::arg("run", source.integer(run)), fmt::arg("keys", keys));
  write_placement(source, to, source.reads(from.order) + "[item]");
  return source.finish();
}

}  // namespace

Launches write_sort(ModuleSource& module, const plan::Sort& sort, std::string_view label) {
  if (sort.length <= kFirstRun) return {write_first_runs(module, sort, {{}, sort.order}, label)};

  const std::int64_t size = module.buffer(sort.order).size;
  const DType key = key_type_of(module.buffer(sort.keys).dtype);
  Runs current{module.add_workspace(key, size), sort.order};
  Runs other{module.add_workspace(key, size), module.add_workspace(DType::I64, size)};
  // Each merge changes sides, and the last must end in the step's own buffer.
  for (std::int64_t run = kFirstRun; run < sort.length; run *= 2) std::swap(current, other);

  Launches launches = {write_first_runs(module, sort, current, label)};
  for (std::int64_t run = kFirstRun; run < sort.length; run *= 2) {
    launches.push_back(write_merge(module, sort, run, current, other, label));
    std::swap(current, other);
  }
  return launches;
}

}  // namespace lockstep::cuda
