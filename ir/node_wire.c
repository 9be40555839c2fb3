#include "ir/node_wire.h"

#include <string.h>

// ---- Writing ----

void ir_put_op(wire *w, ir_op op) { wire_put_string(w, ir_ops[op].name); }

void ir_put_type(wire *w, const ir_type *type) {
  wire_put(w, type->dtype);
  wire_put(w, type->shape.rank);
  for (int i = 0; i < type->shape.rank; i++) wire_put(w, type->shape.dims[i]);
}

void ir_put_fields(wire *w, const ir_attrs *attrs) {
  for (int i = 0; attrs != &ir_no_attrs && i < ir_field_count; i++) {
    const ir_field *field = &ir_fields[i];
    const char *bytes = (const char *)attrs + field->offset;
    if (memcmp(bytes, (const char *)&ir_no_attrs + field->offset, field->size) == 0) continue;
    wire_put_string(w, field->name);
    wire_put_bytes(w, bytes, field->size);
  }
  wire_put_string(w, NULL);
}

void ir_put_node(wire *w, const ir_node *node) {
  ir_put_op(w, node->op);
  wire_put(w, node->id);
  wire_put(w, node->value.integer);
  wire_put(w, node->result_count);
  for (int i = 0; i < max_i64(node->result_count, 1); i++) ir_put_type(w, &node->type[i]);
  wire_put_string(w, node->attrs->name);
  ir_put_fields(w, node->attrs);
}

// ---- Reading ----

static _Noreturn void fail_unknown(const wire_reader *r, const char *what, const char *name) {
  arena_fail(r->arena, PLAN_UNSUPPORTED,
             "the stored plan uses the %s \"%s\", which Gradplan " GRADPLAN_VERSION " lacks", what,
             name ? name : "");
}

ir_op ir_get_op(wire_reader *r) {
  const char *name = wire_get_string(r);
  for (int op = 0; name && op < OP_COUNT; op++)
    if (strcmp(ir_ops[op].name, name) == 0) return (ir_op)op;
  fail_unknown(r, "op", name);
}

ir_type ir_get_type(wire_reader *r) {
  ir_type type = {(plan_dtype)wire_get_count(r, DTYPE_COUNT - 1)};
  type.shape.rank = wire_get_count(r, PLAN_MAX_RANK);
  for (int i = 0; i < type.shape.rank; i++) type.shape.dims[i] = wire_get(r);
  return type;
}

static const ir_field *find_field(const wire_reader *r, const char *name) {
  for (int i = 0; i < ir_field_count; i++)
    if (strcmp(ir_fields[i].name, name) == 0) return &ir_fields[i];
  fail_unknown(r, "attribute", name);
}

ir_node ir_get_node(wire_reader *r, ir_attrs *out_attrs) {
  ir_node node = {ir_get_op(r), .attrs = out_attrs};
  node.id = wire_get_count(r, INT32_MAX);
  node.value.integer = wire_get(r);
  node.result_count = wire_get_count(r, r->end - r->at);
  ir_type *types = ARENA_NEW(r->arena, ir_type, max_i64(node.result_count, 1));
  for (int i = 0; i < max_i64(node.result_count, 1); i++) types[i] = ir_get_type(r);
  node.type = types;
  *out_attrs = (ir_attrs){.name = wire_get_string(r)};
  for (const char *name; (name = wire_get_string(r));) {
    const ir_field *field = find_field(r, name);
    wire_get_into(r, (char *)out_attrs + field->offset, field->size);
  }
  return node;
}
