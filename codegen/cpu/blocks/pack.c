// Rearranges the rows of a quantized matrix into panels. A task copies some blocks of a panel's
// rows into scratch, and deals them out from there, two bytes at a time.
#include "codegen/cpu/blocks/blocks.h"

// A task takes about this much of each row.
#define TASK_ROW_BYTES 1024

enum { PANEL, BLOCK };

typedef struct packing {
  generator *generator;
  const kir_memory *rows; // [lanes, row_bytes]
  int64_t row_bytes;
  kir_index row, byte; // of the matrix, where `rows` starts
} packing;

// The last panel is filled up with copies of the last row.
static void describe_copy(recipe *b, const kir_index *at, void *context) {
  const packing *p = context;
  kir_function *k = b->k;
  const ir_node *matrix = p->generator->step->anchor->inputs[0];
  evaluation e = launch_evaluation(p->generator, b);
  kir_index from[] = {
      kir_min(k, kir_add_scaled(k, p->row, at[0], 1), kir_fixed(ir_dim(matrix, 0) - 1)),
      kir_add_scaled(k, p->byte, at[1], 1)};
  recipe_store(b, 0, p->rows, kir_add_scaled(k, at[1], at[0], p->row_bytes),
               evaluate(&e, matrix, from, NULL));
}

// `count` pieces of `halves` u16s each. Both places are in u16s.
static void deal_pieces(kir_function *k, const packing *p, const kir_memory *panels, kir_index from,
                        kir_index to, int count, int halves) {
  const kir_memory *rows = blocks_view(k, p->rows, PLAN_U16);
  int64_t lanes = p->generator->step->anchor->attrs->groups;
  kir_index piece = kir_loop(k, kir_fixed(count));
  from = kir_add_scaled(k, from, piece, halves);
  to = kir_add_scaled(k, to, piece, halves * lanes);
  if (halves > 1) {
    from = kir_add_scaled(k, from, kir_lanes(k, halves), 1);
    to = kir_add_scaled(k, to, kir_lanes(k, halves), 1);
  }
  for (int64_t lane = 0; lane < lanes; lane++)
    kir_store(k, panels, kir_plus(to, lane * halves),
              kir_load(k, rows, kir_plus(from, lane * p->row_bytes / 2), NULL));
  kir_end(k);
}

// If the matrix is a whole variable, the state can keep that in its panels alone.
static const image_layout *layout_of_variable(generator *g, const block_format *f) {
  const ir_node *panels = g->step->anchor, *matrix = panels->inputs[0], *source = matrix;
  while (source->op == OP_RESHAPE && !sched_value_of(g->block, source)->root)
    source = source->inputs[0];
  if (source->op != OP_VARIABLE || !g->step->prepare) return NULL;
  image_layout layout = {3,
                         .first_piece = (int16_t)block_first_piece(f),
                         .dims = {ir_dim(matrix, 0), ir_dim(matrix, 1) / f->bytes, f->bytes},
                         .strides = {0, panels->attrs->groups * f->bytes},
                         .panel_width = panels->attrs->groups,
                         .panel_stride = ir_dim(panels, 1)};
  return arena_copy(g->schedule->arena, &layout, sizeof layout);
}

void generate_block_panels(generator *g) {
  const ir_node *anchor = g->step->anchor;
  block_format f = block_format_of(anchor->attrs);
  int64_t lanes = anchor->attrs->groups, blocks = ir_dim(anchor->inputs[0], 1) / f.bytes;
  tiling t = {.count = 0};
  tiling_add(&t, PANEL, ir_dim(anchor, 0), 1);
  tiling_add(&t, BLOCK, blocks,
             tiling_even_block(blocks, ceil_div(blocks * f.bytes, TASK_ROW_BYTES), 1));
  kir_index task;
  kir_function *k =
      launch_begin(g, tiling_blocks(&t), launch_tasks_for(g, (double)ir_count(anchor)) > 1, &task);
  span spans[TILING_MAX_AXES], *some = &spans[BLOCK];
  tiling_locate(k, &t, task, spans, NULL);

  packing p = {g, .row_bytes = contraction_spread_stride(PLAN_U8, some->most * f.bytes),
               .row = kir_add_scaled(k, kir_fixed(0), spans[PANEL].origin, lanes),
               .byte = kir_add_scaled(k, kir_fixed(0), some->origin, f.bytes)};
  p.rows = kir_scratch(k, PLAN_U8, lanes * p.row_bytes);
  span bytes = span_of(some->most * f.bytes);
  bytes.count = kir_add_scaled(k, kir_fixed(0), some->count, f.bytes);
  span_allow(&bytes, some->least * f.bytes);
  nest_emit(k, &(nest_spec){2,
                            {span_of(lanes), bytes},
                            .serial = axes_one(0),
                            .describe = describe_copy,
                            .context = &p});

  const kir_memory *panels = blocks_view(
      k, kir_buffer(k, sched_value_of(g->block, anchor)->buffer, PLAN_U8, true), PLAN_U16);
  kir_index block = kir_loop(k, some->count);
  kir_index number =
      kir_add_scaled(k, kir_add_scaled(k, some->origin, block, 1), spans[PANEL].origin, blocks);
  for (int byte = 0; byte < f.bytes;) {
    int size = block_piece(&f, byte).size, count = size == 4 ? (f.bytes - byte) / 4 : 1;
    deal_pieces(k, &p, panels, kir_add_scaled(k, kir_fixed(byte / 2), block, f.bytes / 2),
                kir_add_scaled(k, kir_fixed(lanes * byte / 2), number, lanes * f.bytes / 2), count,
                size / 2);
    byte += count * size;
  }
  kir_end(k);
  launch_end(g, k, false);
  VEC_LAST(g->step->launches).layout = layout_of_variable(g, &f);
}
