// Copies and memsets. They wait for as little as the driver's documentation of synchronization
// behaviour allows.

#include "conformance/virtual_gpu/api/entry.h"

namespace lockstep::virtual_gpu {
namespace {

using abi::to_word;
using Side = Allocator::Side;

// From the first byte of the first row to the last byte of the last.
std::size_t span_of(const Extent& extent, std::size_t row_pitch, std::size_t slice_pitch) {
  require(extent.rows * extent.slices == 1 || row_pitch >= extent.row_bytes,
          "the pitch is less than the width");
  require(extent.slices == 1 || slice_pitch >= row_pitch * extent.rows,
          "the slice height is less than the height");
  const auto span = static_cast<__uint128_t>(extent.slices - 1) * slice_pitch +
                    static_cast<__uint128_t>(extent.rows - 1) * row_pitch + extent.row_bytes;
  require(span >> 48 == 0, "the range is too large");
  return static_cast<std::size_t>(span);
}

Operand locate(Address address, Side side, const Extent& extent, std::size_t row_pitch = 0,
               std::size_t slice_pitch = 0) {
  if (extent.bytes() == 0) return {};
  Operand operand = gpu().allocator.locate(address, span_of(extent, row_pitch, slice_pitch), side);
  operand.row_pitch = row_pitch;
  operand.slice_pitch = slice_pitch;
  return operand;
}

// The source or destination fields of a CUDA_MEMCPY3D.
struct Endpoint {
  CUmemorytype type;
  const void* host;
  CUdeviceptr device;
  std::size_t x, y, z;
  std::size_t pitch;
  std::size_t height;
};

Operand locate(const Endpoint& end, const Extent& extent) {
  require(end.type != CU_MEMORYTYPE_ARRAY, "CUDA arrays are not modelled",
          CUDA_ERROR_NOT_SUPPORTED);
  const bool is_host = end.type == CU_MEMORYTYPE_HOST;
  require(is_host || end.type == CU_MEMORYTYPE_DEVICE || end.type == CU_MEMORYTYPE_UNIFIED,
          "a memory type is unknown");
  const Side side = is_host                            ? Side::kHost
                    : end.type == CU_MEMORYTYPE_DEVICE ? Side::kDevice
                                                       : Side::kEither;
  const Address base = is_host ? to_word(end.host) : end.device;
  return locate(base + (end.z * end.height + end.y) * end.pitch + end.x, side, extent, end.pitch,
                end.pitch * end.height);
}

Copy make_copy(const CUDA_MEMCPY2D& p) {
  const Extent extent{p.WidthInBytes, p.Height};
  return {locate({p.dstMemoryType, p.dstHost, p.dstDevice, p.dstXInBytes, p.dstY, 0, p.dstPitch, 0},
                 extent),
          locate({p.srcMemoryType, p.srcHost, p.srcDevice, p.srcXInBytes, p.srcY, 0, p.srcPitch, 0},
                 extent),
          extent};
}
using virtual_gpu::make_copy;

void stage(Copy& copy) {
  const auto* source = reinterpret_cast<const std::byte*>(copy.from.address);
  copy.staging = std::make_shared<const std::vector<std::byte>>(
      source, source + span_of(copy.extent, copy.from.row_pitch, copy.from.slice_pitch));
  copy.from.address = to_word(copy.staging->data());
}

// A pageable source is read during the call, but reaches the device later, even for a call without
// "Async" in its name. A pageable destination is complete when the call returns.
void submit(Copy copy, CUstream handle, bool is_async) {
  gpu().current_context();
  Stream& stream = gpu().stream(handle);
  if (copy.extent.bytes() == 0) return;
  if (is_async && stream.capture) return gpu().submit(stream, std::move(copy));
  if (!is_async) gpu().forbid_under_capture(stream);

  const Place to = copy.to.place;
  const Place from = copy.from.place;
  const bool is_staged = from == Place::kPageable && to == Place::kDevice;
  if (is_staged) {
    if (!is_async) gpu().wait(gpu().end_of(stream));
    stage(copy);
  }
  gpu().submit(stream, std::move(copy));
  const bool touches_pageable = to == Place::kPageable || from == Place::kPageable;
  const bool touches_host = to != Place::kDevice || from != Place::kDevice;
  if (!is_staged && (is_async ? touches_pageable : touches_host)) gpu().wait(gpu().end_of(stream));
}

template <class To, Side to_side, class From, Side from_side>
struct Linear {
  static Copy make(To to, From from, std::size_t size) {
    const Extent extent{size};
    return {locate(to_word(to), to_side, extent), locate(to_word(from), from_side, extent), extent};
  }
  static void sync(To to, From from, std::size_t size) {
    submit(make(to, from, size), nullptr, false);
  }
  static void async(To to, From from, std::size_t size, CUstream stream) {
    submit(make(to, from, size), stream, true);
  }
};

using HostToDevice = Linear<CUdeviceptr, Side::kDevice, const void*, Side::kHost>;
using DeviceToHost = Linear<void*, Side::kHost, CUdeviceptr, Side::kDevice>;
using DeviceToDevice = Linear<CUdeviceptr, Side::kDevice, CUdeviceptr, Side::kDevice>;
using Unified = Linear<CUdeviceptr, Side::kEither, CUdeviceptr, Side::kEither>;

template <class Parameters>
struct Strided {
  static void sync(const Parameters* parameters) {
    submit(make_copy(required(parameters)), nullptr, false);
  }
  static void async(const Parameters* parameters, CUstream stream) {
    submit(make_copy(required(parameters)), stream, true);
  }
};

void submit(const CUDA_MEMSET_NODE_PARAMS& parameters, CUstream handle, bool is_async) {
  gpu().current_context();
  Stream& stream = gpu().stream(handle);
  const Fill fill = make_fill(parameters);
  if (fill.extent.bytes() == 0) return;
  gpu().submit(stream, fill);
  if (!is_async && fill.to.place != Place::kDevice) gpu().wait(gpu().end_of(stream));
}

template <class T>
struct Memset {
  static void rows(CUdeviceptr to, std::size_t pitch, T value, std::size_t width,
                   std::size_t height) {
    submit({to, pitch, value, sizeof(T), width, height}, nullptr, false);
  }
  static void rows_async(CUdeviceptr to, std::size_t pitch, T value, std::size_t width,
                         std::size_t height, CUstream stream) {
    submit({to, pitch, value, sizeof(T), width, height}, stream, true);
  }
  static void sync(CUdeviceptr to, T value, std::size_t count) { rows(to, 0, value, count, 1); }
  static void async(CUdeviceptr to, T value, std::size_t count, CUstream stream) {
    rows_async(to, 0, value, count, 1, stream);
  }
};

}  // namespace

Copy make_copy(const CUDA_MEMCPY3D& p) {
  const Extent extent{p.WidthInBytes, p.Height, p.Depth};
  return {locate({p.dstMemoryType, p.dstHost, p.dstDevice, p.dstXInBytes, p.dstY, p.dstZ,
                  p.dstPitch, p.dstHeight},
                 extent),
          locate({p.srcMemoryType, p.srcHost, p.srcDevice, p.srcXInBytes, p.srcY, p.srcZ,
                  p.srcPitch, p.srcHeight},
                 extent),
          extent};
}

Fill make_fill(const CUDA_MEMSET_NODE_PARAMS& p) {
  const std::size_t element = p.elementSize;
  require(element == 1 || element == 2 || element == 4, "a memset's elements are 1, 2 or 4 bytes");
  require(p.dst % element == 0, "the address is not aligned to the element size");
  require(p.width <= kDeviceBytes, "the range is too large");
  const Extent extent{p.width * element, p.height};
  return {locate(p.dst, Side::kDevice, extent, p.pitch), extent, p.value, element};
}

std::vector<Entry> copy_entries() {
  return {
      LOCKSTEP_ENTRY(MemcpyHtoD, 3020, HostToDevice::sync),
      LOCKSTEP_ENTRY(MemcpyHtoDAsync, 3020, HostToDevice::async),
      LOCKSTEP_ENTRY(MemcpyDtoH, 3020, DeviceToHost::sync),
      LOCKSTEP_ENTRY(MemcpyDtoHAsync, 3020, DeviceToHost::async),
      LOCKSTEP_ENTRY(MemcpyDtoD, 3020, DeviceToDevice::sync),
      LOCKSTEP_ENTRY(MemcpyDtoDAsync, 3020, DeviceToDevice::async),
      LOCKSTEP_ENTRY(Memcpy, 4000, Unified::sync),
      LOCKSTEP_ENTRY(MemcpyAsync, 4000, Unified::async),
      LOCKSTEP_ENTRY(Memcpy2D, 3020, Strided<CUDA_MEMCPY2D>::sync),
      LOCKSTEP_ENTRY(Memcpy2DUnaligned, 3020, Strided<CUDA_MEMCPY2D>::sync),
      LOCKSTEP_ENTRY(Memcpy2DAsync, 3020, Strided<CUDA_MEMCPY2D>::async),
      LOCKSTEP_ENTRY(Memcpy3D, 3020, Strided<CUDA_MEMCPY3D>::sync),
      LOCKSTEP_ENTRY(Memcpy3DAsync, 3020, Strided<CUDA_MEMCPY3D>::async),
      LOCKSTEP_ENTRY(MemsetD8, 3020, Memset<unsigned char>::sync),
      LOCKSTEP_ENTRY(MemsetD16, 3020, Memset<unsigned short>::sync),
      LOCKSTEP_ENTRY(MemsetD32, 3020, Memset<unsigned>::sync),
      LOCKSTEP_ENTRY(MemsetD8Async, 3020, Memset<unsigned char>::async),
      LOCKSTEP_ENTRY(MemsetD16Async, 3020, Memset<unsigned short>::async),
      LOCKSTEP_ENTRY(MemsetD32Async, 3020, Memset<unsigned>::async),
      LOCKSTEP_ENTRY(MemsetD2D8, 3020, Memset<unsigned char>::rows),
      LOCKSTEP_ENTRY(MemsetD2D16, 3020, Memset<unsigned short>::rows),
      LOCKSTEP_ENTRY(MemsetD2D32, 3020, Memset<unsigned>::rows),
      LOCKSTEP_ENTRY(MemsetD2D8Async, 3020, Memset<unsigned char>::rows_async),
      LOCKSTEP_ENTRY(MemsetD2D16Async, 3020, Memset<unsigned short>::rows_async),
      LOCKSTEP_ENTRY(MemsetD2D32Async, 3020, Memset<unsigned>::rows_async),
  };
}

}  // namespace lockstep::virtual_gpu
