#include "runtime/interp/window.h"

#define LAST (IR_MAX_WINDOW - 1)

geometry geometry_of(const ir_window *window, const ir_node *elements) {
  geometry g = {.window.rank = IR_MAX_WINDOW, .element_count = 1, .position_count = 1};
  for (int i = 0; i < IR_MAX_WINDOW; i++) {
    int64_t own = i - (IR_MAX_WINDOW - window->rank);
    g.window.size[i] = own < 0 ? 1 : window->size[own];
    g.window.stride[i] = own < 0 ? 1 : window->stride[own];
    g.window.dilation[i] = own < 0 ? 1 : window->dilation[own];
    g.window.before[i] = own < 0 ? 0 : window->before[own];
    g.window.after[i] = own < 0 ? 0 : window->after[own];
    g.lengths[i] = own < 0 ? 1 : ir_dim(elements, i - IR_MAX_WINDOW);
    g.positions[i] = window_positions(&g.window, i, g.lengths[i]);
    g.element_count *= g.lengths[i];
    g.position_count *= g.positions[i];
  }
  g.tap_count = window_taps(window);
  return g;
}

bool piece_next(const int64_t sizes[IR_MAX_WINDOW], piece *p) {
  p->offset += p->count;
  p->index[LAST] += p->count;
  for (int i = LAST; i > 0 && p->index[i] == sizes[i]; i--) {
    p->index[i] = 0;
    p->index[i - 1]++;
  }
  p->count = min_i64(TILE, sizes[LAST] - p->index[LAST]);
  return p->index[0] < sizes[0];
}

// Under this tap, position o reads element o * stride + shift along each axis.
static void find_shifts(const geometry *g, int64_t tap, int64_t out_shifts[IR_MAX_WINDOW]) {
  for (int i = LAST; i >= 0; i--) {
    int64_t size = g->window.size[i], k = tap < size ? tap : tap % size;
    tap = tap < size ? 0 : tap / size;
    out_shifts[i] = k * g->window.dilation[i] - g->window.before[i];
  }
}

// The first position that reads `element` or a later one.
static int64_t first_reaching(int64_t element, int64_t shift, int64_t stride) {
  int64_t distance = max_i64(0, element - shift);
  return stride == 1 ? distance : ceil_div(distance, stride);
}

// Positions `first` to `end` of a row of positions, and what they read in a row of elements.
static overlap along_rows(const geometry *g, int64_t position_row, int64_t element_row,
                          int64_t shift, int64_t first, int64_t end) {
  int64_t stride = g->window.stride[LAST];
  return (overlap){position_row * g->positions[LAST] + first,
                   element_row * g->lengths[LAST] + first * stride + shift, stride,
                   max_i64(0, end - first)};
}

overlap overlap_of_positions(const geometry *g, const piece *p, int64_t tap) {
  int64_t shifts[IR_MAX_WINDOW], position_row = 0, element_row = 0;
  find_shifts(g, tap, shifts);
  for (int i = 0; i < LAST; i++) {
    int64_t element = p->index[i] * g->window.stride[i] + shifts[i];
    if (element < 0 || element >= g->lengths[i]) return (overlap){0};
    position_row = position_row * g->positions[i] + p->index[i];
    element_row = element_row * g->lengths[i] + element;
  }
  int64_t shift = shifts[LAST], stride = g->window.stride[LAST], start = p->index[LAST];
  int64_t first = max_i64(start, first_reaching(0, shift, stride));
  int64_t end = min_i64(start + p->count, first_reaching(g->lengths[LAST], shift, stride));
  return along_rows(g, position_row, element_row, shift, first, end);
}

overlap overlap_of_elements(const geometry *g, const piece *p, int64_t tap) {
  int64_t shifts[IR_MAX_WINDOW], position_row = 0, element_row = 0;
  find_shifts(g, tap, shifts);
  for (int i = 0; i < LAST; i++) {
    int64_t position = first_reaching(p->index[i], shifts[i], g->window.stride[i]);
    if (position >= g->positions[i] || position * g->window.stride[i] + shifts[i] != p->index[i])
      return (overlap){0};
    position_row = position_row * g->positions[i] + position;
    element_row = element_row * g->lengths[i] + p->index[i];
  }
  int64_t shift = shifts[LAST], stride = g->window.stride[LAST], start = p->index[LAST];
  int64_t end = min_i64(g->positions[LAST], first_reaching(start + p->count, shift, stride));
  return along_rows(g, position_row, element_row, shift, first_reaching(start, shift, stride), end);
}
