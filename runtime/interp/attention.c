// Attention, one query at a time, over only the keys that it can see.
#include "ir/attention.h"
#include "runtime/interp/loops.h"

#include <math.h>

// Where one query's operands start, in elements.
typedef struct query {
  int64_t q, bias, k, v, visible;
} query;

typedef struct attending {
  const ir_node *node;
  void *const *inputs; // q, k, v, and the bias if there is one
  int64_t depth, width;
  bool has_bias;
} attending;

GENERIC double score(plan_dtype dtype, const attending *job, const query *at, int64_t key) {
  double sum = 0;
  for (int64_t i = 0; i < job->depth; i++)
    sum += get_real(dtype, job->inputs[0], at->q + i) *
           get_real(dtype, job->inputs[1], at->k + key * job->depth + i);
  sum *= job->node->value.real;
  return job->has_bias ? sum + get_real(dtype, job->inputs[3], at->bias + key) : sum;
}

// `columns` of the query's result, which start at `first` of a value. The sums so far are scaled
// down whenever a score is the highest yet.
GENERIC void attend(plan_dtype dtype, const attending *job, const query *at, int64_t first,
                    void *out, strip columns) {
  double peak = -INFINITY, total = 0, sums[TILE];
  for (int64_t i = 0; i < columns.count; i++) sums[i] = 0;
  for (int64_t key = 0; key < at->visible; key++) {
    double x = score(dtype, job, at, key), higher = real_max(peak, x);
    double shift = higher == -INFINITY ? 0 : higher, shrink = exp(peak - shift),
           weight = exp(x - shift);
    peak = higher;
    total = total * shrink + weight;
    for (int64_t i = 0; i < columns.count; i++)
      sums[i] = sums[i] * shrink +
                weight * get_real(dtype, job->inputs[2], at->v + key * job->width + first + i);
  }
  double factor = total == 0 && (job->node->attrs->masked_zero || at->visible == 0) ? 0 : 1 / total;
  for (int64_t i = 0; i < columns.count; i++)
    put_real(dtype, out, columns.first + i, sums[i] * factor);
}

void interp_attention(const ir_node *node, void *const *inputs, void *out) {
  ir_attention a = ir_attention_of(node);
  attending job = {node, inputs, ir_dim(a.q, -1), ir_dim(a.v, -1), a.bias != NULL};
  for (int64_t row = 0; row < ir_count(node) / job.width; row++) {
    int64_t shared = row / a.queries / a.group, position = 0;
    if (a.position) position = get_integer(PLAN_I64, inputs[node->input_count - 1], shared);
    position = max_i64(0, min_i64(position, a.keys - a.queries));
    query at = {row * job.depth, row * a.keys, shared * a.keys * job.depth,
                shared * a.keys * job.width,
                node->attrs->causal ? min_i64(position + row % a.queries + 1, a.keys) : a.keys};
    for (int64_t first = 0; first < job.width; first += TILE)
      WITH_FLOAT(ir_dtype(node), attend, &job, &at, first, out,
                 (strip){row * job.width + first, 1, min_i64(TILE, job.width - first)});
  }
}
