// Winograd's F(m x m, 3 x 3): an m x m tile of a 3 x 3 convolution from (m + 2)^2 multiplies a
// channel pair instead of 9 m^2 (Lavin and Gray, 2016). For a tile of input d and a filter g:
//
//   y = A' [(G g G') * (B' d B)] A
//
// Summed over the channels, the middle is one matrix product for each of the (m + 2)^2 points. The
// gradient for the input is the same with flipped filters, and the one for the filters is
//
//   dg = G' [(A dy A') * (B' d B)] G
//
// A tile that is not square has other matrices on the right than on the left.
#ifndef CODEGEN_CPU_WINOGRAD_WINOGRAD_H
#define CODEGEN_CPU_WINOGRAD_WINOGRAD_H

#include "codegen/cpu/contraction/contraction.h"

#define WINOGRAD_MAX_SIDE 8
// The share of the direct form's time that it must stay under to be worth its rounding.
#define WINOGRAD_MAX_COST_RATIO 0.8
#define WINOGRAD_MIN_CHANNELS 16
// Cycles to transform one vector of a point.
#define WINOGRAD_TRANSFORM_CYCLES 1.6
// A task transforms the filters of this many input channels, for one panel.
#define WINOGRAD_PACKED_INS 16

// ---- matrices.c ----

typedef struct winograd_matrices {
  int tile, side;                                      // m, and m + taps - 1
  double input[WINOGRAD_MAX_SIDE][WINOGRAD_MAX_SIDE];  // B', side x side
  double filter[WINOGRAD_MAX_SIDE][WINOGRAD_MAX_SIDE]; // G, side x taps
  double output[WINOGRAD_MAX_SIDE][WINOGRAD_MAX_SIDE]; // A', tile x side
  double scale; // G is this many times too large, so that it holds only short binary fractions
} winograd_matrices;

// A tile of 2 for 3 taps, or one of 4 for 3 to 5.
winograd_matrices winograd_matrices_for(int tile, int taps);
// A tile of 2 or 4 for 3 taps, which is exact on small whole numbers.
winograd_matrices winograd_exact_matrices(int tile);
// The sum of row[i] * operands[i], which are `from_points`, or else are on their way to those.
kir_value *winograd_combine(kir_function *k, const double *row, kir_value *const *operands,
                            int count, bool from_points);

// ---- plan.c ----

// The axes of a convolution in this form. The last three come in pairs: a row, and a column
// after it. Every extent is a whole number of blocks, and what overhangs is zeros.
enum {
  WINOGRAD_BATCH,
  WINOGRAD_TILE_ROW,
  WINOGRAD_TILE_COLUMN,
  WINOGRAD_INS,
  WINOGRAD_OUTS,
  WINOGRAD_POINT, // of d, and of every transformed array
  WINOGRAD_POINT_COLUMN,
  WINOGRAD_PIXEL, // of y
  WINOGRAD_PIXEL_COLUMN,
  WINOGRAD_TAP, // of g
  WINOGRAD_TAP_COLUMN,
  WINOGRAD_AXES
};

// Replaces a planned contraction by its Winograd form, if it has one that is faster.
bool winograd_plan(generator *g, contraction *c);
// The product in the middle, for one block. Once planned, its tile is a panel of filters wide.
contraction winograd_product(const contraction *c, const ir_target *target);

static inline bool winograd_sums_tiles(const contraction *c) {
  return c->sides[OUT].node->op == OP_CONV_WEIGHT;
}

static inline int64_t winograd_points(const contraction *c) {
  return c->axes[WINOGRAD_POINT].extent * c->axes[WINOGRAD_POINT_COLUMN].extent;
}

// ---- winograd.c: in place of contraction_pack, and of the tiles' loop over the sum ----

void winograd_pack(generator *g, contraction *c);
void winograd_emit_sum(const con_task *task, const nest_spec *epilogue, con_block *block);

// ---- line.c: the same three, for a convolution along one axis ----

static inline bool winograd_is_line(const contraction *c) {
  return c->sides[OUT].node->attrs->window.rank == 1;
}

bool winograd_plan_line(generator *g, contraction *c);
void winograd_pack_line(generator *g, contraction *c);
void winograd_emit_line(generator *g, kir_function *k, const contraction *c, con_block *block);

#endif
