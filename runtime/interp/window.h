// Sliding windows, a row at a time. A window op relates a plane of elements to a plane of
// positions. It computes one piece of a row of its result, and asks, for each tap, which positions
// of that piece read which elements. Padding is whatever no tap reaches.
#ifndef RUNTIME_INTERP_WINDOW_H
#define RUNTIME_INTERP_WINDOW_H

#include "runtime/interp/loops.h"

// A window and what it slides over, with leading axes of size 1 to make three.
typedef struct geometry {
  ir_window window;
  int64_t lengths[IR_MAX_WINDOW], positions[IR_MAX_WINDOW];
  int64_t element_count, position_count, tap_count; // of one plane
} geometry;

geometry geometry_of(const ir_window *window, const ir_node *elements);

// Up to TILE neighbours in one row of a plane, from `index`, which is `offset` in row-major order.
// Start from a zeroed piece: `for (piece p = {0}; piece_next(sizes, &p);)`.
typedef struct piece {
  int64_t index[IR_MAX_WINDOW], offset, count;
} piece;

bool piece_next(const int64_t sizes[IR_MAX_WINDOW], piece *p);

// Under one tap, position `position + i` reads element `element + i * stride`, for i < count.
typedef struct overlap {
  int64_t position, element, stride, count;
} overlap;

// What a tap makes of a piece of the positions, and of a piece of the elements.
overlap overlap_of_positions(const geometry *g, const piece *p, int64_t tap);
overlap overlap_of_elements(const geometry *g, const piece *p, int64_t tap);

#endif
