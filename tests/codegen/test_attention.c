// The attention kernels, forward and backward, against the interpreter's decomposition.
#include "frontend/record.h"
#include "ir/attention.h"
#include "ir/decompose.h"
#include "tests/codegen/sizes.h"
#include "tests/passes/plans.h"

TEST_ROWS_COMPILED(attention_and_its_gradients, test_setting("GRADPLAN_SEEDS", 10)) {
  start_row(row);
  plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F32, PLAN_F64);
  int64_t heads = any_size(6), queries = test_integer(8, 200),
          keys = PICK(queries, 1 + any_size(260));
  int64_t depth = 1 + any_size(70), width = PICK(depth, depth, 1 + any_size(70));
  plan_value wrt[] = {test_random(dtype, PLAN_SHAPE(queries, heads, depth), -2, 2),
                      test_random(dtype, PLAN_SHAPE(heads, keys, depth), -2, 2),
                      test_random(dtype, PLAN_SHAPE(heads, keys, width), -1, 1)};
  plan_attention_options options = {.causal = PICK(0, 1)};
  if (PICK(0, 1)) // some queries may look nowhere
    options.mask = plan_and(test_random(PLAN_BOOL, PLAN_SHAPE(queries, keys), 0, 2),
                            test_random(PLAN_BOOL, PLAN_SHAPE(queries, 1), 0, 2));
  options.dropout = row % 2 ? 0.3 : 0;
  options.dropout_key = INPUT(PLAN_I64, PLAN_SCALAR, row);
  plan_value values[4] = {plan_attention(plan_transpose(wrt[0], 0, 1), wrt[1], wrt[2], &options)};
  plan_grad(plan_sum(plan_mul(values[0], test_random(dtype, plan_value_shape(values[0]), -1, 1))),
            wrt, 3, values + 1);
  ASSERT_CONTAINS(compile_all(values, 4).graph, "= attention %");
}

TEST_ROWS_COMPILED(neither_the_scores_nor_a_dropout_mask_is_stored, 2) {
  plan_attention_options options = {.dropout = 0.1 * row,
                                    .dropout_key = INPUT(PLAN_I64, PLAN_SCALAR, 1)};
  plan_shape shape = PLAN_SHAPE(2, 600, 8);
  plan_value q = floats(shape), y = plan_attention(q, floats(shape), floats(shape), &options);
  ck_assert_int_lt(COMPILE(y, gradient(y, q)).stats.arena_bytes, 600 * 600);
}

TEST_COMPILED(attention_in_primitives_is_raised_and_its_bias_gets_a_gradient) {
  plan_shape shape = PLAN_SHAPE(2, 3, 40, 8);
  plan_value q = floats(shape), k = floats(shape), bias = floats(PLAN_SHAPE(3, 1, 40));
  plan_value scores = plan_add(bias, plan_div(plan_matmul(q, plan_transpose(k, 2, 3)), number(3)));
  plan_value y = plan_matmul(plan_softmax(scores, -1), floats(shape));
  ASSERT_GROUPS(COMPILE(y), 1);
  COMPILE(gradient(y, bias), gradient(y, k));
}

// As PyTorch writes it out: merged batch axes, a masked fill that hides a NaN, and dropout.
TEST_ROWS_COMPILED(it_is_raised_through_reshapes_a_masked_fill_and_dropout, 2) {
  plan_shape merged = PLAN_SHAPE(6, 40, 8), apart = PLAN_SHAPE(2, 3, 40, 40);
  plan_value q = floats(merged), k = floats(merged), v = floats(merged);
  plan_value is_last =
      plan_eq(plan_iota(test_graph(), PLAN_I64, 40), INPUT(PLAN_I64, PLAN_SCALAR, 39));
  plan_value spoiled = plan_where(is_last, number(NAN), plan_transpose(k, 1, 2));
  plan_value scores = plan_reshape(plan_matmul(q, spoiled), apart);
  plan_value weights = plan_softmax(plan_where(is_last, number(-INFINITY), scores), -1);
  plan_value kept = plan_cast(test_random(PLAN_BOOL, apart, 0, 2), PLAN_F32);
  weights =
      row ? plan_dropout(weights, "drop", 0.3) : plan_mul(weights, plan_div(kept, number(0.7)));
  plan_value y = plan_matmul(plan_reshape(weights, PLAN_SHAPE(6, 40, 40)), v);
  const char *graph = COMPILE(y, gradient(y, k), gradient(y, v)).graph;
  ASSERT_CONTAINS(graph, "= attention %");
  ASSERT_CONTAINS(graph, "= attention_grad %");
  ASSERT_LACKS(graph, "= matmul");
}

// As JAX writes it. The first query sees no key, and so weighs all alike, with no gradient.
TEST_ROWS_COMPILED(it_is_raised_through_a_finite_mask, 2) {
  plan_shape shape = PLAN_SHAPE(3, 40, 8);
  plan_value q = floats(shape), k = floats(shape), v = floats(shape), low = number(-2e38);
  plan_value key = plan_iota(test_graph(), PLAN_I64, 40), query = plan_unsqueeze(key, 1);
  plan_value scores = plan_matmul(q, plan_transpose(k, 1, 2));
  plan_value masked = row ? plan_where(plan_ge(key, query), low, scores)
                          : plan_where(plan_lt(key, query), scores, low);
  plan_value weights = plan_softmax(masked, -1), y = plan_matmul(weights, v);
  ASSERT_LACKS(COMPILE(y).graph, "= matmul");
  ASSERT_LACKS(COMPILE(y, weights).graph, "= attention"); // which would compute them twice

  plan_value inputs[] = {q, k, v}, raised[3], plain[3], dy = floats(shape);
  plan_value unraised = plan_matmul(plan_neg(plan_neg(weights)), v);
  plan_grad(plan_sum(plan_mul(y, dy)), inputs, 3, raised);
  plan_grad(plan_sum(plan_mul(unraised, dy)), inputs, 3, plain);
  ASSERT_CONTAINS(COMPILE(raised[0]).graph, "= attention_grad %");
  for (int i = 0; i < 3; i++) ASSERT_CLOSE(test_eval(raised[i]), test_eval(plain[i]), 1e-4);
}

// With equal scores and the identity for values, the result is the mask.
TEST_BACKENDS(dropout_is_independent_across_heads_rows_and_rectangles) {
  enum { HEADS = 4, N = 96 };
  plan_value zeros = plan_mul(floats(PLAN_SHAPE(HEADS, N, N)), number(0));
  plan_value identity = plan_one_hot(plan_iota(test_graph(), PLAN_I64, N), PLAN_F32, N);
  plan_attention_options options = {.dropout = 0.5, .dropout_key = INPUT(PLAN_I64, PLAN_SCALAR, 5)};
  test_tensor y = test_eval(plan_attention(zeros, zeros, identity, &options));
  const int64_t others[][3] = {{0}, {1}, {N}, {(int64_t)N * N}, {1, N, N + 1}};
  for (int test = 0; test < 5; test++) {
    double odd = 0;
    for (int64_t i = 0; i < y.count; i++) {
      bool parity = test_at(y, i) != 0;
      if (parity && !test_numbers_match(test_at(y, i), 2.0 / N, 1e-6)) ck_abort_msg("a wrong gain");
      for (int j = 0; j < 3 && others[test][j]; j++)
        parity ^= test_at(y, (i + others[test][j]) % y.count) != 0;
      odd += parity;
    }
    ck_assert_double_eq_tol(odd / (double)y.count, 0.5, 0.011); // 4 deviations
  }
}

TEST_ROWS_COMPILED(a_constant_mask_that_is_causal_is_seen_to_be, 5) {
  plan_shape shape = PLAN_SHAPE(2, 40, 8), square = PLAN_SHAPE(40, 40);
  plan_value ones = plan_full(test_graph(), PLAN_BOOL, square, 1), below = plan_tril(ones, 0);
  const struct {
    plan_value mask;
    bool is_causal;
  } cases[] = {{below, true},
               {plan_triu(plan_full(test_graph(), PLAN_F32, square, -3e38), 1), true},
               {plan_triu(below, -9), true}, // a sliding window
               {plan_tril(ones, 1), false},
               {plan_triu(plan_full(test_graph(), PLAN_F32, square, -3), 1), false}};
  plan_attention_options options = {cases[row].mask};
  plan_value q = floats(shape), y = plan_attention(q, floats(shape), floats(shape), &options);
  y = plan_attention(y, floats(shape), floats(shape), &options);
  const char *graph = COMPILE(y, gradient(y, q)).graph;
  int causal = 0;
  for (const char *at = graph; (at = strstr(at, " causal")); at++) causal++;
  ck_assert_int_eq(causal, cases[row].is_causal ? 4 : 0);
  if (row < 2) ASSERT_LACKS(graph, "40,40]");
}

// ---- Masks that only a run knows ----

enum { PADDING, WINDOW, PACKED, LEFT_PADDING, MASKS };

static plan_value fed(int64_t number) { return INPUT(PLAN_I64, PLAN_SCALAR, (double)number); }

// With left padding, the first queries see nothing.
static plan_value visible_keys(int kind, int64_t queries, int64_t keys) {
  plan_value key = plan_iota(test_graph(), PLAN_I64, keys), length = fed(test_integer(1, keys / 2));
  plan_value query = plan_unsqueeze(plan_iota(test_graph(), PLAN_I64, queries), 1);
  if (kind == PADDING) return plan_lt(key, length);
  if (kind == WINDOW) return plan_lt(plan_abs(plan_sub(key, query)), length);
  if (kind == PACKED) return plan_eq(plan_floor_div(key, length), plan_floor_div(query, length));
  return plan_and(plan_le(key, query), plan_ge(key, length));
}

TEST_ROWS_COMPILED(hidden_keys_may_be_skipped, test_setting("GRADPLAN_SEEDS", 3 * MASKS)) {
  start_row(row);
  plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F32, PLAN_F64);
  int64_t keys = PICK(64, 128, test_integer(64, 330)), queries = PICK(keys, test_integer(8, 200)),
          depth = any_size(20);
  plan_value wrt[] = {test_random(dtype, PLAN_SHAPE(2, queries, depth), -2, 2),
                      test_random(dtype, PLAN_SHAPE(2, keys, depth), -2, 2),
                      test_random(dtype, PLAN_SHAPE(2, keys, depth), -1, 1)};
  plan_attention_options options = {visible_keys(row % MASKS, queries, keys), PICK(0, 0, 1)};
  if (row / MASKS % 3) // a finite filling leaves a query that sees nothing its hidden keys
    options.mask = plan_where(options.mask, test_random(dtype, PLAN_SHAPE(queries, keys), -1, 1),
                              number(row / MASKS % 3 == 1 ? -3e38 : -INFINITY));
  options.dropout = 0.3 * (double)PICK(0, 0, 1);
  options.dropout_key = fed(row);
  plan_value values[4] = {plan_attention(wrt[0], wrt[1], wrt[2], &options)};
  plan_grad(plan_sum(plan_mul(values[0], test_random(dtype, plan_value_shape(values[0]), -1, 1))),
            wrt, 3, values + 1);
  compile_all(values, 4);
}

TEST_ROWS_COMPILED(a_hidden_key_or_value_that_is_not_finite_is_not_skipped, 2) {
  plan_shape shape = PLAN_SHAPE(100, 8);
  plan_value key = plan_iota(test_graph(), PLAN_I64, 100), x[] = {floats(shape), floats(shape)};
  x[row] =
      plan_where(plan_unsqueeze(plan_eq(key, fed(97)), 1), number(row ? INFINITY : NAN), x[row]);
  plan_value zeros = plan_full(test_graph(), PLAN_F32, PLAN_SHAPE(100), 0);
  plan_attention_options options = {plan_where(plan_lt(key, fed(20)), zeros, number(-INFINITY))};
  plan_value y = plan_attention(floats(shape), x[0], x[1], &options);
  COMPILE(y);
  ck_assert(isnan(test_at(test_eval(y), 0)));
}

// ---- Groups of heads, few queries and positions ----

static plan_value repeated(plan_value x, int64_t times) {
  plan_value heads = plan_floor_div(plan_iota(test_graph(), PLAN_I64, plan_dim(x, 0) * times),
                                    number((double)times));
  return plan_index_select(x, 0, heads);
}

TEST_ROWS_BACKENDS(a_group_of_heads_shares_its_keys, test_setting("GRADPLAN_SEEDS", 6)) {
  start_row(row);
  int64_t shared = any_size(3), group = PICK(2, 3, 8), queries = PICK(1, 3, 30),
          keys = any_size(300), depth = any_size(40);
  plan_value wrt[] = {
      test_random(PLAN_F64, PLAN_SHAPE(shared * group, queries, depth), -2, 2),
      test_random(PLAN_F64, PLAN_SHAPE(shared, keys, depth), -2, 2),
      test_random(PLAN_F64, PLAN_SHAPE(PICK(shared, shared, 1), keys, depth), -1, 1)};
  plan_attention_options options = {
      test_random(PLAN_F64, PLAN_SHAPE(shared * group, 1, keys), -1, 1), PICK(0, 1)};
  plan_value values[2][4] = {
      {plan_attention(wrt[0], wrt[1], wrt[2], &options)},
      {plan_attention(wrt[0], repeated(wrt[1], group),
                      repeated(wrt[2], shared * group / plan_dim(wrt[2], 0)), &options)}};
  for (int i = 0; i < 2; i++) plan_grad(plan_sum(plan_sin(values[i][0])), wrt, 3, values[i] + 1);
  test_tensor grouped[4], plain[4];
  test_eval_all(values[0], 4, grouped);
  test_interpret_all(values[1], 4, plain);
  for (int i = 0; i < 4; i++) ASSERT_CLOSE(grouped[i], plain[i], 1e-10);
}

static plan_value column(int64_t count) {
  return plan_reshape(plan_iota(test_graph(), PLAN_I64, count), PLAN_SHAPE(count, 1));
}

static plan_value attend_at(const plan_value *x, plan_value bias, plan_value position) {
  ir_attention a = {NULL,
                    node_of(x[0]),
                    node_of(x[1]),
                    node_of(x[2]),
                    value_is_given(bias) ? node_of(bias) : NULL,
                    node_of(position)};
  return value_of(
      ir_record_attention(&a, &(ir_attrs){.causal = true, .masked_zero = a.bias != NULL}, 0.3));
}

// Each sequence has its own position, and what lies past that is NaN. The judge is plain attention
// under a mask, which the decomposition must match too.
TEST_ROWS_BACKENDS(a_position_hides_the_later_keys, test_setting("GRADPLAN_SEEDS", 14)) {
  start_row(row);
  plan_graph *g = test_graph();
  plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F32, PLAN_F64);
  int64_t batch = any_size(2), shared = any_size(3), heads = shared * PICK(1, 1, 3, 4),
          queries = PICK(1, 1, any_size(7), 7 + any_size(70));
  int64_t keys = queries + PICK(0, any_size(700), test_integer(100, 700)),
          depth = PICK(64, any_size(70)), width = PICK(depth, any_size(70));
  plan_value q = test_random(dtype, PLAN_SHAPE(batch, heads, queries, depth), -2, 2);
  plan_value k = test_random(dtype, PLAN_SHAPE(batch, shared, keys, depth), -2, 2);
  plan_value v = test_random(dtype, PLAN_SHAPE(batch, shared, keys, width), -1, 1);
  double last = (double)(keys - queries);
  plan_value given =
      test_random(PLAN_I64, PLAN_SHAPE(batch, 1, 1, 1), -0.1 * last - 1, 1.1 * last + 2);
  plan_value position = plan_clamp(given, number(0), number(last));

  plan_shape scores = PLAN_SHAPE(batch, heads, queries, keys);
  plan_value bias = PLAN_NONE, hidden = plan_full(g, dtype, scores, -INFINITY);
  if (PICK(0, 1)) // some queries may look nowhere
    bias = plan_where(test_random(PLAN_BOOL, PLAN_SHAPE(heads, queries, 1), 0, 4),
                      test_random(dtype, scores, -1, 1), hidden);
  plan_value visible = plan_le(plan_iota(g, PLAN_I64, keys), plan_add(column(queries), position));
  plan_attention_options masked = {
      plan_where(visible, value_is_given(bias) ? bias : number(0), hidden), .scale = 0.3};
  plan_value plain = plan_attention(q, k, v, &masked);

  plan_value written = plan_lt(column(keys), plan_add(position, number((double)queries)));
  plan_value stale[] = {q, plan_where(written, k, number(NAN)),
                        plan_where(written, v, number(NAN))};
  plan_value y = attend_at(stale, bias, plan_expand(given, PLAN_SHAPE(batch, shared, 1, 1)));
  test_tensor judges[2];
  test_interpret_all((plan_value[]){plain, value_of(ir_decompose(node_of(y)))}, 2, judges);
  ASSERT_CLOSE(test_eval(y), judges[0], dtype == PLAN_F64 ? 1e-12 : 2e-5);
  ASSERT_CLOSE(judges[1], judges[0], dtype == PLAN_F64 ? 1e-12 : 2e-5);
}

static void attend_to_slice(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = attend_at(args, PLAN_NONE, args[3]);
}

TEST_BACKENDS(vmap_gives_each_slice_its_position) {
  plan_value x[] = {floats(PLAN_SHAPE(3, 4, 2, 8)), floats(PLAN_SHAPE(3, 2, 9, 8)),
                    floats(PLAN_SHAPE(3, 2, 9, 5)),
                    INPUT(PLAN_I64, PLAN_SHAPE(3, 2, 1, 1), 0, 0, 7, 7, 3, 3)},
             mapped;
  plan_vmap(plan_function_of(attend_to_slice, NULL, 4, 1), x, &mapped);
  for (int64_t i = 0; i < 3; i++) {
    plan_value slices[4];
    for (int j = 0; j < 4; j++) slices[j] = plan_select(x[j], 0, i);
    ASSERT_CLOSE(test_eval(plan_select(mapped, 0, i)),
                 test_eval(attend_at(slices, PLAN_NONE, slices[3])), 1e-5);
  }
}
