// What PTX needs, once it is rewritten as C. It follows shim.h. The rules are those of NVIDIA's
// "Parallel Thread Execution ISA", where they differ from the host's.
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef unsigned char u8, b8, pred;
typedef unsigned short u16, b16, f16, bf16;
typedef unsigned u32, b32, tf32;
typedef unsigned long long u64, b64;
typedef float f32;
typedef double f64;

// A register has no type of its own.
typedef union reg {
  s8 s8;
  s16 s16;
  s32 s32;
  s64 s64;
  u8 u8;
  u16 u16;
  u32 u32;
  u64 u64;
  b8 b8;
  b16 b16;
  b32 b32;
  b64 b64;
  f16 f16;
  bf16 bf16;
  tf32 tf32;
  f32 f32;
  f64 f64;
  pred pred;
} reg;

#include "ptx_memory.h"

// ---- Floats ----

// Arithmetic on f32 makes one NaN, whatever went in.
static f32 ptx_f32(f32 x) { return x == x ? x : __int_as_float(0x7fffffff); }
#define ptx_f64(x) (x)

double ldexp(double, int);
int ilogb(double);

static f32 ptx_from_f16(u16 h) {
  int exponent = h >> 10 & 31, fraction = h & 1023;
  f32 size = exponent == 31 ? __int_as_float(fraction ? 0x7fffffff : 0x7f800000)
             : exponent     ? ldexp(1024 + fraction, exponent - 25)
                            : ldexp(fraction, -24);
  return copysignf(size, h >> 15 ? -1 : 1);
}
static u16 ptx_to_f16(f32 x) {
  if (x != x) return 0x7fff;
  int sign = __float_as_int(x) < 0 ? 0x8000 : 0;
  if (fabsf(x) >= 65536) return sign | 0x7c00;
  int exponent = max(ilogb(x), -14);
  return sign | (((exponent + 14) << 10) + (int)rint(ldexp(fabsf(x), 10 - exponent)));
}

static u16 ptx_to_bf16(f32 x) {
  int exponent = max(ilogb(x), -126);
  if (x != x) return 0x7fff;
  return __float_as_uint(x - x != 0 ? x : ldexp(rint(ldexp(x, 7 - exponent)), exponent - 7)) >> 16;
}
#define ptx_to_tf32(x) shim_to_tf32(__float_as_uint(x))

// Conversions to integers saturate.
#define PTX_TO_INTEGER(type, least, most)                                                          \
  static type ptx_to_##type(f64 x) {                                                               \
    return x != x ? 0 : x <= (least) ? (least) : x >= (f64)(most) ? (most) : (type)x;              \
  }
PTX_TO_INTEGER(u16, 0, 0xffff)
PTX_TO_INTEGER(s32, -0x7fffffff - 1, 0x7fffffff)
PTX_TO_INTEGER(u32, 0, 0xffffffff)
PTX_TO_INTEGER(s64, -0x7fffffffffffffff - 1, 0x7fffffffffffffff)
PTX_TO_INTEGER(u64, 0, 0xffffffffffffffff)
PTX_TO_INTEGER(s16, -0x8000, 0x7fff)

// ---- Integers ----

static u64 ptx_high_u64(u64 a, u64 b) {
  u64 middle = (a >> 32) * (u32)b + ((u64)(u32)a * (u32)b >> 32);
  return (a >> 32) * (b >> 32) + (middle >> 32) + (((u32)a * (b >> 32) + (u32)middle) >> 32);
}
static u64 ptx_high_s64(s64 a, s64 b) { return ptx_high_u64(a, b) - (a >> 63 & b) - (b >> 63 & a); }

static u64 ptx_ones(u32 count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }

static u64 ptx_extract(u64 x, u32 first, u32 count, bool is_signed) {
  x = x >> first & ptx_ones(count);
  return is_signed && x >> (count - 1) ? x | ~ptx_ones(count) : x;
}
static u64 ptx_insert(u64 field, u64 into, u32 first, u32 count) {
  return (into & ~(ptx_ones(count) << first)) | (field & ptx_ones(count)) << first;
}

// Of the `count` equal parts of `parts`, and as many of the low bytes of `bytes`.
static u32 ptx_dot(u32 parts, u32 bytes, int count, bool signed_parts, bool signed_bytes) {
  u32 sum = 0;
  for (int i = 0, bits = 32 / count; i < count; i++)
    sum += ptx_extract(parts, i * bits, bits, signed_parts) *
           ptx_extract(bytes, 8 * i, 8, signed_bytes);
  return sum;
}

// Each of the four digits picks a byte, or with its top bit, that byte's sign.
static u32 ptx_permute(u64 bytes, u32 digits) {
  u32 result = 0;
  for (int i = 0; i < 4; i++, digits >>= 4) {
    s8 byte = (s8)(bytes >> 8 * (digits & 7));
    result |= (u32)(u8)(digits & 8 ? byte >> 7 : byte) << 8 * i;
  }
  return result;
}
