// Fetching ahead. Memory is idle while the tiles multiply, and the multipliers while a task copies
// an operand or does its epilogue. So each tile prefetches its share of what those will touch next.
#include "codegen/cpu/contraction/contraction.h"

#include <string.h>

// A smaller array is likely to be in the cache already.
#define MIN_SHARE_OF_L2 0.25
// A core waits for only so many lines, and the tile's own loads need some of that room. So lines
// are fetched in pieces of this many, with enough cycles between those for each to arrive.
#define MOST_LINES_A_PIECE 10
#define CYCLES_A_LINE 12

// ---- Finding the regions ----

// Sorts the axes that an access moves along by their strides, and joins those that are contiguous.
static void add_axis(con_region *r, int64_t count, int64_t stride) {
  int at = r->rank++;
  for (; at > 0 && r->axes[at - 1].stride > stride; at--) r->axes[at] = r->axes[at - 1];
  r->axes[at] = (struct con_run){count, stride};
}

static bool count_in_lines(con_region *r) {
  int64_t line = MEM_ALIGNMENT / (int64_t)plan_dtype_size(r->memory->dtype), length = 1;
  int joined = 0;
  for (; joined < r->rank && r->axes[joined].stride <= length; joined++)
    length += (r->axes[joined].count - 1) * r->axes[joined].stride;
  if (!joined) return false;
  memmove(r->axes + 1, r->axes + joined, (size_t)(r->rank - joined) * sizeof *r->axes);
  r->rank -= joined - 1;
  bool is_aligned = r->first.constant % line == 0;
  for (int i = 0; i < r->first.count; i++) is_aligned &= r->first.terms[i].scale % line == 0;
  for (int i = 1; i < r->rank; i++) is_aligned &= r->axes[i].stride % line == 0;
  r->axes[0] = (struct con_run){ceil_div(length, line) + !is_aligned, line};
  return true;
}

static void add_region(con_regions *all, const recipe *b, const nest_spec *spec, con_region r,
                       const kir_index *index) {
  kir_function *k = b->k;
  double bytes = (double)kir_most(index) * (double)plan_dtype_size(r.memory->dtype);
  if (r.memory->arg < 0 || bytes < MIN_SHARE_OF_L2 * (double)k->target->l2_bytes) return;
  VEC_EACH (known, *all)
    if (known->memory == r.memory) return;
  r.first = kir_fixed(index->constant);
  for (const struct kir_term *t = index->terms; t < index->terms + index->count; t++) {
    if (t->atom->block != b->block)
      r.first.terms[r.first.count++] = *t;
    else if (t->atom->op != KIR_AXIS || t->scale < 0)
      return;
    else
      add_axis(&r, spec->box[t->atom->constant.integer].most, t->scale);
  }
  if (count_in_lines(&r)) VEC_PUSH(k->arena, *all, r);
}

void contraction_note_regions(kir_function *k, const nest_spec *spec, kir_index turn, int64_t turns,
                              con_regions *regions) {
  recipe b = {k, kir_template(k)};
  kir_index at[PLAN_MAX_RANK + 1];
  for (int dim = 0; dim < spec->rank; dim++)
    at[dim] = kir_add_scaled(k, spec->box[dim].origin,
                             kir_index_of(k, kir_axis(k, dim, spec->box[dim].most)), 1);
  spec->describe(&b, at, spec->context);
  kir_end(k);
  con_regions found = {0};
  VEC_EACH (v, b.block->values)
    if ((*v)->op == KIR_LOAD)
      add_region(&found, &b, spec, (con_region){(*v)->memory, turn, turns}, (*v)->index);
  VEC_EACH (each, b.effects)
    if (each->kind == EFFECT_STORE)
      add_region(&found, &b, spec, (con_region){each->memory, turn, turns}, &each->index);
  VEC_EACH (r, found) VEC_PUSH(k->arena, *regions, *r);
}

// ---- Fetching ----

// Cuts the region into pieces of at most `lines`: parts of a run, or several short runs.
static void cut_region(con_region *r, int64_t lines) {
  r->piece[0] = ceil_div(r->axes[0].count, ceil_div(r->axes[0].count, lines));
  r->piece[1] = r->rank > 1 ? min_i64(max_i64(lines / r->axes[0].count, 1), r->axes[1].count) : 1;
  int64_t pieces = 1;
  for (int i = 0; i < r->rank; i++) pieces *= ceil_div(r->axes[i].count, i < 2 ? r->piece[i] : 1);
  r->pieces = ceil_div(pieces, r->turns);
}

int64_t contraction_plan_fetches(con_regions *regions, int64_t tiles, double tile_cycles) {
  int64_t room = (int64_t)(tile_cycles / CYCLES_A_LINE), pieces = 0;
  int64_t lines = min_i64(room, MOST_LINES_A_PIECE);
  if (lines == 0) return 0;
  VEC_EACH (r, *regions) {
    cut_region(r, lines);
    pieces += r->pieces;
  }
  return min_i64(ceil_div(pieces, tiles), (room + lines / 2) / lines);
}

static void fetch_piece(kir_function *k, const con_region *r, kir_index number) {
  kir_index at = r->first;
  for (int i = 0; i < r->rank; i++) {
    int64_t length = i < 2 ? r->piece[i] : 1, count = ceil_div(r->axes[i].count, length);
    kir_index digit = i == r->rank - 1 ? number : kir_mod(k, number, count);
    at = kir_add_scaled(k, at, digit, length * r->axes[i].stride);
    number = kir_div(k, number, count);
  }
  for (int64_t run = 0; run < r->piece[1]; run++)
    for (int64_t line = 0; line < r->piece[0]; line++)
      kir_prefetch(k, r->memory, kir_plus(at, run * r->axes[1].stride + line * r->axes[0].stride));
}

void contraction_fetch(kir_function *k, const con_regions *regions, kir_index number) {
  VEC_EACH (r, *regions) {
    if (kir_most(&number) < 0) return;
    kir_value *is_due = kir_within(k, number, 0, r->pieces);
    if (is_due) kir_if(k, is_due);
    fetch_piece(k, r, kir_add_scaled(k, number, r->turn, r->pieces));
    if (is_due) kir_end(k);
    number = kir_plus(number, -r->pieces);
  }
}
