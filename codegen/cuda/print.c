// Prints a kernel's statements. Each lane of a vector is a variable of its own.
#include "codegen/cuda/print.h"

#include "runtime/cuda/backend.h"

#define WIDEST_ACCESS 16

// Starts a line, and gives the text to finish it in.
static text *line(const cuda_printer *p) {
  text_printf(p->out, "%*s", 2 * p->depth, "");
  return p->out;
}

// ---- Accesses ----

// The element that a lane reads or writes.
static const char *element(const cuda_printer *p, const kir_value *v, int lane) {
  kir_index index = kir_plus(*v->index, lane * v->constant.integer);
  int64_t offset = v->memory->offset;
  if (v->memory->arg < 0) { // NVRTC then makes the constant a part of the instruction
    offset += index.constant * (int64_t)plan_dtype_size(v->dtype);
    index.constant = 0;
  }
  const char *at = cuda_index(p, &index, 0);
  if (v->args[1]) {
    bool is_far = max_i64(kir_most(&index), -kir_least(&index)) +
                      max_i64(v->args[1]->most, -v->args[1]->least) >=
                  INT32_MAX;
    at = arena_printf(p->arena, "%s + %s%s", at, is_far ? "(i64)" : "",
                      cuda_operand(p, v->args[1], lane));
  }
  if (v->memory->arg >= 0 && v->dtype != p->k->memories.items[v->memory->arg]->dtype)
    return arena_printf(p->arena, "((const %s *)a%d)[%s]", cuda_stored_type(v->dtype),
                        v->memory->arg, at);
  if (v->memory->arg >= 0) return arena_printf(p->arena, "a%d[%s]", v->memory->arg, at);
  return arena_printf(p->arena, "((%s *)(shared + %lld))[%s]", cuda_stored_type(v->dtype),
                      (long long)offset, at);
}

// How many neighbouring lanes one instruction can move.
static int lanes_at_once(const kir_value *v) {
  const kir_value *mask = v->args[0];
  if (v->constant.integer != 1 || v->args[1] || v->memory->unaligned ||
      (mask && mask->op != KIR_SPLAT))
    return 1;
  int64_t bits = v->lanes | v->index->constant | WIDEST_ACCESS / (int64_t)plan_dtype_size(v->dtype);
  for (int i = 0; i < v->index->count; i++) bits |= v->index->terms[i].scale;
  return 1 << __builtin_ctzll((uint64_t)bits);
}

// Several lanes as one of CUDA's types. Elements of less than 4 bytes are packed into words.
typedef struct bundle {
  const char *type;
  int fields, lanes_a_field, lane_bits;
} bundle;

static bundle bundle_of(arena *a, plan_dtype dtype, int lanes) {
  int size = (int)plan_dtype_size(dtype), bytes = size * lanes;
  if (size < 4 && bytes <= 4) return (bundle){bytes == 2 ? "u16" : "u32", 1, lanes, 8 * size};
  int fields = size < 4 ? bytes / 4 : lanes;
  const char *field = size < 4 || dtype == PLAN_U32 ? "uint"
                      : dtype == PLAN_I64           ? "longlong"
                      : dtype == PLAN_U64           ? "ulonglong"
                                                    : cuda_stored_type(dtype);
  return (bundle){arena_printf(a, "%s%d", field, fields), fields, lanes / fields, 8 * size};
}

static const char *field_name(const bundle *b, int lane) {
  static const char *const names[] = {".x", ".y", ".z", ".w"};
  return b->fields == 1 ? "" : names[lane / b->lanes_a_field];
}

static void load_bundle(const cuda_printer *p, const kir_value *v, int first, int lanes) {
  bundle b = bundle_of(p->arena, v->dtype, lanes);
  const char *name = arena_printf(p->arena, "w%d_%d", p->numbers[v->id], first);
  const char *source = arena_printf(p->arena, "*(const %s *)&%s", b.type, element(p, v, first));
  if (v->args[0])
    text_printf(line(p), "%s %s = {0}; if (%s) %s = %s;\n", b.type, name,
                cuda_operand(p, v->args[0], 0), name, source);
  else
    text_printf(line(p), "const %s %s = %s;\n", b.type, name, source);
  text_printf(line(p), "const %s", cuda_type_of(v));
  for (int i = 0; i < lanes; i++) {
    text_printf(p->out, "%s %s = ", i ? "," : "", cuda_operand(p, v, first + i));
    if (b.lanes_a_field == 1)
      text_printf(p->out, "%s%s", name, field_name(&b, i));
    else
      text_printf(p->out, "(%s)(%s%s >> %d)", cuda_stored_type(v->dtype), name, field_name(&b, i),
                  i % b.lanes_a_field * b.lane_bits);
  }
  text_printf(p->out, ";\n");
}

static void load(const cuda_printer *p, const kir_value *v) {
  int lanes = lanes_at_once(v);
  for (int i = 0; i < v->lanes; i += lanes) {
    if (lanes > 1) {
      load_bundle(p, v, i, lanes);
      continue;
    }
    text_printf(line(p), "const %s %s = ", cuda_type_of(v), cuda_operand(p, v, i));
    if (v->args[0])
      text_printf(p->out, "%s ? %s : 0;\n", cuda_operand(p, v->args[0], i), element(p, v, i));
    else
      text_printf(p->out, "%s;\n", element(p, v, i));
  }
}

static void store_bundle(const cuda_printer *p, const kir_value *v, int first, int lanes) {
  bundle b = bundle_of(p->arena, v->dtype, lanes);
  text_printf(line(p), "*(%s *)&%s = %s%s(", b.type, element(p, v, first),
              b.fields > 1 ? "make_" : "", b.fields > 1 ? b.type : "");
  for (int i = 0; i < lanes; i++) {
    const char *x = cuda_operand(p, v->args[2], first + i);
    if (b.lanes_a_field > 1 && dtype_is_signed(v->dtype)) // or its sign would fill the word
      x = arena_printf(p->arena, "(%s)%s", cuda_stored_type(dtype_unsigned(v->dtype)), x);
    int place = i % b.lanes_a_field;
    if (place)
      text_printf(p->out, " | (u32)%s << %d", x, place * b.lane_bits);
    else
      text_printf(p->out, "%s%s", i ? ", " : "", x);
  }
  text_printf(p->out, ");\n");
}

static void store(const cuda_printer *p, const kir_value *v) {
  int lanes = lanes_at_once(v);
  for (int i = 0; i < v->lanes; i += lanes) {
    if (lanes > 1)
      store_bundle(p, v, i, lanes);
    else
      text_printf(line(p), "%s = %s;\n", element(p, v, i), cuda_operand(p, v->args[2], i));
  }
}

// The least that an asynchronous copy moves. Anything narrower is loaded and stored.
#define NARROWEST_COPY 4

static void copy(const cuda_printer *p, const kir_value *v) {
  int lanes = lanes_at_once(v), size = (int)plan_dtype_size(v->dtype);
  for (int i = 0; i < v->lanes; i += lanes) {
    const char *to = cuda_operand(p, v->args[2], 0), *from = element(p, v, i);
    const char *wanted = v->args[0] ? cuda_operand(p, v->args[0], i) : "1";
    if (i) to = arena_printf(p->arena, "%s + %d", to, i * size);
    if (lanes * size >= NARROWEST_COPY)
      text_printf(line(p), "start_copy_%d(%s, &%s, %s);\n", lanes * size, to, from, wanted);
    else
      text_printf(line(p), "*(%s *)(shared + %s) = %s ? %s : 0;\n", cuda_stored_type(v->dtype), to,
                  wanted, from);
  }
}

// ---- Control flow ----

static void print_block(cuda_printer *p, const kir_block *block);

static void print_body(cuda_printer *p, const kir_value *v, const char *last_line) {
  p->depth++;
  print_block(p, v->body);
  if (last_line) text_printf(line(p), "%s\n", last_line);
  p->depth--;
  text_printf(line(p), "}\n");
}

static void print_loop(cuda_printer *p, const kir_value *v) {
  const char *turn = cuda_operand(p, v, 0);
  if (v->constant.integer) text_printf(line(p), "#pragma unroll %d\n", (int)v->constant.integer);
  text_printf(line(p), "for (%s %s = 0; %s < %s; %s++) {\n", cuda_type_of(v), turn, turn,
              cuda_index(p, v->index, 0), turn);
  print_body(p, v, NULL);
}

static void print_tasks(cuda_printer *p, const kir_value *v) {
  const char *task = cuda_operand(p, v, 0);
  if (v->index->constant <= KIR_MAX_BLOCKS) {
    if (v->most > 0) text_printf(line(p), "const %s %s = blockIdx.x;\n", cuda_type_of(v), task);
    print_block(p, v->body);
    return;
  }
  text_printf(line(p), "for (i64 %s = blockIdx.x; %s < %s; %s += gridDim.x) {\n", task, task,
              cuda_index(p, v->index, 0), task);
  print_body(p, v, "__syncthreads();");
}

// ---- Values ----

static void declare(const cuda_printer *p, const kir_value *v) {
  bool is_variable = v->op == KIR_VAR, changes = v->op == KIR_MATRICES || v->op == KIR_MULTIPLY;
  text_printf(line(p), "%s%s", is_variable || changes ? "" : "const ", cuda_type_of(v));
  for (int i = 0; i < v->lanes; i++) {
    text_printf(p->out, "%s %s", i ? "," : "", cuda_operand(p, v, i));
    if (!is_variable) text_printf(p->out, " = %s", cuda_expression(p, v, i));
  }
  text_printf(p->out, ";\n");
}

// Its instruction takes every lane of the result, which it writes, and of the first two operands.
static void work_as_warp(const cuda_printer *p, const kir_value *v) {
  declare(p, v);
  if (v->op == KIR_MULTIPLY)
    text_printf(line(p), "multiply_%s", plan_dtype_name((plan_dtype)v->constant.integer));
  else
    text_printf(line(p), v->constant.integer ? "load_transposes" : "load_matrices");
  const kir_value *all[] = {v, v->args[0], v->args[1]};
  for (int i = 0; i < COUNT_OF(all) && all[i]; i++)
    for (int lane = 0; lane < all[i]->lanes; lane++)
      text_printf(p->out, "%s%s", i || lane ? ", " : "(", cuda_operand(p, all[i], lane));
  text_printf(p->out, ");\n");
}

static void print_value(cuda_printer *p, const kir_value *v) {
  switch (v->op) {
  case KIR_CONST:
  case KIR_LANE:
  case KIR_SPLAT:
  case KIR_SHUFFLE: // these are spelled out where they are used
  case KIR_PREFETCH: break;
  case KIR_LOAD: load(p, v); break;
  case KIR_STORE: store(p, v); break;
  case KIR_BARRIER: text_printf(line(p), "__syncthreads();\n"); break;
  case KIR_MATRICES:
  case KIR_MULTIPLY: work_as_warp(p, v); break;
  case KIR_COPY: copy(p, v); break;
  case KIR_AWAIT: text_printf(line(p), "await_copies(%d);\n", (int)v->constant.integer); break;
  case KIR_SET:
    for (int i = 0; i < v->args[0]->lanes; i++)
      text_printf(line(p), "%s = %s;\n", cuda_operand(p, v->args[0], i),
                  cuda_operand(p, v->args[1], i));
    break;
  case KIR_LOOP: print_loop(p, v); break;
  case KIR_TASKS: print_tasks(p, v); break;
  case KIR_BREAK: text_printf(line(p), "if (%s) break;\n", cuda_operand(p, v->args[0], 0)); break;
  case KIR_IF:
    text_printf(line(p), "if (%s) {\n", cuda_operand(p, v->args[0], 0));
    print_body(p, v, NULL);
    break;
  default: declare(p, v);
  }
}

static void print_block(cuda_printer *p, const kir_block *block) {
  VEC_EACH (v, block->values)
    if (p->numbers[(*v)->id]) print_value(p, *v);
}

// ---- Kernels ----

// Whether there is a value of this op, and on this memory, which is NULL for all but accesses.
static bool holds(const kir_block *block, kir_op op, const kir_memory *memory) {
  VEC_EACH (v, block->values)
    if (((*v)->op == op && (*v)->memory == memory) || ((*v)->body && holds((*v)->body, op, memory)))
      return true;
  return false;
}

// No buffer of a launch overlaps one that it writes. But NVRTC also takes a restricted pointer to
// be no other thread's business, and moves its accesses across barriers.
static bool can_restrict(const kir_function *k, const kir_memory *memory) {
  return !memory->written || !holds(k->root, KIR_BARRIER, NULL) ||
         !holds(k->root, KIR_LOAD, memory);
}

static void print_signature(text *out, const kir_function *k, int number) {
  text_printf(out, "\nextern \"C\" __global__ void __launch_bounds__(%d", k->threads);
  if (k->resident_blocks) text_printf(out, ", %d", k->resident_blocks);
  text_printf(out, ") " CUDA_KERNEL_NAME "(", number);
  VEC_EACH (each, k->memories)
    text_printf(out, "%s\n    %s%s *%sa%d", (*each)->arg ? "," : "",
                (*each)->written ? "" : "const ", cuda_stored_type((*each)->dtype),
                can_restrict(k, *each) ? "__restrict__ " : "", (*each)->arg);
  text_printf(out, ") {\n");
}

void cuda_print_kernel(text *out, const kir_function *k, int number) {
  cuda_printer p = {out, out->arena, ARENA_NEW(out->arena, int, k->value_count), 1, k};
  const bool *needed = kir_find_needed(k);
  for (int id = 0, count = 0; id < k->value_count; id++)
    if (needed[id]) p.numbers[id] = ++count;

  print_signature(out, k, number);
  if (k->scratch_bytes)
    text_printf(line(&p), "extern __shared__ __align__(16) u8 shared[]; // %lld bytes\n",
                (long long)k->scratch_bytes);
  if (k->guard) text_printf(line(&p), "if (a%d[0] != 0) return;\n", k->guard->arg);
  print_block(&p, k->root);
  text_printf(out, "}\n");
}
