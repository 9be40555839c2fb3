// Fuses long stretches of tiny ops, such as a robot's kinematics, that would each be a kernel.
//
// Nodes that are tiny along the same batch axes gather in an open stretch, until a node outside it
// needs one of them. So no cycle can form, and no other node moves.
#include "passes/small/program.h"
#include "passes/small/rows.h"
#include "passes/small/small.h"
#include "passes/small/survey.h"
#include "passes/transforms/body.h"

#include <math.h>

// The most elements of a tiny value, at one position of its batch.
#define MOST_TINY 64
// A stretch must replace this many kernels. Its code may take about as long to compile as they
// would.
#define LEAST_STEPS 6
#define CODE_A_STEP 80
// In instructions: one stretch's code, and all of a plan's. LLVM takes a second for about 20,000.
#define MOST_CODE 1500
#define CODE_BUDGET 20000
// A class of axes is a batch if it is this long, and runs through this many nodes before any mixes
// it.
#define LEAST_BATCH 4
#define LEAST_BATCHED_NODES 24
#define MOST_CLASSES 64

typedef uint64_t class_set; // bit i is candidate i

typedef struct stretch {
  class_set classes;
  ir_nodes nodes, results;
  VEC(struct stretch *) reads; // other open ones
  double code;
  int steps;
  bool closed;
  program program; // if it is fused
} stretch;

// What goes into the new graph, in order: a node or a stretch.
typedef struct event {
  ir_node *node;
  stretch *stretch;
} event;

typedef struct node_facts {
  class_set batch;
  class_set spoiled; // the classes that it, or a node that it depends on, mixes
  bool varies, needed, stays_outside;
  stretch *stretch;
} node_facts;

typedef struct job {
  const pass_options *options;
  double budget;
} job;

typedef struct fusing {
  job *job;
  tree tree;
  small_body *graph;
  node_facts *facts; // by id
  VEC(struct candidate {
    int class;
    int64_t size;
  })
  candidates;
  int *candidate_of; // by class: 1 + its number
  VEC(stretch *) open;
  VEC(event) events;
} fusing;

// ---- Batches ----

static class_set classes_of(const fusing *f, const small_value *v, ir_axes axes) {
  class_set set = 0;
  for (int axis = 0; axis < tree_rank(v); axis++) {
    int number = f->candidate_of[axes_class(&f->tree, v, axis)];
    if (number && axes_has(axes, axis)) set |= (class_set)1 << (number - 1);
  }
  return set;
}

static void find_candidates(fusing *f) {
  const tree *t = &f->tree;
  int *uses = ARENA_NEW(t->arena, int, axes_class_limit(t));
  f->candidate_of = ARENA_NEW(t->arena, int, axes_class_limit(t));
  VEC_EACH (v, t->values) {
    for (int axis = 0; axis < tree_rank(*v) && f->candidates.count < MOST_CLASSES; axis++) {
      struct candidate found = {axes_class(t, *v, axis), (*v)->type->shape.dims[axis]};
      if (found.size < LEAST_BATCH || ++uses[found.class] != LEAST_BATCHED_NODES) continue;
      VEC_PUSH(t->arena, f->candidates, found);
      f->candidate_of[found.class] = f->candidates.count;
    }
  }
}

static void find_batches(fusing *f) {
  int nodes[MOST_CLASSES] = {0};
  class_set batches = 0;
  VEC_EACH (each, f->tree.values) {
    const small_value *v = *each;
    node_facts *facts = &f->facts[v->number];
    for (int i = 0; i < v->node->input_count; i++) {
      facts->spoiled |= f->facts[v->node->inputs[i]->id].spoiled;
      if (i < tree_operand_count(v->node) && survey_takes(v->node))
        facts->spoiled |= classes_of(f, small_input(v, i), axes_consumed(&f->tree, v->node, i));
    }
    facts->batch =
        classes_of(f, v, ~0U) & ~facts->spoiled & ~classes_of(f, v, axes_mixed(&f->tree, v));
    for (int i = 0; !small_is_strided(v->node) && i < f->candidates.count; i++)
      if (facts->batch >> i & 1 && ++nodes[i] == LEAST_BATCHED_NODES) batches |= (class_set)1 << i;
  }
  VEC_EACH (v, f->tree.values) f->facts[(*v)->number].batch &= batches;
}

static double positions_of(const fusing *f, class_set classes) {
  double positions = 1;
  for (int i = 0; i < f->candidates.count; i++)
    if (classes >> i & 1) positions *= (double)f->candidates.items[i].size;
  return positions;
}

// ---- Gathering ----

// What is the same until the weights change, or in every turn of a loop, is left to prepare steps.
static void find_varying(fusing *f, int64_t varying_args) {
  const ir_graph *g = f->graph->graph;
  VEC_EACH (node, g->nodes)
    if ((*node)->op == OP_ASSIGN) f->facts[(*node)->inputs[0]->id].varies = true;
  VEC_EACH (each, g->nodes) {
    const ir_node *node = *each;
    bool *varies = &f->facts[node->id].varies;
    *varies |= node->op == OP_ARG ? varying_args-- > 0
                                  : node->op == OP_CHECK || (node->op != OP_VARIABLE &&
                                                             !op_class_info(node->op).computed);
    for (int i = 0; i < node->input_count; i++) *varies |= f->facts[node->inputs[i]->id].varies;
  }
}

static bool is_tiny(const fusing *f, const small_value *v) {
  const ir_node *node = v->node;
  const node_facts *facts = &f->facts[node->id];
  if (!facts->varies || !op_class_info(node->op).computed || !survey_takes(node) ||
      __builtin_popcountll(facts->batch) > MOST_BATCH_AXES ||
      (double)ir_count(node) > MOST_TINY * positions_of(f, facts->batch))
    return false;
  bool reads_a_part = node->op == OP_SLICE || node->op == OP_SLICE_AT || node->op == OP_GATHER;
  for (int i = reads_a_part; i < node->input_count; i++) {
    const small_value *x = small_input(v, i);
    class_set shared = x->literal ? facts->batch : classes_of(f, x, ~0U) & facts->batch;
    int64_t count = ir_count(node->inputs[i]);
    if (count == 0 || (double)count > MOST_TINY * positions_of(f, shared)) return false;
  }
  return true;
}

static void close_stretch(fusing *f, stretch *s) {
  if (!s || s->closed) return;
  s->closed = true;
  VEC_EACH (read, s->reads) close_stretch(f, *read);
  VEC_PUSH(f->tree.arena, f->events, (event){.stretch = s});
}

static stretch *open_stretch(fusing *f, class_set classes) {
  stretch **slot = NULL;
  VEC_EACH (s, f->open)
    if ((*s)->classes == classes) slot = s;
  if (slot && (*slot)->code > MOST_CODE) close_stretch(f, *slot);
  if (slot && !(*slot)->closed) return *slot;
  if (!slot) VEC_PUSH(f->tree.arena, f->open, NULL);
  if (!slot) slot = &VEC_LAST(f->open);
  return *slot = arena_copy(f->tree.arena, &(stretch){classes}, sizeof(stretch));
}

// An open stretch reads only those whose batch is a part of its own.
static void join(fusing *f, ir_node *node) {
  class_set classes = f->facts[node->id].batch;
  for (int i = 0; i < node->input_count; i++) {
    stretch *source = f->facts[node->inputs[i]->id].stretch;
    if (source && (source->classes & ~classes)) close_stretch(f, source);
  }
  stretch *s = f->facts[node->id].stretch = open_stretch(f, classes);
  for (int i = 0; i < node->input_count; i++) {
    stretch *source = f->facts[node->inputs[i]->id].stretch;
    if (source && source != s && !source->closed) VEC_PUSH(f->tree.arena, s->reads, source);
  }
  VEC_PUSH(f->tree.arena, s->nodes, node);
  s->code += cost_unrolled(node) / positions_of(f, classes);
  s->steps += cost_starts_step(node);
}

// What reads a tensor must not wait until after that is updated, or the update would copy it.
static void add_node(fusing *f, ir_node *node) {
  if (op_is_partial_update(node->op))
    VEC_EACH (s, f->open) close_stretch(f, *s);
  for (int i = 0; i < node->input_count; i++)
    close_stretch(f, f->facts[node->inputs[i]->id].stretch);
  VEC_PUSH(f->tree.arena, f->events, (event){node});
}

static void gather(fusing *f) {
  const ir_nodes *nodes = &f->graph->graph->nodes;
  VEC_EACH (node, *nodes) {
    if (is_tiny(f, small_value_of(f->graph, *node)))
      join(f, *node);
    else if (ir_class_of(*node) != CLASS_SINK)
      add_node(f, *node);
  }
  VEC_EACH (s, f->open) close_stretch(f, *s);
  VEC_EACH (node, *nodes)
    if (ir_class_of(*node) == CLASS_SINK) add_node(f, *node);
}

// ---- Choosing, from the last event back, so that each stretch knows what it must give ----

// A view that an ordinary node reads stays outside, where it costs nothing.
static void need_operands(fusing *f, const ir_node *node) {
  for (int i = 0; i < node->input_count; i++) {
    node_facts *facts = &f->facts[node->inputs[i]->id];
    bool is_view = program_sees_through(node->inputs[i]) && ir_class_of(node) != CLASS_SINK;
    *(is_view && facts->stretch ? &facts->stays_outside : &facts->needed) = true;
  }
}

static bool is_wanted(const node_facts *facts) { return facts->needed || facts->stays_outside; }

static bool try_fusing(fusing *f, stretch *s) {
  const pass_options *options = f->job->options;
  arena *a = f->tree.arena;
  program_batch batch = {0};
  for (int i = 0; i < f->candidates.count; i++)
    if (s->classes >> i & 1)
      program_add_axis(&batch, &f->tree, f->candidates.items[i].class, f->candidates.items[i].size,
                       options);
  for (int i = s->nodes.count - 1; i >= 0; i--) {
    const node_facts *facts = &f->facts[s->nodes.items[i]->id];
    if (facts->stays_outside && !facts->needed) need_operands(f, s->nodes.items[i]);
  }
  double time = 0;
  VEC_EACH (node, s->nodes) {
    if (f->facts[(*node)->id].needed) VEC_PUSH(a, s->results, *node);
    time += cost_of_steps(*node, options);
  }
  if (s->results.count == 0) return false;
  program p = program_of_nodes(&f->tree, f->graph, s->nodes, s->results, &batch, options);
  const small_kernel *kernel = survey_program(p.body, &p.batch, options);
  if (!kernel || kernel->code > fmin(f->job->budget, CODE_A_STEP * s->steps) ||
      cost_of_kernel(kernel, options) >= time)
    return false;
  f->job->budget -= kernel->code;
  s->program = p;
  VEC_EACH (operand, p.operands) f->facts[(*operand)->id].needed = true;
  return true;
}

static bool choose(fusing *f) {
  bool any = false;
  for (int at = f->events.count - 1; at >= 0; at--) {
    ir_node **node = &f->events.items[at].node;
    stretch *s = f->events.items[at].stretch;
    if (s && s->steps >= LEAST_STEPS && f->job->budget > 0 && try_fusing(f, s)) {
      any = true;
      continue;
    }
    ir_nodes nodes = s ? s->nodes : (ir_nodes){node, 1};
    for (int i = nodes.count - 1; i >= 0; i--) {
      node_facts *facts = &f->facts[nodes.items[i]->id];
      ir_class class = ir_class_of(nodes.items[i]);
      facts->needed |= class == CLASS_SINK || class == CLASS_SOURCE;
      if (is_wanted(facts)) need_operands(f, nodes.items[i]);
    }
  }
  return any;
}

// ---- The new graph ----

static ir_node *copy_node(ir_graph *to, const ir_node *node, ir_node *const *copies) {
  ir_node **inputs = ARENA_NEW(to->arena, ir_node *, node->input_count);
  for (int i = 0; i < node->input_count; i++) inputs[i] = copies[node->inputs[i]->id];
  return ir_clone(to, node, inputs);
}

static ir_graph *rebuild(const fusing *f) {
  ir_graph *to = ir_graph_new(f->tree.arena, true);
  ir_node **copies = ARENA_NEW(to->arena, ir_node *, f->tree.values.count);
  VEC_EACH (each, f->events) {
    const stretch *s = each->stretch;
    ir_nodes nodes = s ? s->nodes : (ir_nodes){&each->node, 1}, results = {0};
    if (s && s->program.body) results = program_record(to, &s->program, copies);
    for (int i = 0; i < results.count; i++) copies[s->results.items[i]->id] = results.items[i];
    VEC_EACH (node, nodes)
      if (!copies[(*node)->id] && is_wanted(&f->facts[(*node)->id]))
        copies[(*node)->id] = copy_node(to, *node, copies);
  }
  return to;
}

// Most graphs of large tensors end here.
static bool has_tiny_steps(const ir_graph *g) {
  int steps = 0;
  VEC_EACH (each, g->nodes) {
    const ir_node *node = *each;
    bool is_short = cost_starts_step(node) && survey_takes(node);
    for (int axis = 0; is_short && axis < ir_rank(node->inputs[0]); axis++)
      is_short = !axes_has(axes_consumed(&(tree){0}, node, 0), axis) ||
                 ir_dim(node->inputs[0], axis) <= MOST_TINY;
    steps += is_short;
  }
  return steps >= LEAST_STEPS;
}

// `g` is this pass's own copy.
static ir_graph *fuse_in(job *j, ir_graph *g, int64_t varying_args) {
  VEC_EACH (each, g->nodes) {
    ir_node *node = *each;
    if (!node->attrs->body[0] || node->op == OP_FUSED) continue;
    ir_attrs *attrs = arena_copy(g->arena, node->attrs, sizeof *attrs);
    for (int i = 0; i < 2 && attrs->body[i]; i++)
      attrs->body[i] =
          fuse_in(j, (ir_graph *)attrs->body[i],
                  node->op == OP_COND ? node->input_count : attrs->carried + attrs->scanned);
    node->attrs = attrs;
  }
  if (!has_tiny_steps(g)) return g;
  const ir_graph *apart = rows_unmerge(g);
  fusing f = {j, {g->arena}, .facts = ARENA_NEW(g->arena, node_facts, apart->nodes.count)};
  f.graph = tree_add_graph(&f.tree, apart, false);
  axes_find(&f.tree);
  find_candidates(&f);
  find_batches(&f);
  find_varying(&f, varying_args);
  gather(&f);
  return choose(&f) ? rebuild(&f) : g;
}

ir_graph *small_fuse_stretches(ir_graph *g, const pass_options *options) {
  return fuse_in(&(job){options, CODE_BUDGET}, g, 0);
}
