#include "executors/flags.h"

namespace lockstep {
namespace {

FlagSpec boolean(std::string name, bool on, std::string summary) {
  const std::string usual = on ? "true" : "false";
  return {.name = std::move(name),
          .default_value = usual,
          .summary = std::move(summary),
          .values = {usual, on ? "false" : "true"}};
}

FlagSpec valued(std::string name, FlagKind kind, const std::vector<std::string>& values,
                std::string summary) {
  return {.name = std::move(name),
          .kind = kind,
          .default_value = values.front(),
          .summary = std::move(summary),
          .values = values};
}

FlagSpec with(FlagSpec spec, std::string FlagSpec::*field, std::string value) {
  spec.*field = std::move(value);
  return spec;
}

FlagSpec compiler_pass(std::string name, std::string summary) {
  return with(boolean(std::move(name), true, std::move(summary)), &FlagSpec::implied_by,
              "compiler");
}

FlagSpec cuda_only(FlagSpec spec) {
  spec.cuda_only = true;
  return spec;
}

}  // namespace

std::span<const FlagSpec> flag_registry() {
  static const std::vector<FlagSpec> registry = {
      boolean("graph", true, "Launch as a CUDA graph, not kernel by kernel."),
      cuda_only(boolean("device_loops", true, "Use conditional nodes where the policy allows.")),
      cuda_only(valued("device_loops_min_sm", FlagKind::Integer, {"90", "75"},
                       "The lowest SM that runs loops and branches on the device.")),
      boolean("async", true, "Overlap independent work; when false, wait after every step."),
      with(boolean("compiler", true, "Implies decompose, fuse and recompute unless they are set."),
           &FlagSpec::kill_switch, "LOCKSTEP_COMPILER"),
      compiler_pass("decompose",
                    "Break composite operators into primitives in place of their stock kernels."),
      compiler_pass("fuse", "Merge primitives into one kernel."),
      compiler_pass("recompute",
                    "Compute a cheap value again in each consumer in place of storing it."),
      boolean("fallback_data_dependent_ops", false,
              "Send operators whose shape depends on data to cpu."),
      valued("partitioner", FlagKind::Choice, {"adjacency", "global"},
             "Group device nodes by runs in program order, or into the largest acyclic groups."),
      valued("min_block_size", FlagKind::Integer, {"1", "3"},
             "Device partitions with fewer nodes go to cpu."),
      valued("host_ops", FlagKind::OperatorList, {"none", "Add"},
             "Operators forced to cpu, separated by commas."),
      with(boolean("require_full_compilation", false, "Any fallback to cpu is an error."),
           &FlagSpec::conflicts_with, "fallback_data_dependent_ops"),
      cuda_only(boolean("tf32", false, "Let f32 matrix products round their operands to TF32.")),
      cuda_only(boolean("cublas", false, "Send large matrix products to cuBLAS on a real GPU.")),
      cuda_only(boolean("resident_loops", false,
                        "Compile a device loop whose state fits one block into one kernel.")),
  };
  return registry;
}

}  // namespace lockstep
