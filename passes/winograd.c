// Replaces a 3 x 3 convolution by Winograd's form (ir/winograd.h), where that takes less time.
#include "ir/winograd.h"
#include "ir/build.h"
#include "passes/rules.h"

#include <math.h>

// The model counts multiply-adds. Reading a weight from memory takes as long as this many, so with
// fewer tiles than that the larger transformed weights set the pace.
#define WEIGHT_COST 13
// Transforming one element, and passing it through the cache.
#define TRANSFORM_COST 16
// The share of the direct cost that it must stay under to be worth its rounding.
#define MAX_COST_RATIO 0.7
#define MIN_CHANNELS 32

// Weights that a run changes would have to be transformed in every run.
static bool is_read_only(const ir_graph *g, const ir_node *weight) {
  while (weight->op == OP_CAST) weight = weight->inputs[0];
  for (int id = g->nodes.count - 1; g->nodes.items[id]->op == OP_ASSIGN; id--)
    if (g->nodes.items[id]->inputs[0] == weight) return false;
  return weight->op == OP_VARIABLE || weight->op == OP_CONSTANT;
}

static bool has_the_shape(const ir_node *conv) {
  const ir_window *w = &conv->attrs->window;
  bool fits = conv->op == OP_CONV && ir_dtype(conv) == PLAN_F32 && conv->attrs->groups == 1 &&
              w->rank == 2 && min_i64(ir_dim(conv, 1), ir_dim(conv->inputs[0], 1)) >= MIN_CHANNELS;
  for (int i = 0; i < 2; i++) fits &= w->size[i] == 3 && w->stride[i] == 1 && w->dilation[i] == 1;
  return fits;
}

// The cheapest side of a tile, or 0 for none.
static int choose_tile(const ir_node *conv) {
  double ins = (double)ir_dim(conv->inputs[0], 1), outs = (double)ir_dim(conv, 1);
  double least = MAX_COST_RATIO * 9 * ins * outs * fmax((double)ir_count(conv) / outs, WEIGHT_COST);
  int best = 0;
  for (int tile = 2; tile <= 4; tile += 2) {
    double tiles = (double)(ir_dim(conv, 0) * ceil_div(ir_dim(conv, 2), tile) *
                            ceil_div(ir_dim(conv, 3), tile));
    double cost = (tile + 2) * (tile + 2) *
                  (ins * outs * fmax(tiles, WEIGHT_COST) + TRANSFORM_COST * tiles * (ins + outs));
    if (cost >= least) continue;
    least = cost;
    best = tile;
  }
  return best;
}

// G g G' for every filter, as one product: [side^2, 9] x [9, outs * ins], seen as [side^2, ins,
// outs].
static ir_node *transform_filters(ir_node *weight, const winograd *w) {
  float both[WINOGRAD_MAX_SIDE * WINOGRAD_MAX_SIDE][9];
  int points = w->side * w->side;
  for (int p = 0; p < points; p++)
    for (int tap = 0; tap < 9; tap++)
      both[p][tap] = (float)(w->filter[p / w->side][tap / 3] * w->filter[p % w->side][tap % 3]);
  plan_shape filters = PLAN_SHAPE(ir_count(weight) / 9, 9),
             result = PLAN_SHAPE(points, ir_dim(weight, 0), ir_dim(weight, 1));
  ir_node *matrix = ir_constant(weight->graph, &(ir_type){PLAN_F32, PLAN_SHAPE(points, 9)}, both);
  return ir_transpose(
      ir_reshape(ir_matmul(matrix, ir_transpose(ir_reshape(weight, &filters))), &result));
}

ir_node *rule_winograd(ir_rewriter *r, const ir_node *old, ir_node *node) {
  int tile = has_the_shape(node) && is_read_only(r->from, old->inputs[1]) ? choose_tile(node) : 0;
  if (!tile) return node;
  r->to->origin = node;
  winograd w = winograd_matrices(tile);
  ir_attrs attrs = {.window = node->attrs->window, .count = tile};
  ir_node *filters = transform_filters(node->inputs[1], &w);
  ir_node *products =
      ir_matmul(ir_apply(OP_TO_WINOGRAD, node->inputs[0], NULL, &attrs, NULL), filters);
  return ir_apply(OP_FROM_WINOGRAD, products, NULL, &attrs, ir_shape(node));
}
