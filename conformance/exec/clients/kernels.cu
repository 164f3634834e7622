// Needs no headers, so NVRTC and nvcc both take it as it is.

#ifdef __CUDACC_RTC__
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);
#endif

extern "C" __global__ void fill(float* values, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] = 32.0f * i;
}

extern "C" __global__ void halve(float* values, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] *= 0.5f;
}

// Asks for another trip until values[1] is down to 1.
extern "C" __global__ void decide(const float* values, unsigned long long handle) {
  cudaGraphSetConditional(handle, values[1] > 1.0f);
}
