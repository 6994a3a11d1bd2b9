#include <fmt/core.h>

#include "codegen/gpu/common/dialect.h"
#include "codegen/gpu/common/scalar_printer.h"

namespace tensmith::codegen::gpu {
namespace {

// The prelude includes no header, so NVRTC needs nothing else from the CUDA Toolkit.
constexpr std::string_view kPrelude = R"(typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
#define GLOBAL
#define SHARED
#define DECLARE_SHARED(type, name, count) __shared__ __align__(16) type name[count]
// Without a minimum block count of 1, the compiler spills registers to increase occupancy.
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 1)
#define BLOCK ((i32)blockIdx.x)
#define THREAD ((i32)threadIdx.x)
#define BARRIER __syncthreads()
#define multiply_add fma
#define bits_to_float __uint_as_float
#define float_to_bits __float_as_uint
#define bits_to_double(bits) __longlong_as_double((i64)(bits))
#define double_to_bits(x) ((u64)__double_as_longlong(x))
#define INLINE static __device__ __forceinline__

// Programmatic dependent launch: a kernel prefetches its weights while its predecessor runs.
#if __CUDA_ARCH__ >= 900
#define GRID_DEPENDENCY_SYNC \
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory")
INLINE void PREFETCH(const void* weights, u32 bytes) {
  for (u64 offset = ((u64)blockIdx.x * blockDim.x + threadIdx.x) * 128; offset < bytes;
       offset += (u64)gridDim.x * blockDim.x * 128)
    asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)weights + offset));
}
#else
#define GRID_DEPENDENCY_SYNC
#define PREFETCH(weights, bytes)
#endif

#ifdef __CUDA_ARCH__
INLINE float half_to_float(u16 half) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
  return x;
}
INLINE u16 float_to_half(float x) {
  u16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
}
INLINE u32 float_to_tf32(float x) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}
#define MMA(kind, c0, c1, c2, c3, a0, a1, a2, a3, b0, b1)                                        \
  asm("mma.sync.aligned." kind " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)                                                   \
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
#endif
// Permuting K does not change a dot product if lhs and rhs use the same permutation.
#define MMA_X2(kind, c0, c1, c2, c3, top, bottom, rhs)                       \
  MMA(kind, c0, c1, c2, c3, top.x, bottom.x, top.y, bottom.y, rhs.x, rhs.y); \
  MMA(kind, c0, c1, c2, c3, top.z, bottom.z, top.w, bottom.w, rhs.z, rhs.w)
#define MMA_KIND_float16 "m16n8k16.row.col.f32.f16.f16.f32"
#define MMA_KIND_bfloat16 "m16n8k16.row.col.f32.bf16.bf16.f32"
#define MMA_KIND_float32 "m16n8k8.row.col.f32.tf32.tf32.f32"
)";

std::string print_thread_reduction(SourceWriter& out, const Dialect& dialect,
                                   const loop::Collective& reduction, const std::string& value,
                                   int /*threads*/) {
  const ir::DType dtype = reduction.operands[0].type.dtype;
  const std::string type = get_c_type(dtype);
  std::string total = value;
  for (int distance = reduction.width / 2; distance > 0; distance /= 2) {
    const std::string other = out.define_snapshot(
        type, fmt::format("({})__shfl_xor_sync(0xffffffffu, {}, {})", type, total, distance));
    total = print_scalar_op(out, dialect, reduction.op, {total, other}, dtype, dtype);
  }
  return total;
}

}  // namespace

const Dialect kCuda{.prelude = kPrelude,
                    .float32_suffix = "f",
                    .has_raw_pointers = true,
                    .print_thread_reduction = print_thread_reduction};

}  // namespace tensmith::codegen::gpu
