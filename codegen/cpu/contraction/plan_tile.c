// Chooses a contraction's register tile, by the cycles that each shape would take.
#include "codegen/cpu/contraction/planning.h"

#include <math.h>

#define MAX_TILE_VECTORS 8
// A tile with only just enough sums to hide the latency takes this much longer than that says.
#define LATENCY_SLACK 1.1
// A little for each instruction, so that of two tiles at the peak the one with slack wins.
#define INSTRUCTION_CYCLES 0.02
// Widening a vector of half floats takes the place of a multiply-add.
#define WIDENING_CYCLES (1 / FMAS_A_CYCLE)
// Rows that are left over take a second tile to compile. This breaks ties against that.
#define SECOND_TILE_COST 1.002
// Without a dot product, a word of bytes takes as long as this many multiply-adds: with its terms
// sorted, and split into 16-bit halves.
#define SORTED_WORD_FMAS 2.0
#define SPLIT_WORD_FMAS 3.0

// One tile's whole sum, with the stores at its end.
static double tile_cycles(const contraction *c, int64_t rows, int64_t vectors) {
  if (rows == 0) return 0;
  double fmas = (double)(rows * vectors);
  double loads = (double)vectors + (con_moves(&c->axes[c->vector], LEFT) ? fmas : (double)rows);
  double step = fmax(fmax(fmas / FMAS_A_CYCLE, loads / LOADS_A_CYCLE), LATENCY_SLACK * FMA_LATENCY);
  if (contraction_panel_dtype(c, RIGHT) != c->dtype) step += WIDENING_CYCLES * (double)vectors;
  return (step + INSTRUCTION_CYCLES * (fmas + loads + 2)) * volume(c, is_summed, false) + fmas +
         FMA_LATENCY;
}

typedef struct tile {
  int axes[2];
  int64_t sizes[2], vectors;
  double cycles;
} tile;

static void consider(const contraction *c, tile t, tile *best) {
  int64_t outer = t.axes[0] < 0 ? 1 : c->axes[t.axes[0]].extent,
          inner = t.axes[1] < 0 ? 1 : c->axes[t.axes[1]].extent;
  int64_t columns = c->axes[c->vector].extent;
  if (t.sizes[0] > 1 && t.axes[0] >= 0 && c->axes[t.axes[0]].varies) return;
  if (outer % t.sizes[0] || t.sizes[1] > inner) return;
  if (c->sides[RIGHT].is_weight && t.vectors > ceil_div(columns, c->lanes)) return;
  // If `left` is loaded as vectors too, a tile wider than a cache line has no reuse to gain.
  if (con_moves(&c->axes[c->vector], LEFT) &&
      t.vectors * c->lanes * element_bytes(c) > MEM_ALIGNMENT)
    return;
  int64_t whole = inner / t.sizes[1];
  double line = (double)whole * tile_cycles(c, t.sizes[0] * t.sizes[1], t.vectors) +
                tile_cycles(c, t.sizes[0] * (inner % t.sizes[1]), t.vectors);
  t.cycles = line * (double)ceil_div(columns, t.vectors * c->lanes) * volume(c, is_kept, false) /
             (double)(inner * columns * t.sizes[0]);
  if (inner % t.sizes[1]) t.cycles *= SECOND_TILE_COST;
  if (best->vectors == 0 || t.cycles < best->cycles) *best = t;
}

void contraction_choose_tile(contraction *c, const ir_target *target) {
  int rows[2] = {-1, -1}; // the innermost two
  for (int i = 0; i < c->count; i++) {
    if (!is_row(c, i) || c->axes[i].extent == 1) continue;
    rows[0] = rows[1];
    rows[1] = i;
  }
  c->lanes = (int)(target->vector_bytes / element_bytes(c));
  con_axis *vector = &c->axes[c->vector];
  tile best = {.vectors = 0};
  // Without a dot product, a word of bytes becomes two of 16-bit halves.
  bool splits_bytes = !dtype_is_float(c->dtype) && target->byte_dot <= BYTE_DOT_PAIRS;
  for (int64_t vectors = 1; vectors <= MAX_TILE_VECTORS; vectors++) {
    if (vector->tile > 1 && vector->tile != vectors * c->lanes) continue;
    int64_t others = splits_bytes ? 2 * vectors + 3 : vectors + 1; // registers that hold no sum
    int64_t most_rows =
        max_i64(min_i64(target->registers - others, target->registers * 3 / 4) / vectors, 1);
    for (int swap = 0; swap <= (rows[0] >= 0); swap++)
      for (int64_t outer = 1; outer <= most_rows; outer++)
        for (int64_t inner = most_rows / outer; inner >= 1; inner--)
          consider(c, (tile){{rows[swap], rows[!swap]}, {outer, inner}, vectors}, &best);
  }
  for (int i = 0; i < 2; i++) {
    c->rows[i] = best.axes[i];
    if (c->rows[i] >= 0) c->axes[c->rows[i]].tile = best.sizes[i];
  }
  vector->tile = best.vectors * c->lanes;
  vector->block = round_up(vector->extent, vector->tile);
  c->cycles = best.cycles * (c->sorts_terms ? SORTED_WORD_FMAS
                             : splits_bytes ? SPLIT_WORD_FMAS
                                            : 1);
}
