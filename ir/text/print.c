#include "ir/text/print.h"

#include <math.h>
#include <string.h>

// Larger tensors are written as hexadecimal bytes, which are shorter and faster to read back.
#define MAX_LISTED_ELEMENTS 16

typedef struct printer {
  text *out;
  stream *full; // what `out` belongs to, if tensors are written in full
} printer;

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

static void print_scalar(text *out, plan_dtype dtype, ir_scalar value, int digits) {
  if (dtype_is_float(dtype))
    text_number(out, value.real, digits);
  else
    text_printf(out, dtype_is_unsigned(dtype) ? "%llu" : "%lld", (long long)value.integer);
}

static ir_scalar element_of(plan_dtype dtype, const void *data, int64_t index) {
  if (dtype == PLAN_F32) return (ir_scalar){.real = ((const float *)data)[index]};
  if (dtype == PLAN_F64) return (ir_scalar){.real = ((const double *)data)[index]};
  return (ir_scalar){.integer = get_integer(dtype, data, index)};
}

// A list would lose a NaN's payload.
static bool suits_list(const ir_node *node) {
  plan_dtype dtype = ir_dtype(node);
  bool is_aligned = (uintptr_t)node->attrs->data->bytes % plan_dtype_size(dtype) == 0;
  bool suits = ir_count(node) <= MAX_LISTED_ELEMENTS && !dtype_is_half(dtype) && is_aligned;
  for (int64_t i = 0; suits && dtype_is_float(dtype) && i < ir_count(node); i++)
    suits = !isnan(element_of(dtype, node->attrs->data->bytes, i).real);
  return suits;
}

static void print_data(const printer *p, const ir_node *node) {
  const mem_blob *data = node->attrs->data;
  plan_dtype dtype = ir_dtype(node);
  if (suits_list(node)) {
    text_printf(p->out, " data=[");
    for (int64_t i = 0; i < ir_count(node); i++) {
      if (i) text_printf(p->out, ",");
      print_scalar(p->out, dtype, element_of(dtype, data->bytes, i), dtype == PLAN_F32 ? 9 : 17);
    }
    text_printf(p->out, "]");
  } else if (p->full) {
    text_printf(p->out, " data=0x");
    stream_hex(p->full, data->bytes, data->size);
  } else {
    text_printf(p->out, " data=<%zu bytes>", data->size);
  }
}

static void print_nodes(const printer *p, const ir_graph *g, int indent);

static void print_node(const printer *p, const ir_node *node, int indent) {
  const ir_attrs *attrs = node->attrs;
  text *out = p->out;
  if (p->full && node->op == OP_HOST)
    arena_fail(out->arena, PLAN_UNSUPPORTED,
               "host op \"%s\" is a function of this program, which text cannot hold", attrs->name);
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
    print_scalar(out, ir_dtype(node), node->value, 17);
  }
  if (attrs->data) print_data(p, node);
  text_printf(out, " :");
  for (int i = 0; i == 0 || i < node->result_count; i++)
    text_printf(out, " %s", ir_type_text(&node->type[i]).text);
  for (int i = 0; i < 2 && attrs->body[i]; i++) {
    text_printf(out, " {\n");
    print_nodes(p, attrs->body[i], indent + 2);
    text_printf(out, "%*s}", indent, "");
  }
  text_printf(out, "\n");
}

static void print_nodes(const printer *p, const ir_graph *g, int indent) {
  VEC_EACH (node, g->nodes) print_node(p, *node, indent);
}

// The last line shows that a file was not cut short between two nodes.
static void print_graph(const printer *p, const ir_graph *g) {
  text_printf(p->out, "gradplan graph %d\n", IR_TEXT_VERSION);
  print_nodes(p, g, 0);
  text_printf(p->out, "end\n");
}

void ir_print_graph(text *out, const ir_graph *g) { print_graph(&(printer){out, NULL}, g); }

void ir_write_graph(stream *out, const ir_graph *g) {
  print_graph(&(printer){&out->pending, out}, g);
  stream_flush(out);
}
