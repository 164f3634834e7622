#include "conformance/virtual_gpu/ptx/lanes.h"

namespace lockstep::ptx {
namespace {

template <class T>
void blend(T* target, const T* source, LaneMask mask) {
#pragma omp simd
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const T taken = (mask & kLaneBit[lane]) != 0 ? ~T{0} : T{0};
    target[lane] = (source[lane] & taken) | (target[lane] & ~taken);
  }
}

}  // namespace

U64 read_lane(const void* source, Storage storage, int lane) {
  if (storage == Storage::kPredicate) return (*static_cast<const LaneMask*>(source) >> lane) & 1;
  if (storage == Storage::k32) return static_cast<const U32*>(source)[lane];
  return static_cast<const U64*>(source)[lane];
}

void write_lane(void* target, Storage storage, int lane, U64 value) {
  if (storage == Storage::kPredicate) {
    const LaneMask bits = value != 0 ? kAllLanes : 0;
    copy_lanes(target, &bits, storage, kLaneBit[lane]);
  } else if (storage == Storage::k32) {
    static_cast<U32*>(target)[lane] = static_cast<U32>(value);
  } else {
    static_cast<U64*>(target)[lane] = value;
  }
}

void copy_lanes(void* target, const void* source, Storage storage, LaneMask mask) {
  if (storage == Storage::kPredicate) {
    auto& bits = *static_cast<LaneMask*>(target);
    bits = (*static_cast<const LaneMask*>(source) & mask) | (bits & ~mask);
  } else if (storage == Storage::k32) {
    tuned<blend<U32>>()(static_cast<U32*>(target), static_cast<const U32*>(source), mask);
  } else {
    tuned<blend<U64>>()(static_cast<U64*>(target), static_cast<const U64*>(source), mask);
  }
}

}  // namespace lockstep::ptx
