// The test's graph, its fed inputs, and the seeded numbers that fill them.
#include "tests/support/support.h"

#include "runtime/interp/interp.h"

#include <string.h>

#define MAX_INPUTS 4096

static uint64_t random_state;
static plan_graph *graph;
static plan_feed feeds[MAX_INPUTS];
static size_t feed_count;

void test_seed(uint64_t seed) { random_state = seed; }

// SplitMix64.
uint64_t test_random_bits(void) {
  uint64_t bits = random_state += 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

double test_uniform(double low, double high) {
  return low + (high - low) * (double)(test_random_bits() >> 11) * 0x1p-53;
}

int64_t test_integer(int64_t least, int64_t most) {
  return least + (int64_t)(test_random_bits() % (uint64_t)(most - least + 1));
}

plan_graph *test_graph(void) {
  if (!graph) graph = plan_graph_new();
  return graph;
}

void test_forget_graph(void) {
  plan_graph_free(graph);
  graph = NULL;
  feed_count = 0;
}

const plan_feed *test_feeds(size_t *out_count) {
  *out_count = feed_count;
  return feeds;
}

// A new input, and the buffer that feeds it.
static plan_value add_input(plan_dtype dtype, plan_shape shape, void **out_data) {
  if (feed_count == MAX_INPUTS || plan_shape_count(shape) < 0)
    ck_abort_msg("too many inputs, or one with a bad shape");
  const char *name = test_printf("in%zu", feed_count);
  *out_data = test_alloc((size_t)plan_shape_count(shape) * plan_dtype_size(dtype));
  feeds[feed_count++] = (plan_feed){name, dtype, shape, *out_data};
  return plan_input(test_graph(), name, dtype, shape);
}

plan_value test_input(plan_dtype dtype, plan_shape shape, const double *values, size_t count) {
  if ((int64_t)count != plan_shape_count(shape))
    ck_abort_msg("got %zu values for an input of shape %s", count, shape_text(&shape).text);
  void *data;
  plan_value x = add_input(dtype, shape, &data);
  for (size_t i = 0; i < count; i++)
    interp_store(dtype, data, (int64_t)i, ir_scalar_of(dtype, values[i]));
  return x;
}

plan_value test_input_bytes(plan_dtype dtype, plan_shape shape, const void *data) {
  void *copy;
  plan_value x = add_input(dtype, shape, &copy);
  if (data) memcpy(copy, data, (size_t)plan_shape_count(shape) * plan_dtype_size(dtype));
  return x;
}

plan_value test_random(plan_dtype dtype, plan_shape shape, double low, double high) {
  void *data;
  plan_value x = add_input(dtype, shape, &data);
  for (int64_t i = 0, count = plan_shape_count(shape); i < count; i++) {
    double value = test_uniform(low, high);
    interp_store(dtype, data, i, ir_scalar_of(dtype, dtype_is_float(dtype) ? value : floor(value)));
  }
  return x;
}
