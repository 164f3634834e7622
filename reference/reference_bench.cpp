#include <benchmark/benchmark.h>

#include <cstdlib>

#include "program/case.h"
#include "reference/interpreter.h"

namespace lockstep::reference {
namespace {

void run_case(benchmark::State& state, const CaseSource& source) {
  const Case test_case = load_case(source);
  const Interpreter interpreter(test_case.program);
  for ([[maybe_unused]] auto iteration : state) {
    Context context(test_case.runs[0].inputs);
    interpreter.run(context);
    benchmark::DoNotOptimize(context.outputs);
  }
}

// One benchmark for each case under $LOCKSTEP_BENCH_CASES, which reference/speed.py sets.
[[maybe_unused]] const bool kRegistered = [] {
  const char* const folder = std::getenv("LOCKSTEP_BENCH_CASES");
  if (folder == nullptr) return false;
  retain_freed_memory();  // as the command line does
  for (const CaseSource& source : find_cases(folder)) {
    benchmark::RegisterBenchmark(source.name.c_str(), run_case, source)
        ->Unit(benchmark::kMillisecond);
  }
  return true;
}();

}  // namespace
}  // namespace lockstep::reference
