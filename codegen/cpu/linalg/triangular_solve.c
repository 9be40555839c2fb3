// The triangular solve. Many right-hand sides are eliminated a strip at a time, against a packed
// matrix. A few are solved one by one, reading the matrix where it is.
#include "codegen/cpu/linalg/kernels.h"
#include "codegen/cpu/linalg/strips.h"

// With more, packing the matrix costs less than reading it again for each.
#define MOST_SINGLE_SIDES 4
// Rows that are solved together, and so the streams in which the matrix is read.
#define BLOCK 8

// ---- Many sides ----

// Going upwards, the padding is solved first, and must give zeros.
static void pad_diagonal(const strips *l) {
  const crew *c = l->crew;
  kir_index last = kir_fixed(l->count - 1);
  when(is_before(c, c->member, kir_fixed(1)));
  for (int64_t i = l->rows; i < round_up(l->rows, l->tile_rows); i++)
    put(&l->data, strips_place(l, last, kir_fixed(i), kir_fixed(i % l->width)), number(c, 1));
  done(c);
}

static void solve_strips(generator *g) {
  const ir_node *node = g->step->anchor;
  bool upper = node->attrs->upper;
  int64_t n = ir_dim(node, -2);
  strips l = strips_plan(g, n, n), x = strips_plan(g, n, ir_dim(node, -1));
  crew *c = l.crew = x.crew =
      crew_begin(g, crew_matrices(g), (double)(n * n) * (double)x.columns / 4, x.count);
  l.data = crew_array(c, c->dtype, l.count * l.stride);
  kir_index strip = minus(c, kir_fixed(l.count - 1), crew_share(c, kir_fixed(0), l.count));
  strips_copy_in(&l, (strip_part){strip, strip, strips_triangle(&l, strip, upper), true}, 0);
  done(c);
  pad_diagonal(&l);
  crew_meet(c);

  // A member's strips are neighbours, or two cores would write to each line of the result.
  int64_t share = ceil_div(x.count, c->members);
  kir_index first = times(c, c->member, share);
  x.data = own_array(c, x.stride);
  strip_part sides = {kir_fixed(0), range(c, first, capped(c, kir_plus(first, share), x.count)),
                      span_of(n)};
  strips_copy_in(&x, sides, 1);
  strips_eliminate(&(elimination){&x, sides.strip, kir_fixed(0), kir_fixed(0), kir_fixed(l.height),
                                  kir_fixed(n), &l, true, node->attrs->unit_diagonal, upper});
  strips_copy_out(&x, sides);
  done(c);
  crew_end(c);
}

// ---- One side ----

typedef struct substitution {
  const crew *crew;
  int64_t n;
  array x;         // with a block of room before and after it
  kir_index block; // the first of the steps that are being done
} substitution;

// The row that step i of the block solves. One past the end is in x's room, or `in_matrix`, repeats
// the last.
static kir_index row_of(const substitution *s, int i, bool in_matrix) {
  kir_index step = kir_plus(s->block, i);
  if (in_matrix) step = capped(s->crew, step, s->n - 1);
  return s->crew->node->attrs->upper ? minus(s->crew, kir_fixed(s->n - 1), step) : step;
}

static kir_index place_of(kir_index row) { return kir_plus(row, BLOCK); }

static term describe_element(const substitution *s, recipe *b, kir_index row, kir_index column) {
  return (term){b->k, crew_describe_operand(s->crew, b, 0, row, column)};
}

// The block's rows lose their products with what has been solved.
static void describe_gathering(recipe *b, const kir_index *at, void *context) {
  const substitution *s = context;
  term solved = get(&s->x, place_of(at[0]));
  for (int i = 0; i < BLOCK; i++) {
    term product = mul(describe_element(s, b, row_of(s, i, true), at[0]), solved);
    term sum = {b->k, recipe_reduce(b, 0, OP_ADD, product.value)};
    kir_index place = place_of(row_of(s, i, false));
    recipe_store(b, RECIPE_AFTER_ROW, s->x.scratch, place, sub(get(&s->x, place), sum).value);
  }
}

// The rows that are left lose their products with the block.
static void describe_scattering(recipe *b, const kir_index *at, void *context) {
  const substitution *s = context;
  term rest = get(&s->x, place_of(at[0]));
  for (int i = 0; i < BLOCK; i++) {
    term solved = get(&s->x, place_of(row_of(s, i, false)));
    rest = less_product(rest, solved, describe_element(s, b, at[0], row_of(s, i, false)));
  }
  recipe_store(b, 0, s->x.scratch, place_of(at[0]), rest.value);
}

static void update(substitution *s, bool gathers) {
  const crew *c = s->crew;
  if (s->n <= BLOCK) return;
  kir_index count = gathers ? s->block : minus(c, kir_fixed(s->n - BLOCK), s->block);
  kir_index origin =
      gathers == c->node->attrs->upper ? minus(c, kir_fixed(s->n), count) : kir_fixed(0);
  span steps = span_in_steps(origin, count, gathers ? BLOCK : (s->n - 1) % BLOCK + 1, BLOCK,
                             gathers ? round_up(s->n, BLOCK) - BLOCK : s->n - BLOCK);
  when(is_before(c, kir_fixed(0), count));
  nest_emit(c->k, &(nest_spec){1,
                               {steps},
                               gathers ? axes_one(0) : 0,
                               .context = s,
                               .narrow = true,
                               .describe = gathers ? describe_gathering : describe_scattering});
  done(c);
}

static void solve_block(const substitution *s) {
  const crew *c = s->crew;
  term x[BLOCK];
  for (int i = 0; i < BLOCK; i++) {
    kir_index row = row_of(s, i, true), place = place_of(row_of(s, i, false));
    x[i] = get(&s->x, place);
    for (int t = 0; t < i; t++)
      x[i] = less_product(x[i], crew_operand(c, 0, row, row_of(s, t, true)), x[t]);
    if (!c->node->attrs->unit_diagonal) x[i] = divide(x[i], crew_operand(c, 0, row, row));
    put(&s->x, place, x[i]);
  }
}

static bool has_contiguous_rows(const generator *g, const ir_node *a) {
  bool contiguous = true;
  for (; a->input_count && !sched_value_of(g->block, a)->root; a = a->inputs[a->op == OP_SELECT])
    contiguous ^= a->op == OP_PERMUTE && a->attrs->order[ir_rank(a) - 1] != ir_rank(a) - 1;
  return contiguous;
}

static void solve_singly(generator *g) {
  const ir_node *node = g->step->anchor;
  int64_t n = ir_dim(node, -2), sides = ir_dim(node, -1);
  crew *c = crew_begin(g, crew_matrices(g), (double)(n * n) * (double)sides, sides);
  substitution s = {c, n, own_array(c, n + 2 * (int64_t)BLOCK)};
  copying side = {&s.x, place_of(kir_fixed(0)), {1, 0}, {span_of(n), span_of(1)}};
  side.box[1].origin = crew_share(c, kir_fixed(0), sides);
  kir_index room = kir_lanes(c->k, BLOCK);
  put(&s.x, node->attrs->upper ? room : kir_plus(room, BLOCK + n), number(c, 0));
  crew_copy_in(side, 1);
  bool gathers = has_contiguous_rows(g, node->inputs[0]);
  s.block = range_by(c, kir_fixed(0), kir_fixed(n), BLOCK);
  if (gathers) update(&s, true);
  solve_block(&s);
  if (!gathers) update(&s, false);
  done(c);
  crew_copy_out(c, side);
  done(c);
  crew_end(c);
}

void generate_triangular_solve(generator *g) {
  (ir_dim(g->step->anchor, -1) <= MOST_SINGLE_SIDES ? solve_singly : solve_strips)(g);
}
