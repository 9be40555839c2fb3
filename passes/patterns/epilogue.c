// An elementwise op can be a contraction's epilogue only if no permute stands between them, as one
// does after a raised convolution or where attention splits its heads.
#include "passes/patterns/families.h"

// How many views an op moves past, and how long an epilogue it is added to.
#define MAX_VIEWS 4
#define MAX_EPILOGUE 6

static bool is_broadcast(const ir_node *x) {
  for (int i = 0; i < MAX_VIEWS && (x->op == OP_RESHAPE || x->op == OP_PERMUTE); i++)
    x = x->inputs[0];
  return x->op == OP_EXPAND || x->op == OP_FILL;
}

// The one operand that is not a broadcast, or -1.
static int main_operand(const ir_node *node) {
  int main = -1;
  for (int i = 0; i < node->input_count; i++) {
    if (is_broadcast(node->inputs[i])) continue;
    if (main >= 0) return -1;
    main = i;
  }
  return main;
}

static bool ends_an_epilogue(const ir_node *x) {
  for (int i = 0; i < MAX_EPILOGUE && ir_class_of(x) == CLASS_ELEMENTWISE && main_operand(x) >= 0;
       i++)
    x = x->inputs[main_operand(x)];
  return ir_class_of(x) == CLASS_CONTRACT;
}

static ir_node *undo_view(const ir_node *view, ir_node *x) {
  if (view->op == OP_RESHAPE) return ir_reshape(x, ir_shape(view->inputs[0]));
  int64_t order[PLAN_MAX_RANK];
  for (int i = 0; i < ir_rank(view); i++) order[view->attrs->order[i]] = i;
  return ir_permute(x, order);
}

// f(view(x), b) = view(f(x, undo_view(b))), for broadcasts b.
ir_node *fuse_past_views(ir_node *node) {
  int main = main_operand(node), count = 0;
  if (main < 0 || node->op == OP_CHECK) return NULL;
  ir_node *views[MAX_VIEWS], *x = node->inputs[main];
  bool permutes = false;
  for (; count < MAX_VIEWS && (x->op == OP_RESHAPE || x->op == OP_PERMUTE); x = x->inputs[0]) {
    views[count++] = x;
    permutes |= x->op == OP_PERMUTE;
  }
  if (!permutes || !ends_an_epilogue(x)) return NULL;

  ir_node *operands[3], moved = *node;
  moved.inputs = operands;
  for (int i = 0; i < node->input_count; i++) {
    operands[i] = i == main ? x : node->inputs[i];
    for (int v = 0; i != main && v < count; v++) operands[i] = undo_view(views[v], operands[i]);
  }
  x = ir_record(node->graph, &moved);
  while (count--)
    x = views[count]->op == OP_RESHAPE ? ir_reshape(x, ir_shape(views[count]))
                                       : ir_permute(x, views[count]->attrs->order);
  return x;
}
