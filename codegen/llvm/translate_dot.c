// Sums of four products of bytes, by the best instruction that the machine has. A test may plan for
// one machine and run on another, so an instruction is used only if both have it.
#include "codegen/llvm/translator.h"

enum { LEAST_LANES = 4 }; // of any of the instructions

// The operands of some lanes, as i32s.
typedef struct dot {
  LLVMValueRef a, b, sum;
  kir_bytes bytes; // what `a` holds
  int lanes;
} dot;

// LLVM's versions differ on whether an intrinsic's bytes are typed as words.
static LLVMValueRef call_on_bits(const translator *t, const char *intrinsic, LLVMTypeRef *overloads,
                                 size_t overload_count, LLVMValueRef *args) {
  unsigned id = LLVMLookupIntrinsicID(intrinsic, strlen(intrinsic));
  LLVMValueRef function = LLVMGetIntrinsicDeclaration(t->module, id, overloads, overload_count);
  for (unsigned i = 0; i < LLVMCountParams(function); i++)
    args[i] = LLVMBuildBitCast(t->b, args[i], LLVMTypeOf(LLVMGetParam(function, i)), "");
  return call(t, intrinsic, overloads, overload_count, args);
}

// Of an x86 intrinsic's three names, the one for this many lanes.
static const char *for_width(int lanes, const char *const names[3]) {
  return names[lanes == 4 ? 0 : lanes == 8 ? 1 : 2];
}

static LLVMValueRef by_vnni(const translator *t, dot d) {
  static const char *const names[] = {"llvm.x86.avx512.vpdpbusd.128",
                                      "llvm.x86.avx512.vpdpbusd.256",
                                      "llvm.x86.avx512.vpdpbusd.512"};
  return call_on_bits(t, for_width(d.lanes, names), NULL, 0, (LLVMValueRef[]){d.sum, d.a, d.b});
}

static LLVMValueRef by_sdot(const translator *t, dot d) {
  LLVMTypeRef types[] = {LLVMTypeOf(d.sum), stored_type(t, PLAN_I8, 4 * d.lanes)};
  return call_on_bits(t, "llvm.aarch64.neon.sdot", types, 2, (LLVMValueRef[]){d.sum, d.a, d.b});
}

// The even or the odd bytes of x, each widened to the 16 bits that it lies in.
static LLVMValueRef halves(const translator *t, LLVMValueRef x, int lanes, bool odd,
                           bool is_signed) {
  x = LLVMBuildBitCast(t->b, x, stored_type(t, PLAN_I16, 2 * lanes), "");
  LLVMValueRef eight = splat(t, integer(t, PLAN_I16, 8), 2 * lanes);
  if (!odd) x = LLVMBuildShl(t->b, x, eight, "");
  return LLVMBuildBinOp(t->b, is_signed ? LLVMAShr : LLVMLShr, x, eight, "");
}

static LLVMValueRef add_pairs(const translator *t, dot d, LLVMValueRef x, LLVMValueRef y) {
  static const char *const names[] = {"llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd",
                                      "llvm.x86.avx512.pmaddw.d.512"};
  LLVMValueRef pairs = call_on_bits(t, for_width(d.lanes, names), NULL, 0, (LLVMValueRef[]){x, y});
  return LLVMBuildAdd(t->b, d.sum, pairs, "");
}

// The sums of each two products, added to the i16s of d.sum. Without the fence, which is no
// instruction, LLVM turns a tile's chains of these into trees, and runs out of registers.
static LLVMValueRef into_pairs(const translator *t, dot d, LLVMValueRef pairs) {
  LLVMValueRef sum = LLVMBuildBitCast(t->b, d.sum, LLVMTypeOf(pairs), "");
  if (!LLVMIsNull(sum)) pairs = LLVMBuildAdd(t->b, sum, pairs, "");
  LLVMTypeRef floats = stored_type(t, PLAN_F32, d.lanes);
  return LLVMBuildBitCast(t->b, call_on_bits(t, "llvm.arithmetic.fence", &floats, 1, &pairs),
                          LLVMTypeOf(d.sum), "");
}

// pmaddubsw saturates if `a` has all 8 bits, so those bytes are widened first.
static LLVMValueRef by_pairs(const translator *t, dot d) {
  static const char *const names[] = {"llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.avx2.pmadd.ub.sw",
                                      "llvm.x86.avx512.pmaddubs.w.512"};
  LLVMValueRef ones = splat(t, integer(t, PLAN_I16, 1), 2 * d.lanes);
  if (d.bytes == KIR_BYTES_FROM_PAIRS) return add_pairs(t, d, d.a, ones);
  if (d.bytes == KIR_BYTES_U7 || d.bytes == KIR_BYTES_TO_PAIRS) {
    LLVMValueRef pairs =
        call_on_bits(t, for_width(d.lanes, names), NULL, 0, (LLVMValueRef[]){d.a, d.b});
    return d.bytes == KIR_BYTES_U7 ? add_pairs(t, d, pairs, ones) : into_pairs(t, d, pairs);
  }
  for (int odd = 0; odd < 2; odd++)
    d.sum = add_pairs(t, d, halves(t, d.a, d.lanes, odd, d.bytes == KIR_BYTES_I8),
                      halves(t, d.b, d.lanes, odd, true));
  return d.sum;
}

static LLVMValueRef add_both_halves(const translator *t, dot d, LLVMValueRef two) {
  LLVMValueRef sixteen = splat(t, integer(t, PLAN_I32, 16), d.lanes);
  two = LLVMBuildBitCast(t->b, two, LLVMTypeOf(d.sum), "");
  LLVMValueRef low = LLVMBuildAShr(t->b, LLVMBuildShl(t->b, two, sixteen, ""), sixteen, "");
  return LLVMBuildAdd(t->b, LLVMBuildAdd(t->b, d.sum, low, ""),
                      LLVMBuildAShr(t->b, two, sixteen, ""), "");
}

// One product fits in 16 bits, so any machine multiplies two to a lane.
static LLVMValueRef by_halves(const translator *t, dot d) {
  if (d.bytes == KIR_BYTES_FROM_PAIRS) return add_both_halves(t, d, d.a);
  for (int odd = 0; odd < 2; odd++) {
    LLVMValueRef two = LLVMBuildMul(t->b, halves(t, d.a, d.lanes, odd, d.bytes == KIR_BYTES_I8),
                                    halves(t, d.b, d.lanes, odd, true), "");
    d.sum = d.bytes == KIR_BYTES_TO_PAIRS ? into_pairs(t, d, two) : add_both_halves(t, d, two);
  }
  return d.sum;
}

static int widest(const translator *t) {
  return t->extensions & CPU_AVX512BW ? 16 : t->extensions & CPU_AVX2 ? 8 : LEAST_LANES;
}

static LLVMValueRef part_of(const translator *t, LLVMValueRef x, int first, int lanes) {
  return LLVMBuildShuffleVector(t->b, x, x, ramp(t, PLAN_I32, lanes, first, 1), "");
}

static LLVMValueRef emit(const translator *t, dot d) {
  if (d.lanes < LEAST_LANES || d.lanes & (d.lanes - 1)) return by_halves(t, d);
  if (d.lanes > widest(t)) {
    LLVMValueRef sums[2];
    for (int i = 0, half = d.lanes / 2; i < 2; i++)
      sums[i] = emit(t, (dot){part_of(t, d.a, i * half, half), part_of(t, d.b, i * half, half),
                              part_of(t, d.sum, i * half, half), d.bytes, half});
    return LLVMBuildShuffleVector(t->b, sums[0], sums[1], ramp(t, PLAN_I32, d.lanes, 0, 1), "");
  }
  if (t->byte_dot == BYTE_DOT_UNSIGNED && t->extensions & (CPU_AVX512VNNI | CPU_AVXVNNI))
    return by_vnni(t, d);
  if (t->byte_dot == BYTE_DOT_SIGNED && t->extensions & CPU_DOTPROD) return by_sdot(t, d);
  return t->byte_dot != BYTE_DOT_NONE && t->extensions & CPU_SSE4_1 ? by_pairs(t, d)
                                                                    : by_halves(t, d);
}

LLVMValueRef translate_dot(const translator *t, const kir_value *v) {
  return emit(t, (dot){value_of(t, v->args[0]), value_of(t, v->args[1]), value_of(t, v->args[2]),
                       (kir_bytes)v->constant.integer, v->lanes});
}
