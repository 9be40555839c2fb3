#include "ir/text/parse.h"

#include "ir/build.h"
#include "ir/infer.h"
#include "ir/text/print.h"

#include <gradplan/graph.h>
#include <string.h>

// Bodies are parsed, and later walked, by recursion.
#define MAX_NESTING 64
#define MAX_SHOWN_WORD 40

#define WINDOW_OPS                                                                                 \
  " unfold fold fold_terms conv conv_input conv_weight max_pool sum_pool pool_winner unpool "
#define SCATTER_OPS " scatter scatter_add scatter_mul scatter_max scatter_min "
#define CONTROL_OPS " scan while cond call "

// Which ops take which attributes. Without this, `softmax %0 axis=1` would pass for a softmax over
// no axes.
static const struct {
  const char *attributes, *ops;
} takers[] = {
    {" name ", " input variable output check" CONTROL_OPS},
    {" data ", " constant variable "},
    {" trained init init_range ", " variable "},
    {" value ", " fill pad unfold normalize normalize_grad attention attention_grad "},
    {" axis ", " concat gather slice_at update_at argsort cumsum cumprod cummax cummin "
               "recurrence" SCATTER_OPS},
    {" drops ", " attention attention_grad" SCATTER_OPS},
    {" asserts ", " check "},
    {" axes ", " sum product amax amin mean variance norm logsumexp argmax argmin softmax"
               " log_softmax normalize normalize_grad "},
    {" count ", " argsort polygamma check result scan while call "},
    {" order ", " permute "},
    {" start step ", " slice pad "},
    {" window size stride dilation before after groups split_ties ", WINDOW_OPS},
    {" masked_zero ", " softmax attention attention_grad "},
    {" causal ", " attention attention_grad "},
    {" carried ", " scan while "},
    {" scanned reverse ", " scan "},
    {" remat ", CONTROL_OPS},
    {" equivalent ", " cond "},
    {" upper unit_diagonal ", " triangular_solve "},
    {" transposed ", " solve least_squares "},
    {" value ", " least_squares "},
    {" value axis count reverse ", " fft "},
    {" name count ", " dequantize "},
};

// One graph or body.
typedef struct scope {
  ir_parsed parsed;
  map labels;
  int depth;
} scope;

// The node being read.
typedef struct draft {
  const char *place;
  ir_node node;
  ir_attrs attrs;
  bool has_attrs;
  // These two come before the type that says how to read them, so they are read after it.
  lexer value, data;
} draft;

static bool lists(const char *words, const char *word) {
  for (const char *at = words; (at = strstr(at + 1, word));)
    if (at[-1] == ' ' && at[strlen(word)] == ' ') return true;
  return false;
}

static void check_takes(const lexer *in, const char *place, ir_op op, const char *attribute) {
  for (int i = 0; i < COUNT_OF(takers); i++)
    if (lists(takers[i].attributes, attribute) && lists(takers[i].ops, ir_ops[op].name)) return;
  lex_fail(in, place, PLAN_BAD_FORMAT, "%s takes no `%s`", ir_ops[op].name, attribute);
}

// Whether a list in brackets has an item number `index`, which is then next.
static bool next_item(lexer *in, int64_t index, int64_t capacity) {
  if (index == 0) lex_expect(in, "[");
  if (lex_accept(in, "]")) return false;
  if (index > 0 && !lex_accept(in, ",")) lex_expected(in, "`,` or `]`");
  if (index == capacity)
    lex_fail(in, in->at, PLAN_BAD_FORMAT, "expected at most %lld items", (long long)capacity);
  return true;
}

// ---- Attributes ----

static void parse_field(lexer *in, const ir_field *field, ir_attrs *attrs) {
  char *bytes = (char *)attrs + field->offset;
  if (field->kind == FIELD_FLAG) {
    *(bool *)bytes = true;
    return;
  }
  lex_expect(in, "=");
  int64_t capacity = (int64_t)(field->size / sizeof(ir_scalar));
  if (field->kind == FIELD_AXES) {
    for (int i = 0; next_item(in, i, PLAN_MAX_RANK); i++)
      attrs->axes |= axes_one((int)lex_integer(in, 0, PLAN_MAX_RANK - 1));
    return;
  }
  for (int i = 0; capacity == 1 ? i == 0 : next_item(in, i, capacity); i++) {
    ir_scalar item = field->kind == FIELD_REALS
                         ? (ir_scalar){.real = lex_real(in)}
                         : (ir_scalar){.integer = lex_integer(in, INT64_MIN, INT64_MAX)};
    memcpy(bytes + i * sizeof item, &item, sizeof item);
  }
}

// Notes where a value or a tensor is, and moves past it.
static lexer postpone(lexer *in) {
  lex_expect(in, "=");
  lexer later = *in;
  if (lex_sees(in, "<"))
    lex_fail(in, in->at, PLAN_BAD_FORMAT,
             "the data was left out: this text describes a graph, but was not saved from one");
  if (lex_sees(in, "["))
    for (int64_t i = 0; next_item(in, i, INT64_MAX); i++) lex_skip_word(in);
  else if (!lex_skip_word(in))
    lex_expected(in, "a number");
  return later;
}

static void parse_attributes(lexer *in, draft *d) {
  const char *seen = " ";
  while (!lex_accept(in, ":")) {
    const char *place = in->at, *name = lex_word(in, "an attribute, or `:` and a type");
    if (lists(seen, name)) lex_fail(in, place, PLAN_BAD_FORMAT, "`%s` is given twice", name);
    seen = arena_printf(in->arena, "%s%s ", seen, name);
    check_takes(in, place, d->node.op, name);
    if (strcmp(name, "equivalent") == 0) continue; // older files say so of a cond's two bodies
    const ir_field *field = ir_fields;
    while (field < ir_fields + ir_field_count && strcmp(field->name, name) != 0) field++;
    if (strcmp(name, "value") == 0)
      d->value = postpone(in);
    else if (strcmp(name, "data") == 0)
      d->data = postpone(in);
    else if (field < ir_fields + ir_field_count)
      parse_field(in, field, &d->attrs);
    else
      lex_fail(in, place, PLAN_BAD_FORMAT, "a name goes in quotes, straight after the op");
    d->has_attrs |= strcmp(name, "value") != 0;
  }
}

static ir_scalar parse_scalar(lexer *in, plan_dtype dtype) {
  if (dtype_is_float(dtype)) return (ir_scalar){.real = lex_real(in)};
  return (ir_scalar){.integer = lex_integer(in, dtype_min(dtype), dtype_max(dtype))};
}

// A composite's value is a parameter, kept in f64. Any other is an element of the result.
static void parse_value(draft *d) {
  plan_dtype dtype = ir_dtype(&d->node);
  d->node.value = parse_scalar(&d->value, dtype);
  if (dtype_is_float(dtype) && ir_class_of(&d->node) != CLASS_COMPOSITE)
    d->node.value = ir_scalar_of(dtype, d->node.value.real);
}

static void parse_elements(lexer *in, const ir_node *node, void *out) {
  const char *place = in->at;
  plan_dtype dtype = ir_dtype(node);
  if (dtype_is_half(dtype)) lex_expected(in, "0x and bytes, for 16-bit floats");
  int64_t count = 0;
  for (; next_item(in, count, ir_count(node)); count++) {
    ir_scalar value = parse_scalar(in, dtype);
    if (dtype == PLAN_F32)
      ((float *)out)[count] = (float)value.real;
    else if (dtype == PLAN_F64)
      ((double *)out)[count] = value.real;
    else
      put_integer(dtype, out, count, value.integer);
  }
  if (count < ir_count(node))
    lex_fail(in, place, PLAN_BAD_FORMAT, "got %lld elements, expected the %lld of %s",
             (long long)count, (long long)ir_count(node), ir_type_text(node->type).text);
}

static void parse_data(ir_graph *g, draft *d) {
  lexer *in = &d->data;
  const char *place = in->at;
  if (d->node.op == OP_VARIABLE && d->attrs.init != PLAN_INIT_DATA)
    lex_fail(in, place, PLAN_BAD_FORMAT, "a variable with data needs init=%d", PLAN_INIT_DATA);
  if (ir_count(&d->node) > in->end - place) // before allocating what the type claims
    lex_fail(in, place, PLAN_BAD_FORMAT, "the data is too short for %s",
             ir_type_text(d->node.type).text);
  mem_blob *data = d->attrs.data = ir_blob(g, NULL, (size_t)ir_bytes(&d->node));
  if (!data) arena_fail_with(g->arena, &g->arena->error);
  if (lex_sees(in, "["))
    parse_elements(in, &d->node, data->bytes);
  else
    lex_hex(in, data->bytes, data->size);
  for (size_t i = 0; ir_dtype(&d->node) == PLAN_BOOL && i < data->size; i++)
    if (data->bytes[i] > 1) lex_fail(in, place, PLAN_BAD_FORMAT, "a bool must be 0 or 1");
}

// ---- Nodes ----

// A whole word where an op or a dtype belongs may be one of a later Gradplan's.
static _Noreturn void unknown(const lexer *in, const char *kind, const char *expected) {
  lexer after = *in;
  int length = (int)min_i64((int64_t)lex_skip_word(&after), MAX_SHOWN_WORD);
  if (!length || after.at == in->end || *in->at < 'A') lex_expected(in, expected);
  lex_fail(in, in->at, PLAN_UNSUPPORTED, "this Gradplan has no %s `%.*s`", kind, length, in->at);
}

static void refuse_unknown_type(const lexer *in) {
  lexer after = *in;
  if (lex_skip_word(&after) && lex_sees(&after, "[")) unknown(in, "dtype", "a type");
}

static bool accept_type(lexer *in, ir_type *out_type) {
  const char *place = in->at;
  int dtype = 0;
  while (dtype < DTYPE_COUNT && !lex_accept(in, plan_dtype_name((plan_dtype)dtype))) dtype++;
  if (dtype == DTYPE_COUNT) {
    refuse_unknown_type(in);
    return false;
  }
  *out_type = (ir_type){(plan_dtype)dtype};
  while (next_item(in, out_type->shape.rank, INT32_MAX))
    shape_append(&out_type->shape, lex_integer(in, 0, INT64_MAX));
  if (out_type->shape.rank > PLAN_MAX_RANK)
    lex_fail(in, place, PLAN_UNSUPPORTED, "got %d axes; the limit is %d", out_type->shape.rank,
             PLAN_MAX_RANK);
  plan_error err;
  if (ir_check_type("type", out_type, &err) != PLAN_OK)
    lex_fail(in, place, PLAN_BAD_FORMAT, "%s", err.message);
  return true;
}

// Only a control node has more than one.
static void parse_types(lexer *in, ir_node *node) {
  ir_type *first = ARENA_NEW(in->arena, ir_type, 1), next;
  if (!accept_type(in, first)) lex_expected(in, "a type such as f32[2,3]");
  VEC(ir_type) types = {first, 1, 1};
  if (ir_class_of(node) == CLASS_CONTROL) {
    while (accept_type(in, &next)) VEC_PUSH(in->arena, types, next);
    node->result_count = types.count;
  }
  node->type = types.items;
}

static ir_op parse_op(lexer *in, int depth) {
  const char *place = in->at;
  ir_op op = OP_INPUT;
  while (op < OP_COUNT && (ir_ops[op].internal || !lex_accept(in, ir_ops[op].name))) op++;
  if (op == OP_COUNT) unknown(in, "op", "an op");
  if (op == OP_HOST)
    lex_fail(in, place, PLAN_UNSUPPORTED,
             "a host op is a function of the program that recorded it, which text cannot hold");
  if (depth ? op == OP_INPUT || op == OP_VARIABLE : op == OP_ARG)
    lex_fail(in, place, PLAN_BAD_FORMAT, "%s cannot be %s a body", ir_ops[op].name,
             depth ? "inside" : "outside");
  return op;
}

static void parse_operands(lexer *in, const scope *s, ir_node *node) {
  ir_nodes inputs = {0};
  for (const char *place = in->at; lex_accept(in, "%"); place = in->at) {
    const char *label = lex_word(in, "a label");
    ir_node *input = map_get_name(&s->labels, label);
    if (!input)
      lex_fail(in, place, PLAN_BAD_FORMAT, "%%%s is not defined above%s", label,
               s->depth ? " in this body" : "");
    VEC_PUSH(in->arena, inputs, input);
  }
  node->inputs = inputs.items;
  node->input_count = inputs.count;
}

static ir_node *record(const lexer *in, ir_graph *g, draft *d) {
  d->node.attrs = d->has_attrs ? &d->attrs : &ir_no_attrs;
  ir_type type;
  plan_error err;
  if (ir_infer(&d->node, &type, &err) != PLAN_OK)
    lex_fail(in, d->place, PLAN_BAD_FORMAT, "%s", err.message);
  if (!ir_type_equal(&type, d->node.type))
    lex_fail(in, d->place, PLAN_BAD_FORMAT, "%s: its type is given as %s, but works out as %s",
             ir_ops[d->node.op].name, ir_type_text(d->node.type).text, ir_type_text(&type).text);
  ir_node *node = ir_record(g, &d->node);
  if (ir_failed(g)) arena_fail_with(g->arena, &g->arena->error);
  return node;
}

static ir_parsed parse_nodes(lexer *in, int depth);

// %LABEL = OP "NAME" %OPERAND... ATTRIBUTE... : TYPE... { BODY }...
static void parse_node(lexer *in, scope *s, const char *place) {
  draft d = {place};
  const char *label = lex_word(in, "a label");
  if (map_get_name(&s->labels, label))
    lex_fail(in, place, PLAN_BAD_FORMAT, "%%%s is defined twice", label);
  lex_expect(in, "=");
  d.node.op = parse_op(in, s->depth);
  if (lex_sees(in, "\"")) {
    check_takes(in, in->at, d.node.op, "name");
    d.attrs.name = lex_string(in);
    d.has_attrs = true;
  }
  parse_operands(in, s, &d.node);
  parse_attributes(in, &d);
  parse_types(in, &d.node);
  if (d.value.at) parse_value(&d);
  if (d.data.at) parse_data(s->parsed.graph, &d);
  for (int i = 0; d.node.result_count && i < 2 && lex_accept(in, "{"); i++) {
    d.attrs.body[i] = parse_nodes(in, s->depth + 1).graph;
    d.has_attrs = true;
  }
  map_put_name(in->arena, &s->labels, label, record(in, s->parsed.graph, &d));
  VEC_PUSH(in->arena, s->parsed.places, place);
}

static ir_parsed parse_nodes(lexer *in, int depth) {
  if (depth > MAX_NESTING)
    lex_fail(in, in->at, PLAN_UNSUPPORTED, "bodies nest past the limit of %d", MAX_NESTING);
  scope s = {{ir_graph_new(in->arena, false)}, .depth = depth};
  for (const char *place = in->at; lex_accept(in, "%"); place = in->at) parse_node(in, &s, place);
  if (!lex_accept(in, depth ? "}" : "end"))
    lex_expected(in, depth ? "a node or `}`" : "a node or `end`");
  return s.parsed;
}

ir_parsed ir_parse(lexer *in) {
  if (!lex_accept(in, "gradplan") || !lex_accept(in, "graph"))
    lex_expected(in, "`gradplan graph` and a version, which start a graph's text");
  const char *place = in->at;
  int64_t version = lex_integer(in, 0, INT64_MAX);
  if (version != IR_TEXT_VERSION)
    lex_fail(in, place, PLAN_UNSUPPORTED, "got version %lld; this Gradplan reads version %d",
             (long long)version, IR_TEXT_VERSION);
  ir_parsed parsed = parse_nodes(in, 0);
  if (in->at != in->end) lex_expected(in, "nothing after `end`");
  return parsed;
}
