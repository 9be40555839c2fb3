// What the transforms record, and what is left of it once loops are simplified.
#include "frontend/extract.h"
#include "passes/transforms/loops.h"
#include "tests/support/support.h"

#include <pthread.h>

static int recorded(void) { return test_graph()->ir.nodes.count; }

static int count_ops(const ir_graph *g, ir_op op) {
  int count = 0;
  VEC_EACH (node, g->nodes) {
    count += (*node)->op == op;
    for (int i = 0; i < 2 && (*node)->attrs->body[i]; i++)
      count += count_ops((*node)->attrs->body[i], op);
  }
  return count;
}

static plan_value matrix(void) { return test_random(PLAN_F64, PLAN_SHAPE(3, 3), -1, 1); }

static plan_value grad_of_sum(plan_value y, plan_value x) {
  plan_value gradient;
  plan_grad(plan_sum(y), &x, 1, &gradient);
  return gradient;
}

TEST(only_what_the_wanted_gradients_need_is_recorded) {
  plan_value x = matrix(), w = matrix(), dy = matrix(), dw;
  plan_value y = plan_matmul(plan_sin(x), w);
  int before = recorded();
  plan_vjp(&y, &dy, 1, &w, 1, &dw);
  ck_assert_int_eq(recorded() - before, 2); // a transpose and a product

  y = plan_mul(plan_mul(w, w), plan_scalar(test_graph(), 3));
  before = recorded();
  plan_vjp(&y, &dy, 1, &w, 1, &dw);
  ck_assert_int_eq(recorded() - before, 3); // t = 3 dy w, and t + t
}

#define CHAIN_LENGTH 1000000

static void *differentiate_chain(void *out_slope) {
  plan_value x = INPUT(PLAN_F64, PLAN_SCALAR, 1), y = x;
  for (int i = 0; i < CHAIN_LENGTH; i++) y = plan_neg(y);
  plan_value slope = grad_of_sum(y, x);
  plan_jvp(&y, 1, &x, &slope, 1, out_slope);
  return NULL;
}

TEST(a_million_nodes_differentiate_both_ways_on_a_small_stack) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 * 1024);
  pthread_t thread;
  plan_value slope;
  ck_assert_int_eq(pthread_create(&thread, &attributes, differentiate_chain, &slope), 0);
  pthread_join(thread, NULL);
  pthread_attr_destroy(&attributes);
  ck_assert_int_eq(plan_graph_status(test_graph(), NULL), PLAN_OK);
  ck_assert_int_eq(count_ops(&test_graph()->ir, OP_NEG), 3 * CHAIN_LENGTH);
}

// ---- Loops ----

typedef struct simplified {
  arena arena;
  plan_entry *entry;
  ir_graph *graph;
} simplified;

static void extract_and_simplify(void *context) {
  simplified *s = context;
  s->graph = loops_simplify(entry_extract(&s->arena, s->entry));
}

static void simplify(simplified *s, plan_value y, plan_value gradient) {
  *s = (simplified){.entry = plan_entry_new(test_graph())};
  plan_output(s->entry, "y", y);
  plan_output(s->entry, "gradient", gradient);
  ck_assert_msg(arena_guard(&s->arena, extract_and_simplify, s), "%s", s->arena.error.message);
}

typedef struct network {
  plan_value weight;
  bool remat;
} network;

static void step(void *context, const plan_value *args, plan_value *out_results) {
  const network *net = context;
  out_results[0] = plan_tanh(plan_matmul(args[0], plan_exp(net->weight)));
}

static void loop(void *context, const plan_value *args, plan_value *out_results) {
  plan_scan_options options = {.remat = ((const network *)context)->remat};
  plan_scan(test_graph(), plan_function_of(step, context, 1, 1), args, 1, 5, &options, out_results);
}

TEST_ROWS(a_loop_with_its_gradient_runs_forward_once, 2) {
  network net = {matrix(), .remat = row};
  plan_value x = matrix(), y;
  loop(&net, &x, &y);
  simplified s;
  simplify(&s, y, grad_of_sum(y, net.weight));
  ir_nodes scans = ir_find_all(&s.arena, s.graph, OP_SCAN);
  ck_assert_int_eq(scans.count, 2);
  ck_assert_int_eq(count_ops(s.graph, OP_MATMUL), net.remat ? 4 : 3);
  ck_assert_int_eq(scans.items[0]->result_count, net.remat ? 2 : 3);
  ck_assert_int_eq(count_ops(scans.items[0]->attrs->body[0], OP_EXP), 0); // the same every turn
  arena_free(&s.arena);
}

// The outer loop forward and back; the inner one forward in each, and back in the second.
TEST(so_does_a_loop_of_loops) {
  network net = {matrix()};
  plan_value x = matrix(), y;
  plan_scan(test_graph(), plan_function_of(loop, &net, 1, 1), &x, 1, 2, NULL, &y);
  simplified s;
  simplify(&s, y, grad_of_sum(y, x));
  ck_assert_int_eq(count_ops(s.graph, OP_SCAN), 5);
  arena_free(&s.arena);
}

static void scale_step(void *context, const plan_value *args, plan_value *out_results) {
  out_results[0] = out_results[1] = plan_mul(args[0], *(const plan_value *)context);
}

// Neither the carried values nor the ones that the sum hands back need to be stored.
TEST(a_linear_loop_stores_nothing) {
  plan_value x = matrix(), factor = matrix(), results[2];
  plan_scan(test_graph(), plan_function_of(scale_step, &factor, 1, 2), &x, 1, 5, NULL, results);
  simplified s;
  simplify(&s, x, grad_of_sum(results[1], x));
  ir_nodes scans = ir_find_all(&s.arena, s.graph, OP_SCAN);
  ck_assert_int_eq(scans.count, 1);
  ck_assert_int_eq(scans.items[0]->attrs->scanned, 0);
  arena_free(&s.arena);
}
