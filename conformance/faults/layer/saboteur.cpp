#include "conformance/faults/layer/saboteur.h"

#include <regex.h>

#include <utility>

#include "conformance/virtual_gpu/abi/image.h"

namespace lockstep::faults {
namespace {

constexpr Word kScalarBytes = 8;
constexpr Word kVectorBytes = 16;

std::optional<CUresult> skipped_if(bool condition) {
  return condition ? std::optional(CUDA_SUCCESS) : std::nullopt;
}

bool replace_matches(std::string& text, const char* pattern, std::string_view replacement) {
  regex_t regex;
  regcomp(&regex, pattern, REG_EXTENDED);
  std::string result;
  const char* rest = text.c_str();
  for (regmatch_t match[2]; regexec(&regex, rest, 2, match, 0) == 0; rest += match[1].rm_eo) {
    result.append(rest, match[1].rm_so).append(replacement);
  }
  regfree(&regex);
  if (rest == text.c_str()) return false;
  text = result + rest;
  return true;
}

}  // namespace

Saboteur::Saboteur(const WrappedDriver& driver, std::vector<const Defect*> defects)
    : driver_(driver), defects_(std::move(defects)) {
  for (const Defect* defect : defects_) enabled_ |= defect->mechanism.calls;
}

bool Saboteur::suffers(CallDefect defect) {
  fired_ |= enabled_ & defect;
  return has(defect);
}

bool Saboteur::fired(const Defect& defect) const {
  return (fired_ & defect.mechanism.calls) != 0 || rewrites_fired_.contains(&defect);
}

std::optional<CUresult> Saboteur::intercept(const Call& call) {
  if (defects_.empty()) return std::nullopt;
  const Api api = call.api();
  if (transfer_of(api) == Transfer::kUpload) return upload(call);
  if (transfer_of(api) == Transfer::kDownload) return download(call);
  if (is_instantiation(api)) return instantiate(call);
  switch (api) {
    case Api::kMemsetD8Async:
    case Api::kMemsetD16Async:
    case Api::kMemsetD32Async:
      return skipped_if(call.argument<std::uint8_t>(1) == 0 && suffers(kSkippedMemset));
    case Api::kGraphAddKernelNode:
      return add_kernel_node(call);
    case Api::kGraphLaunch:
      return launch(call);
    case Api::kGraphExecDestroy:
      forget(call.words[0]);
      return std::nullopt;
    case Api::kModuleLoadData:
    case Api::kModuleLoadDataEx:
      return load(call);
    case Api::kGraphExecKernelNodeSetParams:
    case Api::kGraphExecMemcpyNodeSetParams:
    case Api::kGraphExecMemsetNodeSetParams:
    case Api::kGraphExecNodeSetParams:
      return skipped_if(suffers(kStalePointer));
    case Api::kStreamWaitEvent:
      return skipped_if(suffers(kIgnoredWait));
    case Api::kStreamSynchronize:
    case Api::kEventSynchronize:
      return skipped_if(std::exchange(skip_next_wait_, false) && suffers(kEarlySynchronize));
    default:
      return std::nullopt;
  }
}

Saboteur::Outcome Saboteur::upload(Call call) {
  Word& size = call.words[2];
  downloads_since_upload_.clear();
  const bool repeats = !uploads_.insert({call.words[0], size}).second;
  if (repeats && (suffers(kStaleInput) || (size <= kScalarBytes && suffers(kStaleScalar)))) {
    return CUDA_SUCCESS;
  }
  if (size < kVectorBytes || size % kVectorBytes == 0 || !suffers(kShortCopy)) return std::nullopt;
  size -= size % kVectorBytes;
  return driver_.forward(call);
}

Saboteur::Outcome Saboteur::download(const Call& call) {
  const std::array place{call.words[1], call.words[2]};
  const auto [source, size] = place;
  // Scalars are spared, since a host loop that never saw its condition change would never end.
  if (size > kScalarBytes)
    return skipped_if(!downloads_.insert(place).second && suffers(kStaleOutput));
  if (!downloads_since_upload_.insert(place).second && suffers(kHostLoopStops)) {
    driver_.call("cuMemsetD8Async", source, 0, size, stream_of(call));
  }
  return std::nullopt;
}

Saboteur::Outcome Saboteur::add_kernel_node(Call call) {
  Word& dependency_count = call.words[3];
  if (dependency_count < 2 || !suffers(kDroppedEdge)) return std::nullopt;
  --dependency_count;
  return driver_.forward(call);
}

Saboteur::Outcome Saboteur::instantiate(const Call& call) {
  const CUresult result = driver_.forward(call);
  if (result != CUDA_SUCCESS) return result;
  Instance instance;
  driver_.call("cuGraphGetNodes", call.words[1], Word{0}, &instance.node_count);
  std::vector<CUgraphNode> nodes(instance.node_count);
  driver_.call("cuGraphGetNodes", call.words[1], nodes.data(), &instance.node_count);
  for (CUgraphNode node : nodes) {
    auto type = CU_GRAPH_NODE_TYPE_EMPTY;
    driver_.call("cuGraphNodeGetType", node, &type);
    if (type != CU_GRAPH_NODE_TYPE_KERNEL) continue;
    instance.first_kernel = node;
    break;
  }
  for (const auto& [handle, earlier] : instances_) {
    if (earlier.node_count == instance.node_count && earlier.stand_in == nullptr &&
        earlier.launches > 0) {
      instance.stand_in = reinterpret_cast<CUgraphExec>(handle);
    }
  }
  instances_[*call.argument<Word*>(0)] = instance;
  return result;
}

Saboteur::Outcome Saboteur::launch(Call call) {
  const auto found = instances_.find(call.words[0]);
  if (found == instances_.end()) return std::nullopt;
  Instance& instance = found->second;
  ++instance.launches;
  if (instance.launches == 1 && suffers(kWarmUpRun)) driver_.forward(call);
  if (instance.launches == 2) {
    skip_next_wait_ = true;
    if (instance.first_kernel != nullptr && suffers(kWorkLeftOut)) {
      driver_.call("cuGraphNodeSetEnabled", call.words[0], instance.first_kernel, 0);
    }
  }
  if (instance.stand_in != nullptr && suffers(kStaleShape)) {
    call.words[0] = abi::to_word(instance.stand_in);
  }
  return driver_.forward(call);
}

void Saboteur::forget(Word executable) {
  instances_.erase(executable);
  for (auto& [handle, instance] : instances_) {
    if (abi::to_word(instance.stand_in) == executable) instance.stand_in = nullptr;
  }
}

Saboteur::Outcome Saboteur::load(Call call) {
  if (call.words[1] == 0) return std::nullopt;
  const std::string_view image = abi::image_at(call.argument<const void*>(1));
  if (image.find('\0') != std::string_view::npos) return std::nullopt;  // not text
  std::string text(image);
  for (const Defect* defect : defects_) {
    const Mechanism& mechanism = defect->mechanism;
    if (mechanism.ptx_pattern != nullptr &&
        replace_matches(text, mechanism.ptx_pattern, mechanism.ptx_replacement)) {
      rewrites_fired_.insert(defect);
    }
  }
  call.words[1] = abi::to_word(text.c_str());
  return driver_.forward(call);
}

}  // namespace lockstep::faults
