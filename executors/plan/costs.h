#pragma once

namespace lockstep::plan {

// Where engines differ in which of two plans is faster. Every engine can run either.
struct Costs {
  // Testing a load's bounds costs nothing beside the load, so a stencil needs no padded copy.
  bool masks_are_free = false;
};

}  // namespace lockstep::plan
