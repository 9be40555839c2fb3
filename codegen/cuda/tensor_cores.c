// A tile's product on tensor cores. A warp's rows, and its columns, come in *octets* of eight
// neighbours. For each step of 32 bytes of terms:
//
//   load each factor's fragments: four matrices, which are two octets by two halves of the step
//   for each two octets of rows, and each octet of columns:  sums += rows * columns
//
// kir.h says which thread holds what.
#include "codegen/cuda/tile.h"

#define OCTET 8
#define MAX_FRAGMENTS (TILE_MAX_RESULTS / 4)

// The rows or the columns of a product.
typedef struct side {
  tile_factor factor;
  const tile_deal *deal;
  kir_index warp;    // the place of this one along it
  bool meets_a_tile; // whose columns are then the terms
} side;

static kir_value *joined(kir_function *k, kir_value *low, kir_value *high) {
  return kir_shuffle(k, low, high, (int[]){0, 1, 2, 3}, 2 * low->lanes);
}

static kir_value *fragment_of(kir_function *k, kir_value *const words[4]) {
  return joined(k, joined(k, words[0], words[1]), joined(k, words[2], words[3]));
}

// Row or column `within` of the warp's octet number `octet`.
static kir_index place_in(kir_function *k, const side *s, kir_index octet, kir_index within) {
  return kir_dot(k, (kir_index[]){octet, s->warp, within},
                 (int64_t[]){(int64_t)s->deal->threads * s->deal->lanes, OCTET, 1}, 3);
}

// Words cannot be transposed on their way, so a thread loads its own. The order of the terms is
// free, and follows a tile's columns if it has to.
static kir_value *load_words(kir_function *k, const side *s, int octet, kir_index first) {
  const tile_matrix *m = s->factor.matrix;
  kir_index lane = kir_mod(k, kir_thread(k), KIR_WARP);
  first = kir_add_scaled(k, first, kir_mod(k, lane, 4), s->meets_a_tile ? 2 : 1);
  kir_value *words[4];
  for (int i = 0; i < 4; i++) {
    kir_index term = kir_plus(first, i < 2 ? 0 : s->meets_a_tile ? 1 : 4);
    kir_index own = place_in(k, s, kir_fixed(octet + i % 2), kir_div(k, lane, 4));
    words[i] = kir_bitcast(k, kir_load(k, m->memory, tile_offset(k, m, term, own), NULL), PLAN_U32);
  }
  return fragment_of(k, words);
}

// For `octet` and the next, and the step that starts at term `first`.
static kir_value *load_fragment(kir_function *k, const side *s, int octet, kir_index first) {
  const tile_matrix *m = s->factor.matrix;
  if (s->factor.terms_are_rows && m->memory->dtype == PLAN_F32)
    return load_words(k, s, octet, first);
  kir_index lane = kir_mod(k, kir_thread(k), KIR_WARP), row = kir_mod(k, lane, OCTET);
  kir_index which = kir_plus(kir_mod(k, kir_div(k, lane, OCTET), 2), octet);
  first = kir_add_scaled(k, first, kir_div(k, lane, 2 * OCTET), tile_lanes(m->memory->dtype));
  kir_index at = s->factor.terms_are_rows ? tile_offset(k, m, kir_add_scaled(k, first, row, 1),
                                                        place_in(k, s, which, kir_fixed(0)))
                                          : tile_offset(k, m, place_in(k, s, which, row), first);
  return kir_load_matrices(k, m->memory, at, s->factor.terms_are_rows);
}

// A thread has the very results that its fragment of them needs, two of each octet of columns.
static kir_value *held_fragment(kir_function *k, const tile *held, int octet, int64_t first) {
  plan_dtype dtype = held->method.factors;
  int in_word = dtype_is_half(dtype) ? 2 : 1;
  kir_value *words[4];
  for (int i = 0; i < 4; i++) {
    int column = (int)first / TILE_TENSOR_WARP_COLUMNS + i / 2 * in_word;
    kir_value *parts[2] = {NULL};
    for (int j = 0; j < in_word; j++) {
      kir_value *x = kir_convert(k, kir_get(k, tile_sum(held, octet + i % 2, column + j)), dtype);
      parts[j] = kir_convert(k, kir_bitcast(k, x, in_word == 2 ? PLAN_U16 : PLAN_U32), PLAN_U32);
    }
    words[i] = parts[1] ? kir_binary(k, OP_OR, parts[0],
                                     kir_binary(k, OP_SHL, parts[1], kir_int(k, PLAN_U32, 16)))
                        : parts[0];
  }
  return fragment_of(k, words);
}

static void multiply_step(kir_function *k, const tile *t, const side *rows, const side *columns,
                          kir_index first) {
  kir_value *left[MAX_FRAGMENTS] = {NULL};
  for (int r = 0; r < t->rows.count; r += 2)
    left[r / 2] = rows->factor.held ? held_fragment(k, rows->factor.held, r, first.constant)
                                    : load_fragment(k, rows, r, first);
  kir_value *right = NULL;
  for (int octet = 0; octet < t->columns.count / 2; octet++) {
    if (octet % 2 == 0) right = load_fragment(k, columns, octet, first);
    kir_value *own = kir_shuffle(k, right, right, (int[]){octet % 2, 2 + octet % 2}, 2);
    for (int r = 0; r < t->rows.count; r += 2) {
      kir_value *sums =
          joined(k, tile_get_run(k, t, r, 2 * octet), tile_get_run(k, t, r + 1, 2 * octet));
      sums = kir_multiply_matrices(k, t->method.factors, left[r / 2], own, sums);
      for (int i = 0; i < 4; i++)
        kir_set(k, tile_sum(t, r + i / 2, 2 * octet + i % 2), kir_shuffle(k, sums, sums, &i, 1));
    }
  }
}

void tile_multiply_on_tensor_cores(kir_function *k, const tile *t, tile_factor left,
                                   tile_factor right, int64_t terms) {
  int step = tile_step(t->method), across = t->columns.threads / TILE_TENSOR_WARP_COLUMNS;
  kir_index warp = kir_div(k, kir_thread(k), KIR_WARP);
  side rows = {left, &t->rows, kir_div(k, warp, across)};
  side columns = {right, &t->columns, kir_mod(k, warp, across), left.held != NULL};
  if (left.held) { // a loop cannot pick registers
    for (int64_t first = 0; first < terms; first += step)
      multiply_step(k, t, &rows, &columns, kir_fixed(first));
    return;
  }
  kir_index turn = kir_loop(k, kir_fixed(terms / step));
  kir_unroll(k, (int)(terms / step));
  multiply_step(k, t, &rows, &columns, kir_add_scaled(k, kir_fixed(0), turn, step));
  kir_end(k);
}
