// Argsort, as a heap of positions in the result itself, which needs no other memory.
#include "runtime/interp/loops.h"

// One line of the keys and of the result. Both have their elements `step` apart.
typedef struct line {
  plan_dtype dtype;
  const void *keys;
  int64_t *heap, first_key, step;
} line;

static int64_t *entry(const line *l, int64_t i) { return &l->heap[i * l->step]; }

// Of two positions. Equal keys stay in order.
static bool comes_before(const line *l, int64_t a, int64_t b) {
  int64_t x = get_integer(l->dtype, l->keys, l->first_key + a * l->step);
  int64_t y = get_integer(l->dtype, l->keys, l->first_key + b * l->step);
  return x < y || (x == y && a < b);
}

// Puts `position` in the heap of `count` entries, at or below the hole. The root comes last.
static void sift_down(const line *l, int64_t count, int64_t hole, int64_t position) {
  for (int64_t child; (child = 2 * hole + 1) < count; hole = child) {
    child += child + 1 < count && comes_before(l, *entry(l, child), *entry(l, child + 1));
    if (comes_before(l, *entry(l, child), position)) break;
    *entry(l, hole) = *entry(l, child);
  }
  *entry(l, hole) = position;
}

static void sort_line(const line *l, int64_t length, int64_t count) {
  for (int64_t i = count - 1; i >= 0; i--) sift_down(l, count, i, i);
  for (int64_t i = count; i < length; i++)
    if (comes_before(l, i, *entry(l, 0))) sift_down(l, count, 0, i);
  for (int64_t end = count - 1; end > 0; end--) {
    int64_t displaced = *entry(l, end);
    *entry(l, end) = *entry(l, 0);
    sift_down(l, end, 0, displaced);
  }
}

void interp_argsort(const ir_node *node, const void *keys, void *out) {
  around_axis x = interp_around(node->inputs[0], node->attrs->axis);
  int64_t count = node->attrs->count;
  for (int64_t o = 0; o < x.outer; o++)
    for (int64_t j = 0; j < x.inner; j++)
      sort_line(&(line){ir_dtype(node->inputs[0]), keys, (int64_t *)out + o * count * x.inner + j,
                        o * x.length * x.inner + j, x.inner},
                x.length, count);
}
