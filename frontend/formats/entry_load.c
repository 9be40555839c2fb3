// Recording an entry from its text form. The text is parsed into a scratch graph, whose nodes are
// then recorded as the user's own would be, so that variables are shared by name.
#include "frontend/formats/entry_load.h"

#include "frontend/record.h"
#include "ir/rewrite.h"
#include "ir/text/parse.h"
#include "runtime/files/file_io.h"

#include <string.h>

typedef struct loading {
  arena scratch;
  plan_graph *graph;
  file_view file; // mapped from its path, unless it comes with bytes
  plan_entry *entry;
  const ir_node *node; // the one being copied
  ir_node **copies;    // by parsed id
} loading;

static const ir_graph *copy_body(arena *a, const ir_graph *body) {
  ir_rewriter r = ir_rewriter_new(a, body, NULL, NULL);
  size_t count = (size_t)body->nodes.count;
  ir_rewrite_nodes(&r, memset(ARENA_NEW(a, bool, count), true, count));
  return r.to;
}

static ir_node *copy_variable(plan_graph *g, const ir_node *node) {
  const ir_attrs *attrs = node->attrs;
  plan_init init =
      plan_init_of((plan_init_kind)attrs->init, attrs->init_range[0], attrs->init_range[1]);
  if (attrs->data) init.data = attrs->data->bytes;
  return node_of((attrs->trained ? plan_param : plan_buffer)(g, attrs->name, ir_dtype(node),
                                                             *ir_shape(node), init));
}

// Runs under the guard of the user's graph.
static void copy_node(void *context) {
  loading *job = context;
  arena *a = &job->graph->arena;
  ir_node node = *job->node, **inputs = ARENA_NEW(a, ir_node *, node.input_count);
  for (int i = 0; i < node.input_count; i++) inputs[i] = job->copies[node.inputs[i]->id];
  ir_attrs attrs = *node.attrs;
  for (int i = 0; i < 2 && attrs.body[i]; i++) {
    attrs.body[i] = copy_body(a, attrs.body[i]);
    node.attrs = &attrs;
  }
  switch (node.op) {
  case OP_OUTPUT: plan_output(job->entry, attrs.name, value_of(inputs[0])); break;
  case OP_ASSIGN: plan_assign(job->entry, value_of(inputs[0]), value_of(inputs[1])); break;
  case OP_VARIABLE: job->copies[node.id] = copy_variable(job->graph, &node); break;
  default: job->copies[node.id] = ir_clone(&job->graph->ir, &node, inputs); break;
  }
}

static void load(void *context) {
  loading *job = context;
  arena *a = &job->scratch;
  if (!job->file.bytes) job->file = file_map(a, job->file.path);
  lexer in = lex_start(a, job->file.path, (const char *)job->file.bytes, job->file.size);
  ir_parsed parsed = ir_parse(&in);
  job->entry = plan_entry_new(job->graph);
  job->copies = ARENA_NEW(a, ir_node *, parsed.graph->nodes.count);
  VEC_EACH (node, parsed.graph->nodes) {
    job->node = *node;
    arena_guard(&job->graph->arena, copy_node, job);
    const plan_error *err = &job->graph->arena.error;
    if (err->code != PLAN_OK)
      lex_fail(&in, parsed.places.items[(*node)->id], err->code, "%s", err->message);
  }
}

plan_entry *entry_from_text(plan_graph *g, const char *source, const char *bytes, size_t size,
                            plan_error *err) {
  if (plan_graph_status(g, err) != PLAN_OK) return NULL;
  loading job = {.graph = g, .file = {NULL, source, (const unsigned char *)bytes, size}};
  arena_run(&job.scratch, load, &job, &g->arena.error);
  return plan_graph_status(g, err) == PLAN_OK ? job.entry : NULL;
}

plan_entry *plan_entry_load(plan_graph *g, const char *path, plan_error *err) {
  return entry_from_text(g, path, NULL, 0, err);
}
