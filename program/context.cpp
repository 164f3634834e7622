#include "program/context.h"

#include <fmt/core.h>

#include <algorithm>

#include "program/errors.h"
#include "program/place.h"
#include "program/tensor_type.h"

namespace lockstep {
namespace {

void require_unbound(const Context& context, const std::string& name) {
  if (context.inputs.contains(name) || context.device_inputs.contains(name)) {
    throw InputError(fmt::format("input '{}' is bound twice", name));
  }
}

template <typename Map>
void require_known(const Map& bound, const std::vector<std::string>& known, std::string_view role) {
  for (const auto& [name, value] : bound) {
    if (std::find(known.begin(), known.end(), name) == known.end()) {
      throw InputError(fmt::format("unknown {} '{}'{}", role, name, suggest_among(name, known)));
    }
  }
}

void check_inputs(const Program& program, const Context& context) {
  const std::vector<std::string>& names = program.graph.inputs;
  const auto require_all_known = [&] {
    require_known(context.inputs, names, "input");
    require_known(context.device_inputs, names, "input");
  };
  SymbolSizes sizes;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const auto host = context.inputs.find(names[i]);
    const auto device = context.device_inputs.find(names[i]);
    if (host != context.inputs.end() && device != context.device_inputs.end()) {
      require_unbound(context, names[i]);
    } else if (host != context.inputs.end() && host->second.defined()) {
      sizes.match(names[i], program.input_types[i], host->second.dtype(), host->second.shape());
    } else if (device != context.device_inputs.end()) {
      sizes.match(names[i], program.input_types[i], device->second.dtype, device->second.shape);
    } else {
      require_all_known();  // A misspelling is the likelier cause.
      throw InputError(fmt::format("input '{}' is missing: bind a tensor of type {}", names[i],
                                   format_tensor_type(program.input_types[i])));
    }
  }
  if (context.inputs.size() + context.device_inputs.size() != names.size()) require_all_known();
}

}  // namespace

void Context::bind(const std::string& name, Tensor tensor) {
  require_unbound(*this, name);
  inputs.emplace(name, std::move(tensor));
}

void Context::bind(const std::string& name, DeviceTensor tensor) {
  require_unbound(*this, name);
  device_inputs.emplace(name, std::move(tensor));
}

void Context::bind_output(const std::string& name, DeviceTensor tensor) {
  if (!device_outputs.emplace(name, std::move(tensor)).second) {
    throw InputError(fmt::format("output '{}' is bound twice", name));
  }
}

const Tensor& Context::output(std::string_view name) const {
  if (const auto found = outputs.find(name); found != outputs.end()) return found->second;
  std::vector<std::string_view> known;
  for (const auto& entry : outputs) known.push_back(entry.first);
  throw InputError(fmt::format("no output is named '{}'{}", name, suggestion(name, known)));
}

void check_bindings(const Program& program, const Context& context) {
  at_place(program.source.empty() ? std::string_view("program") : program.source, [&] {
    check_inputs(program, context);
    require_known(context.device_outputs, program.graph.outputs, "output");
  });
}

}  // namespace lockstep
