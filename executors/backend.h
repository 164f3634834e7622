#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "executors/flags.h"
#include "program/context.h"
#include "program/program.h"

namespace lockstep {

enum class Explanation { Summary, Dot, Source, Ptx };

class Executable {
 public:
  virtual ~Executable() = default;

  // Reads the context's inputs and sets its outputs, routes and notices. Several threads may
  // call this, each with its own context. Throws one of program/errors.h.
  virtual void run(Context& context) const = 0;

  // What a run with these inputs would do, without running it.
  virtual std::string explain(const Context& context, Explanation kind) const;

  // A digest of what the program-level flags (all but the `cuda_only` ones, `graph` and `async`)
  // made of the program for these inputs. Two executables of one program, backend and device,
  // with equal digests and equal values of the remaining flags, do exactly the same work.
  virtual std::optional<std::string> plan_digest(const Context&) const { return std::nullopt; }
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  // The flags that mean something to this backend, for Flags' constructor.
  virtual std::span<const FlagSpec> flag_specs() const { return flag_registry(); }
  // The executable keeps what it needs of the program, the flags and the backend.
  virtual std::unique_ptr<Executable> compile(const Program& program, const Flags& flags) const = 0;
};

}  // namespace lockstep
