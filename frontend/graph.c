// Graphs, inputs, constants and variables.
#include "frontend/initial_values.h"
#include "frontend/record.h"
#include "ir/base/float_mode.h"

plan_value plan_none(void) { return (plan_value){NULL}; }

plan_graph *plan_graph_new(void) {
  plan_graph *g = mem_alloc_zero(sizeof *g);
  if (g) ir_graph_init(&g->ir, &g->arena);
  return g;
}

void plan_graph_free(plan_graph *g) {
  if (g) arena_free(&g->arena);
  mem_free(g);
}

plan_status plan_graph_status(const plan_graph *g, plan_error *err) {
  return error_copy(err, &graph_of((plan_graph *)g)->arena->error);
}

const char *plan_graph_message(const plan_graph *g) {
  const ir_graph *ir = graph_of((plan_graph *)g);
  if (!ir_failed(ir)) return "";
  return g && g->whole_message ? g->whole_message : ir->arena->error.message;
}

typedef struct freezing {
  ir_node *value;
  const char *reader;
} freezing;

static void note_frozen(void *context) {
  const freezing *job = context;
  plan_graph *g = (plan_graph *)job->value->graph;
  map_put_address(&g->arena, &g->frozen, job->value, arena_strdup(&g->arena, job->reader));
}

void record_freeze(ir_node *x, const char *reader) {
  if (!ir_failed(x->graph) && !record_frozen_by(x))
    arena_guard(x->graph->arena, note_frozen, &(freezing){x, reader});
}

const char *record_frozen_by(const ir_node *x) {
  return map_get_address(&((const plan_graph *)x->graph)->frozen, x);
}

void *record_alloc(ir_graph *g, size_t count, size_t item_size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, item_size, &bytes)) bytes = SIZE_MAX;
  return ir_failed(g) ? NULL : arena_try_alloc(g->arena, bytes);
}

int record_axis(const char *what, const ir_node *x, int rank, int64_t axis) {
  if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
  ir_fail(x->graph, PLAN_BAD_SHAPE, "%s: axis %lld is out of range for shape %s", what,
          (long long)axis, shape_text(ir_shape(x)).text);
  return 0;
}

ir_axes record_axes(const char *what, const ir_node *x, plan_shape axes) {
  if (axes.rank == 0) return axes_all(ir_rank(x));
  if (axes.rank < 0 || axes.rank > PLAN_MAX_RANK) {
    ir_fail(x->graph, PLAN_BAD_SHAPE, "%s: got %d axes, expected at most %d", what, axes.rank,
            PLAN_MAX_RANK);
    return 0;
  }
  ir_axes set = 0;
  for (int i = 0; i < axes.rank; i++) {
    int axis = record_axis(what, x, ir_rank(x), axes.dims[i]);
    if (axes_has(set, axis))
      ir_fail(x->graph, PLAN_BAD_SHAPE, "%s: axis %d is listed twice", what, axis);
    set |= axes_one(axis);
  }
  return set;
}

// ---- Values ----

plan_graph *plan_value_graph(plan_value x) {
  ir_graph *g = node_of(x)->graph;
  return g == ir_absent_graph() ? NULL : (plan_graph *)g;
}

bool plan_value_is_none(plan_value x) { return !value_is_given(x); }
plan_dtype plan_value_dtype(plan_value x) { return ir_dtype(node_of(x)); }
plan_shape plan_value_shape(plan_value x) { return *ir_shape(node_of(x)); }

// Checks a named tensor's type here, so that the message can hold its name.
static bool check_named(ir_graph *g, const char *kind, const char *name, const ir_type *type) {
  plan_error err;
  if (!name || !*name)
    ir_fail(g, PLAN_BAD_NAME, "%s: the name is NULL or empty", kind);
  else if (ir_check_type(name, type, &err) != PLAN_OK)
    ir_fail(g, err.code, "%s %s", kind, err.message);
  return !ir_failed(g);
}

plan_value plan_input(plan_graph *g, const char *name, plan_dtype dtype, plan_shape shape) {
  ir_type type = {dtype, shape};
  check_named(graph_of(g), "input", name, &type);
  ir_node sketch = {OP_INPUT, .type = &type, .attrs = &(ir_attrs){.name = name}};
  return value_of(ir_record(graph_of(g), &sketch));
}

plan_value plan_scalar(plan_graph *g, double value) {
  ir_node sketch = {OP_FILL, .type = &(ir_type){.dtype = PLAN_F64}, .value.real = value,
                    .weak = true};
  return value_of(ir_record(graph_of(g), &sketch));
}

plan_value plan_full(plan_graph *g, plan_dtype dtype, plan_shape shape, double value) {
  float_mode host_mode = float_mode_enter();
  ir_scalar rounded = ir_scalar_of(dtype, value);
  float_mode_leave(host_mode);
  return value_of(ir_fill(graph_of(g), dtype, &shape, rounded));
}

plan_value plan_constant(plan_graph *g, plan_dtype dtype, plan_shape shape, const void *data) {
  ir_type type = {dtype, shape};
  ir_attrs attrs = {0};
  if (data && ir_check_type("constant", &type, NULL) == PLAN_OK && !ir_failed(graph_of(g)))
    attrs.data = initial_values_of(data, (size_t)ir_type_bytes(&type));
  if (!attrs.data) return value_of(ir_constant(graph_of(g), &type, data)); // which says why
  ir_node *node = ir_record(graph_of(g), &(ir_node){OP_CONSTANT, .type = &type, .attrs = &attrs});
  mem_blob_release(attrs.data);
  return value_of(node);
}

plan_value plan_iota(plan_graph *g, plan_dtype dtype, int64_t count) {
  plan_shape line = PLAN_SHAPE(count);
  return value_of(ir_iota(graph_of(g), dtype, &line, 0));
}

// ---- Variables ----

plan_init plan_init_of(plan_init_kind kind, double a, double b) {
  return (plan_init){.kind = kind, .a = a, .b = b};
}

plan_init plan_init_data(const void *data) {
  return (plan_init){.kind = PLAN_INIT_DATA, .data = data};
}

static void register_variable(void *context) {
  ir_node *variable = context;
  plan_graph *g = (plan_graph *)variable->graph;
  map_put_name(&g->arena, &g->variables, variable->attrs->name, variable);
}

static ir_node *make_variable(plan_graph *g, const ir_type *type, ir_attrs attrs, plan_init init) {
  if (USES_RESERVED(&init))
    return ir_fail(&g->ir, PLAN_INVALID_ARGUMENT,
                   "variable %s: " RESERVED_MESSAGE("its initializer"), attrs.name);
  bool is_random_float = init.kind == PLAN_INIT_UNIFORM || init.kind == PLAN_INIT_NORMAL ||
                         init.kind == PLAN_INIT_TRUNCATED_NORMAL ||
                         init.kind == PLAN_INIT_ORTHOGONAL;
  if (dtype_is_float(type->dtype) ? init.kind == PLAN_INIT_RANDOM_BITS : is_random_float)
    return ir_fail(&g->ir, PLAN_BAD_DTYPE, "variable %s: its initializer cannot make %s values",
                   attrs.name, plan_dtype_name(type->dtype));
  attrs.init = init.kind;
  attrs.init_range[0] = init.a;
  attrs.init_range[1] = init.b;
  mem_blob *copy = NULL;
  size_t bytes = (size_t)ir_type_bytes(type);
  if (init.kind == PLAN_INIT_DATA && !attrs.data && (init.data || bytes == 0) &&
      !(attrs.data = copy = initial_values_of(init.data, bytes)))
    return ir_fail(&g->ir, PLAN_OUT_OF_MEMORY, "out of memory: could not allocate %zu bytes",
                   bytes);
  ir_node *variable = ir_record(&g->ir, &(ir_node){OP_VARIABLE, .type = type, .attrs = &attrs});
  mem_blob_release(copy);
  if (!ir_failed(&g->ir)) arena_guard(&g->arena, register_variable, variable);
  return variable;
}

static ir_node *find_or_make(plan_graph *g, const char *name, bool trained, const ir_type *type,
                             plan_init init, mem_blob *values) {
  const char *kind = trained ? "param" : "buffer";
  if (!check_named(graph_of(g), kind, name, type)) return &graph_of(g)->poison;
  if (trained && !dtype_is_float(type->dtype))
    return ir_fail(&g->ir, PLAN_BAD_DTYPE, "param %s: got %s, expected a float dtype", name,
                   plan_dtype_name(type->dtype));
  ir_node *found = map_get_name(&g->variables, name);
  ir_attrs attrs = {.name = name, .trained = trained, .data = values};
  if (!found) return make_variable(g, type, attrs, init);
  if (found->attrs->trained == trained && ir_type_equal(found->type, type)) return found;
  return ir_fail(&g->ir, PLAN_BAD_NAME, "%s %s: asked for %s, but that name is a %s of %s", kind,
                 name, ir_type_text(type).text, found->attrs->trained ? "param" : "buffer",
                 ir_type_text(found->type).text);
}

plan_value plan_param(plan_graph *g, const char *name, plan_dtype dtype, plan_shape shape,
                      plan_init init) {
  return value_of(find_or_make(g, name, true, &(ir_type){dtype, shape}, init, NULL));
}

plan_value plan_buffer(plan_graph *g, const char *name, plan_dtype dtype, plan_shape shape,
                       plan_init init) {
  return value_of(find_or_make(g, name, false, &(ir_type){dtype, shape}, init, NULL));
}

plan_value record_variable(plan_graph *g, const char *name, bool trained, const ir_type *type,
                           mem_blob *values) {
  return value_of(find_or_make(g, name, trained, type, plan_init_data(NULL), values));
}

plan_value plan_find_variable(plan_graph *g, const char *name) {
  return value_of(g && name ? map_get_name(&g->variables, name) : NULL);
}

const char *plan_variable_name(plan_value x) {
  return node_of(x)->op == OP_VARIABLE ? node_of(x)->attrs->name : NULL;
}

size_t plan_params_of(plan_value y, plan_value *out_params, size_t capacity) {
  ir_graph *g = node_of(y)->graph;
  bool *live = record_alloc(g, (size_t)g->nodes.count, sizeof *live);
  if (!live) return 0;
  live[node_of(y)->id] = true;
  ir_mark_operands(g, live);
  size_t count = 0;
  VEC_EACH (node, g->nodes) {
    if (!live[(*node)->id] || !(*node)->attrs->trained) continue;
    if (out_params && count < capacity) out_params[count] = value_of(*node);
    count++;
  }
  return count;
}

plan_value plan_latest(plan_value variable) {
  return value_of(ir_unary(OP_LATEST, node_of(variable)));
}

plan_value plan_effect(plan_value y, plan_value latest, plan_value value) {
  ir_node *inputs[] = {node_of(y), node_of(latest), node_of(value)};
  ir_graph *g = ir_common_graph("effect", inputs, 3);
  if (!ir_failed(g)) inputs[2] = ir_adapt("effect", inputs[2], ir_dtype(inputs[1]));
  return value_of(ir_record(g, &(ir_node){OP_EFFECT, .inputs = inputs, .input_count = 3}));
}
