// Kernels compiled by NVRTC, for old and new SMs.

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <numeric>

#include "conformance/virtual_gpu/ptx/float_format.h"
#include "conformance/virtual_gpu/ptx/test_device.h"

namespace lockstep::ptx {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CompiledKernels : public testing::TestWithParam<int> {
 protected:
  static std::string compile(const std::string& source, const char* option = "-w") {
    return compile_to_ptx("#define KERNEL extern \"C\" __global__ void\n" + source, GetParam(),
                          option);
  }
};

INSTANTIATE_TEST_SUITE_P(Sm, CompiledKernels, testing::ValuesIn(sms_to_test()),
                         testing::PrintToStringParamName());

// clang-format off
#define LOCKSTEP_MATHS(X) \
  X(sin(x)) X(cos(x)) X(tan(x)) X(exp(x)) X(expm1(x)) X(log(x)) X(log1p(x)) X(log2(x)) \
  X(tanh(x)) X(sinh(x)) X(asin(x)) X(atan2(x, y)) X(asinh(x)) X(acosh(x)) X(erf(x)) X(erfc(x)) \
  X(cbrt(x)) X(sqrt(x)) X(pow(x, y)) X(fmod(x, y)) X(remainder(x, y)) X(hypot(x, y)) X(x / y) \
  X(round(x)) X(rint(x)) X(ceil(x)) X(fmax(x, y)) X(tgamma(x))
// clang-format on

template <class T>
void check_maths(TestDevice& device, const char* kernel) {
  std::vector<T> xs = {0,    -0.0, 0.5,  -2.5,     1e-30,     1e-42, 3e7,
                       1e22, 88,   -100, INFINITY, -INFINITY, NAN};
  while (xs.size() < 64) xs.push_back(std::sin(xs.size()) * static_cast<double>(xs.size() % 9));
  std::vector<T> ys(xs.rbegin(), xs.rend());
  const Address out = device.memory.allocate(64 * 64 * sizeof(T));
  ASSERT_EQ(complaints(device.run(kernel, {}, {64}, {device.upload(xs), device.upload(ys), out})),
            "");
  const std::vector<T> results = device.download<T>(out);
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const T* next = &results[64 * i];
    const auto check = [&](long double exact, const char* what) {
      const T actual = *next++;
      const auto expected = static_cast<T>(exact);
      if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return;
      const T ulp = std::nextafter(std::abs(expected), T{INFINITY}) - std::abs(expected);
      EXPECT_LE(std::abs(actual - expected), 10 * ulp) << what << " at " << xs[i] << ", " << ys[i];
    };
    const long double x = xs[i];
    const long double y = ys[i];
    using namespace std;
#define LOCKSTEP_CHECK(expression) check(expression, #expression);
    LOCKSTEP_MATHS(LOCKSTEP_CHECK)
  }
}

TEST_P(CompiledKernels, MathsLibraryIsAsAccurateAsDocumented) {
#define LOCKSTEP_STORE(expression) "*out++ = " #expression ";\n"
  TestDevice device(compile(R"(
    template <class T> __device__ void maths(T x, T y, T* out) {)" LOCKSTEP_MATHS(
      LOCKSTEP_STORE) R"(}
    #define i threadIdx.x
    KERNEL floats(float* x, float* y, float* out) { maths(x[i], y[i], out + 64 * i); }
    KERNEL doubles(double* x, double* y, double* out) { maths(x[i], y[i], out + 64 * i); })"));
  check_maths<float>(device, "floats");
  check_maths<double>(device, "doubles");
}

// Defines a function for the host, and its text for the device.
#define LOCKSTEP_ON_BOTH(...) \
  __VA_ARGS__                 \
  constexpr char kTangle[] = #__VA_ARGS__;

// NOLINTBEGIN
LOCKSTEP_ON_BOTH(
    struct Pair {
      short low;
      long long high;
    };
    Pair fibonacci(unsigned n) {
      if (n < 2) return {short(n), 1};
      Pair a = fibonacci(n - 1), b = fibonacci(n - 2);
      return {short(a.low + b.low), a.high * 3 - b.high + n};
    } long long twice(long long x) { return 2 * x; } long long third(long long x) {
      return x / 3;
    } long long tangle(unsigned seed) {
      long long (*steps[])(long long) = {twice, third};
      signed char bytes[13];
      for (int i = 0; i < 13; ++i) bytes[i] = (seed * 37 + i * i * 11) >> (i % 3);
      long long total = 0;
      for (unsigned n = seed + 1; n != 1; n = n % 2 ? 3 * n + 1 : n / 2) {
        switch (n % 7) {
          case 0:
            total += bytes[n % 13];
            break;
          case 1:
            total ^= (unsigned short)(n * 977) >> 3;
            continue;
          case 2:
            total = steps[n % 2](total - n) % 1000003;
            break;
          case 3:
            total -= fibonacci(n % 6).high + fibonacci(n % 5).low;
            break;
          case 4:
            if (total % 19 == 5) return -total;
            break;
          default:
            total += short(total) / (bytes[n % 5] | 1);
        }
        bytes[(total & 255) % 13] = total >> 2;
      }
      return total;
    })
// NOLINTEND

TEST_P(CompiledKernels, DivergentCodeWithCallsMatchesTheHost) {
  const std::string source = std::string(kTangle) + R"(
    KERNEL k(long long* out) {
      unsigned i = ((blockIdx.y * 2 + threadIdx.z) * 5 + threadIdx.y) * 7 + threadIdx.x;
      out[i] = tangle(i);
    })";
  for (const char* option : {"-lineinfo", "-G"}) {
    TestDevice device(compile(source, option));
    const Address out = device.memory.allocate(140 * 8);
    ASSERT_EQ(complaints(device.run("k", {1, 2}, {7, 5, 2}, {out})), "");
    const std::vector<long long> results = device.download<long long>(out);
    for (unsigned i = 0; i < 140; ++i) ASSERT_EQ(results[i], tangle(i)) << i << option;
  }
}

TEST_P(CompiledKernels, WarpsExchangeValues) {
  TestDevice device(compile(R"(
    KERNEL k(unsigned* out) {
      unsigned t = threadIdx.x, lane = t % 32, half = lane < 16 ? 0xFFFF : 0xFFFF0000;
      out += 12 * t;
      out[0] = __shfl_up_sync(~0u, t, 3, 8);
      out[1] = __shfl_down_sync(~0u, t, 5);
      out[2] = __shfl_xor_sync(half, t, 6);
      out[3] = __shfl_sync(~0u, t, 19, 16);
      out[4] = __ballot_sync(half, t % 3 == 0);
      out[5] = __all_sync(half, t != 3) + 2 * __any_sync(~0u, t == 40);
      out[6] = __match_any_sync(~0u, (unsigned long long)(t / 4) << 40);
      out[7] = __syncthreads_count(t % 4 == 0) + 100 * __syncthreads_and(t < 64);
      // The two sides meet in different instructions.
      if (t % 2) asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // odd" : "=r"(out[8]) : "r"(t));
      else asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1;" : "=r"(out[8]) : "r"(t + 100));
      __syncwarp();
      out[9] = __activemask();
    #if __CUDA_ARCH__ >= 800
      out[10] = __reduce_add_sync(half, t);
      out[11] = __reduce_min_sync(~0u, 5 - (int)t);
    #endif
    })"));
  const Address out = device.memory.allocate(64 * 12 * 4);
  ASSERT_EQ(complaints(device.run("k", {}, {64}, {out})), "");
  const std::vector<U32> all = device.download<U32>(out);
  for (U32 t = 0; t < 64; ++t) {
    const U32 thirds = (t < 32 ? 0x49249249 : 0x92492492) & (t % 32 < 16 ? 0xFFFF : 0xFFFF0000);
    const bool redux = GetParam() >= 80;
    EXPECT_THAT(std::span(all).subspan(12 * t, 12),
                ElementsAre(t % 8 < 3 ? t : t - 3, t % 32 > 26 ? t : t + 5, t ^ 6, t / 16 * 16 + 3,
                            thirds, (t >= 16) + 2 * (t >= 32), 0xFU << (t % 32 / 4 * 4), 116,
                            t % 2 != 0 ? t + 99 : t + 1, ~0U, redux ? t / 16 * 256 + 120 : ~0U,
                            redux ? 5 - (t | 31) : ~0U))
        << t;
  }
}

TEST_P(CompiledKernels, CorrectSynchronizationRaisesNoAlarm) {
  TestDevice device(compile(R"(
    __device__ unsigned tickets;
    KERNEL sum(const int* in, int* partial, int* out) {
      extern __shared__ int tree[];
      __shared__ bool is_last;
      __shared__ unsigned char seen[128];
      int t = threadIdx.x;
      tree[t] = in[blockIdx.x * 128 + t];
      seen[t] = 1;
      __syncthreads();
      for (int step = 64; step > 0; step /= 2) {
        if (t < step) tree[t] += tree[t + step] * seen[t + 1];
        if (step > 32) __syncthreads(); else __syncwarp();
      }
      if (t == 0) {
        partial[blockIdx.x] = tree[0];
        __threadfence();
        is_last = atomicInc(&tickets, gridDim.x - 1) == gridDim.x - 1;
      }
      if (t >= 100) return;
      __syncthreads();
      if (is_last && t < gridDim.x) atomicAdd(out, ((volatile int*)partial)[t]);
    }
    KERNEL locked(int* out) {
      __shared__ int lock, count, flag;
      if (threadIdx.x == 0) lock = count = 0;
      flag = 1;
      __syncthreads();
      while (atomicCAS(&lock, 0, 1) != 0) {}
      __threadfence_block();
      count += flag;
      __threadfence_block();
      atomicExch(&lock, 0);
      __syncthreads();
      *out = count;
    })"));
  std::vector<int> values(5 * 128);
  std::iota(values.begin(), values.end(), 0);
  device.dynamic_shared_bytes = 512;
  for (const bool reverse : {false, true}) {
    device.options.reverse_blocks = reverse;
    const Address out = device.upload<int>({0});
    const Address partial = device.memory.allocate(20);
    EXPECT_EQ(complaints(device.run("sum", {5}, {128}, {device.upload(values), partial, out})), "");
    EXPECT_EQ(device.download<int>(out)[0], 640 * 639 / 2);
    EXPECT_EQ(complaints(device.run("locked", {}, {40}, {out})), "");
    EXPECT_EQ(device.download<int>(out)[0], 40);
  }
}

TEST_P(CompiledKernels, VariablesAndBuiltInFunctionsWork) {
  TestDevice device(compile(R"(
    extern "C" __device__ void cudaGraphSetConditional(unsigned long long, unsigned);
    __device__ int table[4] = {1, 2, 3};
    __device__ int* second = table + 1;
    __constant__ float halves[2] = {0.5f, 1.5f};
    KERNEL print(int n) {
      char* name = (char*)malloc(3);
      name[0] = 'a' + threadIdx.x, name[1] = 'z', name[2] = 0;
      printf("%-3d|%5.2f|%s|%#llx|%c%%\n", *second + table[3], halves[threadIdx.x], name, 1LL << n, 'q');
      free(name);
    }
    KERNEL check(int n) { assert(threadIdx.x < n); }
    KERNEL set(unsigned long long handle) { cudaGraphSetConditional(handle, 7); })"));
  const LaunchResult printed = device.run("print", {}, {2}, {40});
  EXPECT_EQ(complaints(printed), "");
  EXPECT_EQ(printed.printed, "2  | 0.50|az|0x10000000000|q%\n2  | 1.50|bz|0x10000000000|q%\n");
  EXPECT_THAT(device.download<int>(device.module.find_variable("table")->base),
              ElementsAre(1, 2, 3, 0));

  const LaunchResult asserted = device.run("check", {}, {8}, {5});
  EXPECT_EQ(asserted.fault.value().kind, Fault::Kind::kAssert);
  EXPECT_THAT(complaints(asserted), HasSubstr("thread (5,0,0)"));
  EXPECT_THAT(complaints(asserted), HasSubstr("Assertion `threadIdx.x < n` failed"));

  EXPECT_TRUE(device.module.module().sets_conditionals());
  device.options.set_conditional = [](U64 handle, U32 value) { return handle == 9 && value == 7; };
  EXPECT_EQ(complaints(device.run("set", {}, {}, {9})), "");
  EXPECT_THAT(complaints(device.run("set", {}, {}, {8})), HasSubstr("not a handle"));
  EXPECT_THAT(complaints(device.run("set", {2}, {}, {9})), HasSubstr("racing calls"));
}

// A is 16 x 16 and B is 16 x 8, both by rows. One kernel follows the manual's fragment tables
// element by element; the other leaves the layout to ldmatrix.
TEST_P(CompiledKernels, TensorCoresMultiplyMatrices) {
  if (GetParam() < 80) {
    EXPECT_THROW(TestDevice(kernel_around("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 "
                                          "{r0,r1}, {r0,r1,r2,r3}, {r0,r1}, {r0,r1};",
                                          75)),
                 ParseError);
    return;
  }
  TestDevice device(compile(R"(
    #define MMA(kind) asm("mma.sync.aligned." kind ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, " \
        "{%0,%1,%2,%3};" : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    #define BEGIN unsigned t = threadIdx.x, g = t / 4, q = t % 4, a[4], b[2]; float c[4] = {1, 1, 1, 1}
    #define END for (int i = 0; i < 4; ++i) C[(g + (i < 2 ? 0 : 8)) * 8 + 2 * q + i % 2] = c[i]
    KERNEL tf32(unsigned* A, unsigned* B, float* C) {
      BEGIN;
      for (int k = 0; k < 16; k += 8) {
        for (int i = 0; i < 4; ++i) a[i] = A[(g + (i % 2 ? 8 : 0)) * 16 + k + q + (i < 2 ? 0 : 4)];
        for (int i = 0; i < 2; ++i) b[i] = B[(k + q + 4 * i) * 8 + g];
        MMA("m16n8k8.row.col.f32.tf32.tf32");
      }
      END;
    }
    KERNEL f16(uint4* A, uint4* B, float* C) {
      BEGIN;
      __shared__ uint4 left[32], right[16];
      unsigned l = __cvta_generic_to_shared(left), r = __cvta_generic_to_shared(right);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, 16; cp.async.wait_all;"
                   :: "r"(l + 16 * t), "l"(A + t) : "memory");
      if (t < 16) right[t] = B[t];
      __syncthreads();
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
          : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(l + t % 16 * 32 + t / 16 * 16));
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
          : "=r"(b[0]), "=r"(b[1]) : "r"(r + 16 * t));
      MMA("m16n8k16.row.col.f32.f16.f16");
      END;
    })"));
  std::vector<float> a(256);
  std::vector<float> b(128);
  std::vector<float> expected(128, 1);
  for (int i = 0; i < 256; ++i) a[i] = b[i / 2] = static_cast<float>(i * i % 61 - 30);
  for (int i = 0; i < 128 * 16; ++i)
    expected[i / 16] += a[i / 128 * 16 + i % 16] * b[i % 16 * 8 + i / 16 % 8];
  const auto halves = [&](const std::vector<float>& values) {
    std::vector<std::uint16_t> bits;
    for (const float value : values) bits.push_back(to_f16(value));
    return device.upload(bits);
  };
  const auto product = [&](const char* kernel, Address left, Address right) {
    const Address out = device.memory.allocate(512);
    EXPECT_EQ(complaints(device.run(kernel, {}, {32}, {left, right, out})), "");
    return device.download<float>(out);
  };
  EXPECT_EQ(product("tf32", device.upload(a), device.upload(b)), expected);
  EXPECT_EQ(product("f16", halves(a), halves(b)), expected);
}

}  // namespace
}  // namespace lockstep::ptx
