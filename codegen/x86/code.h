// A kernel as a list of x86 instructions. Each value is made once, and there are any number of
// them. Loops and ifs are both regions, which take in the variables that they change, and give them
// back. All of it needs the guard of the code's arena.
#ifndef CODEGEN_X86_CODE_H
#define CODEGEN_X86_CODE_H

#include "codegen/kir/kir.h"
#include "codegen/x86/ops.h"

#define X86_VECTOR_BYTES 32
#define X86_HALF_BYTES 16

// A number in x86_code.values. 0 is none.
typedef int x86_value;
// In the field RM, for what is at BASE + (INDEX << shift) + offset.
#define X86_MEMORY (-1)

// The kernel's parameters are the first values.
enum { X86_ARGS = 1, X86_SCRATCH, X86_FIRST_TASK, X86_END_TASK };

// The integer registers as the machine numbers them, and then the vector ones.
enum { X86_RAX, X86_RCX, X86_RDX, X86_RBX, X86_RSP, X86_RBP, X86_RSI, X86_RDI };
enum { X86_NOWHERE = -1, X86_FIRST_VECTOR = 16, X86_REGISTERS = 32 };
// Those that a function must give back as they were: rbx, and r12 to r15.
#define X86_CALLERS_REGISTERS 0xf008U

typedef enum x86_field {
  X86_REG,
  X86_VVVV,
  X86_RM,
  X86_IS4,
  X86_BASE,
  X86_INDEX,
  X86_FIELDS
} x86_field;

typedef struct x86_instruction {
  x86_op op;
  int bytes; // of its vectors
  x86_value in[X86_FIELDS];
  int32_t immediate, offset;
  int shift;
  int reads; // the bytes that it would read if RM were in memory
  x86_value out;
  struct x86_region *region; // that a BEGIN or an END belongs to
  // Once allocated: each field's register. A value in RM that has none is read where it is kept.
  int16_t at[X86_FIELDS];
} x86_instruction;

typedef VEC(x86_instruction *) x86_instructions;

// A variable in a region. It is `current` inside, and `result` afterwards.
typedef struct x86_carried {
  x86_value first, current, next, result;
} x86_carried;

typedef struct x86_region {
  // They test the flags that the instruction before BEGIN, and that before END, has set.
  x86_condition skips_if, repeats_if;
  VEC(x86_carried) carried;
  bool has_loops;
  int begin, end; // positions in the list
  int body_byte;  // and in the machine code
} x86_region;

typedef struct x86_value_info {
  int bytes;               // 8 for an integer register, and otherwise 16 or 32
  const uint8_t *constant; // its 32 bytes, if it is one. No instruction makes it then
  int depth;               // of the region that it is made in
  // Once allocated. A value that ever leaves its register is stored where it is made.
  bool is_spilled;
  int stack_offset;
} x86_value_info;

typedef struct x86_code {
  arena *arena;
  VEC(x86_value_info) values;
  x86_instructions instructions;
  int stack_bytes;
  uint32_t used_registers;
} x86_code;

static inline x86_value x86_new_value(x86_code *code, int bytes, int depth) {
  VEC_PUSH(code->arena, code->values, (x86_value_info){bytes, .depth = depth});
  return code->values.count - 1;
}

static inline bool x86_is_vector(const x86_code *code, x86_value x) {
  return code->values.items[x].bytes >= X86_HALF_BYTES;
}

static inline x86_field x86_result_field(x86_op op) { return (x86_field)(op / X86_TO_VVVV & 3); }

// Whether the value in RM could be in memory instead.
static inline bool x86_may_read_memory(x86_op op) {
  return !(op & (X86_NO_MEMORY | X86_TO_RM | X86_PSEUDO));
}

// The field that an op that commutes may swap with RM.
static inline x86_field x86_other_operand(x86_op op) { return op & X86_VEX ? X86_VVVV : X86_REG; }

static inline void x86_swap_operands(x86_instruction *i, x86_field a, x86_field b) {
  x86_value x = i->in[a];
  i->in[a] = i->in[b];
  i->in[b] = x;
}

// The passes, in order.
x86_code *x86_select(arena *a, const kir_function *k);
void x86_tidy(x86_code *code);
void x86_allocate(x86_code *code);

typedef VEC(uint8_t) x86_bytes;
// The function and then its constants, to be put at a multiple of 64 bytes.
x86_bytes x86_encode(const x86_code *code, int *out_function_bytes);

#endif
