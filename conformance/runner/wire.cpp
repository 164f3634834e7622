#include "conformance/runner/wire.h"

#include <cereal/archives/binary.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/set.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>

namespace cereal {

using Out = BinaryOutputArchive;
using In = BinaryInputArchive;

void save(Out& out, const lockstep::Tensor& tensor) {
  out(tensor.dtype(), tensor.shape(), binary_data(tensor.bytes(), tensor.byte_size()));
}

void load(In& in, lockstep::Tensor& tensor) {
  lockstep::DType dtype{};
  lockstep::Shape shape;
  in(dtype, shape);
  if (dtype > lockstep::kAllDTypes.back()) throw Exception("unknown element type");
  tensor = lockstep::Tensor::uninitialized(dtype, std::move(shape));
  in(binary_data(tensor.bytes(), tensor.byte_size()));
}

void save(Out& out, const std::shared_ptr<const lockstep::Graph>& graph);
void load(In& in, std::shared_ptr<const lockstep::Graph>& graph);

// Binding every member makes a member that is added later a compile error here, and not a loss.
#define LOCKSTEP_SEND_WHOLE(Type, ...)            \
  template <typename Archive>                     \
  void serialize(Archive& archive, Type& whole) { \
    auto& [__VA_ARGS__] = whole;                  \
    archive(__VA_ARGS__);                         \
  }

LOCKSTEP_SEND_WHOLE(lockstep::Dimension, size, symbol)
LOCKSTEP_SEND_WHOLE(lockstep::TensorType, dtype, dimensions)
LOCKSTEP_SEND_WHOLE(lockstep::reports::Cell, backend, device, flags, fault, defect)
LOCKSTEP_SEND_WHOLE(lockstep::reports::GraphNode, op, name, depth, sources)
LOCKSTEP_SEND_WHOLE(lockstep::reports::CaseInfo, name, path, doc, operators, types, graph)
LOCKSTEP_SEND_WHOLE(lockstep::reports::ErrorPicture, histogram, shape, map)
LOCKSTEP_SEND_WHOLE(lockstep::reports::Mismatch, run, output, index, expected, actual, wrong_count,
                    element_count, spreads, ulps, picture)
LOCKSTEP_SEND_WHOLE(lockstep::reports::FaultRecord, fired, eligible, struck, failing)
LOCKSTEP_SEND_WHOLE(lockstep::reports::Result, case_name, cell, effective_flags, verdict, routes,
                    message, repro, mismatches, notices, unread_flags, counters, fault,
                    defect_fired, judged_as_tf32, flaky, seconds, bundle, known, same_as, cells,
                    stands_for)
LOCKSTEP_SEND_WHOLE(lockstep::runner::BadCase, message)
LOCKSTEP_SEND_WHOLE(lockstep::runner::Workload, program, runs)
LOCKSTEP_SEND_WHOLE(lockstep::runner::Request, cell, job, explanation, at_call, recover, rebind,
                    most_trips, kernel_cache)
LOCKSTEP_SEND_WHOLE(lockstep::runner::Execution, stop, error, recovered_from, outputs,
                    rebound_outputs, routes, notices, misconduct, flags_read, sm, counters,
                    call_digest, fault_fired, eligible_calls, defect_fired, cache_entries,
                    process_is_spent, text, flag_specs)

// validate() fills in the rest of a program.
template <typename Archive>
void serialize(Archive& archive, lockstep::Node& node) {
  archive(node.op, node.inputs, node.outputs, node.attributes, node.place, node.name);
}

template <typename Archive>
void serialize(Archive& archive, lockstep::Graph& graph) {
  archive(graph.inputs, graph.constants, graph.nodes, graph.outputs);
}

template <typename Archive>
void serialize(Archive& archive, lockstep::Program& program) {
  archive(program.opset, program.source, program.input_types, program.graph);
  if constexpr (Archive::is_loading::value) lockstep::validate(program);
}

template <typename Archive>
void serialize(Archive& archive, lockstep::Run& run) {
  archive(run.inputs, run.fed_back);
}

template <typename Archive>
void serialize(Archive& archive, lockstep::FlagSpec& spec) {
  archive(spec.name, spec.kind, spec.default_value, spec.summary, spec.values, spec.implied_by,
          spec.conflicts_with, spec.kill_switch, spec.cuda_only);
}

template <typename Archive>
void serialize(Archive& archive, lockstep::faults::Counters& counters) {
  static_assert(std::is_trivially_copyable_v<lockstep::faults::Counters>);
  archive(binary_data(&counters, sizeof counters));
}

void save(Out& out, const std::shared_ptr<const lockstep::Graph>& graph) { out(*graph); }

void load(In& in, std::shared_ptr<const lockstep::Graph>& graph) {
  auto loaded = std::make_shared<lockstep::Graph>();
  in(*loaded);
  graph = std::move(loaded);
}

}  // namespace cereal

namespace lockstep::runner {
namespace {

// Reads a large message in place.
class ViewBuffer : public std::streambuf {
 public:
  explicit ViewBuffer(std::string_view bytes) {
    char* start = const_cast<char*>(bytes.data());
    setg(start, start, start + bytes.size());
  }
};

}  // namespace

template <typename Message>
std::string encode(const Message& message) {
  std::ostringstream out;
  cereal::Out archive(out);
  archive(message);
  return std::move(out).str();
}

template <typename Message>
Message decode(std::string_view bytes) {
  ViewBuffer buffer(bytes);
  std::istream in(&buffer);
  cereal::In archive(in);
  Message message;
  archive(message);
  return message;
}

template std::string encode(const Workload&);
template std::string encode(const Request&);
template std::string encode(const Execution&);
template std::string encode(const CaseNews&);
template Workload decode(std::string_view);
template Request decode(std::string_view);
template Execution decode(std::string_view);
template CaseNews decode(std::string_view);

}  // namespace lockstep::runner
