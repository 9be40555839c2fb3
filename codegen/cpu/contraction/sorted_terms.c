// Exact products of bytes with a weight, on a CPU whose best instruction saturates.
//
// pmaddubsw adds two products of a u8 and an i8 in 16 bits. That is exact, whatever the u8s are, if
// the positive weights of the two add up to no more than 127, and the negative ones likewise. Most
// weights are small enough for that, and many for two such sums to be added before they are
// widened. An integer sum has no order. So once a weight is packed, the terms of each column of
// tiles are listed by what they need, and a tile has a loop for each kind:
//
//   [where the singles start, where the wide ones start, couples..., singles..., wide ones...]
//
// After a ReLU, few rows have a u8 past 127. So there is a second list for tiles without one, in
// which the weights may be twice as large.
#include "codegen/cpu/contraction/planning.h"

// With more, a tile's panels would not stay in L2.
#define MAX_TERMS 4096
// A term looks for its partner among this many that follow it.
#define PARTNERS_TRIED 16
// Up to this many tiles of rows share the prefetching of the next panels.
#define MAX_PREFETCHERS 8
// What listing a term counts for in launch_tasks_for.
#define SORTING_WORK 400.0
#define TOP_BITS 0x80808080

typedef enum term_kind { COUPLED, SINGLE, WIDE, KINDS } term_kind;
enum { HEADER = KINDS - 1, LISTS = 2 }; // list 0 is for 7 bits, and list 1 for all 8

static int64_t count_terms(const contraction *c) { return (int64_t)volume(c, is_summed, false); }

void contraction_try_sorting(contraction *c, const ir_target *target) {
  con_axis *vector = &c->axes[c->vector];
  int64_t lanes = target->vector_bytes / IR_WORD_BYTES;
  c->sorts_terms = !dtype_is_float(c->dtype) && target->byte_dot == BYTE_DOT_PAIRS &&
                   c->sides[RIGHT].is_weight && !c->swapped && !con_moves(vector, LEFT) &&
                   vector->extent > lanes && volume(c, is_summed, false) <= MAX_TERMS;
  if (!c->sorts_terms) return;
  vector->tile = SORTED_VECTORS * lanes;
  for (int i = 0; i < c->count; i++) // so that the sum is not cut
    if (is_summed(c, i)) c->axes[i].tile = c->axes[i].extent;
}

// In any byte of any lane.
static kir_value *has_top_bit(kir_function *k, kir_value *words) {
  kir_value *tops = kir_binary(k, OP_AND, words, kir_int(k, PLAN_I32, TOP_BITS));
  return kir_any(k, kir_binary(k, OP_NE, tops, kir_int(k, PLAN_I32, 0)));
}

// A block for each column of tiles.
static tiling tile_lists(const contraction *c) {
  tiling t = {.count = 0};
  for (int i = 0; i < c->count; i++)
    if (is_kept(c, i) && moves_right(c, i)) tiling_add(&t, i, c->axes[i].extent, c->axes[i].tile);
  return t;
}

// ---- Making the lists ----

typedef struct sorter {
  kir_function *k;
  int lanes;
  const kir_memory *reaches, *kinds; // by term
  const kir_memory *lists;
  kir_index list;
  kir_value *length; // a variable: the terms in the list so far
  int64_t terms;
} sorter;

// For each half of a word, how far its two bytes reach up and down: four bytes, each up to 128.
// They are halved if `halves` is 1.
static kir_value *reaches_of(kir_function *k, kir_value *word, kir_value *halves) {
  kir_value *zero = kir_int(k, PLAN_I32, 0), *reaches = zero;
  for (int i = 0; i < IR_WORD_BYTES; i++) {
    kir_value *reach = zero;
    for (int byte = i & 2; byte < (i & 2) + 2; byte++) {
      kir_value *x = kir_binary(k, OP_SHR, word, kir_int(k, PLAN_I32, 8 * byte));
      x = kir_convert(k, kir_convert(k, x, PLAN_I8), PLAN_I32);
      reach = kir_binary(k, OP_ADD, reach,
                         kir_binary(k, OP_MAX, i % 2 ? kir_unary(k, OP_NEG, x) : x, zero));
    }
    reach = kir_binary(k, OP_SHR, kir_binary(k, OP_ADD, reach, halves), halves);
    reach = kir_binary(k, OP_MIN, reach, kir_int(k, PLAN_I32, INT8_MAX + 1));
    reaches =
        kir_binary(k, OP_OR, reaches, kir_binary(k, OP_SHL, reach, kir_int(k, PLAN_I32, 8 * i)));
  }
  return reaches;
}

static kir_index place_of_reaches(const sorter *s, kir_index term, int v) {
  kir_index first = kir_plus(kir_lanes(s->k, s->lanes), (int64_t)v * s->lanes);
  return kir_add_scaled(s->k, first, term, (int64_t)SORTED_VECTORS * s->lanes);
}

// Whether the products of these terms add up in 16 bits. Each of two must, on its own.
static kir_value *fit_together(const sorter *s, const kir_index *terms, int count) {
  kir_function *k = s->k;
  kir_value *zero = kir_int(k, PLAN_I32, 0), *all = zero;
  for (int v = 0; v < SORTED_VECTORS; v++) {
    kir_value *sum = zero;
    for (int i = 0; i < count; i++)
      sum = kir_binary(k, OP_ADD, sum,
                       kir_load(k, s->reaches, place_of_reaches(s, terms[i], v), NULL));
    all = kir_binary(k, OP_OR, all, sum);
  }
  return kir_binary(k, OP_XOR, has_top_bit(k, all), kir_int(k, PLAN_BOOL, 1));
}

static kir_value *has_kind(const sorter *s, kir_index term, term_kind kind) {
  return kir_binary(s->k, OP_EQ, kir_load(s->k, s->kinds, term, NULL),
                    kir_int(s->k, PLAN_I32, kind));
}

static void append(const sorter *s, kir_index term) {
  kir_function *k = s->k;
  kir_value *length = kir_get(k, s->length);
  kir_index end = kir_add_scaled(k, s->list, evaluate_clamped(k, length, s->terms - 1), 1);
  kir_store(k, s->lists, kir_plus(end, HEADER),
            kir_convert(k, kir_index_value(k, term, PLAN_I32), PLAN_U16));
  kir_set(k, s->length, kir_binary(k, OP_ADD, length, kir_int(k, PLAN_I32, 1)));
}

// Each single term takes the next one that fits with it.
static void list_couples(const sorter *s) {
  kir_function *k = s->k;
  kir_index both[2] = {kir_loop(k, kir_fixed(s->terms - 1))};
  kir_index rest = kir_add_scaled(k, kir_fixed(s->terms - 1), both[0], -1);
  kir_index tried = kir_loop(k, kir_min(k, rest, kir_fixed(PARTNERS_TRIED)));
  both[1] = kir_add_scaled(k, kir_plus(both[0], 1), tried, 1);
  kir_if(k, kir_both(k, has_kind(s, both[0], SINGLE), has_kind(s, both[1], SINGLE)));
  kir_if(k, fit_together(s, both, 2));
  for (int i = 0; i < 2; i++) {
    append(s, both[i]);
    kir_store(k, s->kinds, both[i], kir_int(k, PLAN_I32, COUPLED));
  }
  for (int open = 4; open > 0; open--) kir_end(k);
}

static void find_wide_terms(const sorter *s, const contraction *c, const con_place *panels,
                            const span *spans, kir_value *halves) {
  kir_function *k = s->k;
  kir_index at[TILING_MAX_AXES], term = kir_loop(k, kir_fixed(s->terms));
  for (int i = 0; i < c->count; i++) at[i] = spans[i].origin;
  for (int v = 0; v < SORTED_VECTORS; v++) {
    kir_index panel = kir_add_scaled(k, contraction_address(k, c, panels, at),
                                     contraction_side_panel(k, c, panels, at[c->vector], v), 1);
    kir_index lanes = kir_add_scaled(k, kir_lanes(k, s->lanes), term, s->lanes);
    kir_value *words = kir_load(k, panels->memory, kir_add_scaled(k, panel, lanes, 1), NULL);
    kir_store(k, s->reaches, place_of_reaches(s, term, v), reaches_of(k, words, halves));
  }
  kir_store(k, s->kinds, term,
            kir_select(k, fit_together(s, &term, 1), kir_int(k, PLAN_I32, SINGLE),
                       kir_int(k, PLAN_I32, WIDE)));
  kir_end(k);
}

void contraction_sort_terms(generator *g, contraction *c) {
  tiling t = tile_lists(c);
  int64_t lists = LISTS * tiling_blocks(&t), terms = count_terms(c);
  c->term_lists = launch_workspace(g, PLAN_U16, lists * (HEADER + terms), true);
  kir_index task;
  bool parallel = launch_tasks_for(g, SORTING_WORK * (double)(lists * terms)) > 1;
  kir_function *k = launch_begin(g, lists, parallel, &task);
  span *spans = ARENA_NEW(k->arena, span, TILING_MAX_AXES);
  tiling_locate(k, &t, kir_div(k, task, LISTS), spans, NULL);
  sorter s = {k,
              c->lanes,
              kir_scratch(k, PLAN_I32, terms * c->axes[c->vector].tile),
              kir_scratch(k, PLAN_I32, terms),
              kir_buffer(k, c->term_lists, PLAN_U16, true),
              kir_add_scaled(k, kir_fixed(0), task, HEADER + terms),
              kir_var(k, kir_int(k, PLAN_I32, 0)),
              terms};
  con_place panels = contraction_find_operand(g, k, c, RIGHT, spans);
  kir_index halves = kir_add_scaled(k, kir_fixed(1), kir_mod(k, task, LISTS), -1);
  find_wide_terms(&s, c, &panels, spans, kir_index_value(k, halves, PLAN_I32));
  list_couples(&s);
  for (term_kind kind = SINGLE; kind < KINDS; kind++) {
    kir_store(k, s.lists, kir_plus(s.list, kind - SINGLE),
              kir_convert(k, kir_get(k, s.length), PLAN_U16));
    kir_index term = kir_loop(k, kir_fixed(terms));
    kir_if(k, has_kind(&s, term, kind));
    append(&s, term);
    kir_end(k);
    kir_end(k);
  }
  launch_end(g, k, true);
}

// ---- Following them ----

static con_terms locate_terms(kir_function *k, const contraction *c, const con_place *left) {
  con_terms found = {.stride = 1};
  int64_t terms = count_terms(c), inner = 1;
  bool is_linear = true;
  for (int i = c->count - 1; i >= 0 && is_summed(c, i); inner *= c->axes[i--].extent) {
    if (c->axes[i].extent == 1) continue;
    if (inner == 1) found.stride = left->strides[i];
    is_linear &= left->strides[i] == found.stride * inner;
    int64_t reach = left->strides[i] * (c->axes[i].extent - 1);
    *(reach < 0 ? &found.least : &found.most) += reach;
  }
  if (is_linear) return found;
  found.offsets = kir_scratch(k, PLAN_I64, terms);
  kir_index term = kir_fixed(0), offset = kir_fixed(0);
  for (int i = 0; i < c->count; i++) {
    if (!is_summed(c, i)) continue;
    kir_index at = kir_loop(k, kir_fixed(c->axes[i].extent));
    term = kir_add_scaled(k, at, term, c->axes[i].extent);
    offset = kir_add_scaled(k, offset, at, left->strides[i]);
  }
  kir_store(k, found.offsets, term, kir_index_value(k, offset, PLAN_I64));
  for (int i = 0; i < c->count; i++)
    if (is_summed(c, i)) kir_end(k);
  return found;
}

// The OR of a row's words. Those of the axes from `first` on are a run of `length` in memory.
static kir_value *all_bits_of_row(kir_function *k, const contraction *c, const con_place *left,
                                  kir_index row, int first, int64_t length) {
  kir_value *bits = kir_var(k, kir_splat(k, kir_int(k, PLAN_I32, 0), c->lanes));
  int loops = 1,
      unroll = length % (4 * (int64_t)c->lanes) ? length % (2 * (int64_t)c->lanes) ? 1 : 2 : 4;
  for (int i = 0; i < first; i++) {
    if (!is_summed(c, i)) continue;
    row = kir_add_scaled(k, row, kir_loop(k, kir_fixed(c->axes[i].extent)), left->strides[i]);
    loops++;
  }
  int64_t step = (int64_t)unroll * c->lanes;
  kir_index at =
      kir_add_scaled(k, kir_fixed(0), kir_loop(k, kir_fixed(ceil_div(length, step))), step);
  row = kir_add_scaled(k, row, kir_min(k, at, kir_fixed(length - step)), 1);
  row = kir_add_scaled(k, row, kir_lanes(k, c->lanes), 1);
  for (int64_t u = 0; u < unroll; u++) {
    kir_value *words = kir_load(k, left->memory, kir_plus(row, u * c->lanes), NULL);
    kir_set(k, bits, kir_binary(k, OP_OR, kir_get(k, bits), words));
  }
  while (loops--) kir_end(k);
  return kir_get(k, bits);
}

// Notes for each row of the block whether it has a u8 past 127, if vectors can tell that.
static con_place find_large_rows(kir_function *k, const contraction *c, const con_block *block) {
  const con_place *left = &block->places[LEFT];
  con_place marks = {0};
  int first = c->count, loops = 0;
  int64_t length = 1, rows = 1;
  while (first > 0 && is_summed(c, first - 1) &&
         (c->axes[first - 1].extent == 1 || left->strides[first - 1] == length))
    length *= c->axes[--first].extent;
  if (length < c->lanes) return marks;
  kir_index at[TILING_MAX_AXES];
  for (int i = c->count - 1; i >= 0; i--) {
    if (!is_kept(c, i) || !con_moves(&c->axes[i], LEFT)) continue;
    marks.strides[i] = rows;
    marks.base = kir_add_scaled(k, marks.base, block->spans[i].origin, -rows);
    rows *= c->axes[i].block;
  }
  marks.memory = kir_scratch(k, PLAN_I32, rows);
  for (int i = 0; i < c->count; i++) {
    at[i] = block->spans[i].origin;
    if (!marks.strides[i]) continue;
    at[i] = kir_add_scaled(k, at[i], kir_loop(k, block->spans[i].count), 1);
    loops++;
  }
  kir_value *bits = all_bits_of_row(k, c, left, contraction_address(k, c, left, at), first, length);
  kir_store(k, marks.memory, contraction_address(k, c, &marks, at),
            kir_convert(k, has_top_bit(k, bits), PLAN_I32));
  while (loops--) kir_end(k);
  return marks;
}

con_terms contraction_survey_terms(kir_function *k, const contraction *c, const con_block *block) {
  con_terms found = locate_terms(k, c, &block->places[LEFT]);
  found.large_rows = find_large_rows(k, c, block);
  return found;
}

// A term's words in the tile.
typedef struct term_words {
  kir_index left; // from the start of a row
  kir_value *right[SORTED_VECTORS];
} term_words;

static term_words read_term(kir_function *k, const contraction *c, const con_sorted_tile *t,
                            kir_index entry) {
  const kir_memory *lists = kir_buffer(k, c->term_lists, PLAN_U16, false);
  kir_index term = kir_load_index(k, lists, entry, 0, count_terms(c) - 1);
  const con_terms *where = t->terms;
  term_words w = {where->offsets
                      ? kir_load_index(k, where->offsets, term, where->least, where->most)
                      : kir_add_scaled(k, kir_fixed(0), term, where->stride)};
  for (int v = 0; v < SORTED_VECTORS; v++)
    w.right[v] =
        kir_load(k, t->places[RIGHT].memory, kir_add_scaled(k, t->right[v], term, c->lanes), NULL);
  return w;
}

static kir_index row_in(kir_function *k, const contraction *c, const con_sorted_tile *t,
                        const con_place *place, int r) {
  return kir_plus(contraction_address(k, c, place, t->at),
                  contraction_row_offset(c, place, t->inner, r));
}

static void add_terms(kir_function *k, const contraction *c, const con_sorted_tile *t,
                      term_kind kind, const term_words *terms, int count) {
  for (int r = 0; r < t->rows; r++) {
    kir_value *left[2];
    kir_index row = row_in(k, c, t, &t->places[LEFT], r);
    for (int i = 0; i < count; i++)
      left[i] = kir_load(k, t->places[LEFT].memory, kir_add_scaled(k, row, terms[i].left, 1), NULL);
    for (int v = 0; v < SORTED_VECTORS; v++) {
      kir_value *sum = t->sums[r * SORTED_VECTORS + v], *zero = kir_int(k, PLAN_I32, 0);
      kir_value *pairs = zero;
      for (int i = 0; kind != WIDE && i < count; i++)
        pairs = kir_dot_bytes(k, KIR_BYTES_TO_PAIRS, left[i], terms[i].right[v], pairs);
      kir_set(k, sum,
              kind == WIDE
                  ? kir_dot_bytes(k, KIR_BYTES_U8, left[0], terms->right[v], kir_get(k, sum))
                  : kir_dot_bytes(k, KIR_BYTES_FROM_PAIRS, pairs, zero, kir_get(k, sum)));
    }
  }
}

// The next tile's panels follow these, and the first tiles of rows each fetch a share of them.
static void prefetch(kir_function *k, const contraction *c, const con_sorted_tile *t,
                     kir_index done, int count) {
  const con_place *right = &t->places[RIGHT];
  int64_t sharers = 1, line = MEM_ALIGNMENT / IR_WORD_BYTES;
  while (2 * sharers <= min_i64(t->row_tiles, MAX_PREFETCHERS)) sharers *= 2;
  int64_t step = c->axes[c->vector].tile / sharers;
  kir_index share = kir_min(k, t->row_tile, kir_size(k, sharers - 1, 0, MAX_PREFETCHERS));
  kir_index ahead = kir_add_scaled(k, kir_fixed(0), share, count_terms(c) * step);
  ahead = kir_add_scaled(k, kir_add_scaled(k, ahead, contraction_address(k, c, right, t->at), 1),
                         done, step);
  for (int64_t at = 0; at < count * step; at += line)
    kir_prefetch(k, right->memory, kir_plus(ahead, SORTED_VECTORS * right->panel_stride + at));
}

// Where the tile's list starts.
static kir_index choose_list(kir_function *k, const contraction *c, const con_sorted_tile *t) {
  const con_place *marks = &t->terms->large_rows;
  tiling all = tile_lists(c);
  kir_index column = kir_fixed(0), is_large = kir_fixed(!marks->memory);
  for (const int *i = all.order; i < all.order + all.count; i++)
    column = kir_add_scaled(k, kir_div(k, t->at[*i], all.block[*i]), column,
                            tiling_blocks_along(&all, *i));
  for (int r = 0; marks->memory && r < t->rows; r++)
    is_large =
        kir_max(k, is_large, kir_load_index(k, marks->memory, row_in(k, c, t, marks, r), 0, 1));
  return kir_add_scaled(k, kir_fixed(0), kir_add_scaled(k, is_large, column, LISTS),
                        HEADER + count_terms(c));
}

void contraction_add_sorted_terms(kir_function *k, const contraction *c, const con_sorted_tile *t) {
  const kir_memory *lists = kir_buffer(k, c->term_lists, PLAN_U16, false);
  int64_t terms = count_terms(c);
  kir_index list = choose_list(k, c, t), first = kir_fixed(0);
  for (term_kind kind = COUPLED; kind < KINDS; kind++) {
    kir_index end =
        kind == WIDE ? kir_fixed(terms) : kir_load_index(k, lists, kir_plus(list, kind), 0, terms);
    int count = kind == COUPLED ? 2 : 1;
    kir_index turn = kir_loop(k, kir_div(k, kir_add_scaled(k, end, first, -1), count));
    kir_index done = kir_add_scaled(k, first, turn, count);
    term_words words[2];
    for (int i = 0; i < count; i++)
      words[i] = read_term(k, c, t, kir_plus(kir_add_scaled(k, list, done, 1), HEADER + i));
    if (c->prefetches) prefetch(k, c, t, done, count);
    add_terms(k, c, t, kind, words, count);
    kir_end(k);
    first = end;
  }
}
