// Loops as JAX writes them: one scan stacks values for another, and a grid's interior is updated.
#include "ir/base/cut.h"
#include "tests/passes/plans.h"

#define RECORDER(name)                                                                             \
  static void name(__attribute__((unused)) void *context, const plan_value *in, plan_value *out)

static plan_value reals(plan_shape shape) { return test_random(PLAN_F64, shape, -1, 1); }

// ---- The cut ----

enum { VERTICES = 9, EDGES = 24 };

static int64_t price_of(cut_edges edges, unsigned reached) {
  int64_t price = 0;
  VEC_EACH (edge, edges)
    if (reached >> edge->from & 1 && !(reached >> edge->to & 1)) price += edge->price;
  return price;
}

static void check_cuts(void *context) {
  for (uint64_t draw = 0, network = 0; network < 200; network++) {
    cut_edges edges = {0};
    for (int i = 0; i < EDGES; i++) {
      draw = draw * 6364136223846793005U + 1442695040888963407U;
      VEC_PUSH((arena *)context, edges,
               (cut_edge){(int)(draw >> 56) % VERTICES, (int)(draw >> 48 & 255) % VERTICES,
                          (int64_t)(draw >> 40 & 15)});
    }
    const bool *reached = cut_cheapest(context, VERTICES, edges);
    unsigned found = 0;
    for (int v = 0; v < VERTICES; v++) found |= (unsigned)reached[v] << v;
    int64_t least = INT64_MAX;
    for (unsigned others = 0; others < 1U << (VERTICES - CUT_FIRST_FREE); others++)
      least = min_i64(least, price_of(edges, others << CUT_FIRST_FREE | 1U << CUT_SOURCE));
    ck_assert(reached[CUT_SOURCE] && !reached[CUT_SINK] && price_of(edges, found) == least);
  }
}

TEST(a_cut_is_as_cheap_as_any) {
  arena a = {0};
  plan_error err;
  ASSERT_OK(arena_run(&a, check_cuts, &a, &err), err);
}

// ---- Stacks ----

enum { TURNS = 40, BODIES = 64 };
#define STACK_BYTES ((int64_t)sizeof(double) * TURNS * BODIES * BODIES)

// (x, push) to (x, distances, their scaled squares, the largest of each row).
RECORDER(spread) {
  plan_value x = plan_add(in[0], in[1]);
  out[1] = plan_sub(plan_unsqueeze(x, 0), plan_unsqueeze(x, 1));
  out[2] =
      plan_add(plan_mul(plan_square(out[1]), *(plan_value *)context), plan_unsqueeze(in[1], 0));
  out[3] = plan_max_over(out[2], PLAN_AXES(1), true);
  out[0] = plan_sin(plan_sum_over(out[2], PLAN_AXES(1), false));
  out[0] = plan_add(plan_mul(out[0], number(1e-3)), in[0]);
}

RECORDER(gather_up) {
  plan_value terms = *(bool *)context ? plan_where(plan_eq(in[2], in[3]), in[1], number(0))
                                      : plan_mul(plan_mul(in[1], in[2]), in[3]);
  out[0] = plan_add(plan_mul(in[0], number(0.5)), plan_sum_over(terms, PLAN_AXES(0), false));
}

enum { ALL_RECOMPUTED, ONE_IS_AN_OUTPUT, TWO_ARE_COMPARED, TWO_READERS, USES };

TEST_ROWS_COMPILED(what_is_cheap_is_computed_again_and_not_stacked, USES) {
  plan_value scale = reals(PLAN_SHAPE(BODIES)), stacks[4], y, z;
  plan_value args[] = {reals(PLAN_SHAPE(BODIES)), reals(PLAN_SHAPE(TURNS, BODIES))};
  plan_scan(test_graph(), plan_function_of(spread, &scale, 2, 4), args, 1, TURNS, NULL, stacks);
  bool compares = row == TWO_ARE_COMPARED;
  plan_function back = plan_function_of(gather_up, &compares, 4, 1);
  plan_scan(test_graph(), back, stacks, 1, TURNS, &(plan_scan_options){.reverse = true}, &y);
  z = row == ONE_IS_AN_OUTPUT ? stacks[1] : stacks[0];
  if (row == TWO_READERS) plan_scan(test_graph(), back, stacks, 1, TURNS, NULL, &z);

  int64_t stacked = COMPILE(y, z).stats.arena_bytes / STACK_BYTES;
  ck_assert_int_eq(stacked, row == TWO_READERS ? 2 : row == TWO_ARE_COMPARED);
}

// ---- Grids ----

static plan_value window(plan_value x, int64_t down, int64_t right) {
  plan_shape shape = plan_value_shape(x);
  x = plan_slice(x, 0, down, down + shape.dims[0] - 2, 1);
  return plan_slice(x, 1, right, right + shape.dims[1] - 2, 1);
}

RECORDER(diffuse) {
  plan_value u = in[0], one = *(plan_value *)context;
  plan_value sum = plan_add(plan_add(window(u, 0, 1), window(u, 2, 1)),
                            plan_add(window(u, 1, 0), window(u, 1, 2)));
  plan_value rows = plan_slice(u, 0, 1, -1, 1);
  out[0] = plan_update_at(u, 0, one, plan_update_at(rows, 1, one, plan_sin(sum)));
}

static const int64_t widths[] = {16, 97};

TEST_ROWS_COMPILED(an_update_of_a_grids_interior_joins_its_kernel, COUNT_OF(widths)) {
  plan_value u = reals(PLAN_SHAPE(17, widths[row])), y;
  plan_value one = plan_full(test_graph(), PLAN_I64, PLAN_SCALAR, 1);
  plan_scan(test_graph(), plan_function_of(diffuse, &one, 1, 1), &u, 1, 3, NULL, &y);
  ASSERT_LACKS(COMPILE(y, gradient(y, u)).graph, "update_at");
}

// Large enough that the interior has a body of its own. The pads run forwards, backwards and across
// the lanes, and one is too wide to count as a border.
static const int64_t grids[][2] = {{70, 67}, {64, 128}, {1500, 9}, {9, 1501}};

TEST_ROWS_COMPILED(a_padded_grid_is_right_in_its_interior_and_at_its_border, 2 * COUNT_OF(grids)) {
  int64_t rows = grids[row / 2][0], columns = grids[row / 2][1];
  plan_dtype dtype = row % 2 ? PLAN_F64 : PLAN_F32;
  plan_value x = test_random(dtype, PLAN_SHAPE(rows - 2, columns - 3), -1, 1),
             turned = test_random(dtype, PLAN_SHAPE(columns, rows - 1), -1, 1);
  plan_value terms[] = {
      plan_pad(plan_pad(x, 0, 1, 1, 2), 1, 3, 0, 3),
      plan_flip(plan_pad(plan_pad(plan_exp(x), 0, 0, 2, 4), 1, 1, 2, 5), PLAN_AXES(0, 1)),
      plan_transpose(plan_pad(turned, 1, 1, 0, 6), 0, 1),
      plan_pad(plan_pad(plan_slice(x, 1, 0, 3, 1), 0, 2, 0, 7), 1, 2, columns - 5, 8)};
  for (size_t i = 0; i < COUNT_OF(terms); i++) COMPILE(plan_mul(terms[i], terms[0]));
}
