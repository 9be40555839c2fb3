#include "codegen/kir/dry_run.h"

dry_run dry_run_of(const kir_function *k) {
  return (dry_run){k, ARENA_NEW(k->arena, int64_t *, k->value_count)};
}

uint64_t dry_draw(dry_run *w) { return w->noise = hash_mix(w->noise, 1); }

int64_t dry_lane(const dry_run *w, const kir_value *v, int lane) {
  return w->lanes[v->id][v->lanes > 1 ? lane : 0];
}

int64_t dry_index(const dry_run *w, const kir_index *index, int lane) {
  uint64_t sum = (uint64_t)index->constant;
  for (const struct kir_term *term = index->terms; term < index->terms + index->count; term++)
    sum += (uint64_t)term->scale * (uint64_t)dry_lane(w, term->atom, lane);
  return (int64_t)sum;
}

// ---- Values ----

// The ops that indices and masks are made of. Any other gives noise.
static int64_t apply(dry_run *w, const kir_value *v, int lane) {
  int64_t x[3] = {0};
  for (int i = 0; i < 3 && v->args[i]; i++) {
    if (dtype_is_float(v->args[i]->dtype) || v->args[i]->dtype == PLAN_U64)
      return (int64_t)dry_draw(w);
    x[i] = dry_lane(w, v->args[i], lane);
  }
  switch (v->alu) {
  case OP_CAST: return x[0];
  case OP_MAX: return max_i64(x[0], x[1]);
  case OP_MIN: return min_i64(x[0], x[1]);
  case OP_MUL: return (int64_t)((uint64_t)x[0] * (uint64_t)x[1]);
  case OP_DIV: return x[1] > 0 ? x[0] / x[1] : (int64_t)dry_draw(w);
  case OP_FMOD: return x[1] > 0 ? x[0] % x[1] : (int64_t)dry_draw(w);
  case OP_AND: return x[0] & x[1];
  case OP_OR: return x[0] | x[1];
  case OP_XOR: return x[0] ^ x[1];
  case OP_EQ: return x[0] == x[1];
  case OP_NE: return x[0] != x[1];
  case OP_LT: return x[0] < x[1];
  case OP_LE: return x[0] <= x[1];
  case OP_SELECT: return x[0] ? x[1] : x[2];
  default: return (int64_t)dry_draw(w);
  }
}

static int64_t compute(dry_run *w, const kir_value *v, int lane) {
  const kir_value *x = v->args[0];
  switch (v->op) {
  case KIR_CONST:
  case KIR_SIZE: return v->constant.integer;
  case KIR_LANE: return lane;
  case KIR_INDEX: return dry_index(w, v->index, lane);
  case KIR_QUOT: return dry_index(w, v->index, lane) / v->constant.integer;
  case KIR_REM: return dry_index(w, v->index, lane) % v->constant.integer;
  case KIR_ALU: return apply(w, v, lane);
  case KIR_LOAD:
    return v->bounded ? v->least + (int64_t)(dry_draw(w) % (uint64_t)(v->most - v->least + 1))
                      : (int64_t)dry_draw(w);
  case KIR_SPLAT: return dry_lane(w, x, 0);
  case KIR_SHUFFLE:
    return dry_lane(w, v->args[v->picks[lane] / x->lanes], v->picks[lane] % x->lanes);
  case KIR_ANY:
    for (int i = 0; i < x->lanes; i++)
      if (dry_lane(w, x, i)) return true;
    return false;
  default: return (int64_t)dry_draw(w);
  }
}

static int64_t *room_for(dry_run *w, const kir_value *v) {
  if (!w->lanes[v->id]) w->lanes[v->id] = ARENA_NEW(w->k->arena, int64_t, v->lanes);
  return w->lanes[v->id];
}

void dry_set_turn(dry_run *w, const kir_value *loop, int64_t turn) { *room_for(w, loop) = turn; }

bool dry_compute(dry_run *w, const kir_value *v) {
  if ((kir_is_statement(v->op) && v->op != KIR_GET) || dtype_is_float(v->dtype)) return false;
  int64_t *lanes = room_for(w, v);
  for (int i = 0; i < v->lanes; i++) lanes[i] = dtype_wrap(v->dtype, compute(w, v, i));
  return true;
}
