// Checks that a CPU kernel stays inside its arrays, which no sanitizer does for generated code.
//
// It runs the kernel's integer arithmetic, with arbitrary values for whatever is loaded. Addresses
// are mostly linear in the turns, so it takes only the first and last turn of each loop, in every
// combination, and a sample of the tasks.
#include "codegen/kir/kir.h"

// More find a fault that only some blocks have; fewer compile faster.
#define SAMPLED_TASKS 12

typedef struct verifier {
  const kir_function *k;
  const int64_t *arg_bytes;
  int64_t **lanes; // by id: the current values of an integer or a bool
  uint64_t noise;
} verifier;

static uint64_t draw(verifier *w) { return w->noise = hash_mix(w->noise, 1); }

static int64_t lane_of(const verifier *w, const kir_value *v, int lane) {
  return w->lanes[v->id][v->lanes > 1 ? lane : 0];
}

static int64_t index_at(const verifier *w, const kir_index *index, int lane) {
  uint64_t sum = (uint64_t)index->constant;
  for (const struct kir_term *term = index->terms; term < index->terms + index->count; term++)
    sum += (uint64_t)term->scale * (uint64_t)lane_of(w, term->atom, lane);
  return (int64_t)sum;
}

// ---- Values ----

// The ops that indices and masks are made of. Any other gives noise.
static int64_t apply(verifier *w, const kir_value *v, int lane) {
  int64_t x[3] = {0};
  for (int i = 0; i < 3 && v->args[i]; i++) {
    if (dtype_is_float(v->args[i]->dtype) || v->args[i]->dtype == PLAN_U64) return (int64_t)draw(w);
    x[i] = lane_of(w, v->args[i], lane);
  }
  switch (v->alu) {
  case OP_CAST: return x[0];
  case OP_MAX: return max_i64(x[0], x[1]);
  case OP_MIN: return min_i64(x[0], x[1]);
  case OP_MUL: return (int64_t)((uint64_t)x[0] * (uint64_t)x[1]);
  case OP_DIV: return x[1] > 0 ? x[0] / x[1] : (int64_t)draw(w);
  case OP_FMOD: return x[1] > 0 ? x[0] % x[1] : (int64_t)draw(w);
  case OP_AND: return x[0] & x[1];
  case OP_OR: return x[0] | x[1];
  case OP_XOR: return x[0] ^ x[1];
  case OP_EQ: return x[0] == x[1];
  case OP_NE: return x[0] != x[1];
  case OP_LT: return x[0] < x[1];
  case OP_LE: return x[0] <= x[1];
  case OP_SELECT: return x[0] ? x[1] : x[2];
  default: return (int64_t)draw(w);
  }
}

static int64_t compute(verifier *w, const kir_value *v, int lane) {
  const kir_value *x = v->args[0];
  switch (v->op) {
  case KIR_CONST:
  case KIR_SIZE: return v->constant.integer;
  case KIR_LANE: return lane;
  case KIR_INDEX: return index_at(w, v->index, lane);
  case KIR_QUOT: return index_at(w, v->index, lane) / v->constant.integer;
  case KIR_REM: return index_at(w, v->index, lane) % v->constant.integer;
  case KIR_ALU: return apply(w, v, lane);
  case KIR_SPLAT: return lane_of(w, x, 0);
  case KIR_SHUFFLE:
    return lane_of(w, v->args[v->picks[lane] / x->lanes], v->picks[lane] % x->lanes);
  case KIR_ANY:
    for (int i = 0; i < x->lanes; i++)
      if (lane_of(w, x, i)) return true;
    return false;
  default: return (int64_t)draw(w);
  }
}

static int64_t *room_for(verifier *w, const kir_value *v) {
  if (!w->lanes[v->id]) w->lanes[v->id] = ARENA_NEW(w->k->arena, int64_t, v->lanes);
  return w->lanes[v->id];
}

// Indices are simplified by their bounds, so wrong bounds are a fault too.
static void compute_lanes(verifier *w, const kir_value *v) {
  int64_t *lanes = room_for(w, v);
  for (int i = 0; i < v->lanes; i++) {
    lanes[i] = dtype_wrap(v->dtype, compute(w, v, i));
    if (v->dtype == PLAN_I64 && (lanes[i] < v->least || lanes[i] > v->most))
      arena_fail(w->k->arena, PLAN_INTERNAL_ERROR,
                 "a kernel computes %lld, where it counts on %lld to %lld", (long long)lanes[i],
                 (long long)v->least, (long long)v->most);
  }
}

// ---- Statements ----

static void check_access(const verifier *w, const kir_value *v) {
  const kir_memory *memory = v->memory;
  int64_t bytes = memory->arg < 0 ? memory->bytes : w->arg_bytes[memory->arg];
  int64_t count = bytes / (int64_t)plan_dtype_size(memory->dtype), first = index_at(w, v->index, 0);
  for (int i = 0; i < v->lanes; i++) {
    int64_t at = first + i * v->constant.integer + (v->args[1] ? lane_of(w, v->args[1], i) : 0);
    if ((at >= 0 && at < count) || (v->args[0] && !lane_of(w, v->args[0], i))) continue;
    arena_fail(w->k->arena, PLAN_INTERNAL_ERROR, "a kernel %s element %lld of %lld in %s%lld",
               v->op == KIR_LOAD ? "reads" : "writes", (long long)at, (long long)count,
               memory->arg < 0 ? "scratch@" : "arg",
               (long long)(memory->arg < 0 ? memory->offset : memory->arg));
  }
}

static void run_block(verifier *w, const kir_block *block);

static void run_loop(verifier *w, const kir_value *loop) {
  int64_t turns = index_at(w, loop->index, 0);
  int64_t tried = min_i64(turns, loop->block == w->k->root ? SAMPLED_TASKS : 2);
  for (int64_t i = 0; i < tried; i++) {
    *room_for(w, loop) = i == tried - 1             ? turns - 1
                         : i == 0 || tried == turns ? i
                                                    : (int64_t)(draw(w) % (uint64_t)turns);
    run_block(w, loop->body);
  }
}

static void run_block(verifier *w, const kir_block *block) {
  VEC_EACH (each, block->values) {
    const kir_value *v = *each;
    if (v->op == KIR_LOAD || v->op == KIR_STORE) check_access(w, v);
    if (v->op == KIR_LOOP || v->op == KIR_TASKS) run_loop(w, v);
    if (v->op == KIR_IF && lane_of(w, v->args[0], 0)) run_block(w, v->body);
    if ((!kir_is_statement(v->op) || v->op == KIR_GET) && !dtype_is_float(v->dtype))
      compute_lanes(w, v);
  }
}

void kir_verify(const kir_function *k, const int64_t *arg_bytes) {
  run_block(&(verifier){k, arg_bytes, ARENA_NEW(k->arena, int64_t *, k->value_count)}, k->root);
}
