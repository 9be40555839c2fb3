// The interpreter's window loops, over random geometry, against the definition: tap k of position o
// reads element o * stride + k * dilation - before. Data are small integers, so sums are exact.
#include "tests/support/support.h"

#include "ir/build.h"
#include "runtime/interp/interp.h"

#define GEOMETRIES 150
#define GROUPS 2
#define INPUTS 2 // channels in a group
#define OUTPUTS 3

typedef struct tensor {
  ir_node *node;
  double *at;
} tensor;

typedef struct setting {
  ir_graph graph;
  ir_attrs attrs;
  plan_shape lengths, positions, taps;
} setting;

// Some rows are longer than the interpreter's tiles.
static void choose_geometry(setting *s) {
  ir_window *w = &s->attrs.window;
  w->rank = test_integer(1, IR_MAX_WINDOW);
  for (int i = 0; i < w->rank; i++) {
    int64_t length = test_integer(1, w->rank == 1 ? 900 : 6);
    do {
      w->size[i] = test_integer(1, 3), w->stride[i] = test_integer(1, 3);
      w->dilation[i] = test_integer(1, 3);
      w->before[i] = test_integer(0, 3), w->after[i] = test_integer(0, 3);
    } while (window_positions(w, i, length) == 0);
    shape_append(&s->lengths, length);
    shape_append(&s->positions, window_positions(w, i, length));
    shape_append(&s->taps, w->size[i]);
  }
}

// The row-major element that a row-major position and tap read, or -1 for the padding.
static int64_t element_of(const setting *s, int64_t position, int64_t tap) {
  const ir_window *w = &s->attrs.window;
  int64_t element = 0, stride = 1;
  for (int64_t i = w->rank - 1; i >= 0; i--) {
    int64_t at = position % s->positions.dims[i] * w->stride[i] +
                 tap % w->size[i] * w->dilation[i] - w->before[i];
    if (at < 0 || at >= s->lengths.dims[i]) return -1;
    element += at * stride;
    stride *= s->lengths.dims[i];
    position /= s->positions.dims[i];
    tap /= w->size[i];
  }
  return element;
}

static tensor any_tensor(setting *s, int64_t first, int64_t second, plan_shape shape) {
  shape_insert(&shape, 0, second);
  shape_insert(&shape, 0, first);
  tensor t = {ir_fill(&s->graph, PLAN_F64, &shape, (ir_scalar){0})};
  t.at = test_alloc((size_t)ir_bytes(t.node));
  for (int64_t i = 0; i < ir_count(t.node); i++) t.at[i] = (double)test_integer(-2, 2);
  return t;
}

static double *zeros_like(tensor t) { return test_alloc((size_t)ir_bytes(t.node)); }

// Applies `op`, whose result has the shape of `like`, and checks it.
static tensor check(const setting *s, ir_op op, tensor a, tensor b, tensor like,
                    const double *expected) {
  ir_node *node = ir_apply(op, a.node, b.node, &s->attrs, ir_shape(like.node));
  ck_assert_msg(!ir_failed(&s->graph), "%s", s->graph.arena->error.message);
  test_tensor y = {ir_dtype(node), *ir_shape(node), ir_count(node), zeros_like(like)};
  ck_assert_int_eq(interp_eval(node, (void *[]){a.at, b.at}, y.data, false, NULL), PLAN_OK);
  ASSERT_ARRAY(y, 0, expected, (size_t)ir_count(like.node));
  return (tensor){node, y.data};
}

static void check_convolutions(setting *s) {
  int64_t elements = shape_count(&s->lengths), positions = shape_count(&s->positions);
  int64_t taps = shape_count(&s->taps);
  tensor x = any_tensor(s, 2, GROUPS * INPUTS, s->lengths);
  tensor w = any_tensor(s, GROUPS * OUTPUTS, INPUTS, s->taps);
  tensor dy = any_tensor(s, 2, GROUPS * OUTPUTS, s->positions);
  double *y = zeros_like(dy), *dx = zeros_like(x), *dw = zeros_like(w);
  for (int64_t yi = 0; yi < ir_count(dy.node); yi++)
    for (int64_t term = 0; term < INPUTS * taps; term++) {
      int64_t plane = yi / positions, element = element_of(s, yi % positions, term % taps);
      if (element < 0) continue;
      int64_t xi = (plane / OUTPUTS * INPUTS + term / taps) * elements + element;
      int64_t wi = plane % (GROUPS * OUTPUTS) * INPUTS * taps + term;
      y[yi] += x.at[xi] * w.at[wi];
      dx[xi] += dy.at[yi] * w.at[wi];
      dw[wi] += x.at[xi] * dy.at[yi];
    }
  s->attrs.groups = GROUPS;
  check(s, OP_CONV, x, w, dy, y);
  check(s, OP_CONV_INPUT, dy, w, x, dx);
  check(s, OP_CONV_WEIGHT, x, dy, w, dw);
}

static void check_pools(setting *s) {
  int64_t elements = shape_count(&s->lengths), positions = shape_count(&s->positions);
  int64_t taps = shape_count(&s->taps);
  plan_shape both = s->positions;
  for (int i = 0; i < s->taps.rank; i++) shape_append(&both, s->taps.dims[i]);
  tensor x = any_tensor(s, 1, 2, s->lengths), dy = any_tensor(s, 1, 2, s->positions);
  tensor columns = any_tensor(s, 1, 2, both), none = {0};
  double *unfolded = zeros_like(columns), *folded = zeros_like(x), *unpooled = zeros_like(x);
  double *sums = zeros_like(dy), *largest = zeros_like(dy), *winners = zeros_like(dy);
  for (int64_t yi = 0; yi < ir_count(dy.node); yi++) {
    int64_t best = -1;
    winners[yi] = (double)taps;
    for (int64_t tap = 0; tap < taps; tap++) {
      int64_t element = element_of(s, yi % positions, tap),
              xi = yi / positions * elements + element;
      if (element < 0) continue;
      sums[yi] += unfolded[yi * taps + tap] = x.at[xi];
      folded[xi] += columns.at[yi * taps + tap];
      if (best < 0 || x.at[xi] > x.at[best]) best = xi, winners[yi] = (double)tap;
    }
    largest[yi] = best < 0 ? -INFINITY : x.at[best];
    if (best >= 0) unpooled[best] += dy.at[yi];
  }
  check(s, OP_UNFOLD, x, none, columns, unfolded);
  check(s, OP_FOLD, columns, none, x, folded);
  check(s, OP_SUM_POOL, x, none, dy, sums);
  check(s, OP_MAX_POOL, x, none, dy, largest);
  check(s, OP_UNPOOL, dy, check(s, OP_POOL_WINNER, x, none, dy, winners), x, unpooled);
}

TEST(windows_follow_their_definition) {
  for (int i = 0; i < GEOMETRIES; i++) {
    arena memory = {0};
    setting s = {0};
    ir_graph_init(&s.graph, &memory);
    choose_geometry(&s);
    check_pools(&s);
    check_convolutions(&s);
    arena_free(&memory);
    test_reset();
  }
}
