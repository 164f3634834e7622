#pragma once

// The work that streams queue and graph nodes hold. An operation is checked when it is made, and
// never changes afterwards.

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "conformance/virtual_gpu/object.h"
#include "conformance/virtual_gpu/ptx/machine.h"

namespace lockstep::virtual_gpu {

using ptx::Address;

inline constexpr std::size_t kDefaultSharedBytes = std::size_t{48} * 1024;

struct Function final : Object, std::enable_shared_from_this<Function> {
  using Handle = CUfunction;
  static constexpr auto kNoun = "function";
  static constexpr CUresult kInvalid = CUDA_ERROR_INVALID_HANDLE;
  using Object::Object;

  std::string name;
  CUmodule owner = nullptr;
  // Both are null once the module is unloaded.
  const ptx::LoadedModule* module = nullptr;
  const ptx::Kernel* kernel = nullptr;
  std::size_t max_dynamic_shared_bytes = 0;
};

struct KernelLaunch {
  std::shared_ptr<const Function> function;
  ptx::Dim3 grid;
  ptx::Dim3 block;
  std::size_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;
};

enum class Place { kDevice, kPinned, kPageable };

// One side of a copy, or the target of a fill.
struct Operand {
  Address address = 0;
  Place place = Place::kDevice;
  CUcontext context = nullptr;
  std::size_t row_pitch = 0;
  std::size_t slice_pitch = 0;
};

struct Extent {
  std::size_t row_bytes = 0;
  std::size_t rows = 1;
  std::size_t slices = 1;

  std::size_t bytes() const { return row_bytes * rows * slices; }
  bool is_linear() const { return rows == 1 && slices == 1; }
  bool operator==(const Extent&) const = default;
};

struct Copy {
  Operand to;
  Operand from;
  Extent extent;
  // Holds a pageable source that a stream took at the time of the call.
  std::shared_ptr<const std::vector<std::byte>> staging;
};

struct Fill {
  Operand to;
  Extent extent;
  std::uint32_t value = 0;
  std::size_t element_bytes = 1;
};

struct HostCall {
  std::function<void()> function;
};

// The start or end of a stream-ordered allocation, which counts as writing all of it.
struct Lifetime {
  bool begins = false;
  Address address = 0;
  std::size_t size = 0;
  std::function<void()> effect;
};

struct EventUse {
  bool records = false;
  CUevent event = nullptr;
};

struct Snapshot;
struct GraphLaunch {
  std::shared_ptr<const Snapshot> snapshot;
};

struct Nothing {};

using Operation =
    std::variant<Nothing, KernelLaunch, Copy, Fill, HostCall, Lifetime, EventUse, GraphLaunch>;
using OperationPtr = std::shared_ptr<const Operation>;

}  // namespace lockstep::virtual_gpu
