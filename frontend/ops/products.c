// The matrix product, and Einstein sums, which become permutes, sums and matrix products.
#include "frontend/ops/call.h"

#include <gradplan/ops.h>
#include <string.h>

plan_value plan_matmul(plan_value a, plan_value b) {
  op_call call = OP_BEGIN("matmul", a, b);
  ir_node *left = call.args[0], *right = call.args[1];
  bool row = ir_rank(left) == 1, column = ir_rank(right) == 1;
  if (ir_dim(left, -1) != ir_dim(right, column ? -1 : -2))
    ir_fail(call.graph, PLAN_BAD_SHAPE,
            "got shapes %s and %s, expected [..., m, k] and [..., k, n]", SHAPE_TEXT(left),
            SHAPE_TEXT(right));
  if (row) left = ir_unsqueeze(left, 0);
  if (column) right = ir_unsqueeze(right, 1);
  ir_node *y = op_matmul(left, right);
  ir_axes added = (row ? axes_one(ir_rank(y) - 2) : 0) | (column ? axes_one(ir_rank(y) - 1) : 0);
  return op_end(&call, ir_squeeze(y, added));
}

// ---- Reading an equation ----

// A label is a number: first the axes that "..." may stand for, then the letters. An implicit
// result lists its labels in this order.
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
enum { FIRST_LETTER = PLAN_MAX_RANK, LABEL_COUNT = FIRST_LETTER + sizeof letters - 1 };

typedef uint64_t label_set;
#define ELLIPSIS_LABELS (((label_set)1 << FIRST_LETTER) - 1)

static label_set only(int64_t label) { return (label_set)1 << label; }

// A tensor, with a label for each axis.
typedef struct term {
  ir_node *x;
  plan_shape labels;
} term;

static label_set set_of(const plan_shape *labels) {
  label_set set = 0;
  for (int i = 0; i < labels->rank; i++) set |= only(labels->dims[i]);
  return set;
}

static int find_label(const plan_shape *labels, int64_t label) {
  for (int i = 0; i < labels->rank; i++)
    if (labels->dims[i] == label) return i;
  return -1;
}

// Reads letters up to a comma, an arrow or the end, and notes where "..." is, or else -1.
static plan_shape read_letters(ir_graph *g, const char **cursor, int *out_ellipsis_at) {
  plan_shape labels = {0};
  *out_ellipsis_at = -1;
  const char *at = *cursor;
  for (; *at && *at != ',' && strncmp(at, "->", 2) != 0 && !ir_failed(g); at++) {
    const char *letter = strchr(letters, *at);
    if (letter) {
      shape_append(&labels, FIRST_LETTER + (letter - letters));
      op_require_list(g, "a term", &labels);
    } else if (strncmp(at, "...", 3) == 0 && *out_ellipsis_at < 0) {
      *out_ellipsis_at = labels.rank;
      at += 2;
    } else if (*at != ' ') {
      ir_fail(g, PLAN_INVALID_ARGUMENT, "cannot read \"%s\", expected a letter or one \"...\"", at);
    }
  }
  *cursor = at;
  return labels;
}

// The axes of "..." are matched from the right, as in broadcasting.
static void insert_ellipsis(plan_shape *labels, int at, int rank) {
  for (int i = 1; i <= rank; i++) shape_insert(labels, at, FIRST_LETTER - i);
}

static term read_operand(const char **cursor, ir_node *x, int number) {
  int ellipsis_at;
  plan_shape labels = read_letters(x->graph, cursor, &ellipsis_at);
  if (ellipsis_at >= 0) insert_ellipsis(&labels, ellipsis_at, ir_rank(x) - labels.rank);
  if (labels.rank != ir_rank(x))
    ir_fail(x->graph, PLAN_BAD_SHAPE, "operand %d has shape %s, but the equation gives it %d axes",
            number + 1, SHAPE_TEXT(x), labels.rank);
  return (term){x, labels};
}

// Without an arrow, the result has the axes of "..." and the letters that occur once.
static plan_shape read_result(ir_graph *g, const char *at, const term *terms, int count) {
  label_set seen = 0, repeated = 0;
  for (int t = 0; t < count; t++) {
    for (int i = 0; i < terms[t].labels.rank; i++) {
      repeated |= seen & only(terms[t].labels.dims[i]);
      seen |= only(terms[t].labels.dims[i]);
    }
  }
  plan_shape labels = {0};
  int ellipsis_at = 0;
  if (*at) {
    at += strlen("->");
    labels = read_letters(g, &at, &ellipsis_at);
  } else {
    for (int label = FIRST_LETTER; label < LABEL_COUNT; label++)
      if (seen & ~repeated & only(label)) shape_append(&labels, label);
  }
  if (ellipsis_at >= 0)
    insert_ellipsis(&labels, ellipsis_at, __builtin_popcountll(seen & ELLIPSIS_LABELS));
  if (!op_require_list(g, "a result", &labels)) return labels;
  label_set set = set_of(&labels);
  if (*at || (set & ~seen) || __builtin_popcountll(set) != labels.rank)
    ir_fail(g, PLAN_INVALID_ARGUMENT, "expected one result, of distinct labels that operands have");
  return labels;
}

// ---- Contracting ----

// Drops axes that are summed already, or that have size 1.
static term drop_axes(term t, ir_axes axes) {
  for (int i = t.labels.rank - 1; i >= 0; i--)
    if (axes_has(axes, i)) shape_remove(&t.labels, i);
  return (term){ir_squeeze(t.x, axes), t.labels};
}

static term sum_all_but(term t, label_set kept) {
  ir_axes axes = 0;
  for (int i = 0; i < t.labels.rank; i++)
    if (!(kept & only(t.labels.dims[i]))) axes |= axes_one(i);
  if (axes) t.x = ir_over(OP_SUM, t.x, axes);
  return drop_axes(t, axes);
}

// The term's axes in the order of `labels`, with size 1 for each label that it lacks.
static ir_node *arrange(term t, const plan_shape *labels) {
  plan_shape order = {0}, shape = {0};
  if (!op_require_list(t.x->graph, "a product", labels)) return &t.x->graph->poison;
  for (int i = 0; i < labels->rank; i++) {
    int axis = find_label(&t.labels, labels->dims[i]);
    if (axis >= 0) shape_append(&order, axis);
    shape_append(&shape, axis >= 0 ? ir_dim(t.x, axis) : 1);
  }
  return ir_reshape(ir_permute(t.x, order.dims), &shape);
}

// Of two axes with one label, keeps the diagonal: every (n + 1)th element of the flattened pair.
static term take_diagonal(term t, int first, int second) {
  int last = t.labels.rank - 1;
  int64_t label = t.labels.dims[first], n = ir_dim(t.x, first);
  if (ir_dim(t.x, second) != n)
    ir_fail(t.x->graph, PLAN_BAD_SHAPE, "axes %d and %d of %s share a label, but not a size", first,
            second, SHAPE_TEXT(t.x));
  if (ir_failed(t.x->graph)) return t;
  ir_node *x = ir_move_axis(ir_move_axis(t.x, second, last), first, last);
  plan_shape flat = plan_shape_of(last - 1, ir_shape(x)->dims);
  shape_append(&flat, n * n);
  shape_remove(&t.labels, second);
  shape_remove(&t.labels, first);
  shape_append(&t.labels, label);
  return (term){ir_slice(ir_reshape(x, &flat), last - 1, 0, n, n + 1), t.labels};
}

static term take_diagonals(term t) {
  for (int i = 1; i < t.labels.rank && !ir_failed(t.x->graph); i++) {
    int first = find_label(&t.labels, t.labels.dims[i]);
    if (first == i) continue;
    t = take_diagonal(t, first, i);
    i = 0;
  }
  return t;
}

// Finds each label's size. An axis of size 1 that must broadcast to it is dropped instead.
static void settle_sizes(term *terms, int count, int64_t out_sizes[LABEL_COUNT]) {
  for (int label = 0; label < LABEL_COUNT; label++) out_sizes[label] = 1;
  for (int t = 0; t < count; t++) {
    for (int i = 0; i < terms[t].labels.rank; i++) {
      int64_t *known = &out_sizes[terms[t].labels.dims[i]], size = ir_dim(terms[t].x, i);
      if (*known == 1) *known = size;
      if (size != 1 && size != *known)
        ir_fail(terms[t].x->graph, PLAN_BAD_SHAPE,
                "axis %d of operand %d, %s, has a label that had size %lld before", i, t + 1,
                SHAPE_TEXT(terms[t].x), (long long)*known);
    }
  }
  for (int t = 0; t < count; t++) {
    ir_axes broadcast = 0;
    for (int i = 0; i < terms[t].labels.rank; i++)
      if (ir_dim(terms[t].x, i) != out_sizes[terms[t].labels.dims[i]]) broadcast |= axes_one(i);
    terms[t] = drop_axes(terms[t], broadcast);
  }
}

// Appends those of `from` that are in `set`, and returns the product of their sizes.
static int64_t append_labels(plan_shape *labels, const plan_shape *from, label_set set,
                             const int64_t *sizes) {
  int64_t count = 1;
  for (int i = 0; i < from->rank; i++) {
    if (!(set & only(from->dims[i]))) continue;
    shape_append(labels, from->dims[i]);
    count *= sizes[from->dims[i]];
  }
  return count;
}

// [batch, rows, inner] x [batch, inner, columns], where inner is the shared labels not `needed`.
static term contract(term a, term b, label_set needed, const int64_t *sizes) {
  a = sum_all_but(a, needed | set_of(&b.labels));
  b = sum_all_but(b, needed | set_of(&a.labels));
  label_set shared = set_of(&a.labels) & set_of(&b.labels);
  plan_shape left = {0};
  int64_t batch = append_labels(&left, &a.labels, shared & needed, sizes);
  plan_shape right = left;
  int64_t rows = append_labels(&left, &a.labels, ~shared, sizes);
  plan_shape result = left;
  int64_t inner = append_labels(&left, &a.labels, shared & ~needed, sizes);
  append_labels(&right, &a.labels, shared & ~needed, sizes);
  int64_t columns = append_labels(&right, &b.labels, ~shared, sizes);
  append_labels(&result, &b.labels, ~shared, sizes);

  if (!op_require_list(a.x->graph, "a product", &result)) return a;
  if (!(shared & ~needed)) {
    ir_node *factor = arrange(a, &result);
    return (term){ir_mul(factor, arrange(b, &result)), result};
  }
  plan_shape left_shape = PLAN_SHAPE(batch, rows, inner), shape = {0};
  plan_shape right_shape = PLAN_SHAPE(batch, inner, columns);
  for (int i = 0; i < result.rank; i++) shape_append(&shape, sizes[result.dims[i]]);
  ir_node *factor = ir_reshape(arrange(a, &left), &left_shape);
  ir_node *product = op_matmul(factor, ir_reshape(arrange(b, &right), &right_shape));
  return (term){ir_reshape(product, &shape), result};
}

static ir_node *einsum(ir_graph *g, const char *equation, ir_node *const *operands, int count) {
  int listed = 1;
  for (const char *at = equation; *at && *at != '-'; at++) listed += *at == ',';
  if (listed != count)
    ir_fail(g, PLAN_INVALID_ARGUMENT, "got %d operands, but the equation has %d", count, listed);
  term *terms = record_alloc(g, (size_t)count, sizeof *terms);
  for (int t = 0; t < count && !ir_failed(g); t++) {
    if (t > 0) equation++; // the comma
    terms[t] = read_operand(&equation, operands[t], t);
    op_require_float("operand", operands[t]);
  }
  if (ir_failed(g)) return NULL;
  plan_shape result = read_result(g, equation, terms, count);
  if (ir_failed(g)) return NULL;

  int64_t sizes[LABEL_COUNT];
  for (int t = 0; t < count; t++) terms[t] = take_diagonals(terms[t]);
  settle_sizes(terms, count, sizes);
  term product = terms[0];
  for (int t = 1; t < count && !ir_failed(g); t++) {
    label_set needed = set_of(&result);
    for (int later = t + 1; later < count; later++) needed |= set_of(&terms[later].labels);
    product = contract(product, terms[t], needed, sizes);
  }
  return arrange(sum_all_but(product, set_of(&result)), &result);
}

plan_value plan_einsum(const char *equation, const plan_value *operands, size_t count) {
  ir_node **nodes;
  op_call call = op_begin_list("einsum", operands, count, &nodes);
  call.name = equation;
  if (!OP_REQUIRE(call.graph, equation, PLAN_INVALID_ARGUMENT, "the equation is NULL"))
    return op_end(&call, NULL);
  return op_end(&call, einsum(call.graph, equation, nodes, (int)count));
}
