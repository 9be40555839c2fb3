#include "ir/print.h"

#include <string.h>

// A field that is all zero is left out, and so are a list's trailing zeros.
static void print_field(text *out, const ir_attrs *attrs, const ir_field *field) {
  const char *bytes = (const char *)attrs + field->offset;
  size_t used = field->size;
  while (used > 0 && bytes[used - 1] == 0) used--;
  if (used == 0) return;
  text_printf(out, " %s", field->name);
  if (field->kind == FIELD_FLAG) return;

  bool is_list = field->kind == FIELD_AXES || field->size > sizeof(int64_t);
  text_printf(out, is_list ? "=[" : "=");
  for (int axis = 0, listed = 0; field->kind == FIELD_AXES && axis < PLAN_MAX_RANK; axis++)
    if (axes_has(attrs->axes, axis)) text_printf(out, listed++ ? ",%d" : "%d", axis);
  for (size_t at = 0; field->kind != FIELD_AXES && at < used; at += sizeof(ir_scalar)) {
    ir_scalar item;
    memcpy(&item, bytes + at, sizeof item);
    if (at) text_printf(out, ",");
    if (field->kind == FIELD_REALS)
      text_number(out, item.real, 17);
    else
      text_printf(out, "%lld", (long long)item.integer);
  }
  if (is_list) text_printf(out, "]");
}

static void print_nodes(text *out, const ir_graph *g, int indent);

static void print_node(text *out, const ir_node *node, int indent) {
  const ir_attrs *attrs = node->attrs;
  text_printf(out, "%*s%%%d = %s", indent, "", node->id, ir_ops[node->op].name);
  if (attrs->name) {
    text_printf(out, " ");
    text_quoted(out, attrs->name);
  }
  for (int i = 0; i < node->input_count; i++) text_printf(out, " %%%d", node->inputs[i]->id);
  for (int i = 0; attrs != &ir_no_attrs && i < ir_field_count; i++)
    print_field(out, attrs, &ir_fields[i]);
  if (node->op == OP_FILL || node->value.integer) {
    text_printf(out, " value=");
    if (dtype_is_float(ir_dtype(node)))
      text_number(out, node->value.real, 17);
    else
      text_printf(out, "%lld", (long long)node->value.integer);
  }
  if (attrs->data) text_printf(out, " data=<%zu bytes>", attrs->data->size);
  text_printf(out, " :");
  for (int i = 0; i == 0 || i < node->result_count; i++)
    text_printf(out, " %s", ir_type_text(&node->type[i]).text);
  for (int i = 0; i < 2 && attrs->body[i]; i++) {
    text_printf(out, " {\n");
    print_nodes(out, attrs->body[i], indent + 2);
    text_printf(out, "%*s}", indent, "");
  }
  text_printf(out, "\n");
}

static void print_nodes(text *out, const ir_graph *g, int indent) {
  VEC_EACH (node, g->nodes) print_node(out, *node, indent);
}

void ir_print_graph(text *out, const ir_graph *g) {
  text_printf(out, "gradplan graph %d\n", IR_TEXT_VERSION);
  print_nodes(out, g, 0);
}
