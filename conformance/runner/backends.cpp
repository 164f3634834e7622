#include "conformance/runner/backends.h"

#include <fmt/core.h>

#include <vector>

#include "executors/cpu/cpu_backend.h"
#include "executors/external/external_backends.h"
#include "program/errors.h"
#include "program/tensor_type.h"
#include "reference/interpreter.h"
#include "reports/text.h"

namespace lockstep::runner {
namespace {

class ReferenceExecutable final : public Executable {
 public:
  explicit ReferenceExecutable(const Program& program) : interpreter_(program) {}

  void run(Context& context) const override { interpreter_.run(context); }

 private:
  reference::Interpreter interpreter_;
};

class ReferenceBackend final : public Backend {
 public:
  std::string name() const override { return kReferenceBackend; }
  std::unique_ptr<Executable> compile(const Program& program, const Flags&) const override {
    return std::make_unique<ReferenceExecutable>(program);
  }
};

std::vector<BackendKind>& registry() {
  static std::vector<BackendKind> kinds = {
      {.name = kReferenceBackend,
       .summary = "The float64 interpreter that the others are judged against",
       .built_in = true,
       .make = [](const BackendSetup&) { return std::make_unique<ReferenceBackend>(); }},
      {.name = "cpu",
       .summary = "The optimizing executor on the host",
       .built_in = true,
       .make = [](const BackendSetup&) { return make_cpu_backend(); }},
      {.name = "cuda",
       .summary = "The optimizing executor as CUDA graphs, on a real or virtual GPU",
       .on_device = true,
       .built_in = true,
       .make = [](const BackendSetup& setup) { return make_cuda_backend(setup.cuda); }},
      {.name = "onnxruntime",
       .summary = "ONNX Runtime, through its Python package",
       .make =
           [](const BackendSetup& setup) {
             return external::make_python_backend("onnxruntime", setup.python);
           }},
      {.name = "python:MODULE",
       .summary = "A Python module or file with the onnx.backend interface",
       .make =
           [](const BackendSetup& setup) {
             return external::make_python_backend(setup.argument, setup.python);
           }},
      {.name = "plugin:FILE.so",
       .summary = "A shared library that implements lockstep_plugin.h",
       .make =
           [](const BackendSetup& setup) { return external::make_plugin_backend(setup.argument); }},
  };
  return kinds;
}

// Up to and including the colon, if there is one.
std::string_view family_of(std::string_view name) {
  const std::size_t colon = name.find(':');
  return colon == std::string_view::npos ? name : name.substr(0, colon + 1);
}

}  // namespace

std::span<const BackendKind> backend_kinds() { return registry(); }

void add_backend_kind(BackendKind kind) { registry().push_back(std::move(kind)); }

const BackendKind& find_backend_kind(const std::string& backend) {
  std::vector<std::string> names;
  for (const BackendKind& kind : registry()) {
    if (family_of(kind.name) == family_of(backend) && !backend.ends_with(':')) return kind;
    names.push_back(kind.name);
  }
  throw InputError(fmt::format("--backend: unknown backend '{}'{}; the backends are {}", backend,
                               suggest_among(backend, names), reports::join(names, ", ")));
}

std::string backend_argument(const std::string& backend) {
  return backend.substr(family_of(backend).size());
}

}  // namespace lockstep::runner
