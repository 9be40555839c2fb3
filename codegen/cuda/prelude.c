// What a unit of CUDA source defines before its kernels: short names for the integers, and the
// instructions that CUDA C++ has no word for without its headers.
#include "codegen/cuda/print.h"

#include <string.h>

// A vector's lanes are all declared, needed or not.
static const char prelude[] = "#ifdef __CUDA_ARCH__\n"
                              "#pragma nv_diag_suppress 177, 550 // unused names\n"
                              "#endif\n"
                              "typedef unsigned char u8;\n"
                              "typedef unsigned short u16;\n"
                              "typedef unsigned int u32;\n"
                              "typedef unsigned long long u64;\n"
                              "typedef signed char i8;\n"
                              "typedef short i16;\n"
                              "typedef long long i64;\n";

// Each is one instruction, with its meaning for any other compiler.
static const char f16_conversions[] =
    "\nstatic __device__ float from_f16(u16 h) {\n"
    "  float x;\n"
    "#ifdef __CUDA_ARCH__\n"
    "  asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(x) : \"h\"(h));\n"
    "#else\n"
    "  int bits = (h & 0x7fff) << 13, sign = h >> 15 ? -1 : 1;\n"
    "  x = sign * __int_as_float(bits < 0xf800000 ? bits : bits | 0x7f800000) * 0x1p112f;\n"
    "#endif\n"
    "  return x;\n"
    "}\n"
    "\nstatic __device__ u16 to_f16(float x) {\n"
    "  u16 h;\n"
    "#ifdef __CUDA_ARCH__\n"
    "  asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(h) : \"f\"(x));\n"
    "#else\n"
    "  int bits = __float_as_int(fabsf(x)), sign = __float_as_int(x) < 0 ? 0x8000 : 0;\n"
    "  h = x != x ? 0x7fff : bits >= 0x47800000 ? sign | 0x7c00\n"
    "      : bits < 0x38800000 ? sign | (int)rintf(fabsf(x) * 0x1p24f)\n"
    "      : sign | (bits - 0x38000000 + 0xfff + (bits >> 13 & 1)) >> 13;\n"
    "#endif\n"
    "  return h;\n"
    "}\n";

#define BYTE_DOT(byte, word)                                                                       \
  "\nstatic __device__ int " byte "_dot_bytes(int a, int b, int sum) {\n"                          \
  "#if __CUDA_ARCH__ >= 610\n"                                                                     \
  "  asm(\"dp4a." word ".s32 %0, %1, %2, %0;\" : \"+r\"(sum) : \"r\"(a), \"r\"(b));\n"             \
  "#else\n"                                                                                        \
  "  for (int i = 0; i < 32; i += 8) sum = (int)((u32)sum + (" byte ")(a >> i) * (i8)(b >> i));\n" \
  "#endif\n"                                                                                       \
  "  return sum;\n"                                                                                \
  "}\n"
static const char byte_dots[] = BYTE_DOT("u8", "u32") BYTE_DOT("i8", "s32");

static const char bf16_conversion[] =
    "\nstatic __device__ u16 to_bf16(float x) {\n"
    "  u16 h;\n"
    "#ifdef __CUDA_ARCH__\n"
    "  asm(\"cvt.rn.bf16.f32 %0, %1;\" : \"=h\"(h) : \"f\"(x));\n"
    "#else\n"
    "  u32 bits = __float_as_uint(x);\n"
    "  h = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;\n"
    "#endif\n"
    "  return h;\n"
    "}\n";

// These have no meaning for one thread alone, so any other compiler must be given them. Places in
// shared memory are bytes from its start.
#define MULTIPLY(name, shape, type, word)                                                          \
  "#define multiply_" name "(s0, s1, s2, s3, a0, a1, a2, a3, b0, b1) asm volatile( \\\n"           \
  "    \"mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 \" \\\n"                     \
  "    \"{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};\" \\\n"                   \
  "    : \"+f\"(s0), \"+f\"(s1), \"+f\"(s2), \"+f\"(s3) \\\n"                                      \
  "    : \"r\"(" word "(a0)), \"r\"(" word "(a1)), \"r\"(" word "(a2)), \"r\"(" word "(a3)), \\\n" \
  "      \"r\"(" word "(b0)), \"r\"(" word "(b1)))\n"
#define MATRICES(name, how)                                                                        \
  "#define " name "(m0, m1, m2, m3, row) asm volatile( \\\n"                                       \
  "    \"ldmatrix.sync.aligned.x4" how ".m8n8.shared.b16 {%0, %1, %2, %3}, [%4];\" \\\n"           \
  "    : \"=r\"(m0), \"=r\"(m1), \"=r\"(m2), \"=r\"(m3) : \"r\"(in_shared(row)) : \"memory\")\n"
#define COPY(bytes, caching)                                                                       \
  "#define start_copy_" bytes "(to, from, wanted) asm volatile( \\\n"                              \
  "    \"cp.async." caching ".shared.global [%0], [%1], " bytes ", %2;\" \\\n"                     \
  "    :: \"r\"(in_shared(to)), \"l\"(from), \"r\"(wanted ? " bytes " : 0) : \"memory\")\n"

// clang-format off
static const char tensor_cores[] =
    "\n#ifdef __CUDA_ARCH__\n"
    "static __device__ u32 to_tf32(u32 x) {\n"
    "  asm(\"cvt.rna.tf32.f32 %0, %1;\" : \"=r\"(x) : \"f\"(__uint_as_float(x)));\n"
    "  return x;\n"
    "}\n"
    "#define in_shared(at) ((u32)__cvta_generic_to_shared(shared) + (at))\n"
    MULTIPLY("f16", "m16n8k16", "f16", "")
    MULTIPLY("bf16", "m16n8k16", "bf16", "")
    MULTIPLY("f32", "m16n8k8", "tf32", "to_tf32")
    MATRICES("load_matrices", "")
    MATRICES("load_transposes", ".trans")
    COPY("4", "ca")
    COPY("8", "ca")
    COPY("16", "cg")
    "#define await_copies(pending) asm volatile( \\\n"
    "    \"cp.async.commit_group; cp.async.wait_group \" #pending \";\" ::: \"memory\")\n"
    "#endif\n";
// clang-format on

const char *cuda_source(arena *a, const char *kernels) {
  static const struct {
    const char *use, *definitions;
  } parts[] = {{"", prelude},
               {"_f16(", f16_conversions},
               {"to_bf16(", bf16_conversion},
               {"_dot_bytes(", byte_dots},
               {" multiply_", tensor_cores}};
  text source = {a};
  for (int i = 0; i < COUNT_OF(parts); i++)
    if (strstr(kernels, parts[i].use)) text_printf(&source, "%s", parts[i].definitions);
  text_printf(&source, "%s", kernels);
  return text_string(&source);
}
