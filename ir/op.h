// The op table: every kind of node, declared once.
#ifndef IR_OP_H
#define IR_OP_H

#include <stdbool.h>

typedef enum ir_class {
  CLASS_SOURCE,      // a tensor that a run is given
  CLASS_LITERAL,     // known when compiling
  CLASS_ELEMENTWISE, // operands have the result's shape: broadcasts are explicit
  CLASS_VIEW,        // each element is an element of an operand, or a constant
  CLASS_REDUCE,      // over attrs.axes, which stay with size 1
  CLASS_CONTRACT,    // sums of products
  CLASS_SERIAL,      // writes in order along attrs.axis
  CLASS_COMPOSITE,   // means its decomposition (ir/decompose.c)
  CLASS_CONTROL,     // has several results, read with OP_RESULT
  CLASS_COLLECTIVE,  // has a part on each rank of a group
  CLASS_MARK,        // passes its operand on
  CLASS_SINK         // what a graph delivers
} ir_class;

// The dtypes that an op's main operand may have. BITS is integers and bool.
typedef enum ir_domain { ON_ANY, ON_NUMBER, ON_FLOAT, ON_INTEGER, ON_BITS } ir_domain;

#define ARITY_ANY (-1)
#define IR_WORD_BYTES 4 // see OP_WORDS

// X(id, name, operands, class, domain, cost, flags of ir_op_info). The cost is in simple vector
// instructions an element: fusion recomputes what is cheap and stores what is not. Files store an
// op by its name, and no code depends on the order of the rows.
// clang-format off
#define IR_OPS(X)                                                                                  \
  X(POISON,    "poison",    0, SOURCE,  ANY, 0) /* stands for a failed op; never in a node list */ \
  X(INPUT,     "input",     0, SOURCE,  ANY, 0) /* name */                                         \
  X(VARIABLE,  "variable",  0, SOURCE,  ANY, 0) /* name, trained, init, init_range, data */        \
  X(ARG,       "arg",       0, SOURCE,  ANY, 0) /* a body's operands, in order of appearance */    \
  X(FILL,      "fill",      0, LITERAL, ANY, 0, .moves = true) /* value */                         \
  X(CONSTANT,  "constant",  0, LITERAL, ANY, 0, .moves = true) /* data */                          \
  X(IOTA,      "iota",      0, LITERAL, NUMBER, 1) /* rank 1 */                                    \
                                                                                                   \
  X(NEG,       "neg",       1, ELEMENTWISE, NUMBER, 1)                                             \
  X(ABS,       "abs",       1, ELEMENTWISE, NUMBER, 1)                                             \
  X(FLOOR,     "floor",     1, ELEMENTWISE, FLOAT, 1, .flat = true)                                \
  X(ROUND,     "round",     1, ELEMENTWISE, FLOAT, 1, .flat = true) /* halves go to even */        \
  X(SQRT,      "sqrt",      1, ELEMENTWISE, FLOAT, 10)                                             \
  /* Float to integer truncates and saturates, NaN giving 0; integers wrap; bool is x != 0. */     \
  X(CAST,      "cast",      1, ELEMENTWISE, ANY, 1, .converts = true)                              \
  /* The same bits, as another dtype of that size. Neither is bool. */                             \
  X(BITCAST,   "bitcast",   1, ELEMENTWISE, NUMBER, 0, .converts = true, .flat = true)             \
  /* Integer arithmetic wraps. */                                                                  \
  X(ADD,       "add",       2, ELEMENTWISE, NUMBER, 1)                                             \
  X(SUB,       "sub",       2, ELEMENTWISE, NUMBER, 1)                                             \
  X(MUL,       "mul",       2, ELEMENTWISE, NUMBER, 1)                                             \
  /* Integers truncate. x / 0 is 0, x % 0 is x, and MIN / -1 is MIN with remainder 0. */           \
  X(DIV,       "div",       2, ELEMENTWISE, NUMBER, 10)                                            \
  X(FMOD,      "fmod",      2, ELEMENTWISE, NUMBER, 30) /* has the sign of the dividend */         \
  X(MAX,       "maximum",   2, ELEMENTWISE, ANY, 2) /* NaN if either is; a tie gives the first */  \
  X(MIN,       "minimum",   2, ELEMENTWISE, ANY, 2)                                                \
  X(AND,       "and",       2, ELEMENTWISE, BITS, 1)                                               \
  X(OR,        "or",        2, ELEMENTWISE, BITS, 1)                                               \
  X(XOR,       "xor",       2, ELEMENTWISE, BITS, 1)                                               \
  /* Both shift zeros in, and take the count modulo the width. */                                  \
  X(SHL,       "shl",       2, ELEMENTWISE, INTEGER, 1)                                            \
  X(SHR,       "shr",       2, ELEMENTWISE, INTEGER, 1)                                            \
  X(EQ,        "eq",        2, ELEMENTWISE, ANY, 1, .compares = true)                              \
  X(NE,        "ne",        2, ELEMENTWISE, ANY, 1, .compares = true)                              \
  X(LT,        "lt",        2, ELEMENTWISE, ANY, 1, .compares = true)                              \
  X(LE,        "le",        2, ELEMENTWISE, ANY, 1, .compares = true)                              \
  X(SELECT,    "select",    3, ELEMENTWISE, ANY, 1, .moves = true) /* (bool, then, else) */        \
  X(FMA,       "fma",       3, ELEMENTWISE, FLOAT, 1) /* a * b + c; only passes make it */         \
  /* Gives its operand, and fails the run unless it is in [0, count). `name` says what it is. */   \
  /* If it `asserts`, `name` is the whole message. */                                              \
  X(CHECK,     "check",     1, ELEMENTWISE, INTEGER, 2)                                            \
                                                                                                   \
  X(RESHAPE,   "reshape",   1, VIEW, ANY, 0)                                                       \
  X(PERMUTE,   "permute",   1, VIEW, ANY, 0) /* result axis i is operand axis order[i] */          \
  X(EXPAND,    "expand",    1, VIEW, ANY, 0) /* repeats axes of size 1; the rank stays */          \
  X(SLICE,     "slice",     1, VIEW, ANY, 0) /* out[i] = x[start + i * step]; step may be < 0 */   \
  X(PAD,       "pad",       1, VIEW, ANY, 2) /* out[start + i * step] = x[i], else value */        \
  X(CONCAT,    "concat",    ARITY_ANY, VIEW, ANY, 2) /* axis */                                    \
  /* [lead..., length...] to [lead..., positions..., taps...]; the padding reads as value. */      \
  X(UNFOLD,    "unfold",    1, VIEW, ANY, 1)                                                       \
  /* Adds a last axis to the result of a fold, listing the terms that it sums (or zeros). */       \
  X(FOLD_TERMS, "fold_terms", 1, VIEW, NUMBER, 2, .internal = true)                                \
  /* Each four bytes along `axis` as an i32, for a product of bytes. Zeros fill the last word */   \
  /* of each of `groups` parts. */                                                                 \
  X(WORDS,     "words",     1, VIEW, INTEGER, 1, .internal = true)                                 \
  /* (x, index): like torch.gather, with equal sizes off `axis`. Indices are clamped. */           \
  X(GATHER,    "gather",    2, VIEW, ANY, 4)                                                       \
  /* (x, start): a run of x along `axis`, from a scalar start that is clamped to fit. */           \
  X(SLICE_AT,  "slice_at",  2, VIEW, ANY, 0)                                                       \
                                                                                                   \
  X(SUM,       "sum",       1, REDUCE, NUMBER, 1, .combiner = OP_ADD)                              \
  X(PRODUCT,   "product",   1, REDUCE, NUMBER, 1, .combiner = OP_MUL)                              \
  /* Of nothing, the maximum is the lowest value: -inf for floats. */                              \
  X(AMAX,      "amax",      1, REDUCE, ANY, 2, .combiner = OP_MAX)                                 \
  X(AMIN,      "amin",      1, REDUCE, ANY, 2, .combiner = OP_MIN)                                 \
                                                                                                   \
  /* These two also take bytes, u8 or i8 in any mix, and then give i32: exactly, or wrapped. */    \
  X(MATMUL,    "matmul",    2, CONTRACT, NUMBER, 2) /* [batch..., m, k] x [batch..., k, n] */      \
  /* x[n, c, length...], w[o, c / groups, size...], y[n, o, positions...]; window, groups. */      \
  X(CONV,      "conv",      2, CONTRACT, NUMBER, 2) /* (x, w) to y */                              \
  X(CONV_INPUT, "conv_input", 2, CONTRACT, FLOAT, 2) /* (dy, w) to dx */                           \
  X(CONV_WEIGHT, "conv_weight", 2, CONTRACT, FLOAT, 2) /* (x, dy) to dw */                         \
                                                                                                   \
  /* Running totals: each element, combined with all those before it. */                           \
  X(CUMSUM,    "cumsum",    1, SERIAL, NUMBER, 1, .combiner = OP_ADD)                              \
  X(CUMPROD,   "cumprod",   1, SERIAL, NUMBER, 1, .combiner = OP_MUL)                              \
  X(CUMMAX,    "cummax",    1, SERIAL, ANY, 2, .combiner = OP_MAX)                                 \
  X(CUMMIN,    "cummin",    1, SERIAL, ANY, 2, .combiner = OP_MIN)                                 \
  /* (a, b): y[i] = a[i] * y[i - 1] + b[i], from 0. Here 0 times anything is 0. */                 \
  X(RECURRENCE, "recurrence", 2, SERIAL, FLOAT, 4, .combiner = OP_ADD)                             \
  /* The i64 positions of the `count` least of i32 or i64 keys, in order; equals keep theirs. */   \
  X(ARGSORT,   "argsort",   1, SERIAL, INTEGER, 8)                                                 \
  /* (x, index, source): the reverse of gather. Of equal indices, scatter keeps the last. */       \
  /* With `drops`, an index that is out of range does nothing. */                                  \
  X(SCATTER,   "scatter",   3, SERIAL, ANY, 4, .moves = true)                                      \
  X(SCATTER_ADD, "scatter_add", 3, SERIAL, NUMBER, 4, .combiner = OP_ADD)                          \
  X(SCATTER_MUL, "scatter_mul", 3, SERIAL, NUMBER, 4, .combiner = OP_MUL)                          \
  X(SCATTER_MAX, "scatter_max", 3, SERIAL, ANY, 4, .combiner = OP_MAX)                             \
  X(SCATTER_MIN, "scatter_min", 3, SERIAL, ANY, 4, .combiner = OP_MIN)                             \
  /* (x, start, source): the reverse of slice_at */                                                \
  X(UPDATE_AT, "update_at", 3, SERIAL, ANY, 1, .moves = true)                                      \
                                                                                                   \
  X(RELU,      "relu",      1, COMPOSITE, NUMBER, 0)                                               \
  X(SIGMOID,   "sigmoid",   1, COMPOSITE, FLOAT, 0)                                                \
  X(SOFTPLUS,  "softplus",  1, COMPOSITE, FLOAT, 0)                                                \
  X(GELU,      "gelu",      1, COMPOSITE, FLOAT, 0)                                                \
  X(GELU_TANH, "gelu_tanh", 1, COMPOSITE, FLOAT, 0)                                                \
  X(POLYGAMMA, "polygamma", 1, COMPOSITE, FLOAT, 0) /* derivative `count` of digamma, from 1 */    \
  X(NEXTAFTER, "nextafter", 2, COMPOSITE, FLOAT, 0, .moves = true) /* it is never widened */       \
  /* These six reduce over `axes`, which stay with size 1. */                                      \
  X(MEAN,      "mean",      1, COMPOSITE, FLOAT, 0)                                                \
  X(VARIANCE,  "variance",  1, COMPOSITE, FLOAT, 0) /* divides by n */                             \
  X(NORM,      "norm",      1, COMPOSITE, FLOAT, 0) /* L2 */                                       \
  X(LOGSUMEXP, "logsumexp", 1, COMPOSITE, FLOAT, 0)                                                \
  X(ARGMAX,    "argmax",    1, COMPOSITE, ANY, 0) /* i64, row-major over axes; first NaN wins */   \
  X(ARGMIN,    "argmin",    1, COMPOSITE, ANY, 0)                                                  \
  /* These four work over `axes` and keep the shape. A row of -inf gives NaN, or zeros from a */   \
  /* softmax with masked_zero. normalize is (x - mean) / sqrt(variance + value). */                \
  X(SOFTMAX,   "softmax",   1, COMPOSITE, FLOAT, 0)                                                \
  X(LOG_SOFTMAX, "log_softmax", 1, COMPOSITE, FLOAT, 0)                                            \
  X(NORMALIZE, "normalize", 1, COMPOSITE, FLOAT, 0)                                                \
  X(NORMALIZE_GRAD, "normalize_grad", 2, COMPOSITE, FLOAT, 0) /* (dy, x) */                        \
  /* (q, k, v, optional bias, optional position): softmax(value * q k' + bias) v, and */           \
  /* (dy, the same) for its gradient. ir/attention.h has the details. */                           \
  X(ATTENTION, "attention", ARITY_ANY, COMPOSITE, FLOAT, 0)                                        \
  X(ATTENTION_GRAD, "attention_grad", ARITY_ANY, COMPOSITE, FLOAT, 0)                              \
  /* These take a window. Max pool's gradient goes to the first winner, or with split_ties is */   \
  /* shared. pool_winner is that winner's row-major tap; unpool(dy, winner) puts dy there. */      \
  X(MAX_POOL,  "max_pool",  1, COMPOSITE, NUMBER, 0)                                               \
  X(SUM_POOL,  "sum_pool",  1, COMPOSITE, NUMBER, 0)                                               \
  X(POOL_WINNER, "pool_winner", 1, COMPOSITE, NUMBER, 0)                                           \
  X(UNPOOL,    "unpool",    2, COMPOSITE, FLOAT, 0)                                                \
  X(FOLD,      "fold",      1, COMPOSITE, NUMBER, 0) /* the transpose of unfold */                 \
                                                                                                   \
  /* Block-quantized weights (ir/blocks/). `name` and `count` give the format. */                  \
  X(DEQUANTIZE, "dequantize", 1, COMPOSITE, INTEGER, 0, .flat = true)                              \
  X(ROUND_TO_INT8, "round_to_int8", 1, COMPOSITE, FLOAT, 0)                                        \
  /* For the CPU: the blocks of a matrix in panels of `groups` rows, and the products with */      \
  /* those, which ir/blocks/panels.h describes. */                                                 \
  X(BLOCK_PANELS, "block_panels", 1, CONTRACT, INTEGER, 1, .internal = true)                       \
  X(BLOCK_MATMUL, "block_matmul", ARITY_ANY, CONTRACT, NUMBER, 2, .internal = true)                \
                                                                                                   \
  /* Linear algebra, of f32 and f64, on a[batch..., m, n] (ir/linalg/linalg.h). */                 \
  X(CHOLESKY,  "cholesky",  1, COMPOSITE, FLOAT, 0, .linalg = true) /* reads the lower half */     \
  /* (a, b). It takes `upper` and `unit_diagonal`. */                                              \
  X(TRIANGULAR_SOLVE, "triangular_solve", 2, COMPOSITE, FLOAT, 0, .linalg = true)                  \
  /* As getrf, with two more columns: each row's number in a, and the pivots. */                   \
  X(LU,        "lu",        1, COMPOSITE, FLOAT, 0, .linalg = true)                                \
  /* As geqrf, with the scales as one more row. */                                                 \
  X(HOUSEHOLDER, "householder", 1, COMPOSITE, FLOAT, 0, .linalg = true)                            \
  X(QR,        "qr",        1, COMPOSITE, FLOAT, 0, .linalg = true) /* q above r; m >= n */        \
  /* For a finite matrix of moderate scale: n rows, in any order and with any signs. Each has */   \
  /* a vector, or a left and a right one, and then their value. For an svd, m >= n. */             \
  X(EIGH,      "eigh",      1, COMPOSITE, FLOAT, 0, .linalg = true)                                \
  X(SVD,       "svd",       1, COMPOSITE, FLOAT, 0, .linalg = true)                                \
  /* These take a and its lu, eigh or svd. The solves take b too, and `transposed`. */             \
  X(SOLVE,     "solve",     3, COMPOSITE, FLOAT, 0, .linalg = true)                                \
  X(DET,       "det",       2, COMPOSITE, FLOAT, 0, .linalg = true)                                \
  X(LOG_DET,   "log_det",   2, COMPOSITE, FLOAT, 0, .linalg = true)                                \
  X(EIGENVALUES, "eigenvalues", 2, COMPOSITE, FLOAT, 0, .linalg = true)                            \
  X(EIGENVECTORS, "eigenvectors", 2, COMPOSITE, FLOAT, 0, .linalg = true)                          \
  X(SINGULAR_VALUES, "singular_values", 2, COMPOSITE, FLOAT, 0, .linalg = true)                    \
  X(SINGULAR_VECTORS, "singular_vectors", 2, COMPOSITE, FLOAT, 0, .linalg = true)                  \
  X(LEAST_SQUARES, "least_squares", 3, COMPOSITE, FLOAT, 0, .linalg = true) /* value: cutoff */    \
  /* `value` times the transform of length `count` along `axis`, the inverse if `reverse`. A */    \
  /* last axis has the two parts. The operand is padded to that shape, and the result cut. */      \
  X(FFT,       "fft",       1, COMPOSITE, FLOAT, 0, .linalg = true)                                \
                                                                                                   \
  /* Operands: `carried` values, `scanned` ones with a first axis of `count`, then constants. */   \
  /* body[0] maps the same, one slice at a time, to the carried values and slices to stack. */     \
  X(SCAN,      "scan",      ARITY_ANY, CONTROL, ANY, 0) /* reverse */                              \
  /* `carried` values, then constants. body[1] maps them to a bool; body[0] to the next ones. */   \
  X(WHILE,     "while",     ARITY_ANY, CONTROL, ANY, 0)                                            \
  X(COND,      "cond",      ARITY_ANY, CONTROL, ANY, 0) /* (bool, operands): body[0] if true */    \
  /* body[0] of the operands, inlined by plan_lower. With body[1], which maps the operands, */     \
  /* results and their cotangents to the operands' cotangents, that is its derivative. With */     \
  /* remat, its derivative recomputes it. body[1] speaks for the first `count` operands only. */   \
  X(CALL,      "call",      ARITY_ANY, CONTROL, ANY, 0)                                            \
  X(HOST,      "host",      ARITY_ANY, CONTROL, ANY, 0) /* name, host */                           \
  /* body[0], as one kernel, at each position of a batch whose sizes are in `window`. Its args */  \
  /* and outputs have size 1 along axis i if order[i] is 1 + an axis of the batch (ir/small.h). */ \
  X(FUSED,     "fused",     ARITY_ANY, CONTROL, ANY, 0, .internal = true)                          \
  X(RESULT,    "result",    1, MARK, ANY, 0) /* result number `count` of a control node */         \
                                                                                                   \
  /* Element by element over the ranks. One that is `implicit` or `synchronized` is its operand */ \
  /* unless the entry is data-parallel, and so asks for it (frontend/data_parallel.c). */          \
  X(ALL_SUM,   "all_sum",   1, COLLECTIVE, NUMBER, 0)                                              \
  X(ALL_MEAN,  "all_mean",  1, COLLECTIVE, FLOAT, 0)                                               \
  X(ALL_MAX,   "all_max",   1, COLLECTIVE, ANY, 0) /* a NaN may lose */                            \
  X(ALL_MIN,   "all_min",   1, COLLECTIVE, ANY, 0)                                                 \
  X(BROADCAST, "broadcast", 1, COLLECTIVE, ANY, 0) /* the operand of rank `count` */               \
  X(RANK,      "rank",      0, COLLECTIVE, INTEGER, 0) /* an i64 scalar */                         \
                                                                                                   \
  X(STOP_GRADIENT, "stop_gradient", 1, MARK, ANY, 0, .flat = true)                                 \
  /* (x, after...): an x that passes can't see through, used only once `after` is computed. */     \
  X(BARRIER,   "barrier",   ARITY_ANY, MARK, ANY, 0)                                               \
  X(LATEST,    "latest",    1, MARK, ANY, 0) /* (variable): see plan_latest */                     \
  X(EFFECT,    "effect",    3, MARK, ANY, 0) /* (y, latest, value): see plan_effect */             \
  /* (x, others...): x. An entry that computes it has the others' effects too. */                  \
  X(KEEP,      "keep",      ARITY_ANY, MARK, ANY, 0)                                               \
                                                                                                   \
  X(OUTPUT,    "output",    1, SINK, ANY, 0) /* name; a body's go in order of appearance */        \
  X(ASSIGN,    "assign",    2, SINK, ANY, 0) /* (variable, value) */

// The maths functions: elementwise ops on floats that are not correctly rounded.
// X(id, name, operands, cost, name in StableHLO). The interpreter calls the C function `name`, and
// kernels inline maths_name (codegen/maths/). plan_name is defined from the row too.
#define IR_MATHS(X)                                                                                \
  X(EXP,   exp,   1, 16, "exponential")                                                            \
  X(EXPM1, expm1, 1, 20, "exponential_minus_one")                                                  \
  X(LOG,   log,   1, 24, "log")                                                                    \
  X(LOG1P, log1p, 1, 32, "log_plus_one")                                                           \
  X(SIN,   sin,   1, 28, "sine")                                                                   \
  X(COS,   cos,   1, 28, "cosine")                                                                 \
  X(TANH,  tanh,  1, 24, "tanh")                                                                   \
  X(ERF,   erf,   1, 24, "chlo.erf")                                                               \
  X(ERFC,  erfc,  1, 56, "chlo.erfc")                                                              \
  X(ERFINV, erfinv, 1, 48, "chlo.erf_inv")                                                         \
  X(LGAMMA, lgamma, 1, 72, "chlo.lgamma")                                                          \
  X(DIGAMMA, digamma, 1, 72, "chlo.digamma")                                                       \
  X(POW,   pow,   2, 80, "power")                                                                  \
  X(ATAN2, atan2, 2, 48, "atan2")
// clang-format on

// For a row of IR_MATHS: the first `operands` of these two.
#define MATHS_OPERANDS(operands, a, b) MATHS_OPERANDS_##operands(a, b)
#define MATHS_OPERANDS_1(a, b) a
#define MATHS_OPERANDS_2(a, b) a, b

#define IR_OP_ID(id, ...) OP_##id,
typedef enum ir_op { IR_OPS(IR_OP_ID) IR_MATHS(IR_OP_ID) OP_COUNT } ir_op;

typedef struct ir_op_info {
  const char *name;
  int arity;
  ir_class class;
  ir_domain domain;
  int cost;
  bool approximate; // it is not correctly rounded
  bool compares;    // it gives bool
  bool converts;    // it is given its result's dtype, and does no arithmetic
  bool moves;       // it only copies elements, though it is no view
  bool flat;        // no derivative passes through it
  bool linalg;      // ir/linalg/ infers and decomposes it
  bool internal;    // only passes make it, for the code generators alone
  ir_op combiner;   // the elementwise op that it repeats, or OP_POISON, which nothing runs
} ir_op_info;

typedef struct ir_class_info {
  bool computed;   // its result is a function of its operands' elements and its attrs alone
  bool arithmetic; // it rounds, unless the op `moves` or `converts`
  bool inlinable;  // an element of its result can be computed wherever it is wanted
} ir_class_info;

extern const ir_op_info ir_ops[OP_COUNT];
ir_class_info op_class_info(ir_op op);

static inline bool op_is_comparison(ir_op op) { return ir_ops[op].compares; }
static inline bool op_does_arithmetic(ir_op op) {
  return op_class_info(op).arithmetic && !ir_ops[op].moves && !ir_ops[op].converts;
}
// A reduction's combiner, or for any other op OP_POISON.
static inline ir_op op_combiner(ir_op op) {
  return ir_ops[op].class == CLASS_REDUCE ? ir_ops[op].combiner : OP_POISON;
}
// Whether it is its first operand with some of the elements changed: a scatter or an update.
static inline bool op_is_partial_update(ir_op op) {
  return ir_ops[op].class == CLASS_SERIAL && ir_ops[op].arity == 3;
}
// A running total, or the recurrence.
static inline bool op_is_running(ir_op op) {
  return ir_ops[op].class == CLASS_SERIAL && ir_ops[op].combiner && !op_is_partial_update(op);
}

#endif
