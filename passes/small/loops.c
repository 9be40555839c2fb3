// Makes a fused node of each scan, while and cond that is better off as one, with the batch that
// runs it soonest.
#include "ir/rewrite.h"
#include "passes/small/batch.h"
#include "passes/small/small.h"
#include "passes/small/survey.h"

// Bounds on one kernel. LLVM takes under a second for this much code. NVRTC's time grows much
// faster than the code, to half a minute at 8,000.
#define MOST_CODE 16000
#define MOST_GPU_CODE 4000
#define MOST_NODES 16000
#define MOST_DEPTH 12
// A batch is chosen even if it seems this much slower than none, for its far shorter code.
#define BATCH_ALLOWANCE 1.1

static bool is_taken_whole(const ir_node *node, int depth, int *budget) {
  if (--*budget < 0 || depth > MOST_DEPTH || !survey_takes(node)) return false;
  for (int i = 0; i < 2 && node->attrs->body[i]; i++)
    VEC_EACH (inner, node->attrs->body[i]->nodes)
      if (!is_taken_whole(*inner, depth + 1, budget)) return false;
  return true;
}

// The axes whose bits are set. False if more than one has sums.
static bool choose_axes(const tree *t, const batch_choices *choices, unsigned bits,
                        const pass_options *options, program_batch *out_batch) {
  *out_batch = (program_batch){.selects = choices->selects};
  int summed_class = -1;
  for (int i = 0; i < choices->count; i++) {
    const batch_axis *axis = &choices->axes[i];
    if (!(bits >> i & 1)) continue;
    program_add_axis(out_batch, t, axis->class, axis->size, options);
    if (!axis->summed) continue;
    if (out_batch->summed) return false;
    out_batch->summed = axis->summed;
    out_batch->starts_sum = axis->starts_sum;
    summed_class = axis->class;
  }
  for (int i = 0; i < out_batch->shape.rank; i++)
    if (out_batch->classes[i] == summed_class) out_batch->summed_axis = i;
  return true;
}

// Its body is NULL if ordinary steps are best.
static program best_program(const ir_node *control, bool is_nested, const pass_options *options) {
  program best = {0};
  if (!is_taken_whole(control, 0, &(int){MOST_NODES})) return best;
  tree t = {control->graph->arena, .joins_factors = true};
  const small_value *root = tree_add_control(&t, control);
  axes_find(&t);
  batch_choices choices = batch_find(&t);
  double least_time = cost_of_steps(control, options);
  if (is_nested) least_time -= cost_of_copies(control, options);
  double most_code = options->target->has_thread_blocks ? MOST_GPU_CODE : MOST_CODE;
  for (unsigned bits = 0; bits < 1U << choices.count; bits++) {
    program_batch batch;
    if (!choose_axes(&t, &choices, bits, options, &batch)) continue;
    program tried = program_of_control(&t, root, &batch, options);
    const small_kernel *kernel = survey_program(tried.body, &tried.batch, options);
    if (!kernel || kernel->code > most_code || cost_of_kernel(kernel, options) >= least_time)
      continue;
    least_time = cost_of_kernel(kernel, options) * (bits ? 1 : BATCH_ALLOWANCE);
    best = tried;
  }
  return best;
}

typedef struct fusing {
  const pass_options *options;
  map fused;
} fusing;

typedef struct replacement {
  const ir_node *control;
  ir_nodes results;
} replacement;

static bool replaces(const void *item, const void *control) {
  return ((const replacement *)item)->control == control;
}

// A body is rewritten before its node, which is then fused as it was before that.
static ir_node *fuse(ir_rewriter *r, const ir_node *old, ir_node *node) {
  fusing *f = r->context;
  arena *a = r->to->arena;
  if (old->op == OP_RESULT) {
    const ir_node *control = old->inputs[0];
    const replacement *found =
        map_find(&f->fused, hash_mix(0, (uintptr_t)control), replaces, control);
    return found ? found->results.items[old->attrs->count] : node;
  }
  program p = old->result_count ? best_program(old, r->depth > 0, f->options) : (program){0};
  if (p.body) {
    replacement made = {old, program_record(r->to, &p, r->copies)};
    map_add(a, &f->fused, hash_mix(0, (uintptr_t)old), arena_copy(a, &made, sizeof made));
  }
  return node;
}

ir_graph *small_fuse_loops(ir_graph *g, const pass_options *options) {
  return ir_rewrite(ir_rewrite(g, NULL, NULL), fuse, &(fusing){options});
}
