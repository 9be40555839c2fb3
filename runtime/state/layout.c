#include "runtime/state/layout.h"

#include <string.h>

// How much of a mapped file is resident at once while it is copied.
#define PIECE_BYTES ((size_t)4 << 20)
// Rows are copied this many at a time, a few columns of each, so that a transposition reads whole
// cache lines.
#define TILE 16

static void copy_in_order(const mem_blob *from, size_t bytes, unsigned char *out) {
  for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
    size_t size = bytes - done < PIECE_BYTES ? bytes - done : PIECE_BYTES;
    memcpy(out + done, from->bytes + done, size);
    mem_blob_evict(from);
  }
}

static int64_t offset_along(const image_layout *layout, int axis, int64_t at) {
  if (!layout->panel_width || axis != layout->panel_axis) return at * layout->strides[axis];
  return at / layout->panel_width * layout->panel_stride +
         at % layout->panel_width * layout->strides[axis];
}

static int64_t offset_of_row(const image_layout *layout, int64_t row) {
  int64_t offset = 0;
  for (int axis = layout->rank - 2; axis >= 0; row /= layout->dims[axis--])
    offset += offset_along(layout, axis, row % layout->dims[axis]);
  return offset;
}

// Inlined for each size, so that an element is one move.
static inline __attribute__((always_inline)) void copy_rows(const unsigned char *from,
                                                            const image_layout *layout,
                                                            int64_t count, int64_t size,
                                                            unsigned char *out) {
  int64_t length = layout->dims[layout->rank - 1], rows = count / length;
  for (int64_t top = 0; top < rows; top += TILE) {
    int64_t height = min_i64(TILE, rows - top), starts[TILE], steps[TILE];
    for (int64_t r = 0; r < height; r++) starts[r] = offset_of_row(layout, top + r);
    for (int64_t left = 0; left < length; left += TILE) {
      int64_t width = min_i64(TILE, length - left);
      for (int64_t c = 0; c < width; c++)
        steps[c] = offset_along(layout, layout->rank - 1, left + c);
      for (int64_t r = 0; r < height; r++)
        for (int64_t c = 0; c < width; c++)
          memcpy(out + ((top + r) * length + left + c) * size, from + (starts[r] + steps[c]) * size,
                 (size_t)size);
    }
  }
}

// The blocks of a quantized matrix: bytes, as [rows, blocks, length].
static void copy_pieces(const unsigned char *from, const image_layout *layout, unsigned char *out) {
  int64_t width = layout->panel_width;
  int length = (int)layout->dims[2];
  for (int64_t block = 0; block < layout->dims[0] * layout->dims[1]; block++, out += length) {
    const unsigned char *start = from + offset_of_row(layout, block);
    int64_t lane = block / layout->dims[1] % width;
    for (int at = 0; at < length;) {
      int size = image_piece_at(layout->first_piece, length, at).size;
      memcpy(out + at, start + at * width + lane * size, (size_t)size);
      at += size;
    }
  }
}

void layout_copy_out(const mem_blob *from, const image_layout *layout, const ir_type *type,
                     void *out_data) {
  int64_t count = shape_count(&type->shape);
  if (layout->rank == 0 || count == 0) {
    copy_in_order(from, (size_t)ir_type_bytes(type), out_data);
    return;
  }
  switch (plan_dtype_size(type->dtype)) {
  case 1:
    if (layout->first_piece)
      copy_pieces(from->bytes, layout, out_data);
    else
      copy_rows(from->bytes, layout, count, 1, out_data);
    break;
  case 2: copy_rows(from->bytes, layout, count, 2, out_data); break;
  case 4: copy_rows(from->bytes, layout, count, 4, out_data); break;
  default: copy_rows(from->bytes, layout, count, 8, out_data); break;
  }
  mem_blob_evict(from);
}
