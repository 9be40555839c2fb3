#include "passes/schedule/access.h"

#include <string.h>

// More parts make too long a kernel, and shorter runs of them would be stored an element at a time.
#define MAX_ZIPPED_PARTS 8
#define MIN_ZIPPED_RUN 8

row_cut row_cut_of(const plan_shape *shape, ir_axes axes) {
  row_cut cut = {{0}};
  for (int i = 0, runs = 0; i < shape->rank; i++) {
    if (shape->dims[i] == 1) continue;
    bool inside = axes_has(axes, i);
    if (runs == 0 || (cut.runs[runs - 1] < 0) != inside) cut.runs[runs++] = inside ? -1 : 1;
    cut.runs[runs - 1] *= shape->dims[i];
  }
  return cut;
}

bool row_cut_equal(const row_cut *a, const row_cut *b) { return memcmp(a, b, sizeof *a) == 0; }

ir_axes row_cut_axes(const row_cut *cut, const plan_shape *shape) {
  for (ir_axes axes = 1; axes <= axes_all(shape->rank); axes++) {
    row_cut tried = row_cut_of(shape, axes);
    if (row_cut_equal(&tried, cut)) return axes;
  }
  return 0;
}

// How operand `index` is read, if its user is read as `how`.
static access through(access how, int index) {
  const ir_node *node = how.node, *x = node->inputs[index];
  how.node = x;
  bool keeps_position = ir_class_of(node) == CLASS_ELEMENTWISE || node->op == OP_RESHAPE ||
                        ir_class_of(node) == CLASS_REDUCE ||
                        (index == 0 && op_is_partial_update(node->op)) ||
                        (index == 1 && node->op == OP_GATHER);
  if (keeps_position) return how;
  if (node->op != OP_EXPAND || how.kind != ACCESS_SAME) return (access){x, ACCESS_OTHER};
  ir_axes repeated = 0;
  for (int i = 0; i < ir_rank(x); i++)
    if (ir_dim(x, i) != ir_dim(node, i)) repeated |= axes_one(i);
  return (access){x, ACCESS_ROW, row_cut_of(ir_shape(node), repeated)};
}

// The recursion is as deep as one expression, which steps_choose_roots bounds. `visits` holds the
// expression's stamp times 8, plus a bit for each kind of access that the node has been seen with.
static void visit(const scheduling *s, access how, expression *e) {
  arena *a = s->schedule->arena;
  const ir_node *node = how.node;
  int *seen = &e->visits[node->id];
  bool is_root = sched_value_of(s->block, node)->root, is_new = *seen / 8 != e->stamp;
  if (is_new) *seen = 8 * e->stamp;
  if (how.kind != ACCESS_ROW && (*seen & (1 << how.kind))) return;
  *seen |= 1 << how.kind;
  if (is_root) {
    VEC_PUSH(a, e->leaves, how);
    return;
  }
  for (int i = 0; i < node->input_count; i++) visit(s, through(how, i), e);
  if (is_new && ir_class_of(node) != CLASS_LITERAL) VEC_PUSH(a, e->inlined, (ir_node *)node);
}

// Only a concat's own kernel can take apart one inside it that is not stored.
static bool is_unstored_concat(const sched_block *block, const ir_node *x) {
  while (!sched_value_of(block, x)->root && (x->op == OP_SLICE || x->op == OP_EXPAND))
    x = x->inputs[0];
  return x->op == OP_CONCAT && !sched_value_of(block, x)->root;
}

bool expression_zips(const scheduling *s, const ir_node *node) {
  bool zips = node->op == OP_CONCAT && s->kinds[node->id] == STEP_KERNEL &&
              node->input_count <= MAX_ZIPPED_PARTS && !s->options->target->has_thread_blocks &&
              ir_dim(node->inputs[0], -1) >= MIN_ZIPPED_RUN;
  for (int i = 0; zips && i < node->input_count; i++)
    zips = shape_equal(ir_shape(node->inputs[i]), ir_shape(node->inputs[0])) &&
           sched_value_of(s->block, node->inputs[i])->minor < 0 &&
           !is_unstored_concat(s->block, node->inputs[i]);
  return zips;
}

void expression_find(const scheduling *s, const ir_node *root, expression *e) {
  if (!e->visits) e->visits = ARENA_NEW(s->schedule->arena, int, s->block->graph->nodes.count);
  e->stamp++;
  e->leaves.count = e->inlined.count = 0;
  bool zips = expression_zips(s, root);
  for (int i = 0; i < root->input_count; i++)
    visit(s,
          zips                                ? (access){root->inputs[i], ACCESS_SAME}
          : s->kinds[root->id] == STEP_KERNEL ? through((access){root, ACCESS_SAME}, i)
                                              : (access){steps_operand(s, root, i), ACCESS_OTHER},
          e);
}
