// `gradplan describe`: a stage of compiling as text, or as a drawing for Graphviz.
#include "codegen/cuda/cuda.h"
#include "frontend/cli/model.h"
#include "frontend/extract.h"
#include "frontend/lower/lower.h"
#include "passes/describe/summary.h"

#include <stdio.h>
#include <string.h>

static const char *const stage_names[] = {
    [PLAN_STAGE_GRAPH] = "graph",   [PLAN_STAGE_PASSES] = "passes", [PLAN_STAGE_PLAN] = "plan",
    [PLAN_STAGE_KERNEL] = "kernel", [PLAN_STAGE_LLVM] = "llvm",     [PLAN_STAGE_ASM] = "asm",
    [PLAN_STAGE_CUDA] = "cuda",     [PLAN_STAGE_PTX] = "ptx"};

// ---- Drawing ----

// A graph, or a body, to draw. Its nodes are called n<number>_<id>.
typedef struct drawing {
  arena *arena;
  const ir_graph *graph;
  const sched_block *block; // its steps, if they are to be shown
  int number, *drawing_count;
} drawing;

static void print_escaped(const char *string) {
  for (; *string; string++) printf(*string == '"' || *string == '\\' ? "\\%c" : "%c", *string);
}

static void draw_node(const drawing *d, const ir_node *node) {
  ir_class class = ir_class_of(node);
  printf("  n%d_%d [%slabel=\"%%%d %s", d->number, node->id,
         class == CLASS_SOURCE || class == CLASS_SINK ? "shape=ellipse, " : "", node->id,
         ir_ops[node->op].name);
  if (node->attrs->name) {
    printf("\\n");
    print_escaped(node->attrs->name);
  }
  printf("\\n%s\"];\n", class == CLASS_CONTROL ? "" : ir_type_text(node->type).text);
}

// A frame around each kernel's nodes. One that several kernels compute is drawn in the first.
static void draw_kernels(const drawing *d, bool *drawn) {
  VEC_EACH (each, d->block->steps) {
    const sched_step *step = *each;
    if (step->kind != STEP_KERNEL) continue;
    printf("  subgraph cluster_%d_%d {\n  style=filled; fillcolor=lightblue; label=\"%s%s\";\n",
           d->number, step->index, step->prepare ? "(prepare) " : "",
           summary_of_step(d->arena, d->block, step).pattern);
    VEC_EACH (node, step->covered) {
      if (!drawn[(*node)->id]) draw_node(d, *node);
      drawn[(*node)->id] = true;
    }
    printf("  }\n");
  }
}

static void draw_graph(const drawing *d);

static void draw_body(const drawing *d, const ir_node *node, int which) {
  const sched_step *step = d->block ? sched_value_of(d->block, node)->step : NULL;
  drawing body = *d;
  body.block = step ? step->bodies[which] : NULL;
  body.graph = body.block ? body.block->graph : node->attrs->body[which];
  body.number = (*d->drawing_count)++;
  printf("  subgraph cluster_%d {\n  style=dashed; label=\"body %d of %%%d\";\n", body.number,
         which, node->id);
  draw_graph(&body);
  printf("  }\n");
  ir_nodes outputs = ir_find_all(d->arena, body.graph, OP_OUTPUT);
  VEC_EACH (output, outputs)
    printf("  n%d_%d -> n%d_%d [style=dashed];\n", body.number, (*output)->id, d->number, node->id);
}

static void draw_graph(const drawing *d) {
  bool *drawn = ARENA_NEW(d->arena, bool, d->graph->nodes.count);
  if (d->block) draw_kernels(d, drawn);
  VEC_EACH (each, d->graph->nodes) {
    const ir_node *node = *each;
    if (!drawn[node->id]) draw_node(d, node);
    for (int i = 0; i < node->input_count; i++)
      printf("  n%d_%d -> n%d_%d;\n", d->number, node->inputs[i]->id, d->number, node->id);
    for (int i = 0; i < 2 && node->attrs->body[i]; i++) draw_body(d, node, i);
  }
}

static void draw(request *r, const plan_entry *entry, const plan_options *options, int stage) {
  pass_options passes = lower_pass_options(lower_goal(options));
  ir_target gpu;
  if (options->backend == PLAN_CUDA) {
    gpu = cuda_find_target(&r->arena, options, true);
    passes.target = &gpu;
  }
  drawing d = {&r->arena, entry_extract(&r->arena, entry), .drawing_count = &(int){1}};
  if (stage >= PLAN_STAGE_PASSES) d.graph = passes_optimize(d.graph, &passes);
  if (stage == PLAN_STAGE_PLAN) {
    d.block = passes_schedule(d.graph, &passes)->blocks.items[0];
    d.graph = d.block->graph;
  }
  printf("digraph \"%s\" {\n  node [shape=box];\n", stage_names[stage]);
  draw_graph(&d);
  printf("}\n");
}

// ---- The command ----

// Describing a CUDA plan takes no GPU.
static plan_options options_for_stage(request *r, int stage) {
  const char *backend = r->backend;
  bool is_cuda = backend ? strcmp(backend, "cuda") == 0 : stage >= PLAN_STAGE_CUDA || r->cuda_arch;
  if (is_cuda) r->backend = NULL;
  plan_options options = model_options(r);
  if (is_cuda) options.backend = PLAN_CUDA;
  options.cuda_arch = (int32_t)min_i64(r->cuda_arch, INT32_MAX);
  if (stage > PLAN_STAGE_PLAN && options.backend == PLAN_INTERP)
    arena_fail(&r->arena, PLAN_UNSUPPORTED, "--stage %s: the interpreter generates no code",
               stage_names[stage]);
  if (stage > PLAN_STAGE_KERNEL && is_cuda != (stage >= PLAN_STAGE_CUDA))
    arena_fail(&r->arena, PLAN_UNSUPPORTED, "--stage %s: the stages of --backend %s",
               stage_names[stage], is_cuda ? "cuda are cuda and ptx" : "cpu are llvm and asm");
  return options;
}

void command_describe(request *r) {
  const char *name = r->stage ? r->stage : r->dot ? "graph" : "plan";
  int stage = 0;
  while (stage < PLAN_STAGE_PTX && strcmp(stage_names[stage], name) != 0) stage++;
  plan_options options = options_for_stage(r, stage);
  model m = model_load(r);
  if (r->dot) {
    draw(r, m.entry, &options, stage);
    return;
  }
  plan_error err;
  char *stage_text = plan_stage_text(m.entry, &options, (plan_stage)stage, &err);
  require(r, stage_text, &err);
  fputs(stage_text, stdout);
  plan_text_free(stage_text);
}
