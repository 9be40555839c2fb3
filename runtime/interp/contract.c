// Matrix products and the three directions of a convolution. Sums are kept in double.
#include "runtime/host/blas.h"
#include "runtime/interp/window.h"

#include <string.h>

// Products of bytes are exact, and their sums wrap.
static uint32_t byte_at(const ir_node *x, const void *data, int64_t i) {
  return ir_dtype(x) == PLAN_U8 ? ((const uint8_t *)data)[i] : (uint32_t)((const int8_t *)data)[i];
}

// ---- Matrix products ----

static void multiply_bytes(const ir_node *node, void *const *inputs, uint32_t *out) {
  const ir_node *a = node->inputs[0], *b = node->inputs[1];
  int64_t m = ir_dim(node, -2), n = ir_dim(node, -1), k = ir_dim(a, -1);
  for (int64_t row = 0; row < ir_count(node) / n; row++)
    for (int64_t p = 0; p < k; p++) {
      uint32_t factor = byte_at(a, inputs[0], row * k + p);
      for (int64_t j = 0, first = (row / m * k + p) * n; j < n; j++)
        out[row * n + j] += factor * byte_at(b, inputs[1], first + j);
    }
}

GENERIC void multiply(plan_dtype dtype, const blas_product *size, const void *a, const void *b,
                      void *c) {
  int64_t m = size->m, n = size->n, k = size->k;
  double sums[TILE];
  for (int64_t first = 0; first < n; first += TILE)
    for (int64_t i = 0; i < m; i++) {
      int64_t count = min_i64(TILE, n - first);
      memset(sums, 0, (size_t)count * sizeof *sums);
      for (int64_t p = 0; p < k; p++) {
        double factor = get_real(dtype, a, i * k + p);
        for (int64_t j = 0; j < count; j++)
          sums[j] += factor * get_real(dtype, b, p * n + first + j);
      }
      for (int64_t j = 0; j < count; j++) put_real(dtype, c, i * n + first + j, sums[j]);
    }
}

void interp_matmul(const ir_node *node, void *const *inputs, void *out, bool blas) {
  blas_product size = {ir_dtype(node), ir_dim(node, -2), ir_dim(node, -1),
                       ir_dim(node->inputs[0], -1)};
  if (size.k == 0 || size.dtype == PLAN_I32) {
    memset(out, 0, (size_t)ir_bytes(node));
    if (size.k) multiply_bytes(node, inputs, out);
    return;
  }
  int64_t bytes = (int64_t)plan_dtype_size(size.dtype);
  for (int64_t i = 0, batch = ir_count(node) / (size.m * size.n); i < batch; i++) {
    const void *a = (const char *)inputs[0] + i * size.m * size.k * bytes;
    const void *b = (const char *)inputs[1] + i * size.k * size.n * bytes;
    void *c = (char *)out + i * size.m * size.n * bytes;
    if (!blas || !blas_multiply(&size, a, b, c)) WITH_FLOAT(size.dtype, multiply, &size, a, b, c);
  }
}

// ---- Convolutions ----

// y[n, o, position] is the sum, over the taps and the channels c of o's group, of
// w[o, c, tap] * x[n, c, element]. Channels are counted within their group.
typedef struct convolution {
  geometry g;
  int64_t batch, groups, inputs, outputs; // the last two are channels in a group
  void *x, *w, *y;
} convolution;

static int64_t x_plane(const convolution *k, int64_t n, int64_t group, int64_t c) {
  return ((n * k->groups + group) * k->inputs + c) * k->g.element_count;
}

static int64_t y_plane(const convolution *k, int64_t n, int64_t group, int64_t o) {
  return ((n * k->groups + group) * k->outputs + o) * k->g.position_count;
}

static int64_t w_taps(const convolution *k, int64_t group, int64_t o, int64_t c) {
  return ((group * k->outputs + o) * k->inputs + c) * k->g.tap_count;
}

// The plane y[n, o].
GENERIC void forward(plan_dtype dtype, const convolution *k, int64_t n, int64_t group, int64_t o) {
  double sums[TILE];
  for (piece p = {0}; piece_next(k->g.positions, &p);) {
    memset(sums, 0, (size_t)p.count * sizeof *sums);
    for (int64_t tap = 0; tap < k->g.tap_count; tap++) {
      overlap run = overlap_of_positions(&k->g, &p, tap);
      for (int64_t c = 0; run.count > 0 && c < k->inputs; c++) {
        double weight = get_real(dtype, k->w, w_taps(k, group, o, c) + tap);
        double *to = &sums[run.position - p.offset];
        int64_t from = x_plane(k, n, group, c) + run.element;
        for (int64_t i = 0; i < run.count; i++)
          to[i] += weight * get_real(dtype, k->x, from + i * run.stride);
      }
    }
    for (int64_t i = 0; i < p.count; i++)
      put_real(dtype, k->y, y_plane(k, n, group, o) + p.offset + i, sums[i]);
  }
}

static void forward_bytes(const ir_node *node, const convolution *k, int64_t n, int64_t group,
                          int64_t o) {
  uint32_t *y = (uint32_t *)k->y + y_plane(k, n, group, o);
  memset(y, 0, (size_t)k->g.position_count * sizeof *y);
  for (piece p = {0}; piece_next(k->g.positions, &p);)
    for (int64_t tap = 0; tap < k->g.tap_count; tap++) {
      overlap run = overlap_of_positions(&k->g, &p, tap);
      for (int64_t c = 0; c < k->inputs; c++) {
        uint32_t weight = byte_at(node->inputs[1], k->w, w_taps(k, group, o, c) + tap);
        int64_t from = x_plane(k, n, group, c) + run.element;
        for (int64_t i = 0; i < run.count; i++)
          y[run.position + i] += weight * byte_at(node->inputs[0], k->x, from + i * run.stride);
      }
    }
}

// The plane dx[n, c].
GENERIC void backward(plan_dtype dtype, const convolution *k, int64_t n, int64_t group, int64_t c) {
  double sums[TILE];
  for (piece p = {0}; piece_next(k->g.lengths, &p);) {
    memset(sums, 0, (size_t)p.count * sizeof *sums);
    for (int64_t tap = 0; tap < k->g.tap_count; tap++) {
      overlap run = overlap_of_elements(&k->g, &p, tap);
      for (int64_t o = 0; run.count > 0 && o < k->outputs; o++) {
        double weight = get_real(dtype, k->w, w_taps(k, group, o, c) + tap);
        double *to = &sums[run.element - p.offset];
        int64_t from = y_plane(k, n, group, o) + run.position;
        for (int64_t i = 0; i < run.count; i++)
          to[i * run.stride] += weight * get_real(dtype, k->y, from + i);
      }
    }
    for (int64_t i = 0; i < p.count; i++)
      put_real(dtype, k->x, x_plane(k, n, group, c) + p.offset + i, sums[i]);
  }
}

// dw[o, c, tap] for every c.
GENERIC void weights(plan_dtype dtype, const convolution *k, int64_t group, int64_t o,
                     int64_t tap) {
  double sums[TILE];
  for (int64_t first = 0; first < k->inputs; first += TILE) {
    int64_t count = min_i64(TILE, k->inputs - first);
    memset(sums, 0, (size_t)count * sizeof *sums);
    for (int64_t n = 0; n < k->batch; n++)
      for (piece p = {0}; piece_next(k->g.positions, &p);) {
        overlap run = overlap_of_positions(&k->g, &p, tap);
        int64_t y = y_plane(k, n, group, o) + run.position;
        for (int64_t c = 0; c < count; c++) {
          int64_t x = x_plane(k, n, group, first + c) + run.element;
          double sum = 0;
          for (int64_t i = 0; i < run.count; i++)
            sum += get_real(dtype, k->y, y + i) * get_real(dtype, k->x, x + i * run.stride);
          sums[c] += sum;
        }
      }
    for (int64_t c = 0; c < count; c++)
      put_real(dtype, k->w, w_taps(k, group, o, first + c) + tap, sums[c]);
  }
}

GENERIC void convolve_group(plan_dtype dtype, ir_op op, const convolution *k, int64_t group) {
  if (op == OP_CONV)
    for (int64_t n = 0; n < k->batch; n++)
      for (int64_t o = 0; o < k->outputs; o++) forward(dtype, k, n, group, o);
  else if (op == OP_CONV_INPUT)
    for (int64_t n = 0; n < k->batch; n++)
      for (int64_t c = 0; c < k->inputs; c++) backward(dtype, k, n, group, c);
  else
    for (int64_t o = 0; o < k->outputs; o++)
      for (int64_t tap = 0; tap < k->g.tap_count; tap++) weights(dtype, k, group, o, tap);
}

void interp_conv(const ir_node *node, void *const *inputs, void *out) {
  ir_op op = node->op;
  const ir_node *x = op == OP_CONV_INPUT ? node : node->inputs[0];
  const ir_node *w = op == OP_CONV_WEIGHT ? node : node->inputs[1];
  convolution k = {.g = geometry_of(&node->attrs->window, x),
                   .batch = ir_dim(x, 0),
                   .groups = node->attrs->groups,
                   .inputs = ir_dim(w, 1),
                   .outputs = ir_dim(w, 0) / node->attrs->groups,
                   .x = op == OP_CONV_INPUT ? out : inputs[0],
                   .w = op == OP_CONV_WEIGHT ? out : inputs[1],
                   .y = op == OP_CONV ? out : inputs[op == OP_CONV_WEIGHT]};
  for (int64_t group = 0; group < k.groups; group++) {
    if (dtype_is_float(ir_dtype(node)))
      WITH_FLOAT(ir_dtype(node), convolve_group, op, &k, group);
    else
      for (int64_t plane = 0; plane < k.batch * k.outputs; plane++)
        forward_bytes(node, &k, plane / k.outputs, group, plane % k.outputs);
  }
}
