// CUDA C++'s built-in names, in C. The stand-in NVRTC puts this before each unit.
#include "machine.h"

shim_machine *shim; // set when the unit is loaded

#define bool _Bool
#define true 1
#define false 0
typedef unsigned long size_t;

#define __global__ static
#define __device__
#define __host__
#define __constant__ const
#define __forceinline__
#define __noinline__
#define __restrict__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx (shim->thread)
#define blockIdx (shim->block)
#define blockDim (shim->threads)
#define gridDim (shim->blocks)
#define warpSize SHIM_WARP

// ---- Vectors ----

#define SHIM_PAIR(name, type)                                                                      \
  typedef struct __align__(2 * sizeof(type)) {                                                     \
    type x, y;                                                                                     \
  } name##2;                                                                                       \
  static inline name##2 make_##name##2(type x, type y) { return (name##2){x, y}; }
#define SHIM_VECTORS(name, type)                                                                   \
  SHIM_PAIR(name, type)                                                                            \
  typedef struct __align__(4 * sizeof(type)) {                                                     \
    type x, y, z, w;                                                                               \
  } name##4;                                                                                       \
  static inline name##4 make_##name##4(type x, type y, type z, type w) {                           \
    return (name##4){x, y, z, w};                                                                  \
  }
SHIM_VECTORS(char, signed char)
SHIM_VECTORS(uchar, unsigned char)
SHIM_VECTORS(short, short)
SHIM_VECTORS(ushort, unsigned short)
SHIM_VECTORS(int, int)
SHIM_VECTORS(uint, unsigned)
SHIM_VECTORS(float, float)
SHIM_PAIR(longlong, long long)
SHIM_PAIR(ulonglong, unsigned long long)
SHIM_PAIR(double, double)

void *memcpy(void *to, const void *from, size_t bytes);

#ifdef __TINYC__
// tcc copies a struct by calling memmove, so every vector access passes here. Other compilers are
// asked to trap instead.
static void shim_check_alignment(const char *address, size_t bytes) {
  if ((size_t)address & (bytes - 1) && (address < shim->stack || address >= shim->stack_end))
    shim->misaligned(bytes);
}
void *memmove(void *to, const void *from, size_t bytes) {
  if (bytes <= 16 && !(bytes & (bytes - 1))) {
    shim_check_alignment(to, bytes);
    shim_check_alignment(from, bytes);
  }
  return memcpy(to, from, bytes);
}
#endif

#define SHIM_TOUCH(x, writes) (*(__typeof__(x) *)shim->touch(&(x), sizeof(x), writes))
#define __ldg(address) (*(address))

// ---- Barriers and warps ----

#define __syncthreads() shim->barrier(__LINE__)
#define __threadfence() ((void)0)
#define __threadfence_block() ((void)0)
#define __syncwarp(...) shim->meet(SHIM_SYNC, SHIM_LAST(~0u, ##__VA_ARGS__), 0, 0, __LINE__)
#define __ballot_sync(mask, vote) ((unsigned)shim->meet(SHIM_BALLOT, mask, !!(vote), 0, __LINE__))
#define __any_sync(mask, vote) (__ballot_sync(mask, vote) != 0)
#define __all_sync(mask, vote) (__ballot_sync(mask, !(vote)) == 0)

// The last of one or two arguments: a default, and what may replace it.
#define SHIM_LAST(...) SHIM_THIRD(__VA_ARGS__, SHIM_SECOND, SHIM_FIRST, )(__VA_ARGS__)
#define SHIM_FIRST(a) (a)
#define SHIM_SECOND(a, b) (b)
#define SHIM_THIRD(a, b, c, ...) c

// The lane that a shuffle reads, in a warp cut into parts of `width` lanes.
static inline unsigned shim_lane_at(unsigned lane, unsigned width) {
  return (shim->lane & -width) | (lane & (width - 1));
}
static inline unsigned shim_lane_up(unsigned delta, unsigned width) {
  return (shim->lane & (width - 1)) >= delta ? shim->lane - delta : shim->lane;
}
static inline unsigned shim_lane_down(unsigned delta, unsigned width) {
  return (shim->lane & (width - 1)) + delta < width ? shim->lane + delta : shim->lane;
}
static inline unsigned shim_lane_xor(unsigned bits, unsigned width) {
  return (shim->lane ^ bits) <= (shim->lane | (width - 1)) ? shim->lane ^ bits : shim->lane;
}

#define SHIM_SHUFFLE_BY(rule, mask, value, operand, ...)                                           \
  ({                                                                                               \
    union {                                                                                        \
      unsigned long long bits;                                                                     \
      __typeof__((value) + 0) typed;                                                               \
    } shim_word;                                                                                   \
    shim_word.typed = (value);                                                                     \
    shim_word.bits = shim->meet(SHIM_SHUFFLE, mask, shim_word.bits,                                \
                                rule(operand, SHIM_LAST(SHIM_WARP, ##__VA_ARGS__)), __LINE__);     \
    shim_word.typed;                                                                               \
  })
#define __shfl_sync(...) SHIM_SHUFFLE_BY(shim_lane_at, __VA_ARGS__)
#define __shfl_up_sync(...) SHIM_SHUFFLE_BY(shim_lane_up, __VA_ARGS__)
#define __shfl_down_sync(...) SHIM_SHUFFLE_BY(shim_lane_down, __VA_ARGS__)
#define __shfl_xor_sync(...) SHIM_SHUFFLE_BY(shim_lane_xor, __VA_ARGS__)

// ---- Tensor cores, under the names that a unit defines for NVRTC ----

#define SHIM_MEET_WITH(meeting, fragments)                                                         \
  shim->meet(meeting, ~0u, (unsigned long long)&(fragments), 0, __LINE__)
#define SHIM_MULTIPLY(meeting, s0, s1, s2, s3, a0, a1, a2, a3, b0, b1)                             \
  do {                                                                                             \
    shim_fragments f = {{s0, s1, s2, s3}, {a0, a1, a2, a3}, {b0, b1}, 0};                          \
    SHIM_MEET_WITH(meeting, f);                                                                    \
    s0 = f.sums[0], s1 = f.sums[1], s2 = f.sums[2], s3 = f.sums[3];                                \
  } while (0)
#define SHIM_LOAD(meeting, m0, m1, m2, m3, address)                                                \
  do {                                                                                             \
    shim_fragments f;                                                                              \
    f.row = address;                                                                               \
    SHIM_MEET_WITH(meeting, f);                                                                    \
    m0 = f.a[0], m1 = f.a[1], m2 = f.a[2], m3 = f.a[3];                                            \
  } while (0)

// To the nearest, and away from 0 in a tie.
static inline unsigned shim_to_tf32(unsigned bits) {
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fffe000 : (bits + 0x1000) & ~0x1fffu;
}

#define multiply_f16(...) SHIM_MULTIPLY(SHIM_MULTIPLY_F16, __VA_ARGS__)
#define multiply_bf16(...) SHIM_MULTIPLY(SHIM_MULTIPLY_BF16, __VA_ARGS__)
#define multiply_f32(s0, s1, s2, s3, a0, a1, a2, a3, b0, b1)                                       \
  SHIM_MULTIPLY(SHIM_MULTIPLY_TF32, s0, s1, s2, s3, shim_to_tf32(a0), shim_to_tf32(a1),            \
                shim_to_tf32(a2), shim_to_tf32(a3), shim_to_tf32(b0), shim_to_tf32(b1))
#define load_matrices(m0, m1, m2, m3, at) SHIM_LOAD(SHIM_MATRICES, m0, m1, m2, m3, shared + (at))
#define load_transposes(m0, m1, m2, m3, at)                                                        \
  SHIM_LOAD(SHIM_TRANSPOSES, m0, m1, m2, m3, shared + (at))
#define start_copy_4(to, from, wanted) shim->start_copy(shared + (to), from, 4, (wanted) ? 4 : 0)
#define start_copy_8(to, from, wanted) shim->start_copy(shared + (to), from, 8, (wanted) ? 8 : 0)
#define start_copy_16(to, from, wanted) shim->start_copy(shared + (to), from, 16, (wanted) ? 16 : 0)
#define await_copies(pending) (shim->commit_copies(), (shim->await_copies)(pending))

// ---- Atomics. One thread runs at a time. ----

#define SHIM_ATOMIC(address, updated)                                                              \
  ({                                                                                               \
    __typeof__(address) shim_place = (address);                                                    \
    __typeof__(*shim_place) shim_old = *shim_place;                                                \
    *shim_place = (updated);                                                                       \
    shim_old;                                                                                      \
  })
#define atomicExch(address, value) SHIM_ATOMIC(address, value)
#define atomicCAS(address, was, value) SHIM_ATOMIC(address, shim_old == (was) ? (value) : shim_old)
#define atomicAdd(address, value) SHIM_ATOMIC(address, shim_old + (value))
#define atomicOr(address, value) SHIM_ATOMIC(address, shim_old | (value))
#define atomicMin(address, value) SHIM_ATOMIC(address, min(shim_old, value))
#define atomicMax(address, value) SHIM_ATOMIC(address, max(shim_old, value))

// ---- Arithmetic ----

#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))

#define SHIM_BITCAST(name, from, to)                                                               \
  static inline to name(from x) {                                                                  \
    union {                                                                                        \
      from given;                                                                                  \
      to wanted;                                                                                   \
    } word;                                                                                        \
    word.given = x;                                                                                \
    return word.wanted;                                                                            \
  }
SHIM_BITCAST(__float_as_int, float, int)
SHIM_BITCAST(__float_as_uint, float, unsigned)
SHIM_BITCAST(__int_as_float, int, float)
SHIM_BITCAST(__uint_as_float, unsigned, float)
SHIM_BITCAST(__double_as_longlong, double, long long)
SHIM_BITCAST(__longlong_as_double, long long, double)

#define SHIM_MATHS(type, f)                                                                        \
  type fabs##f(type), floor##f(type), ceil##f(type), trunc##f(type), rint##f(type), sqrt##f(type); \
  type fmin##f(type, type), fmax##f(type, type), copysign##f(type, type), fma##f(type, type, type);
SHIM_MATHS(float, f)
SHIM_MATHS(double, )
int abs(int);
long long llabs(long long);

#define __fadd_rn(a, b) ((float)(a) + (float)(b))
#define __fsub_rn(a, b) ((float)(a) - (float)(b))
#define __fmul_rn(a, b) ((float)(a) * (float)(b))
#define __fdiv_rn(a, b) ((float)(a) / (float)(b))
#define __fsqrt_rn sqrtf
#define __fmaf_rn fmaf
#define __dadd_rn(a, b) ((double)(a) + (double)(b))
#define __dsub_rn(a, b) ((double)(a) - (double)(b))
#define __dmul_rn(a, b) ((double)(a) * (double)(b))
#define __ddiv_rn(a, b) ((double)(a) / (double)(b))
#define __dsqrt_rn sqrt
#define __fma_rn fma
#define __umulhi(a, b) ((unsigned)((unsigned long long)(unsigned)(a) * (unsigned)(b) >> 32))

static inline int __popc(unsigned bits) {
  int count = 0;
  for (; bits; bits &= bits - 1) count++;
  return count;
}
static inline int __ffs(unsigned bits) { return bits ? __popc(bits ^ (bits - 1)) : 0; }
