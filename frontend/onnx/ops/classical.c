// The domain ai.onnx.ml, as far as scikit-learn's preprocessing, linear models and MLPs need it.
// Its ops take rows of features, keep what was fitted in attributes, and mostly give f32.
#include "frontend/onnx/node.h"

// The list in attribute `name` as a vector, or NULL if the node lacks it.
static ir_node *reals(const onnx_node *n, const char *name, plan_dtype dtype) {
  const Onnx__AttributeProto *list = ONNX_ATTRIBUTE(n, name, FLOATS);
  if (!list || !list->n_floats) return NULL;
  ir_type type = {PLAN_F32, PLAN_SHAPE((int64_t)list->n_floats)};
  return ir_cast(ir_constant(n->graph, &type, list->floats), dtype);
}

static ir_node *integers(const onnx_node *n, const char *name) {
  onnx_ints list = onnx_int_list(n, name, -1);
  return list.count ? onnx_int_vector(n->graph, list.items, list.count) : NULL;
}

static ir_node *required(const onnx_node *n, ir_node *list, const char *what) {
  ONNX_REQUIRE(n, list, "its %s are missing", what);
  return list;
}

static ir_node *features(const onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  return ir_cast(x, ir_dtype(x) == PLAN_F64 ? PLAN_F64 : PLAN_F32);
}

// A vector is one row.
static ir_node *as_rows(ir_node *x) { return ir_rank(x) == 1 ? ir_unsqueeze(x, 0) : x; }

// Here a NaN is one value like any other.
static ir_node *is_same(ir_node *a, ir_node *b) {
  ir_node *both_nan = ir_binary(OP_AND, ir_binary(OP_NE, a, a), ir_binary(OP_NE, b, b));
  return ir_binary(OP_OR, ir_binary(OP_EQ, a, b), both_nan);
}

static ir_node *integer_attribute(const onnx_node *n, const char *name, int64_t otherwise) {
  return ir_fill(n->graph, PLAN_I64, &(plan_shape){0},
                 (ir_scalar){.integer = onnx_int(n, name, otherwise)});
}

// ---- Preprocessing ----

static ir_node *pick_features(onnx_node *n) {
  ir_node *x = as_rows(onnx_ranked(n, 0, 1, PLAN_MAX_RANK));
  return onnx_take(x, ir_rank(x) - 1, onnx_along(onnx_input(n, 1), 0, 1));
}

static ir_node *binarize(onnx_node *n) {
  ir_node *x = features(n);
  ir_node *is_above = ir_binary(OP_LT, ir_like(x, onnx_float(n, "threshold", 0)), x);
  return ir_cast(is_above, ir_dtype(onnx_input(n, 0)));
}

static ir_node *impute(onnx_node *n) {
  ir_node *x = onnx_input(n, 0), *values = reals(n, "imputed_value_floats", ir_dtype(x));
  ir_node *missing = values ? ir_like(x, onnx_float(n, "replaced_value_float", 0))
                            : integer_attribute(n, "replaced_value_int64", 0);
  if (!values) values = required(n, integers(n, "imputed_value_int64s"), "imputed values");
  return ir_select(is_same(x, ir_cast(missing, ir_dtype(x))), ir_cast(values, ir_dtype(x)), x);
}

// Whether each element is each of the keys, along a new last axis.
static ir_node *matches(ir_node *x, ir_node *keys) {
  return is_same(ir_unsqueeze(ir_cast(x, ir_dtype(keys)), ir_rank(x)), keys);
}

static ir_node *encode_labels(onnx_node *n) {
  ir_node *keys = integers(n, "keys_int64s"), *values = integers(n, "values_int64s");
  if (!keys) keys = required(n, reals(n, "keys_floats", PLAN_F32), "keys");
  ir_node *otherwise = integer_attribute(n, "default_int64", -1);
  if (!values) {
    values = required(n, reals(n, "values_floats", PLAN_F32), "values");
    otherwise = ir_like(ir_cast(otherwise, PLAN_F32), onnx_float(n, "default_float", -0.0F));
  }
  ONNX_REQUIRE(n, ir_count(keys) == ir_count(values), "its keys and values differ in number");
  plan_value hits = value_of(matches(onnx_input(n, 0), keys));
  ir_node *first = node_of(plan_argmax_over(hits, PLAN_AXES(-1), false));
  return ir_select(node_of(plan_max_over(hits, PLAN_AXES(-1), false)), onnx_take(values, 0, first),
                   otherwise);
}

static ir_node *encode_one_hot(onnx_node *n) {
  plan_value hits =
      value_of(matches(onnx_input(n, 0), required(n, integers(n, "cats_int64s"), "categories")));
  plan_value y = plan_cast(hits, PLAN_F32);
  if (onnx_int(n, "zeros", 1)) return node_of(y);
  const char *message = arena_printf(n->arena, "%s: a category is unknown", onnx_label(n));
  return node_of(plan_assert(y, plan_max_over(hits, PLAN_AXES(-1), false), message));
}

static ir_node *normalize(onnx_node *n) {
  ir_node *x = features(n);
  ir_op op = onnx_is(n, "norm", "MAX") ? OP_AMAX : onnx_is(n, "norm", "L1") ? OP_SUM : OP_NORM;
  ir_node *norm = ir_over(op, ir_unary(OP_ABS, x), axes_one(onnx_axis(n, -1, ir_rank(x))));
  return ir_cast(ir_div(x, ir_select(ir_with(OP_EQ, norm, 0), ir_like(norm, 1), norm)), PLAN_F32);
}

static ir_node *scale(onnx_node *n) {
  ir_node *x = features(n);
  ir_node *offset = reals(n, "offset", ir_dtype(x)), *factor = reals(n, "scale", ir_dtype(x));
  if (offset) x = ir_sub(x, offset);
  return ir_cast(factor ? ir_mul(x, factor) : x, PLAN_F32);
}

// ---- Linear models ----

static ir_node *linear_scores(const onnx_node *n) {
  ir_node *x = as_rows(features(n)), *bias = reals(n, "intercepts", ir_dtype(x));
  ir_node *weights = required(n, reals(n, "coefficients", ir_dtype(x)), "coefficients");
  weights = node_of(plan_reshape(value_of(weights), PLAN_SHAPE(-1, ir_dim(x, -1))));
  ir_node *y = ir_matmul(x, ir_transpose(weights));
  return bias ? ir_add(y, bias) : y;
}

static ir_node *transformed(const onnx_node *n, ir_node *scores) {
  if (onnx_is(n, "post_transform", "LOGISTIC")) scores = ir_unary(OP_SIGMOID, scores);
  if (onnx_is(n, "post_transform", "SOFTMAX")) scores = node_of(plan_softmax(value_of(scores), -1));
  return ir_cast(scores, PLAN_F32);
}

static ir_node *regress(onnx_node *n) { return transformed(n, linear_scores(n)); }

static ir_node *classify(onnx_node *n) {
  ir_node *scores = linear_scores(n),
          *labels = required(n, integers(n, "classlabels_ints"), "labels");
  onnx_check_graph(n->importer);
  // Runtimes differ on what the other class of a lone row scores.
  if (ir_dim(scores, -1) != ir_count(labels))
    onnx_unsupported(n, "without a row of coefficients for each class");
  onnx_set_output(n, 1, transformed(n, scores));
  return onnx_take(labels, 0, node_of(plan_argmax_over(value_of(scores), PLAN_AXES(-1), false)));
}

// The keys are in the model's port.
static ir_node *zip_map(onnx_node *n) {
  ir_node *x = as_rows(onnx_ranked(n, 0, 1, 2));
  int64_t keys = onnx_int_list(n, "classlabels_int64s", -1).count;
  ONNX_REQUIRE(n, ir_dim(x, 1) == keys, "got %lld columns for %lld keys", (long long)ir_dim(x, 1),
               (long long)keys);
  return ir_cast(x, PLAN_F32);
}

#define LINEAR_ATTRIBUTES "coefficients intercepts post_transform=NONE|LOGISTIC|SOFTMAX "

const onnx_op onnx_classical_ops[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", "xk", "", pick_features},
    {"ai.onnx.ml.Binarizer", "x", "threshold", binarize},
    {"ai.onnx.ml.Imputer", "x",
     "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64", impute},
    {"ai.onnx.ml.LabelEncoder", "x",
     "default_float default_int64 keys_floats keys_int64s values_floats values_int64s",
     encode_labels},
    {"ai.onnx.ml.LinearClassifier", "x", LINEAR_ATTRIBUTES "classlabels_ints multi_class",
     classify},
    {"ai.onnx.ml.LinearRegressor", "x", LINEAR_ATTRIBUTES "targets", regress},
    {"ai.onnx.ml.Normalizer", "x", "norm=MAX|L1|L2", normalize},
    {"ai.onnx.ml.OneHotEncoder", "x", "cats_int64s zeros", encode_one_hot},
    {"ai.onnx.ml.Scaler", "x", "offset scale", scale},
    {"ai.onnx.ml.ZipMap", "x", "classlabels_int64s", zip_map},
    {0},
};
