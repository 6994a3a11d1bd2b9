#include <fmt/core.h>

#include "codegen/gpu/common/dialect.h"
#include "codegen/gpu/common/scalar_printer.h"

namespace tensmith::codegen::gpu {
namespace {

// OpenCL C 1.2. Each operation is a statement of its own, so only multiply_add is contracted.
constexpr std::string_view kPrelude = R"(#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#pragma OPENCL FP_CONTRACT ON
typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;
#define GLOBAL __global
#define SHARED __local
#define DECLARE_SHARED(type, name, count) __local type name[count] __attribute__((aligned(16)))
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define BLOCK ((i32)get_group_id(0))
#define THREAD ((i32)get_local_id(0))
#define PREFETCH(weights, bytes)
#define GRID_DEPENDENCY_SYNC
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define make_uint2 (uint2)
#define make_uint4 (uint4)
#define multiply_add(a, b, c) ((a) * (b) + (c))
#define bits_to_float(bits) as_float((u32)(bits))
#define float_to_bits as_uint
#define bits_to_double(bits) as_double((u64)(bits))
#define double_to_bits as_ulong

static float half_to_float(u16 bits) { return vload_half(0, (const __private half*)&bits); }
static u16 float_to_half(float x) {
  u16 bits;
  vstore_half_rte(x, 0, (__private half*)&bits);
  return bits;
}
)";

// Sub-groups are optional and have no fixed width, so this reduces through shared memory.
std::string print_thread_reduction(SourceWriter& out, const Dialect& dialect,
                                   const loop::Collective& reduction, const std::string& value,
                                   int threads) {
  const ir::DType dtype = reduction.operands[0].type.dtype;
  const std::string type = get_c_type(dtype);
  const std::string shared = "exchange_" + type;
  out.add_declaration(
      fmt::format("DECLARE_SHARED({}, {}, {});", get_memory_type(dtype), shared, threads));
  out.write_line(fmt::format("{}[THREAD] = {};", shared, value));
  out.write_line("BARRIER;");
  const std::string first = fmt::format("(THREAD & -{})", reduction.width);
  std::string total = out.declare_variable(type, fmt::format("{}[{}]", shared, first));
  out.write_block(fmt::format("for (i32 other = 1; other < {}; ++other)", reduction.width), [&] {
    const std::string other =
        out.define_snapshot(type, fmt::format("{}[{} + other]", shared, first));
    const std::string next =
        print_scalar_op(out, dialect, reduction.op, {total, other}, dtype, dtype);
    out.write_line(fmt::format("{} = {};", total, next));
  });
  out.write_line("BARRIER;");
  return total;
}

}  // namespace

const Dialect kOpenCl{.prelude = kPrelude,
                      .float32_suffix = "",
                      .has_raw_pointers = false,
                      .print_thread_reduction = print_thread_reduction};

}  // namespace tensmith::codegen::gpu
