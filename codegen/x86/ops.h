// The instructions of x86-64 that kernels use. An op is its encoding, as Intel's manual gives it,
// and what the passes must know of it.
#ifndef CODEGEN_X86_OPS_H
#define CODEGEN_X86_OPS_H

typedef int x86_op;

// The low byte is the opcode.
enum {
  X86_0F = 1 << 8,
  X86_0F38 = 2 << 8,
  X86_0F3A = 3 << 8,
  X86_66 = 1 << 10,
  X86_F3 = 2 << 10,
  X86_F2 = 3 << 10,
  X86_DIGIT = 1 << 12, // times the number that stands in an unused field REG
  X86_VEX = 1 << 15,
  X86_W = 1 << 16,
  X86_IMM8 = 1 << 17,
  X86_IMM32 = 1 << 18,
  // The result's field, if it is not REG. An operand in the same field is overwritten.
  X86_TO_VVVV = 1 << 19,
  X86_TO_RM = 2 << 19,
  X86_TO_INTEGER = 1 << 21, // as all do that have no VEX
  X86_COMMUTES = 1 << 22,
  X86_NO_MEMORY = 1 << 23, // RM must be a register
  X86_PLAIN_LOAD = 1 << 24,
  X86_EFFECT = 1 << 25, // it has no result, and is always kept
  X86_SETS_FLAGS = 1 << 26,
  X86_READS_FLAGS = 1 << 27,
  X86_FUSED = 1 << 28, // VVVV * RM + REG, of which any may be overwritten or in memory
  X86_PSEUDO = 1 << 29,
  X86_SPOILS_FLAGS = 1 << 30, // so it must not come between one that sets and one that reads them

  X86_V0F = X86_VEX | X86_0F,
  X86_V66 = X86_VEX | X86_66 | X86_0F,
  X86_V38 = X86_VEX | X86_66 | X86_0F38,
  X86_V3A = X86_VEX | X86_66 | X86_0F3A | X86_IMM8,
  X86_VSHIFT = X86_V66 | X86_IMM8 | X86_TO_VVVV | X86_NO_MEMORY
};

enum {
  // Regions (code.h), and the place where a value that no instruction makes is in a register.
  X86_BEGIN = X86_PSEUDO,
  X86_END,
  X86_DEFINE,
  X86_SINK, // the address of 64 bytes that may be read and written, and mean nothing
  // Of VVVV and IS4. The machine has them only on certain registers.
  X86_HIGH_PRODUCT,
  X86_QUOTIENT = (X86_HIGH_PRODUCT + 1) | X86_SPOILS_FLAGS,
  X86_REMAINDER,
  X86_UNSIGNED_QUOTIENT,
  X86_UNSIGNED_REMAINDER,

  // Integer registers.
  X86_MOV = 0x8b | X86_W | X86_PLAIN_LOAD,
  X86_MOV_NUMBER = 0xc7 | X86_W | X86_IMM32 | X86_TO_RM,
  X86_FROM_I8 = 0xbe | X86_0F | X86_W,
  X86_FROM_I16 = 0xbf | X86_0F | X86_W,
  X86_FROM_I32 = 0x63 | X86_W,
  X86_FROM_U8 = 0xb6 | X86_0F,
  X86_FROM_U16 = 0xb7 | X86_0F,
  X86_FROM_U32 = 0x8b,
  X86_STORE_8 = 0x88 | X86_EFFECT,
  X86_STORE_16 = 0x89 | X86_66 | X86_EFFECT,
  X86_STORE_32 = 0x89 | X86_EFFECT,
  X86_STORE_64 = 0x89 | X86_W | X86_EFFECT,
  X86_PREFETCHT1 = 0x18 | X86_0F | 2 * X86_DIGIT | X86_EFFECT,
  X86_LEA = 0x8d | X86_W,
  X86_SUB = 0x2b | X86_W | X86_SPOILS_FLAGS,
  X86_AND = 0x23 | X86_W | X86_COMMUTES | X86_SPOILS_FLAGS,
  X86_OR = 0x0b | X86_W | X86_COMMUTES | X86_SPOILS_FLAGS,
  X86_XOR = 0x33 | X86_W | X86_COMMUTES | X86_SPOILS_FLAGS,
  X86_AND_NUMBER = 0x81 | X86_W | 4 * X86_DIGIT | X86_IMM32 | X86_TO_RM | X86_SPOILS_FLAGS,
  X86_IMUL = 0xaf | X86_0F | X86_W | X86_COMMUTES | X86_SPOILS_FLAGS,
  X86_IMUL_NUMBER = 0x69 | X86_W | X86_IMM32 | X86_SPOILS_FLAGS,
  X86_SHL_NUMBER = 0xc1 | X86_W | 4 * X86_DIGIT | X86_IMM8 | X86_TO_RM | X86_SPOILS_FLAGS,
  X86_SHR_NUMBER = 0xc1 | X86_W | 5 * X86_DIGIT | X86_IMM8 | X86_TO_RM | X86_SPOILS_FLAGS,
  X86_SHLX = 0xf7 | X86_V38 | X86_W | X86_TO_INTEGER,
  X86_SHRX = 0xf7 | X86_VEX | X86_F2 | X86_0F38 | X86_W | X86_TO_INTEGER,
  X86_MULX = 0xf6 | X86_VEX | X86_F2 | X86_0F38 | X86_W,
  X86_DIV = 0xf7 | X86_W | 6 * X86_DIGIT | X86_SPOILS_FLAGS,
  X86_IDIV = 0xf7 | X86_W | 7 * X86_DIGIT | X86_SPOILS_FLAGS,
  X86_CMP = 0x3b | X86_W | X86_SETS_FLAGS,
  X86_CMP_NUMBER = 0x81 | X86_W | 7 * X86_DIGIT | X86_IMM32 | X86_SETS_FLAGS,
  X86_TEST_NUMBER = 0xf7 | X86_W | X86_IMM32 | X86_SETS_FLAGS,
  X86_CMOV = 0x40 | X86_0F | X86_W | X86_READS_FLAGS, // plus a condition

  // Between memory, integer registers and vector registers.
  X86_VMOVUPS = 0x10 | X86_V0F | X86_PLAIN_LOAD,
  X86_VMOVSS = 0x10 | X86_V0F | X86_F3 | X86_PLAIN_LOAD,
  X86_VMOVSD = 0x10 | X86_V0F | X86_F2 | X86_PLAIN_LOAD,
  X86_VMOVUPS_STORE = 0x11 | X86_V0F | X86_EFFECT,
  X86_VMOVSS_STORE = 0x11 | X86_V0F | X86_F3 | X86_EFFECT,
  X86_VMOVSD_STORE = 0x11 | X86_V0F | X86_F2 | X86_EFFECT,
  X86_VMASKMOVPS = 0x2c | X86_V38,
  X86_VMASKMOVPS_STORE = 0x2e | X86_V38 | X86_EFFECT,
  X86_VMOVQ_IN = 0x6e | X86_V66 | X86_W,
  X86_VMOVQ_OUT = 0x7e | X86_V66 | X86_W | X86_TO_RM | X86_TO_INTEGER,
  X86_VMOVMSKPS = 0x50 | X86_V0F | X86_NO_MEMORY | X86_TO_INTEGER,
  X86_VPINSRB = 0x20 | X86_V3A,
  X86_VPINSRW = 0xc4 | X86_V66 | X86_IMM8,
  X86_VPINSRD = 0x22 | X86_V3A,
  X86_VPINSRQ = 0x22 | X86_V3A | X86_W,
  X86_VINSERTPS = 0x21 | X86_V3A,
  // These need X86_EFFECT to store, or else X86_TO_RM and X86_TO_INTEGER.
  X86_VPEXTRB = 0x14 | X86_V3A,
  X86_VPEXTRW = 0x15 | X86_V3A,
  X86_VPEXTRD = 0x16 | X86_V3A,
  X86_VPEXTRQ = 0x16 | X86_V3A | X86_W,

  // Floats, as for vectors of f32. A prefix gives the other types.
  X86_VSQRT = 0x51 | X86_V0F,
  X86_VADD = 0x58 | X86_V0F | X86_COMMUTES,
  X86_VMUL = 0x59 | X86_V0F | X86_COMMUTES,
  X86_VSUB = 0x5c | X86_V0F,
  X86_VMIN = 0x5d | X86_V0F,
  X86_VDIV = 0x5e | X86_V0F,
  X86_VMAX = 0x5f | X86_V0F,
  X86_VCMP = 0xc2 | X86_V0F | X86_IMM8,
  X86_VFMADD231 = 0xb8 | X86_V38 | X86_FUSED,
  X86_VROUNDPS = 0x08 | X86_V3A,
  X86_VROUNDPD = 0x09 | X86_V3A,
  X86_VCVTPS2PD = 0x5a | X86_V0F,
  X86_VCVTPD2PS = 0x5a | X86_V66,
  X86_VCVTDQ2PS = 0x5b | X86_V0F,
  X86_VCVTTPS2DQ = 0x5b | X86_V0F | X86_F3,
  X86_VCVTDQ2PD = 0xe6 | X86_V0F | X86_F3,
  X86_VCVTTPD2DQ = 0xe6 | X86_V66,
  X86_VCVTSI2S = 0x2a | X86_V0F | X86_W,
  X86_VCVTTS2SI = 0x2c | X86_V0F | X86_W | X86_TO_INTEGER,

  // Bits.
  X86_VAND = 0x54 | X86_V0F | X86_COMMUTES,
  X86_VANDN = 0x55 | X86_V0F,
  X86_VOR = 0x56 | X86_V0F | X86_COMMUTES,
  X86_VXOR = 0x57 | X86_V0F | X86_COMMUTES,
  X86_VBLENDVPS = 0x4a | X86_V3A,

  // Vectors of integers. Their bits take a cycle longer through the ops above.
  X86_VPAND = 0xdb | X86_V66 | X86_COMMUTES,
  X86_VPOR = 0xeb | X86_V66 | X86_COMMUTES,
  X86_VPXOR = 0xef | X86_V66 | X86_COMMUTES,
  X86_VPADDD = 0xfe | X86_V66 | X86_COMMUTES,
  X86_VPADDQ = 0xd4 | X86_V66 | X86_COMMUTES,
  X86_VPSUBD = 0xfa | X86_V66,
  X86_VPSUBQ = 0xfb | X86_V66,
  X86_VPMULLD = 0x40 | X86_V38 | X86_COMMUTES,
  X86_VPMULUDQ = 0xf4 | X86_V66 | X86_COMMUTES,
  X86_VPMINSD = 0x39 | X86_V38 | X86_COMMUTES,
  X86_VPMINUD = 0x3b | X86_V38 | X86_COMMUTES,
  X86_VPMAXSD = 0x3d | X86_V38 | X86_COMMUTES,
  X86_VPMAXUD = 0x3f | X86_V38 | X86_COMMUTES,
  X86_VPCMPEQD = 0x76 | X86_V66 | X86_COMMUTES,
  X86_VPCMPEQQ = 0x29 | X86_V38 | X86_COMMUTES,
  X86_VPCMPGTD = 0x66 | X86_V66,
  X86_VPCMPGTQ = 0x37 | X86_V38,
  X86_VPSRLD = 0x72 | X86_VSHIFT | 2 * X86_DIGIT,
  X86_VPSRAD = 0x72 | X86_VSHIFT | 4 * X86_DIGIT,
  X86_VPSLLD = 0x72 | X86_VSHIFT | 6 * X86_DIGIT,
  X86_VPSRLQ = 0x73 | X86_VSHIFT | 2 * X86_DIGIT,
  X86_VPSLLQ = 0x73 | X86_VSHIFT | 6 * X86_DIGIT,
  X86_VPSRLV = 0x45 | X86_V38, // with X86_W for 64 bits
  X86_VPSLLV = 0x47 | X86_V38,
  X86_VPMOVSXBD = 0x21 | X86_V38,
  X86_VPMOVSXWD = 0x23 | X86_V38,
  X86_VPMOVSXDQ = 0x25 | X86_V38,
  X86_VPMOVZXBD = 0x31 | X86_V38,
  X86_VPMOVZXWD = 0x33 | X86_V38,
  X86_VPMOVZXDQ = 0x35 | X86_V38,
  X86_VPACKSSDW = 0x6b | X86_V66,
  X86_VPACKUSDW = 0x2b | X86_V38,
  X86_VPACKSSWB = 0x63 | X86_V66,
  X86_VPACKUSWB = 0x67 | X86_V66,

  // Moving lanes.
  X86_VBROADCASTSS = 0x18 | X86_V38,
  X86_VPBROADCASTQ = 0x59 | X86_V38,
  X86_VEXTRACTF128 = 0x19 | X86_V3A | X86_TO_RM,
  X86_VINSERTF128 = 0x18 | X86_V3A,
  X86_VPERM2F128 = 0x06 | X86_V3A,
  X86_VPERMPD = 0x01 | X86_V3A | X86_W,
  X86_VPERMPS = 0x16 | X86_V38,
  X86_VSHUFPS = 0xc6 | X86_V0F | X86_IMM8,
  X86_VUNPCKLPS = 0x14 | X86_V0F,
  X86_VUNPCKHPS = 0x15 | X86_V0F,
  X86_VBLENDPS = 0x0c | X86_V3A
};

// What the flags say of the last comparison. Flipping the low bit gives the opposite.
typedef enum x86_condition {
  X86_NEVER = 0,
  X86_BELOW = 0x2,
  X86_EQUAL = 0x4,
  X86_UNEQUAL = 0x5,
  X86_BELOW_OR_EQUAL = 0x6,
  X86_LESS = 0xc,
  X86_LESS_OR_EQUAL = 0xe
} x86_condition;

#endif
