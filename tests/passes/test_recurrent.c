// What a recurrent net's turns are left with: products that are taken out of a scan, what it stacks
// for its gradient, and the kernel of its gates.
#include "tests/codegen/sizes.h"
#include "tests/passes/plans.h"

#include <gradplan/nn.h>

#define RECORDER(name)                                                                             \
  static void name(__attribute__((unused)) void *context, const plan_value *in, plan_value *out)

static plan_value reals(plan_shape shape) { return test_random(PLAN_F64, shape, -0.3, 0.3); }

// How often a word stands in the bodies of a graph's text, which are indented.
static int count_in_bodies(const char *graph, const char *word) {
  int count = 0;
  for (const char *line = graph; (line = strstr(line, "\n  ")); line++) {
    const char *found = strstr(line, word), *end = strchr(line + 1, '\n');
    count += found && found < end;
  }
  return count;
}

// ---- Hoisting ----

enum { TURNS = 5, ROWS = 17, WIDE = 67 };
enum { PLAIN, REVERSED, TOTAL_IS_READ, PRODUCT_IS_READ, REMAT, JOINED, CASES };

typedef struct cell {
  plan_value in, hidden, out[2];
  int kind;
} cell;

// As JAX writes a cell and its gradient: (h, dw, db, x) to (h, dw, db, y, z).
RECORDER(turn) {
  const cell *c = context;
  plan_value x = plan_transpose(in[3], 0, 1);
  plan_value z = plan_sin(plan_add(plan_matmul(x, c->in), plan_matmul(in[0], c->hidden)));
  plan_value y =
      plan_add(plan_matmul(z, plan_transpose(c->out[0], 0, 1)), plan_matmul(in[0], c->out[1]));
  out[0] = c->kind == PRODUCT_IS_READ ? plan_mul(z, y) : z;
  out[1] = plan_add(in[1], plan_matmul(plan_transpose(in[0], 0, 1), z));
  out[2] = plan_add(plan_sum_over(z, PLAN_AXES(0), false), in[2]);
  out[3] = y;
  if (c->kind == JOINED) {
    plan_value both = plan_concat((plan_value[]){in[0], z}, 2, 1);
    plan_value grads = plan_matmul(plan_transpose(x, 0, 1), both);
    out[1] = plan_add(in[1], plan_slice(grads, 1, 3, 3 + WIDE, 1));
    out[2] =
        plan_add(in[2], plan_reshape(plan_slice(plan_slice(grads, 0, 1, 2, 1), 1, 0, 2 * WIDE, 2),
                                     PLAN_SHAPE(WIDE)));
    plan_value halves[] = {plan_slice(c->out[0], 1, 0, 30, 1),
                           plan_slice(c->out[1], 1, 30, WIDE, 1)};
    out[3] = plan_matmul(z, plan_concat(halves, 2, 1));
  }
  out[4] = c->kind == TOTAL_IS_READ ? plan_sum(in[1]) : z;
}

TEST_ROWS_COMPILED(only_the_recurrence_stays_in_a_scan, CASES) {
  plan_shape square = PLAN_SHAPE(WIDE, WIDE);
  cell c = {reals(square), reals(square), {reals(square), reals(square)}, row};
  plan_value args[] = {reals(PLAN_SHAPE(ROWS, WIDE)), reals(square), reals(PLAN_SHAPE(WIDE)),
                       reals(PLAN_SHAPE(TURNS, WIDE, ROWS))},
             results[5];
  plan_scan_options options = {.reverse = row == REVERSED, .remat = row == REMAT};
  plan_scan(test_graph(), plan_function_of(turn, &c, 4, 5), args, 3, TURNS, &options, results);
  const char *graph = compile_all(results, 5).graph;
  const int products[CASES] = {1, 1, 2, 3, 5, 1};
  ck_assert_int_eq(count_in_bodies(graph, "= matmul"), products[row]);
  ck_assert_int_eq(count_in_bodies(graph, "= sum"), row == TOTAL_IS_READ || row == REMAT);
}

// (total, a scale) to the total. Stacking the factors would take far more than the scan reads.
RECORDER(accumulate) {
  plan_value x = plan_sin(plan_mul(*(plan_value *)context, in[1]));
  out[0] = plan_add(in[0], plan_matmul(plan_transpose(x, 0, 1), x));
}

TEST_CPU(a_long_scan_that_stacks_nothing_is_given_no_stacks) {
  enum { LONG = 100000 };
  plan_value x = reals(PLAN_SHAPE(ROWS, WIDE)), total;
  plan_value args[] = {reals(PLAN_SHAPE(WIDE, WIDE)), reals(PLAN_SHAPE(LONG))};
  plan_scan(test_graph(), plan_function_of(accumulate, &x, 2, 1), args, 1, LONG, NULL, &total);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "total", total);
  plan_options options = plan_options_default();
  options.backend = PLAN_CPU;
  plan_error err;
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  ck_assert_int_lt(plan_get_stats(plan).arena_bytes, 1 << 20);
  plan_free(plan);
}

// ---- Gates ----

typedef plan_value layer(plan_value x, const plan_value *weights, size_t count,
                         const plan_rnn_options *options, plan_rnn_state *out_final);

static plan_value gate(plan_value gates, int64_t i, plan_value h) {
  return plan_slice(gates, 1, i * plan_dim(h, 1), (i + 1) * plan_dim(h, 1), 1);
}

// One turn of each kind of layer, without a scan.
static plan_value turn_by_hand(int kind, plan_value x, const plan_value *w, plan_value h,
                               plan_value *c) {
  plan_value given = plan_add(plan_matmul(x, plan_transpose(w[0], 0, 1)), w[2]);
  plan_value kept = plan_add(plan_matmul(h, plan_transpose(w[1], 0, 1)), w[3]);
  plan_value z = plan_add(given, kept), s = plan_sigmoid(z);
  if (kind == 2) return plan_tanh(z);
  if (kind == 1) {
    plan_value fresh =
        plan_tanh(plan_add(gate(given, 2, h), plan_mul(gate(s, 0, h), gate(kept, 2, h))));
    return plan_add(fresh, plan_mul(gate(s, 1, h), plan_sub(h, fresh)));
  }
  *c = plan_add(plan_mul(gate(s, 1, h), *c), plan_mul(gate(s, 0, h), plan_tanh(gate(z, 2, h))));
  return plan_mul(gate(s, 3, h), plan_tanh(*c));
}

TEST_ROWS_COMPILED(a_turn_of_a_layer_is_a_product_and_its_gates, 3) {
  enum { BATCH = 19, HIDDEN = 67, FEATURES = 5, TIME = 3 };
  layer *const record = (layer *[]){plan_lstm_with, plan_gru_with, plan_elman_with}[row];
  int64_t gates = HIDDEN * (int64_t[]){4, 3, 1}[row];
  plan_value weights[] = {reals(PLAN_SHAPE(gates, FEATURES)), reals(PLAN_SHAPE(gates, HIDDEN)),
                          reals(PLAN_SHAPE(gates)), reals(PLAN_SHAPE(gates))};
  plan_value x = reals(PLAN_SHAPE(BATCH, TIME, FEATURES)), turns[TIME], grads[2][4];
  plan_value h = plan_full(test_graph(), PLAN_F64, PLAN_SHAPE(BATCH, HIDDEN), 0), c = h;
  for (int t = 0; t < TIME; t++) {
    h = turn_by_hand(row, plan_select(x, 1, t), weights, h, &c);
    turns[t] = plan_unsqueeze(h, 1);
  }
  plan_value y[] = {record(x, weights, 4, NULL, NULL), plan_concat(turns, TIME, 1)};
  for (int i = 0; i < 2; i++) plan_grad(plan_sum(plan_sin(y[i])), weights, 4, grads[i]);
  test_tensor whole[4], apart[4];
  test_interpret_all(grads[0], 4, whole);
  test_interpret_all(grads[1], 4, apart);
  for (int i = 0; i < 4; i++) ASSERT_CLOSE(whole[i], apart[i], 1e-10);

  compiled plan = compile_all(grads[0], 4);
  ASSERT_LACKS(plan.graph, "= pad");
  ck_assert_int_eq(count_in_bodies(plan.graph, "= sum"), 0);
  if (row == 0) ck_assert_int_eq(count_in_bodies(plan.graph, "= exp %"), 3); // only going forward
  ASSERT_LACKS(plan.description, "copy");
  const int kernels[] = {4, 5, 4};
  if (test_compiled_backend() == PLAN_CPU)
    ck_assert_int_le(count_in_bodies(plan.description, "    #"), kernels[row]);
}

// Parts that share work are stored side by side by the kernel that does it.
TEST_ROWS_COMPILED(a_concat_of_like_parts_joins_their_kernel, test_setting("GRADPLAN_SEEDS", 8)) {
  start_row(row);
  plan_shape shape = PLAN_SHAPE(1 + any_size(5), 1 + any_size(40), 7 + any_size(300));
  plan_value x = test_random((plan_dtype)PICK(PLAN_F32, PLAN_F64), shape, -1, 1), parts[5];
  plan_value shared = plan_exp(plan_sin(x));
  size_t count = (size_t)test_integer(2, 5);
  for (size_t i = 0; i < count; i++) parts[i] = plan_mul(shared, plan_add(x, number((double)i)));
  plan_value joined = plan_concat(parts, count, row % 3);
  compiled plan = COMPILE(joined, plan_cos(shared));
  if (test_compiled_backend() == PLAN_CPU) ASSERT_GROUPS(plan, 1);
  COMPILE(plan_softmax(shared, -1), joined, plan_sum(joined));
}
