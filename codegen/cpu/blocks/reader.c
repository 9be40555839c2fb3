// Reads the numbers of a block format out of a panel, with shifts and masks that follow from its
// description. Each lane is a row of the matrix.
#include "codegen/common/elementwise.h"
#include "codegen/cpu/blocks/blocks.h"

#include <stdlib.h>

#define EACH_BYTE 0x01010101U
// Times this, bit i of a nibble is also at the bottom of byte i.
#define SPREAD_BITS 0x00204081U

const kir_memory *blocks_view(kir_function *k, const kir_memory *memory, plan_dtype dtype) {
  kir_memory *view = arena_copy(k->arena, memory, sizeof *memory);
  view->dtype = dtype;
  return view;
}

const kir_memory *blocks_operand(generator *g, kir_function *k, int operand, plan_dtype dtype) {
  const ir_node *x = g->step->anchor->inputs[operand];
  return blocks_view(k, kir_buffer(k, sched_value_of(g->block, x)->buffer, ir_dtype(x), false),
                     dtype);
}

block_matrix block_matrix_of(generator *g, kir_function *k) {
  const ir_node *anchor = g->step->anchor, *panels = anchor->inputs[BLOCK_PANELS];
  block_format format = block_format_of(anchor->attrs);
  int lanes = (int)anchor->attrs->groups;
  return (block_matrix){k,
                        format,
                        lanes,
                        ir_dim(panels, 0),
                        ir_dim(panels, 1) / lanes / format.bytes,
                        blocks_operand(g, k, BLOCK_PANELS, PLAN_I32),
                        blocks_operand(g, k, BLOCK_PANELS, PLAN_I16)};
}

kir_index block_start(const block_matrix *m, kir_index panel, kir_index block) {
  kir_function *k = m->k;
  kir_index number = kir_add_scaled(k, kir_min(k, block, kir_fixed(m->blocks - 1)),
                                    kir_min(k, panel, kir_fixed(m->panels - 1)), m->blocks);
  return kir_add_scaled(k, kir_fixed(0), number, block_words(m));
}

// ---- Bits ----

static kir_value *with(const block_matrix *m, ir_op op, kir_value *x, uint32_t number) {
  return kir_binary(m->k, op, x, kir_int(m->k, PLAN_I32, (int32_t)number));
}

// To the left if `by` is positive.
static kir_value *shift(const block_matrix *m, kir_value *x, int by) {
  return by ? with(m, by > 0 ? OP_SHL : OP_SHR, x, (uint32_t)abs(by)) : x;
}

// The piece that has a byte: an i32, or an i16.
static kir_value *read_piece(const block_matrix *m, kir_index start, int byte) {
  image_piece piece = block_piece(&m->format, byte);
  kir_index first =
      kir_add_scaled(m->k, kir_fixed(piece.start * m->lanes / piece.size), start, 4 / piece.size);
  return kir_load(m->k, piece.size == 4 ? m->words : m->halves, blocks_vector(m, first, 0), NULL);
}

static int bit_in_piece(const block_matrix *m, struct block_run run) {
  return 8 * (run.byte - block_piece(&m->format, run.byte).start) + run.shift;
}

// A run, moved to bit `place`. It is taken from every byte that `bytes` has a 1 in.
static kir_value *read_run(const block_matrix *m, kir_index start, struct block_run run, int place,
                           uint32_t bytes) {
  kir_value *moved = shift(m, read_piece(m, start, run.byte), place - bit_in_piece(m, run));
  uint32_t mask = ((1U << run.width) - 1) * bytes << place;
  return mask == UINT32_MAX ? moved : with(m, OP_AND, moved, mask);
}

// ---- Codes ----

// The runs of four codes are a byte apart, or they are neighbouring bits.
static kir_value *read_runs(const block_matrix *m, kir_index start, struct block_run run,
                            struct block_run next, int place) {
  if (next.byte > run.byte) return read_run(m, start, run, place, EACH_BYTE);
  kir_value *bits = read_run(m, start, (struct block_run){run.byte, run.shift, 4}, 0, 1);
  return with(m, OP_AND, with(m, OP_MUL, bits, SPREAD_BITS << place), EACH_BYTE << place);
}

// The entry of each byte of `index` among the `count` that start at `table`, chosen bit by bit.
static kir_value *look_up(const block_matrix *m, const int8_t *table, int count, kir_value *index) {
  kir_function *k = m->k;
  if (count == 1) return kir_int(k, PLAN_I32, (int32_t)((uint8_t)*table * EACH_BYTE));
  kir_value *low = look_up(m, table, count / 2, index),
            *high = look_up(m, table + count / 2, count / 2, index);
  kir_value *bit = with(m, OP_AND, shift(m, index, -__builtin_ctz((unsigned)count / 2)), EACH_BYTE);
  kir_value *is_high = kir_binary(k, OP_SUB, shift(m, bit, 8), bit);
  return kir_binary(k, OP_XOR, low,
                    kir_binary(k, OP_AND, kir_binary(k, OP_XOR, low, high), is_high));
}

kir_value *block_read_quad(const block_matrix *m, kir_index start, int quad) {
  const block_format *f = &m->format;
  block_bits first = f->code.place(4 * quad), next = f->code.place(4 * quad + 1);
  kir_value *codes = read_runs(m, start, first.low, next.low, 0);
  if (first.high.width)
    codes =
        kir_binary(m->k, OP_OR, codes, read_runs(m, start, first.high, next.high, first.low.width));
  if (f->code.table) codes = look_up(m, f->code.table, 1 << block_bits_width(first), codes);
  bool flips = block_has_signed_codes(f) && block_dot_zero(f, m->k->target);
  return flips ? with(m, OP_XOR, codes, 0x80 * EACH_BYTE) : codes;
}

// ---- Scales and offsets ----

static kir_value *read_real(const block_matrix *m, kir_index start, int byte) {
  kir_function *k = m->k;
  kir_value *bits = read_piece(m, start, byte);
  if (m->format.real == PLAN_F32) return kir_bitcast(k, bits, PLAN_F32);
  if (bits->dtype == PLAN_I32)
    bits = kir_convert(k, shift(m, bits, -bit_in_piece(m, (struct block_run){byte})), PLAN_I16);
  return elementwise_emit(k, OP_CAST, PLAN_F32,
                          (kir_value *[]){kir_bitcast(k, bits, PLAN_F16), NULL, NULL});
}

static kir_value *times_field(const block_matrix *m, kir_index start, kir_value *x,
                              const block_field *field, int value) {
  if (!field->place) return x;
  kir_function *k = m->k;
  block_bits bits = field->place(value / m->format.part);
  kir_value *number = read_run(m, start, bits.low, 0, 1);
  if (bits.high.width)
    number = kir_binary(k, OP_OR, number, read_run(m, start, bits.high, bits.low.width, 1));
  if (field->zero) number = with(m, OP_SUB, number, (uint32_t)field->zero);
  if (field->is_signed) number = kir_convert(k, number, PLAN_I8);
  return kir_binary(k, OP_MUL, x, kir_convert(k, number, PLAN_F32));
}

kir_value *block_read_scale(const block_matrix *m, kir_index start, int value) {
  return times_field(m, start, read_real(m, start, m->format.scale_at), &m->format.factor, value);
}

kir_value *block_read_offset(const block_matrix *m, kir_index start, int value) {
  const block_format *f = &m->format;
  if (!f->offset_at) return NULL;
  kir_value *offset = read_real(m, start, f->offset_at);
  if (f->subtracts_offset) offset = kir_unary(m->k, OP_NEG, offset);
  return times_field(m, start, offset, &f->weight, value);
}
