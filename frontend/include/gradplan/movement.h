// Ops that move elements: views, which compile to index arithmetic, and indexing by tensors.
//
// They take any dtype, and keep it. Ownership and recording errors are as in ops.h. An index tensor
// has an integer dtype; if an element of it is negative or past the end, the run fails with
// PLAN_OUT_OF_RANGE and leaves the state as it was, unless plan_index_options say otherwise.
#ifndef GRADPLAN_MOVEMENT_H
#define GRADPLAN_MOVEMENT_H

#include <gradplan/graph.h>

PLAN_BEGIN_DECLS

// ---- Views ----

// The size of one axis. If there is no such axis, the graph fails and this gives 1.
PLAN_API int64_t plan_dim(plan_value x, int64_t axis);

// The same elements in row-major order. One size may be -1, for whatever is left.
PLAN_API plan_value plan_reshape(plan_value x, plan_shape shape);
// Merges the axes from `first` to `last`, both included.
PLAN_API plan_value plan_flatten(plan_value x, int64_t first, int64_t last);
// Drop an axis, which must have size 1, and add one that becomes axis `axis`.
PLAN_API plan_value plan_squeeze(plan_value x, int64_t axis);
PLAN_API plan_value plan_unsqueeze(plan_value x, int64_t axis);
// Axis i of the result is axis order[i] of x.
PLAN_API plan_value plan_permute(plan_value x, plan_shape order);
// Swaps two axes.
PLAN_API plan_value plan_transpose(plan_value x, int64_t a, int64_t b);
// Broadcasts x to `shape`, where -1 keeps a size.
PLAN_API plan_value plan_expand(plan_value x, plan_shape shape);
// Tiles x: the last axes are repeated counts[i] times, as by torch.tile.
PLAN_API plan_value plan_tile(plan_value x, plan_shape counts);

// Python's x[start:stop:step] along `axis`: negative bounds count from the end, and bounds are
// clamped, so INT64_MAX and INT64_MIN stand for the two ends. `step` may be negative, but not 0.
PLAN_API plan_value plan_slice(plan_value x, int64_t axis, int64_t start, int64_t stop,
                               int64_t step);
// Python's x[index] along `axis`, which is dropped.
PLAN_API plan_value plan_select(plan_value x, int64_t axis, int64_t index);
// Reverses the order along `axes`.
PLAN_API plan_value plan_flip(plan_value x, plan_shape axes);
// Moves each element `shift` places along `axis`, wrapping around.
PLAN_API plan_value plan_roll(plan_value x, int64_t axis, int64_t shift);
// Zeros above, or below, a diagonal of the last two axes: 0 is the main one, and 1 the next above.
PLAN_API plan_value plan_tril(plan_value x, int64_t diagonal);
PLAN_API plan_value plan_triu(plan_value x, int64_t diagonal);

// Adds `before` and `after` elements holding `value` along `axis`. A negative amount crops.
PLAN_API plan_value plan_pad(plan_value x, int64_t axis, int64_t before, int64_t after,
                             double value);

typedef enum plan_pad_mode {
  PLAN_PAD_REFLECT = 0,   // c b | a b c | b a; at most the length - 1 on a side
  PLAN_PAD_REPLICATE = 1, // a a | a b c | c c
  PLAN_PAD_CIRCULAR = 2   // b c | a b c | a b; at most the length on a side
} plan_pad_mode;

// Pads with x's own elements. The amounts cannot be negative.
PLAN_API plan_value plan_pad_edges(plan_value x, int64_t axis, int64_t before, int64_t after,
                                   plan_pad_mode mode);

// Join one or more values along an axis of theirs, off which their shapes agree, or along a new
// one.
PLAN_API plan_value plan_concat(const plan_value *parts, size_t count, int64_t axis);
PLAN_API plan_value plan_stack(const plan_value *parts, size_t count, int64_t axis);
// Cuts x along `axis` into `count` parts of the given sizes, or into equal ones if `sizes` is NULL.
// Returns the graph's status; on failure the parts are poisoned.
PLAN_API plan_status plan_split(plan_value x, int64_t axis, const int64_t *sizes, size_t count,
                                plan_value *out_parts);

// ---- Indexing by tensors ----

// For axis 0, out[i][j] = x[index[i][j]][j]. `index` has x's rank, is no larger off `axis`, and
// gives the result its shape.
PLAN_API plan_value plan_gather(plan_value x, int64_t axis, plan_value index);
// x with out[index[i][j]][j] set to, or increased by, source[i][j], for axis 0. `index` is as for
// plan_gather, and `source` is a scalar or at least as large. Of equal indices, scatter keeps the
// last.
PLAN_API plan_value plan_scatter(plan_value x, int64_t axis, plan_value index, plan_value source);
PLAN_API plan_value plan_scatter_add(plan_value x, int64_t axis, plan_value index,
                                     plan_value source);
// Whole slices of x: the axes of `index`, of any rank, take the place of `axis`.
PLAN_API plan_value plan_index_select(plan_value x, int64_t axis, plan_value index);
// [..., classes] of `dtype`: 1 at each index, and 0 elsewhere.
PLAN_API plan_value plan_one_hot(plan_value index, plan_dtype dtype, int64_t classes);

// What an index that is out of range does.
typedef enum plan_bounds PLAN_OPEN_ENUM {
  PLAN_BOUNDS_CHECK = 0, // fails the run
  PLAN_BOUNDS_CLAMP = 1, // moves to the nearest that is in range
  PLAN_BOUNDS_DROP = 2   // reads as `fill`, and writes nothing
} plan_bounds;

// What becomes of an element and those that are put there. Of equal indices the last replaces, and
// equal extremes share the gradient.
typedef enum plan_combiner PLAN_OPEN_ENUM {
  PLAN_COMBINE_REPLACE = 0,
  PLAN_COMBINE_ADD = 1,
  PLAN_COMBINE_MUL = 2,
  PLAN_COMBINE_MAX = 3,
  PLAN_COMBINE_MIN = 4
} plan_combiner;

typedef struct plan_index_options {
  plan_bounds bounds;
  plan_combiner combine; // for plan_index_put
  bool from_end;         // an index from -size to -1 counts from the end
  // This many first axes of x go in step with those of the indices, which may have size 1.
  int64_t batch_axes;
  // Empty, or a size for each indexed axis. An index then starts a run of that size, and is in
  // range if all of the run is. The runs' axes follow those of the indices.
  plan_shape window;
  double fill;
  uint64_t reserved[8];
} plan_index_options;

// All zeros.
PLAN_API plan_index_options plan_index_options_default(void);
// NumPy's x[..., i, j, ...], with one of `indices` for each of `axes`. They broadcast together, and
// their axes take the place of `axes` if those are neighbours in order, and else come first.
// `options` may be NULL.
PLAN_API plan_value plan_index(plan_value x, plan_shape axes, const plan_value *indices,
                               const plan_index_options *options);
// x with `source`, which broadcasts to plan_index's result, put in those places.
PLAN_API plan_value plan_index_put(plan_value x, plan_shape axes, const plan_value *indices,
                                   plan_value source, const plan_index_options *options);

// `size` elements along `axis`, from an integer scalar `start` that is known only at run time.
PLAN_API plan_value plan_slice_at(plan_value x, int64_t axis, plan_value start, int64_t size);
// x with `source`, which has its shape off `axis`, written from `start`. When the result is
// assigned to the variable x, the write is in place.
PLAN_API plan_value plan_update_at(plan_value x, int64_t axis, plan_value start, plan_value source);

PLAN_END_DECLS

#endif
