// Checks a control node's operands and results against the args and outputs of its bodies.
#include "ir/infer.h"
#include "ir/small.h"

// Walks a body's args, or its outputs, comparing each with the type that it should have.
typedef struct signature {
  const ir_node *node;
  const ir_graph *body;
  ir_op op;
  int at, seen;
  plan_status *status;
  plan_error *err;
} signature;

static const ir_node *next(signature *s) {
  while (s->at < s->body->nodes.count)
    if (s->body->nodes.items[s->at++]->op == s->op) return s->body->nodes.items[s->at - 1];
  return NULL;
}

static ir_type type_outside(const ir_node *node, const ir_node *port) {
  if (node->op != OP_FUSED) return *port->type;
  plan_shape batch = small_batch_of(node);
  return small_port_type(&batch, port);
}

// Expects one more of type `type`, or with NULL, no more.
static void expect(signature *s, const ir_type *type) {
  const ir_node *found = next(s);
  ir_type outside = found ? type_outside(s->node, found) : (ir_type){0};
  s->seen++;
  if (*s->status != PLAN_OK || (type && found ? ir_type_equal(type, &outside) : !type && !found))
    return;
  bool other_dtype = type && found && type->dtype != ir_dtype(found);
  *s->status = error_set(s->err, other_dtype ? PLAN_BAD_DTYPE : PLAN_BAD_SHAPE,
                         "%s: %s %d of its body is %s, expected %s", ir_ops[s->node->op].name,
                         s->op == OP_ARG ? "argument" : "result", s->seen,
                         found ? ir_type_text(found->type).text : "missing",
                         type ? ir_type_text(type).text : "none");
}

// The same for one of a scan's stacks, of which the body sees a slice.
static void expect_slice(signature *s, const ir_type *stack) {
  ir_type slice = *stack;
  int64_t count = s->node->attrs->count;
  if (*s->status == PLAN_OK && (stack->shape.rank == 0 || stack->shape.dims[0] != count))
    *s->status = error_set(s->err, PLAN_BAD_SHAPE, "scan: got %s, expected a first axis of %lld",
                           ir_type_text(stack).text, (long long)count);
  shape_remove(&slice.shape, 0);
  expect(s, &slice);
}

static void check_body(const ir_node *node, int which, plan_status *status, plan_error *err) {
  const ir_attrs *attrs = node->attrs;
  signature args = {node, attrs->body[which], OP_ARG, .status = status, .err = err};
  signature outputs = args;
  outputs.op = OP_OUTPUT;
  bool is_scan = node->op == OP_SCAN;

  for (int i = node->op == OP_COND; i < node->input_count; i++) {
    bool is_stack = is_scan && i >= attrs->carried && i < attrs->carried + attrs->scanned;
    (is_stack ? expect_slice : expect)(&args, node->inputs[i]->type);
  }
  if (which == 1 && node->op == OP_WHILE) {
    expect(&outputs, &(ir_type){.dtype = PLAN_BOOL});
  } else if (which == 1 && node->op == OP_CALL) {
    for (int i = 0; i < 2 * node->result_count; i++)
      expect(&args, &node->type[i % node->result_count]);
    for (int i = 0; i < node->input_count; i++) expect(&outputs, node->inputs[i]->type);
  } else {
    for (int i = 0; i < node->result_count; i++)
      (is_scan && i >= attrs->carried ? expect_slice : expect)(&outputs, &node->type[i]);
  }
  expect(&args, NULL);
  expect(&outputs, NULL);
}

static bool is_well_formed(const ir_node *node) {
  const ir_attrs *attrs = node->attrs;
  bool counts_fit = attrs->carried >= 0 && attrs->scanned >= 0 && attrs->count >= 0 &&
                    attrs->carried <= node->result_count &&
                    attrs->scanned <= node->input_count - attrs->carried;
  if (!counts_fit) return false;
  switch (node->op) {
  case OP_HOST: return attrs->name && attrs->host.run && !attrs->body[0] && !attrs->body[1];
  case OP_SCAN: return attrs->body[0] && !attrs->body[1];
  case OP_WHILE: return attrs->body[0] && attrs->body[1] && attrs->carried == node->result_count;
  case OP_COND: return attrs->body[0] && attrs->body[1] && node->input_count > 0;
  default: return attrs->body[0];
  }
}

plan_status ir_check_control(const ir_node *node, plan_error *err) {
  const char *name = ir_ops[node->op].name;
  if (!is_well_formed(node))
    return error_set(err, PLAN_INVALID_ARGUMENT, "%s: its bodies or counts are malformed", name);
  if (node->op == OP_COND && !ir_type_equal(node->inputs[0]->type, &(ir_type){.dtype = PLAN_BOOL}))
    return error_set(err, PLAN_BAD_DTYPE, "cond: got condition %s, expected a bool scalar",
                     ir_type_text(node->inputs[0]->type).text);
  plan_status status = PLAN_OK;
  for (int i = 0; status == PLAN_OK && i < node->result_count; i++)
    status = ir_check_type(name, &node->type[i], err);
  for (int i = 0; status == PLAN_OK && i < node->attrs->carried; i++)
    if (!ir_type_equal(node->inputs[i]->type, &node->type[i]))
      status = error_set(err, PLAN_BAD_SHAPE, "%s: carried value %d enters as %s and leaves as %s",
                         name, i + 1, ir_type_text(node->inputs[i]->type).text,
                         ir_type_text(&node->type[i]).text);
  for (int which = 0; which < 2; which++)
    if (node->attrs->body[which]) check_body(node, which, &status, err);
  return status;
}
