// Allocated instructions, as bytes.
#include "codegen/x86/code.h"

#include <string.h>

// The 128 bytes below the stack pointer are a function's own. These are offsets into them.
enum { SAVED_RAX = -8, SAVED_RDX = -16, ASIDE = -24, SINK = -128 };

// The distance to a constant, from the end of the instruction that reads it.
typedef struct reference {
  int at, end;
  x86_value constant;
} reference;

typedef struct encoder {
  const x86_code *code;
  x86_bytes bytes;
  VEC(reference) references;
  bool has_comparison; // in the flags
} encoder;

// What is in the field RM: a register, a constant, or what is at an address.
typedef struct operand {
  int reg;
  x86_value constant;
  int base, index, shift;
  int32_t offset;
} operand;

static operand in_register(int reg) { return (operand){reg, 0, reg, X86_NOWHERE}; }
static operand at_offset(int base, int32_t offset) {
  return (operand){X86_NOWHERE, 0, base, X86_NOWHERE, 0, offset};
}

// ---- Bytes ----

static void put(encoder *e, int byte) {
  x86_bytes *out = &e->bytes;
  if (out->count == out->capacity)
    out->items = arena_grow(e->code->arena, out->items, out->count, &out->capacity, 1);
  out->items[out->count++] = (uint8_t)byte;
}

static void put_32(encoder *e, int32_t number) {
  for (int i = 0; i < 4; i++) put(e, (int)((uint32_t)number >> 8 * i));
}

static void patch(encoder *e, int at, int32_t number) {
  memcpy(e->bytes.items + at, &number, sizeof number);
}

static bool fits_a_byte(int32_t number) { return number == (int8_t)number; }

// ---- One instruction ----

// Bit 3 of a register's number, which goes into a prefix.
static int high_bit(int reg) { return reg == X86_NOWHERE ? 0 : reg >> 3 & 1; }

// An integer op always gets a REX prefix, without which some registers have no low byte.
static void put_prefixes(encoder *e, x86_op op, int bytes, int reg, int vvvv, const operand *rm) {
  int table = op >> 8 & 3, prefix = op >> 10 & 3, w = op & X86_W ? 1 : 0;
  int high_bits = high_bit(reg) << 2 | high_bit(rm->index) << 1 | high_bit(rm->base);
  if (!(op & X86_VEX)) {
    if (prefix) put(e, 0x66);
    put(e, 0x40 | w << 3 | high_bits);
    if (table) put(e, 0x0f);
    return;
  }
  int last =
      (vvvv == X86_NOWHERE ? 15 : ~vvvv & 15) << 3 | (bytes == X86_VECTOR_BYTES) << 2 | prefix;
  if (table == 1 && !w && !(high_bits & 3)) {
    put(e, 0xc5);
    put(e, !high_bit(reg) << 7 | last);
    return;
  }
  put(e, 0xc4);
  put(e, (~high_bits & 7) << 5 | table);
  put(e, w << 7 | last);
}

static void put_operand(encoder *e, int reg, const operand *rm) {
  enum { HAS_SIB = 4, NO_INDEX = 4, NO_BASE = 5 };
  reg = (reg & 7) << 3;
  if (rm->reg != X86_NOWHERE) {
    put(e, 0xc0 | reg | (rm->reg & 7));
    return;
  }
  if (rm->constant) {
    put(e, reg | NO_BASE);
    VEC_PUSH(e->code->arena, e->references, (reference){e->bytes.count, 0, rm->constant});
    put_32(e, 0);
    return;
  }
  int base = rm->base & 7, mode = !rm->offset && base != NO_BASE ? 0 : 2 - fits_a_byte(rm->offset);
  bool has_index = rm->index != X86_NOWHERE;
  put(e, mode << 6 | reg | (has_index ? HAS_SIB : base));
  if (has_index || base == HAS_SIB)
    put(e, rm->shift << 6 | (has_index ? rm->index & 7 : NO_INDEX) << 3 | base);
  if (mode == 1) put(e, rm->offset);
  if (mode == 2) put_32(e, rm->offset);
}

typedef struct fields {
  int reg, vvvv;
  operand rm;
  int32_t immediate;
} fields;

static void put_instruction(encoder *e, x86_op op, int bytes, fields f) {
  enum { OF_A_BYTE = 2 };
  if (op & X86_IMM32 && fits_a_byte(f.immediate) && op != X86_MOV_NUMBER && op != X86_TEST_NUMBER)
    op = (op ^ X86_IMM32) | X86_IMM8 | OF_A_BYTE;
  put_prefixes(e, op, bytes, f.reg, f.vvvv, &f.rm);
  put(e, op);
  put_operand(e, f.reg == X86_NOWHERE ? op / X86_DIGIT : f.reg, &f.rm);
  if (op & X86_IMM8) put(e, f.immediate);
  if (op & X86_IMM32) put_32(e, f.immediate);
  if (f.rm.constant) VEC_LAST(e->references).end = e->bytes.count;
}

static void put_simple(encoder *e, x86_op op, int reg, operand rm) {
  put_instruction(e, op, 0, (fields){reg, X86_NOWHERE, rm});
}

static operand home_of(const encoder *e, x86_value x) {
  const x86_value_info *info = &e->code->values.items[x];
  return info->constant ? (operand){X86_NOWHERE, x, X86_NOWHERE, X86_NOWHERE}
                        : at_offset(X86_RSP, info->stack_offset);
}

static void put_ordinary(encoder *e, const x86_instruction *i) {
  fields f = {i->at[X86_REG], i->at[X86_VVVV], in_register(i->at[X86_RM]), i->immediate};
  if (i->in[X86_RM] == X86_MEMORY)
    f.rm = (operand){X86_NOWHERE, 0, i->at[X86_BASE], i->at[X86_INDEX], i->shift, i->offset};
  else if (i->at[X86_RM] == X86_NOWHERE)
    f.rm = home_of(e, i->in[X86_RM]);
  if (i->at[X86_IS4] != X86_NOWHERE) f.immediate = (i->at[X86_IS4] & 15) << 4;
  put_instruction(e, i->op, i->bytes, f);
}

// ---- What takes several ----

static void put_high_product(encoder *e, int out, int a, int b) {
  bool borrows = a != X86_RDX && b != X86_RDX;
  if (borrows) {
    put_simple(e, X86_STORE_64, X86_RDX, at_offset(X86_RSP, SAVED_RDX));
    put_simple(e, X86_MOV, X86_RDX, in_register(a));
  }
  put_instruction(e, X86_MULX, 0, (fields){out, out, in_register(b == X86_RDX ? a : b)});
  if (borrows && out != X86_RDX) put_simple(e, X86_MOV, X86_RDX, at_offset(X86_RSP, SAVED_RDX));
}

static void put_division(encoder *e, x86_op op, int out, int a, int b) {
  bool is_signed = op == X86_QUOTIENT || op == X86_REMAINDER;
  put_simple(e, X86_STORE_64, X86_RAX, at_offset(X86_RSP, SAVED_RAX));
  put_simple(e, X86_STORE_64, X86_RDX, at_offset(X86_RSP, SAVED_RDX));
  put_simple(e, X86_STORE_64, b, at_offset(X86_RSP, ASIDE));
  put_simple(e, X86_MOV, X86_RAX, in_register(a));
  if (is_signed) { // cqo
    put(e, 0x48);
    put(e, 0x99);
  } else {
    put_simple(e, X86_XOR, X86_RDX, in_register(X86_RDX));
  }
  put_simple(e, is_signed ? X86_IDIV : X86_DIV, X86_NOWHERE, at_offset(X86_RSP, ASIDE));
  put_simple(e, X86_MOV, out,
             in_register(op == X86_QUOTIENT || op == X86_UNSIGNED_QUOTIENT ? X86_RAX : X86_RDX));
  if (out != X86_RAX) put_simple(e, X86_MOV, X86_RAX, at_offset(X86_RSP, SAVED_RAX));
  if (out != X86_RDX) put_simple(e, X86_MOV, X86_RDX, at_offset(X86_RSP, SAVED_RDX));
}

static void put_long_jump(encoder *e, x86_condition condition, int to) {
  put(e, 0x0f);
  put(e, 0x80 + (int)condition);
  put_32(e, to - (e->bytes.count + 4));
}

// Loops are not aligned: many have few turns, and the padding cost them more than it saved.
static void put_begin(encoder *e, x86_region *region) {
  if (region->skips_if) put_long_jump(e, region->skips_if, 0);
  region->body_byte = e->bytes.count;
}

static void put_end(encoder *e, const x86_region *region) {
  int back = region->body_byte - (e->bytes.count + 2);
  if (region->repeats_if && fits_a_byte(back)) {
    put(e, 0x70 + (int)region->repeats_if);
    put(e, back);
  } else if (region->repeats_if) {
    put_long_jump(e, region->repeats_if, region->body_byte);
  }
  if (region->skips_if) patch(e, region->body_byte - 4, e->bytes.count - region->body_byte);
}

// Processors differ in which flags an op spoils, so a fault here might show only on another.
static void follow_flags(encoder *e, const x86_instruction *i) {
  bool reads = i->op == X86_BEGIN ? i->region->skips_if
               : i->op == X86_END ? i->region->repeats_if
                                  : i->op & X86_READS_FLAGS;
  if (reads && !e->has_comparison)
    arena_fail(e->code->arena, PLAN_INTERNAL_ERROR, "x86: a comparison is lost before its use");
  if (reads || i->region || i->op & X86_SPOILS_FLAGS) e->has_comparison = false;
  if (i->op & X86_SETS_FLAGS) e->has_comparison = true;
}

static void put_any(encoder *e, const x86_instruction *i) {
  follow_flags(e, i);
  int out = i->at[x86_result_field(i->op)], a = i->at[X86_VVVV], b = i->at[X86_IS4];
  switch (i->op) {
  case X86_BEGIN: put_begin(e, i->region); break;
  case X86_END: put_end(e, i->region); break;
  case X86_DEFINE: break;
  case X86_SINK: put_simple(e, X86_LEA, out, at_offset(X86_RSP, SINK)); break;
  case X86_HIGH_PRODUCT: put_high_product(e, out, a, b); break;
  default: i->op &X86_PSEUDO ? put_division(e, i->op, out, a, b) : put_ordinary(e, i);
  }
  const x86_value_info *result = &e->code->values.items[i->out];
  if (result->is_spilled)
    put_instruction(e, out >= X86_FIRST_VECTOR ? X86_VMOVUPS_STORE : X86_STORE_64, result->bytes,
                    (fields){out, X86_NOWHERE, home_of(e, i->out)});
}

// ---- The function ----

// It has a frame pointer, by which debuggers and profilers find its caller.
static void put_function(encoder *e) {
  enum { PUSH = 0x50, LEAVE = 0xc9, RET = 0xc3 };
  uint32_t saved = e->code->used_registers & X86_CALLERS_REGISTERS;
  put(e, PUSH + X86_RBP);
  put_simple(e, X86_STORE_64, X86_RSP, in_register(X86_RBP));
  for (uint32_t rest = saved; rest; rest &= rest - 1) {
    if (high_bit(__builtin_ctz(rest))) put(e, 0x41);
    put(e, PUSH + (__builtin_ctz(rest) & 7));
  }
  if (e->code->stack_bytes) {
    put_simple(e, X86_LEA, X86_RSP, at_offset(X86_RSP, -e->code->stack_bytes));
    put_instruction(e, X86_AND_NUMBER, 0,
                    (fields){X86_NOWHERE, X86_NOWHERE, in_register(X86_RSP), -X86_VECTOR_BYTES});
  }
  VEC_EACH (i, e->code->instructions) put_any(e, *i);
  for (int offset = -8; saved; saved &= saved - 1, offset -= 8)
    put_simple(e, X86_MOV, __builtin_ctz(saved), at_offset(X86_RBP, offset));
  for (const char *vzeroupper = "\xc5\xf8\x77"; *vzeroupper; vzeroupper++) put(e, *vzeroupper);
  put(e, LEAVE);
  put(e, RET);
}

x86_bytes x86_encode(const x86_code *code, int *out_function_bytes) {
  encoder e = {code};
  put_function(&e);
  *out_function_bytes = e.bytes.count;
  while (e.bytes.count % X86_VECTOR_BYTES) put(&e, 0);
  int *places = ARENA_NEW(code->arena, int, code->values.count);
  VEC_EACH (each, e.references) {
    if (!places[each->constant]) {
      places[each->constant] = e.bytes.count;
      for (int i = 0; i < X86_VECTOR_BYTES; i++)
        put(&e, code->values.items[each->constant].constant[i]);
    }
    patch(&e, each->at, places[each->constant] - each->end);
  }
  return e.bytes;
}
