#pragma once

#include <cuda.h>

namespace lockstep::virtual_gpu {

// The limits of a real device of that SM. Features that are not modelled read as 0.
int device_attribute(CUdevice_attribute attribute, int sm);

}  // namespace lockstep::virtual_gpu
