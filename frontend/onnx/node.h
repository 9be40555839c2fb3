// What a converter sees of an ONNX node: its inputs, its attributes, and the ways to refuse it.
//
// A converter records with the builder or the public ops. If one of those fails, the converter
// goes on with poisoned values, and the importer reports the error afterwards.
#ifndef FRONTEND_ONNX_NODE_H
#define FRONTEND_ONNX_NODE_H

#include "frontend/onnx/importer.h"
#include "frontend/onnx/ops/table.h"

#include <gradplan.h>

typedef struct onnx_node {
  onnx_importer *importer;
  arena *arena; // the importer's
  ir_graph *graph;
  const onnx_scope *scope;
  const onnx_step *step;
  const struct onnx_op *op;
  VEC(const Onnx__AttributeProto *) attributes;
  const onnx_value **inputs, **outputs; // NULL where one is left out
  int input_count, output_count;
  ir_nodes pinned; // what the converter holds, besides its inputs, for after a cut
} onnx_node;

// ---- Refusing ----

// The model breaks ONNX's rules.
#define ONNX_REQUIRE(n, holds, ...)                                                                \
  ((holds) ? (void)0 : arena_fail((n)->arena, PLAN_BAD_FORMAT, __VA_ARGS__))
// The model is valid, but Gradplan lacks `what`, which follows the op's name in the message.
_Noreturn void onnx_unsupported(const onnx_node *n, const char *what);

// Gives up on a node whose trouble has been noted already.
_Noreturn void onnx_skip(const onnx_node *n);
// Like `Conv node "stem"`.
const char *onnx_label(const onnx_node *n);

// ---- Inputs and outputs ----

// Input `index` as a tensor. The first gives NULL if it is left out, and the second fails.
ir_node *onnx_optional(const onnx_node *n, int index);
ir_node *onnx_input(const onnx_node *n, int index);
// The same for an input that must have from `least` to `most` axes.
ir_node *onnx_ranked(const onnx_node *n, int index, int least, int most);
// Every input, as tensors.
ir_nodes onnx_inputs(const onnx_node *n);
// Does nothing if the node has no such output.
void onnx_set_output(onnx_node *n, int index, ir_node *x);

// ---- Attributes ----

// NULL if the node lacks it.
const Onnx__AttributeProto *onnx_attribute(const onnx_node *n, const char *name,
                                           Onnx__AttributeProto__AttributeType type);
#define ONNX_ATTRIBUTE(n, name, type)                                                              \
  onnx_attribute(n, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##type)

int64_t onnx_int(const onnx_node *n, const char *name, int64_t otherwise);
double onnx_float(const onnx_node *n, const char *name, float otherwise);
// A copy that ends in a NUL.
const char *onnx_string(arena *a, ProtobufCBinaryData bytes);
// Whether a string attribute with a list of values in the op's row has this one.
bool onnx_is(const onnx_node *n, const char *name, const char *value);
// NULL if the node lacks it.
const onnx_tensor *onnx_tensor_attribute(const onnx_node *n, const char *name);
plan_dtype onnx_dtype_attribute(const onnx_node *n, const char *name, plan_dtype otherwise);

// ---- Settings ----
//
// Many settings are an attribute in one opset and an input in a later one. These read the attribute
// `name` if the node has it, or else the value of input `index`. Either may be absent: NULL or -1.

typedef struct onnx_reals {
  const double *items;
  int64_t count;
} onnx_reals;

onnx_ints onnx_int_list(const onnx_node *n, const char *name, int index);
onnx_reals onnx_real_list(const onnx_node *n, const char *name, int index);
// The value of an input with one element.
int64_t onnx_int_input(const onnx_node *n, int index, int64_t otherwise);
// A setting that may vary from run to run, as a scalar. NULL if the node has neither.
ir_node *onnx_scalar(const onnx_node *n, const char *name, int index, plan_dtype dtype);

// ---- Shapes ----

// `axis` among `rank` axes, counted from 0.
int onnx_axis(const onnx_node *n, int64_t axis, int rank);
// The same for a rank that may be above PLAN_MAX_RANK.
int onnx_any_axis(const onnx_node *n, int64_t axis, int64_t rank);
// The listed axes in order, counted from 0; all of them if the list is absent.
plan_shape onnx_axis_list(const onnx_node *n, onnx_ints axes, int rank);
ir_axes onnx_axis_set(plan_shape axes);
// The axes from `first` on.
static inline ir_axes onnx_axes_from(int first, int rank) {
  return axes_all(rank) & ~axes_all(first);
}
plan_shape onnx_shape_of(const onnx_node *n, onnx_ints sizes);
// The product of two sizes, or one that no tensor can have if it overflows.
int64_t onnx_product(int64_t a, int64_t b);

static inline ir_node *onnx_reshape(ir_node *x, plan_shape shape) { return ir_reshape(x, &shape); }
static inline ir_node *onnx_expand(ir_node *x, plan_shape shape) { return ir_expand(x, &shape); }
static inline ir_node *onnx_permute(ir_node *x, plan_shape order) {
  return ir_permute(x, order.dims);
}
// A vector, shaped to broadcast along `axis` of a tensor with `rank` axes.
ir_node *onnx_along(ir_node *vector, int axis, int rank);
ir_node *onnx_int_vector(ir_graph *g, const int64_t *items, int64_t count);
// Counts negative indices from the end of an axis of `count` elements.
ir_node *onnx_wrap_index(ir_node *index, int64_t count);

// ---- What one family borrows from another ----

#define ONNX_WINDOW_ATTRIBUTES                                                                     \
  "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations kernel_shape pads strides"

// MatMul of other operands.
ir_node *onnx_matmul(ir_node *a, ir_node *b);
// The window and the groups of a convolution of the first input with `weight`.
ir_attrs onnx_conv_attrs(const onnx_node *n, const ir_node *weight);
// The slices of x at `index` along `axis`.
static inline ir_node *onnx_take(ir_node *x, int axis, ir_node *index) {
  return node_of(plan_index_select(value_of(x), axis, value_of(index)));
}
// The row-major positions of the elements that are not zero. Their count decides a shape.
ir_node *onnx_true_positions(const onnx_node *n, ir_node *x);
// Cuts x along `axis` into parts of these sizes.
ir_nodes onnx_split(const onnx_node *n, ir_node *x, int axis, onnx_ints sizes);
// The sizes of parts of `chunk` elements that fill `length`, of which the last may be shorter.
onnx_ints onnx_chunks(const onnx_node *n, int64_t length, int64_t chunk, int64_t count);
// A key for plan_random_uniform and the like, which is new for each node and each run.
plan_value onnx_random_key(const onnx_node *n);
// Joins one or more tensors along a new axis.
ir_node *onnx_stack(const onnx_node *n, ir_nodes parts, int64_t axis);

// ---- fold.c ----

// The elements of a tensor that decides a shape.
const void *onnx_evaluate(const onnx_node *n, ir_node *x);
// x as a literal, if it is small and the file alone decides it; otherwise x.
ir_node *onnx_fold(const onnx_node *n, ir_node *x);

// ---- sizes.c ----

// Runs a stage that computes x.
const void *onnx_cut(const onnx_node *n, ir_node *x);
// Adds the value's tensor, or its items, to a list.
void onnx_pin(arena *a, ir_nodes *pinned, const onnx_value *value);
// Turns an input into a constant, with the data that was given for it.
void onnx_hold_input(const onnx_node *n, ir_node *input);
void onnx_guard_variables(const onnx_node *n, ir_node *x, const void *data);
// For real numbers that a converter works into its tables: refuses any derivative through x.
void onnx_freeze(const onnx_node *n, const ir_node *x);
// Notes the node as an obstacle, for needing the elements of x, and skips it.
_Noreturn void onnx_block(const onnx_node *n, const ir_node *x);
// For a node with an unknown input: notes it if it would be an obstacle, and gives its outputs.
const onnx_value *onnx_pass_over(const onnx_node *n);

// ---- widen.c ----

// Sets the node's outputs with its op's converter.
void onnx_convert_op(onnx_node *n);

// ---- Subgraphs (walk.c) ----

// Converts a subgraph with `args` for its inputs, and returns its `result_count` outputs.
const onnx_value **onnx_convert_subgraph(const onnx_node *n, const Onnx__GraphProto *graph,
                                         const onnx_value *const *args, int arg_count,
                                         int result_count);
// Takes back the failure of a subgraph, which may be recorded in another way, or in no run at all.
// False if there was none. One that no other way would avoid goes on.
bool onnx_recover(const onnx_node *n);

#endif
