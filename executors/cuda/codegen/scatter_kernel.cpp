#include "executors/cuda/codegen/kernels.h"
#include "executors/cuda/codegen/scalars.h"

namespace lockstep::cuda {
namespace {

using plan::ScalarOp;

// Combines `update` into `*place`, atomically.
void write_atomic_update(KernelSource& source, ScalarOp op, DType dtype) {
  ModuleSource& module = source.module();
  const DType word = size_of(dtype) == 8 ? DType::U64 : DType::U32;
  // The f32 atomicAdd flushes subnormals, which a plain sum keeps.
  if (op == ScalarOp::Add && dtype != DType::F32) {
    return source.line("atomicAdd(({0}*)place, ({0})update);",
                       computed_type(is_float(dtype) ? dtype : word));
  }
  if (op != ScalarOp::Mul && is_integer(dtype)) {
    return source.line("atomic{}(place, update);", op == ScalarOp::Max ? "Max" : "Min");
  }
  if (op == ScalarOp::Add) {
    source.text("if (fabsf(update) >= 0x1p-100f) {\natomicAdd(place, update);\nreturn;\n}");
  }
  source.line(R"(
      for ({word} seen = *(volatile {word}*)place;;) {{
        const {type} old = {from_word}, next = {combined};
        const {word} found = atomicCAS(({word}*)place, seen, {to_word});
        if (found == seen) break;
        seen = found;
      }})",
              fmt::arg("word", computed_type(word)), fmt::arg("type", computed_type(dtype)),
              fmt::arg("from_word", bitcast(module, word, dtype, "seen")),
              fmt::arg("combined", cuda::apply(module, op, dtype, "old", "update")),
              fmt::arg("to_word", bitcast(module, dtype, word, "next")));
}

Launch write_updates(ModuleSource& module, const plan::Scatter& scatter, std::string_view label) {
  const DType dtype = module.buffer(scatter.target).dtype;
  KernelSource source(module, label);
  const std::int64_t count = module.buffer(scatter.updates).size;
  const std::int64_t run = count / module.buffer(scatter.positions).size;
  source.thread_per_item(count);
  source.line("const u64 position = {}[item / {}];", source.reads(scatter.positions), run);
  source.line("if (position > {}) return;", module.buffer(scatter.target).size - run);
  source.line("{}* place = {} + position + item % {};", stored_type(dtype),
              source.writes(scatter.target), run);
  const std::string update = source.reads(scatter.updates) + "[item]";
  if (scatter.combine) {
    source.line("const {} update = {};", computed_type(dtype),
                widen(module, module.buffer(scatter.updates).dtype, update));
    write_atomic_update(source, *scatter.combine, dtype);
  } else {
    // Replacements may collide, and volatile stores are allowed to.
    source.line("*(volatile {}*)place = {};", stored_type(dtype), update);
  }
  return source.finish();
}

}  // namespace

Launches write_scatter(ModuleSource& module, const plan::Scatter& scatter, std::string_view label) {
  const DType dtype = module.buffer(scatter.target).dtype;
  if (!scatter.combine || size_of(dtype) >= 4) return {write_updates(module, scatter, label)};
  // Atomics work on whole words, and f16 and bf16 accumulate in f32.
  plan::Scatter wide = scatter;
  wide.target = module.add_workspace(is_half(dtype) ? DType::F32 : DType::I32,
                                     module.buffer(scatter.target).size);
  return {write_map(module, copy_kernel(module, scatter.target, wide.target), label),
          write_updates(module, wide, label),
          write_map(module, copy_kernel(module, wide.target, scatter.target), label)};
}

}  // namespace lockstep::cuda
