// The plan image: everything that the executor needs but code and data, in one block of memory
// without pointers. Its parts refer to each other by index, and to names by offset.
#ifndef IR_IMAGE_H
#define IR_IMAGE_H

#include "ir/base/digest.h"
#include "ir/type.h"

#define IMAGE_VERSION 1

// The kernel ABI. A kernel runs tasks `begin` to `end - 1` of a launch, which are independent of
// each other. `args` are the launch's buffers, and `scratch` is the calling thread's own memory.
typedef void image_kernel(void *const *args, void *scratch, int64_t begin, int64_t end);

// Where a buffer's memory comes from.
typedef enum image_space {
  SPACE_ARENA,    // the runner's, at `offset`
  SPACE_PREPARED, // what a preparation makes, at `offset` among all that the plan's make
  SPACE_CONSTANT, // blob number `offset` of the plan
  SPACE_STATUS,   // int64 words: 1 + the number of a check that failed, then each one's bad value
  SPACE_FEED,
  SPACE_FETCH,
  SPACE_VARIABLE,
  SPACE_PORT // an arg or output of a body, which its control step points at memory of its own
} image_space;

typedef struct image_buffer {
  image_space space;
  int64_t offset, bytes;
} image_buffer;

// An input, an output or a variable.
typedef struct image_tensor {
  int32_t name;
  int32_t buffer; // -1 for an input of the graph that the entry doesn't use
  ir_type type;
  bool assigned, prepared; // a variable that a run writes; one that the prepare steps read
  int32_t init, blob;
  double init_range[2];
} image_tensor;

// `batch` matrix products for cuBLAS, in row-major terms: result[m, n] = left[m, k] right[k, n]. A
// transposed operand is stored as [k, m] or [n, k]. Every size but a batch stride fits an int32.
typedef struct image_product {
  plan_dtype dtype; // of the operands: f32, f64, f16 or bf16. The last two are summed in f32
  bool transpose_left, transpose_right;
  bool tf32;      // f32 operands may be rounded to TF32
  bool is_narrow; // the result is rounded to the operands' f16 or bf16
  bool has_bias;  // a fourth buffer, of the result's dtype, is added to each row before that
  int64_t m, n, k, batch;
  // For the left, the right and the result, in elements: from one stored row to the next, and from
  // one matrix to the next. An operand that the whole batch shares has a batch stride of 0.
  int64_t leading[3], batch_stride[3];
} image_product;

typedef enum image_step_kind {
  RUN_KERNEL,  // function number `code`, over `count` tasks
  RUN_HOST,    // host call number `code`, which reads the first `count` buffers
  RUN_COPY,    // from the first buffer to the second
  RUN_PRODUCT, // product number `code`, on the buffers left, right, result and any bias
  // Control steps list their operands, their results, and then a spare for each carried value.
  RUN_SCAN, // `count` turns
  RUN_WHILE,
  RUN_COND
} image_step_kind;

typedef struct image_range {
  int32_t first, count;
} image_range;

typedef struct image_step {
  image_step_kind kind;
  int32_t code;
  int64_t count;
  image_range buffers; // in `lists`
  int32_t report;      // the profile's line that its time goes to, or -1
  bool checks;
  union {
    bool reverse; // of a scan
    // A kernel of the entry's that a run skips, but goes back to if a later step fails. It puts
    // back what the step after it overwrote in a variable.
    bool undoes;
  };
  int32_t carried, scanned, body[2];
  int32_t threads, shared_bytes; // of a CUDA kernel's block. Its tasks are the blocks
} image_step;

// The entry itself, which is block 0, or a body. Prepare steps read only what stays the same from
// run to run, or from turn to turn.
typedef struct image_block {
  image_range prepare, steps;
  image_range args, outputs; // ports, in `lists`
} image_block;

// Where the elements of a tensor lie. Seen as an array of `dims`, the one at position p is at the
// sum of p[i] * strides[i], if `panel_width` is 0. Otherwise `panel_axis` is cut into panels of
// that width, which start `panel_stride` apart. If `first_piece` is set, a panel's rows take turns
// along the last axis: with that many elements, and then with four at a time.
typedef struct image_layout {
  int16_t rank, first_piece;
  int32_t panel_axis;
  int64_t dims[PLAN_MAX_RANK], strides[PLAN_MAX_RANK];
  int64_t panel_width, panel_stride;
} image_layout;

typedef struct image_piece {
  int start, size;
} image_piece;

// The piece that has element `at` of a last axis.
static inline image_piece image_piece_at(int first_piece, int length, int at) {
  int start = at < first_piece ? 0 : at - (at - first_piece) % 4;
  return (image_piece){start, start ? (int)min_i64(4, length - start) : first_piece};
}

// Those of the entry's prepare steps that belong together, such as the one that packs a weight.
// Preparations with equal keys make the same bytes from the same state and large constants, in
// whichever plan. Hashing those would slow lowering, so a plan tells them apart by their blobs.
#define IMAGE_LARGE_CONSTANT_BYTES (16 << 10)

typedef struct image_preparation {
  digest key;
  image_range steps;
  image_range variables, buffers; // in `lists`: those that it reads, by number, and what it makes
  int64_t offset, bytes;          // of those buffers together
  image_layout layout;            // if its first step only rearranges a variable; or of rank 0
} image_preparation;

typedef struct image_check {
  int32_t name;
  int64_t count;
} image_check;

typedef struct image_report {
  int32_t name;
  int64_t flops, bytes;
} image_report;

typedef struct image_section {
  int64_t offset, count;
} image_section;

typedef struct image {
  int32_t version;
  int32_t widest_step; // the most buffers in a step
  int64_t size;
  int64_t arena_bytes, prepared_bytes, scratch_bytes;
  image_section buffers, inputs, unused_inputs, outputs, variables;
  image_section blocks, steps, lists, products, checks, reports, strings;
  image_section preparations; // this and any later one are read through IMAGE_ADDED
} image;

// A section that older images lack, or an empty one. An image's header ends where its buffers
// start.
#define IMAGE_ADDED(whole, section)                                                                \
  ((whole)->buffers.offset > (int64_t)offsetof(image, section) ? (whole)->section                  \
                                                               : (image_section){0})

static inline const void *image_items(const image *whole, image_section section) {
  return (const char *)whole + section.offset;
}

#endif
