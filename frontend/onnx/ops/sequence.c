// Sequences of tensors and optionals, which exporters use for Python's lists and None. They are
// taken apart at import, so every length and position must be known then.
#include "frontend/onnx/node.h"

// Each change to a sequence copies its list, so a longer one would take quadratic memory.
#define MAX_GROWN_LENGTH 4096

static bool is_sequence(const onnx_value *value) {
  return value && !value->tensor && !value->many_axes.count && value != &onnx_nothing;
}

static ir_nodes sequence_input(const onnx_node *n) {
  ONNX_REQUIRE(n, is_sequence(n->inputs[0]), "input 1 is a tensor or nothing, expected a sequence");
  return n->inputs[0]->items;
}

static ir_node *give(onnx_node *n, ir_nodes items) {
  if (n->output_count > 0)
    n->outputs[0] = arena_copy(n->arena, &(onnx_value){.items = items}, sizeof(onnx_value));
  return NULL;
}

// Input `index` as a position from 0 to `last`, which is also its default.
static int position(const onnx_node *n, int index, int last) {
  int64_t count = sequence_input(n).count, at = onnx_int_input(n, index, last);
  ONNX_REQUIRE(n, at >= -count && at <= last && last >= 0,
               "position %lld is out of range for a sequence of %lld", (long long)at,
               (long long)count);
  return (int)(at < 0 ? at + count : at);
}

static const onnx_value *first_or_nothing(const onnx_node *n) {
  return n->input_count && n->inputs[0] ? n->inputs[0] : &onnx_nothing;
}

static ir_node *identity(onnx_node *n) {
  if (n->output_count > 0) n->outputs[0] = first_or_nothing(n);
  return NULL;
}

static ir_node *construct(onnx_node *n) { return give(n, onnx_inputs(n)); }

static ir_node *length(onnx_node *n) {
  return node_of(plan_full(n->importer->graph, PLAN_I64, PLAN_SCALAR, sequence_input(n).count));
}

static ir_node *item_at(onnx_node *n) {
  ir_nodes items = sequence_input(n);
  return items.items[position(n, 1, items.count - 1)];
}

// Inserts `added` at `at`, or with NULL, erases the item there.
static ir_node *edited(onnx_node *n, int at, ir_node *added) {
  ir_nodes old = sequence_input(n), items = {0};
  if (old.count > MAX_GROWN_LENGTH) onnx_unsupported(n, "on more than 4096 items");
  for (int i = 0; i <= old.count; i++) {
    if (i == at && added) VEC_PUSH(n->arena, items, added);
    if (i < old.count && (i != at || added)) VEC_PUSH(n->arena, items, old.items[i]);
  }
  return give(n, items);
}

static ir_node *insert(onnx_node *n) {
  return edited(n, position(n, 2, sequence_input(n).count), onnx_input(n, 1));
}

static ir_node *erase(onnx_node *n) {
  return edited(n, position(n, 1, sequence_input(n).count - 1), NULL);
}

static ir_node *split_to_sequence(onnx_node *n) {
  ir_node *x = onnx_input(n, 0), *given = onnx_optional(n, 1);
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), ir_rank(x));
  onnx_ints sizes = onnx_int_list(n, NULL, 1);
  if (!given || ir_rank(given) == 0) {
    int64_t total = ir_dim(x, axis), chunk = min_i64(onnx_int_input(n, 1, 1), max_i64(total, 1));
    ONNX_REQUIRE(n, chunk > 0, "got parts of %lld elements", (long long)chunk);
    sizes = onnx_chunks(n, total, chunk, ceil_div(total, chunk));
  }
  ir_nodes parts = onnx_split(n, x, axis, sizes);
  if (!given && !onnx_int(n, "keepdims", 1))
    VEC_EACH (part, parts) *part = ir_squeeze(*part, axes_one(axis));
  return give(n, parts);
}

ir_node *onnx_stack(const onnx_node *n, ir_nodes parts, int64_t axis) {
  plan_value *values = ARENA_NEW(n->arena, plan_value, parts.count);
  for (int i = 0; i < parts.count; i++) values[i] = value_of(parts.items[i]);
  return node_of(plan_stack(values, (size_t)parts.count, axis));
}

static ir_node *concat_from_sequence(onnx_node *n) {
  ir_nodes parts = sequence_input(n);
  ONNX_REQUIRE(n, parts.count > 0, "the sequence is empty");
  int64_t axis = onnx_int(n, "axis", 0);
  if (onnx_int(n, "new_axis", 0)) return onnx_stack(n, parts, axis);
  return ir_concat(parts.items, parts.count, onnx_axis(n, axis, ir_rank(parts.items[0])));
}

// The body takes an item of each sequence among the inputs, and each tensor as it is.
static ir_node *map_items(onnx_node *n) {
  const Onnx__AttributeProto *body = ONNX_ATTRIBUTE(n, "body", GRAPH);
  ONNX_REQUIRE(n, body && body->g, "attribute body is missing");
  int count = sequence_input(n).count;
  const onnx_value **args = ARENA_NEW(n->arena, const onnx_value *, n->input_count);
  onnx_value *lists = ARENA_NEW(n->arena, onnx_value, n->output_count);
  for (int at = 0; at < count; at++) {
    for (int i = 0; i < n->input_count; i++) {
      bool is_list = is_sequence(n->inputs[i]);
      ONNX_REQUIRE(n, !is_list || n->inputs[i]->items.count == count,
                   "its sequences differ in length");
      args[i] = onnx_tensor_value(n->importer,
                                  is_list ? n->inputs[i]->items.items[at] : onnx_input(n, i));
    }
    const onnx_value **results =
        onnx_convert_subgraph(n, body->g, args, n->input_count, n->output_count);
    for (int i = 0; i < n->output_count; i++) {
      ONNX_REQUIRE(n, results[i]->tensor, "output %d of its body is not a tensor", i + 1);
      VEC_PUSH(n->arena, lists[i].items, results[i]->tensor);
      VEC_PUSH(n->arena, n->pinned, results[i]->tensor);
    }
  }
  for (int i = 0; i < n->output_count; i++) n->outputs[i] = &lists[i];
  return NULL;
}

static ir_node *has_element(onnx_node *n) {
  return node_of(
      plan_full(n->importer->graph, PLAN_BOOL, PLAN_SCALAR, first_or_nothing(n) != &onnx_nothing));
}

static ir_node *get_element(onnx_node *n) {
  ONNX_REQUIRE(n, n->inputs[0] != &onnx_nothing, "the optional holds nothing");
  return identity(n);
}

const onnx_op onnx_sequence_ops[] = {
    {"ConcatFromSequence", "x", "axis new_axis", concat_from_sequence},
    {"Identity", "x", "", identity},
    {"Optional", "|x", "type", identity},
    {"OptionalGetElement", "x", "", get_element},
    {"OptionalHasElement", "|z", "", has_element},
    {"SequenceAt", "xd", "", item_at},
    {"SequenceConstruct", "x*", "", construct},
    {"SequenceEmpty", "", "dtype", construct},
    {"SequenceErase", "x|d", "", erase},
    {"SequenceInsert", "xx|d", "", insert},
    {"SequenceLength", "z", "", length},
    {"SequenceMap", "x*", "body", map_items},
    {"SplitToSequence", "x|d", "axis keepdims=1|0", split_to_sequence},
    {0},
};
