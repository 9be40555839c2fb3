// Fusion: gathers roots into steps.
//
// Steps run in the order that they are made. A root joins the last step that it reads from, or a
// recent one after that, so no cycle can form and the work is linear in the graph.
#include "passes/schedule/access.h"
#include "passes/small/survey.h"

// A kernel takes no more nodes once it has this many.
#define MAX_KERNEL_NODES 256
// Nor may it read and write more values than this: a CUDA kernel has room for 512 pointers.
#define MAX_KERNEL_VALUES 500
// How many recent steps a root tries to share a loop with.
#define RECENT_STEPS 6
// Up to this many elements, a kernel stays on one thread and in the nearest caches.
#define SMALL_ELEMENTS 32768
// One task takes whole rows if there are enough of them to share out. Rows that run across memory
// are walked many at a time, so it takes more of those, and they must be short to stay in cache.
#define MIN_ROWS 16
#define MIN_STRIDED_ROWS 128
#define MAX_STRIDED_ROW_LENGTH 256
// On a GPU a block of threads takes a row, or this many strided ones. With too few blocks for half
// of the cores, it takes them whole only if that is sooner done than two more launches.
#define STRIDED_ROWS_A_BLOCK 32

static bool is_reduction(const ir_node *node) { return ir_class_of(node) == CLASS_REDUCE; }

static int innermost_axis(const sched_block *block, const ir_node *x) {
  int axis = sched_value_of(block, x)->minor;
  if (axis < 0)
    for (axis = ir_rank(x) - 1; axis > 0 && ir_dim(x, axis) == 1;) axis--;
  return axis;
}

static bool suits_whole_rows(const scheduling *s, const ir_node *reduction) {
  const ir_node *x = reduction->inputs[0];
  int64_t rows = ir_count(reduction), length = ir_count(x) / rows;
  if (ir_count(x) <= SMALL_ELEMENTS) return true;
  bool is_contiguous = axes_has(reduction->attrs->axes, innermost_axis(s->block, x));
  if (s->options->target->has_thread_blocks) {
    int64_t blocks = ceil_div(rows, is_contiguous ? 1 : STRIDED_ROWS_A_BLOCK);
    return 2 * blocks >= s->options->target->cores || ir_count(x) / blocks <= SMALL_ELEMENTS;
  }
  if (is_contiguous) return rows >= MIN_ROWS;
  return rows >= MIN_STRIDED_ROWS && length <= MAX_STRIDED_ROW_LENGTH;
}

// Where a root would go in a step, or why it cannot.
typedef struct fit {
  const char *refusal;
  sched_level level;
  int pass;
} fit;

static fit refuse(const char *why) { return (fit){why}; }

static fit fit_as_row(const sched_block *block, const sched_step *step, const expression *e) {
  int pass = 0;
  VEC_EACH (leaf, e->leaves) {
    const sched_value *value = sched_value_of(block, leaf->node);
    if (value->step != step) continue;
    if (value->level == LEVEL_ELEMENT || leaf->kind != ACCESS_SAME)
      return refuse("it reads other rows");
    pass = (int)max_i64(pass, value->pass + (value->level == LEVEL_REDUCE));
  }
  return (fit){NULL, LEVEL_ROW, pass};
}

static fit fit_as_element(const sched_block *block, const sched_step *step, const expression *e) {
  row_cut cut = row_cut_of(&step->domain, step->reduced);
  int pass = 0;
  VEC_EACH (leaf, e->leaves) {
    const sched_value *value = sched_value_of(block, leaf->node);
    if (value->step != step) continue;
    if (value->level == LEVEL_ELEMENT && leaf->kind != ACCESS_SAME)
      return refuse("it reads elements at other positions");
    if (value->level != LEVEL_ELEMENT && !step->whole_rows)
      return refuse("it needs a reduction that spans tasks");
    if (value->level != LEVEL_ELEMENT &&
        (leaf->kind != ACCESS_ROW || !row_cut_equal(&leaf->cut, &cut)))
      return refuse("it reads other rows");
    pass = (int)max_i64(pass, value->pass + (value->level == LEVEL_REDUCE));
  }
  return (fit){NULL, LEVEL_ELEMENT, pass};
}

// The axes of a contraction's result that its epilogue can sum `reduction` over, or 0. Its blocks
// keep one partial sum for each column or channel, so nothing else may be left.
static ir_axes side_sum_axes(const sched_step *step, const ir_node *reduction) {
  row_cut cut = row_cut_of(ir_shape(reduction->inputs[0]), reduction->attrs->axes);
  ir_axes axes = row_cut_axes(&cut, &step->domain);
  int columns = step->anchor->op == OP_MATMUL ? step->domain.rank - 1 : 1;
  bool fits = reduction->op == OP_SUM && ir_class_of(step->anchor) == CLASS_CONTRACT &&
              step->anchor->op != OP_CONV_WEIGHT &&
              shape_count_over(&step->domain, ~(axes | axes_one(columns))) == 1;
  return fits ? axes : 0;
}

static fit try_step(const scheduling *s, const sched_step *step, const ir_node *root,
                    const expression *e) {
  const sched_block *block = s->block;
  const ir_node *spanned = is_reduction(root) || root->op == OP_CONCAT ? root->inputs[0] : root;
  if (step->kind != STEP_KERNEL || step->prepare != sched_value_of(block, root)->invariant)
    return refuse("");
  if (step->anchor && ir_class_of(step->anchor) != CLASS_CONTRACT)
    return refuse("that kernel takes no epilogue");
  if (root->op == OP_CONCAT && (step->anchor || step->reduced)) return refuse("");
  if (step->covered.count + e->inlined.count >= MAX_KERNEL_NODES ||
      step->reads.count + step->members.count + e->leaves.count >= MAX_KERNEL_VALUES)
    return refuse("the kernel is full");
  if (!is_reduction(root) && step->reduced &&
      ir_count(root) == shape_count_over(&step->domain, ~step->reduced))
    return fit_as_row(block, step, e);
  if (ir_count(spanned) != shape_count(&step->domain)) return refuse("it has another size");

  fit found = fit_as_element(block, step, e);
  if (found.refusal || !is_reduction(root)) return found;
  row_cut own = row_cut_of(ir_shape(spanned), root->attrs->axes),
          cut = row_cut_of(&step->domain, step->reduced);
  if (step->reduced && !row_cut_equal(&own, &cut)) return refuse("it reduces over other axes");
  if (step->anchor && !side_sum_axes(step, root))
    return refuse("an epilogue only sums columns or channels");
  // A side sum takes a second launch anyway, and one of its own can go on to use the result.
  if (step->anchor && s->options->target->has_thread_blocks && ir_count(root) == 1 &&
      ir_count(spanned) <= SMALL_ELEMENTS)
    return refuse("one block sums it as soon");
  found.level = LEVEL_REDUCE;
  return found;
}

static void add_read(arena *a, sched_step *step, sched_read read) {
  if (step->kind == STEP_KERNEL && step->reads.count < MAX_KERNEL_NODES) {
    VEC_EACH (known, step->reads) {
      if (known->node != read.node) continue;
      known->aligned &= read.aligned;
      return;
    }
  }
  VEC_PUSH(a, step->reads, read);
}

static bool covers(const sched_step *step, const ir_node *node) {
  VEC_EACH (each, step->covered)
    if (*each == node) return true;
  return false;
}

static void join(const scheduling *s, sched_step *step, ir_node *root, const expression *e,
                 fit where) {
  arena *a = s->schedule->arena;
  sched_value *value = sched_value_of(s->block, root);
  value->step = step;
  value->level = where.level;
  value->pass = where.pass;
  if (where.level != LEVEL_ROW) step->passes = (int)max_i64(step->passes, where.pass + 1);
  step->can_fail |= root->op == OP_CHECK || root->op == OP_HOST || s->options->every_step_can_fail;
  if (where.level == LEVEL_REDUCE && !step->reduced) {
    step->reduced = step->anchor ? side_sum_axes(step, root) : root->attrs->axes;
    step->whole_rows = !step->anchor && suits_whole_rows(s, root);
    step->domain = step->anchor ? step->domain : *ir_shape(root->inputs[0]);
  }
  VEC_EACH (leaf, e->leaves)
    if (sched_value_of(s->block, leaf->node)->step != step)
      add_read(a, step, (sched_read){leaf->node, leaf->kind == ACCESS_SAME});
  VEC_EACH (node, e->inlined)
    if (!covers(step, *node)) VEC_PUSH(a, step->covered, *node);
  VEC_PUSH(a, step->covered, root);
  VEC_PUSH(a, step->members, root);
}

static bool is_anchor(const ir_node *node) {
  return ir_class_of(node) == CLASS_CONTRACT || ir_class_of(node) == CLASS_SERIAL ||
         node->op == OP_CONCAT || node->op == OP_FUSED || ir_class_of(node) == CLASS_COMPOSITE;
}

static sched_step *start_step(const scheduling *s, ir_node *root, const expression *e) {
  sched_step *step = ARENA_NEW(s->schedule->arena, sched_step, 1);
  *step = (sched_step){s->kinds[root->id], s->block->steps.count,
                       sched_value_of(s->block, root)->invariant};
  step->anchor = is_anchor(root) ? root : NULL;
  step->domain = *ir_shape(root);
  if (root->op == OP_FUSED) {
    plan_shape batch = small_batch_of(root);
    step->small = survey_program(root->attrs->body[0], &batch, s->options);
    step->can_fail = step->small->checks;
  }
  VEC_PUSH(s->schedule->arena, s->block->steps, step);
  bool reduces = step->kind == STEP_KERNEL && is_reduction(root);
  join(s, step, root, e, (fit){.level = reduces ? LEVEL_REDUCE : LEVEL_ELEMENT});
  return step;
}

// By node id: a convolution's input gradient that meets that node in elementwise ops, or NULL.
static const ir_node **find_partners(const scheduling *s) {
  const ir_nodes *nodes = &s->block->graph->nodes;
  const ir_node **partners = ARENA_NEW(s->schedule->arena, const ir_node *, nodes->count);
  VEC_EACH (each, *nodes) {
    const ir_node *node = *each, **latest = &partners[node->id];
    if (node->op == OP_CONV_INPUT) *latest = node;
    for (int i = 0; ir_class_of(node) == CLASS_ELEMENTWISE && i < node->input_count; i++) {
      const ir_node *other = partners[node->inputs[i]->id];
      if (other && (!*latest || other->id > (*latest)->id)) *latest = other;
    }
  }
  for (int id = nodes->count - 1; id >= 0; id--) {
    const ir_node *node = nodes->items[id];
    for (int i = 0; ir_class_of(node) == CLASS_ELEMENTWISE && i < node->input_count; i++)
      if (!partners[node->inputs[i]->id]) partners[node->inputs[i]->id] = partners[id];
  }
  return partners;
}

// Unrelated roots gain from one loop if it reads something once for both, or saves a small kernel.
// An activation that is computed again reads what its slope will, in the epilogue of its gradient.
// In a step of its own, it would draw the slope out of there.
static bool gains_from_sharing(const sched_step *step, const expression *e,
                               const ir_node *const *partners) {
  if (step->anchor) {
    VEC_EACH (leaf, e->leaves)
      if (leaf->kind == ACCESS_SAME && partners[leaf->node->id] == step->anchor) return true;
    return false;
  }
  if (shape_count(&step->domain) <= SMALL_ELEMENTS) return true;
  VEC_EACH (leaf, e->leaves)
    VEC_EACH (read, step->reads)
      if (read->node == leaf->node && 4 * ir_count(leaf->node) >= shape_count(&step->domain))
        return true;
  VEC_EACH (node, e->inlined)
    if ((*node)->op == OP_GATHER && ir_count(*node) == shape_count(&step->domain) &&
        covers(step, *node))
      return true;
  return false;
}

static void place(const scheduling *s, ir_node *root, const expression *e,
                  const ir_node *const *partners) {
  const sched_block *block = s->block;
  bool invariant = sched_value_of(block, root)->invariant;
  int last_read = -1;
  VEC_EACH (leaf, e->leaves) {
    const sched_step *producer = sched_value_of(block, leaf->node)->step;
    if (producer && producer->prepare == invariant)
      last_read = (int)max_i64(last_read, producer->index);
  }
  if (root->op == OP_RESULT) {
    join(s, block->steps.items[last_read], root, e, (fit){0});
    return;
  }

  const char *not_fused = NULL;
  bool can_join =
      s->kinds[root->id] == STEP_KERNEL && (!is_anchor(root) || expression_zips(s, root));
  int first_recent = (int)max_i64(last_read + 1, block->steps.count - RECENT_STEPS);
  for (int at = last_read < 0 ? first_recent : last_read; can_join && at < block->steps.count;
       at = (int)max_i64(at + 1, first_recent)) {
    sched_step *step = block->steps.items[at];
    if (at != last_read && (is_anchor(root) || !gains_from_sharing(step, e, partners))) continue;
    fit where = try_step(s, step, root, e);
    if (!where.refusal) {
      join(s, step, root, e, where);
      return;
    }
    if (at == last_read && *where.refusal &&
        ir_count(is_reduction(root) ? root->inputs[0] : root) == shape_count(&step->domain))
      not_fused = arena_printf(s->schedule->arena, "not fused with %%%d: %s",
                               step->members.items[0]->id, where.refusal);
  }
  start_step(s, root, e)->not_fused = not_fused;
}

// Scalars and index checks go first if they can. An optimizer's coefficients are then ready for the
// kernels that make the gradients, which can update the weights in place as nothing later fails.
static bool can_go_first(const scheduling *s, const ir_node *root, const expression *e) {
  if (s->kinds[root->id] != STEP_KERNEL) return false;
  VEC_EACH (leaf, e->leaves) {
    if (!sched_is_given(leaf->node) && !sched_value_of(s->block, leaf->node)->step) return false;
    if (root->op != OP_CHECK && ir_count(leaf->node) > 1) return false;
  }
  return root->op == OP_CHECK || ir_count(root) == 1;
}

void steps_form(const scheduling *s) {
  expression e = {0};
  const ir_node **partners = find_partners(s);
  for (int sweep = 0; sweep < 2; sweep++) {
    VEC_EACH (each, s->block->graph->nodes) {
      ir_node *node = *each;
      const sched_value *value = sched_value_of(s->block, node);
      if (!value->root || value->step || sched_is_given(node) || ir_class_of(node) == CLASS_SINK)
        continue;
      expression_find(s, node, &e);
      if (sweep == 1 || can_go_first(s, node, &e)) place(s, node, &e, partners);
    }
  }
}
