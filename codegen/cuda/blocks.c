// A few rows of x times a quantized weight, as in decoding, straight from its blocks. A warp has a
// few of the weight's rows, and goes along them with a *quad* of four values for each thread:
//
//   before the loop:  where in a block this thread's quad has its codes, factor and weight
//   for each of its quads:  for each row of the weight:  decode four values;  sums += those * x
//   add the warp's sums, and do the epilogue in its first threads
#include "codegen/cuda/gemm.h"
#include "ir/blocks/panels.h"

#define QUAD 4
#define MAX_PHASES (BLOCK_MAX_VALUES / (QUAD * KIR_WARP))
// More rows of the weight share each load of x, but leave fewer warps to hide the loads.
#define MAX_WARP_ROWS 4
#define MAX_SUMS 16
#define WANTED_WARPS_A_CORE 16
#define UNROLLED_QUADS 4
#define EACH_BYTE 0x01010101

// A run of bits whose place differs from thread to thread. Its width is the mask's.
typedef struct own_run {
  kir_index piece; // in the block, counted in `unit`
  plan_dtype unit;
  kir_value *shift, *mask, *place;
  bool is_absent;
} own_run;

typedef struct own_field {
  own_run runs[2]; // the low and the high
} own_field;

typedef struct own_quad {
  own_field code, factor, weight;
} own_quad;

typedef struct decoder {
  kir_function *k;
  block_format format;
  const kir_memory *bytes;
  kir_index lane;
} decoder;

static kir_value *with(const decoder *d, ir_op op, kir_value *x, int64_t number) {
  return kir_binary(d->k, op, x, kir_int(d->k, x->dtype, number));
}

// ---- Places ----

// This thread's one of the numbers, put together from a word for each of their bits.
static kir_value *own_number(const decoder *d, const int numbers[KIR_WARP]) {
  kir_function *k = d->k;
  kir_value *lane = kir_index_value(k, d->lane, PLAN_I32), *x = kir_int(k, PLAN_I32, *numbers);
  for (int bit = 0; bit < 31; bit++) {
    uint32_t differs = 0;
    for (int i = 0; i < KIR_WARP; i++)
      differs |= (uint32_t)((numbers[i] ^ *numbers) >> bit & 1) << i;
    if (!differs) continue;
    kir_value *own = kir_binary(k, OP_SHR, kir_int(k, PLAN_I32, (int32_t)differs), lane);
    x = kir_binary(k, OP_XOR, x, with(d, OP_SHL, with(d, OP_AND, own, 1), bit));
  }
  return x;
}

// Whether the runs of a quad's codes are a byte apart. If not, they are neighbouring bits.
static bool is_spread(const block_field *code, bool high) {
  block_bits first = code->place(0), next = code->place(1);
  return high ? next.high.byte > first.high.byte : next.low.byte > first.low.byte;
}

static own_run find_run(const decoder *d, const block_field *field, int phase, bool high) {
  const block_format *f = &d->format;
  bool is_code = field == &f->code, spread = is_code && is_spread(field, high);
  int size = !spread ? 1 : f->bytes % 4 ? 2 : 4, widest = 0;
  int pieces[KIR_WARP], shifts[KIR_WARP], masks[KIR_WARP], places[KIR_WARP];
  for (int i = 0; i < KIR_WARP; i++) {
    int value = QUAD * (phase * KIR_WARP + i) % f->values;
    block_bits bits = field->place(is_code ? value : value / f->part);
    struct block_run run = high ? bits.high : bits.low;
    pieces[i] = run.byte / size;
    shifts[i] = run.shift;
    masks[i] = (1 << run.width) - 1;
    places[i] = high ? bits.low.width : 0;
    widest |= run.width;
  }
  if (!widest) return (own_run){.is_absent = true};
  kir_value *mask = own_number(d, masks);
  return (own_run){cuda_bounded(d->k, own_number(d, pieces), f->bytes / size - 1),
                   size == 1   ? PLAN_U8
                   : size == 2 ? PLAN_U16
                               : PLAN_I32,
                   own_number(d, shifts), is_code ? with(d, OP_MUL, mask, EACH_BYTE) : mask,
                   own_number(d, places)};
}

static own_field find_field(const decoder *d, const block_field *field, int phase) {
  if (!field->place) return (own_field){0};
  return (own_field){{find_run(d, field, phase, false), find_run(d, field, phase, true)}};
}

// ---- Decoding ----

static kir_value *load(const decoder *d, kir_index block, plan_dtype unit, kir_index piece) {
  kir_memory *view = arena_copy(d->k->arena, d->bytes, sizeof *view);
  view->dtype = unit;
  int64_t in_block = d->format.bytes / (int64_t)plan_dtype_size(unit);
  return kir_load(d->k, view, kir_add_scaled(d->k, piece, block, in_block), NULL);
}

// For codes, one in each byte of the word.
static kir_value *read_field(const decoder *d, kir_index block, const own_field *field,
                             bool is_code) {
  kir_function *k = d->k;
  kir_value *number = NULL;
  for (const own_run *run = field->runs; run < field->runs + 2 && !run->is_absent; run++) {
    kir_value *x = kir_convert(k, load(d, block, run->unit, run->piece), PLAN_I32);
    if (run->unit == PLAN_U16) {
      kir_value *next = load(d, block, run->unit, kir_plus(run->piece, 1));
      x = kir_binary(k, OP_OR, x, with(d, OP_SHL, kir_convert(k, next, PLAN_I32), 16));
    }
    x = kir_binary(k, OP_SHR, x, run->shift);
    if (is_code && run->unit == PLAN_U8) // bit i of a nibble goes to the bottom of byte i
      x = with(d, OP_MUL, with(d, OP_AND, x, 15), 0x00204081);
    x = kir_binary(k, OP_SHL, kir_binary(k, OP_AND, x, run->mask), run->place);
    number = number ? kir_binary(k, OP_OR, number, x) : x;
  }
  return number;
}

static kir_value *look_up(const decoder *d, const int8_t *table, kir_value *index) {
  kir_function *k = d->k;
  uint64_t halves[2] = {0};
  for (int i = 0; i < 16; i++) halves[i / 8] |= (uint64_t)(uint8_t)table[i] << 8 * (i % 8);
  kir_value *half =
      kir_select(k, with(d, OP_LT, index, 8), kir_int(k, PLAN_I64, (int64_t)halves[0]),
                 kir_int(k, PLAN_I64, (int64_t)halves[1]));
  kir_value *shift = kir_convert(k, with(d, OP_SHL, with(d, OP_AND, index, 7), 3), PLAN_I64);
  return kir_convert(k, with(d, OP_AND, kir_binary(k, OP_SHR, half, shift), 255), PLAN_I32);
}

// What the bits of a field stand for.
static kir_value *meaning(const decoder *d, const block_field *field, kir_value *bits) {
  if (field->table) bits = look_up(d, field->table, bits);
  if (field->table || field->is_signed) bits = with(d, OP_SUB, with(d, OP_XOR, bits, 128), 128);
  return kir_convert(d->k, field->zero ? with(d, OP_SUB, bits, field->zero) : bits, PLAN_F32);
}

// The scale or the offset at this byte, times its field.
static kir_value *read_real(const decoder *d, kir_index block, int byte, const block_field *field,
                            const own_field *own) {
  kir_function *k = d->k;
  plan_dtype real = d->format.real;
  kir_value *x = load(d, block, real, kir_fixed(byte / (int64_t)plan_dtype_size(real)));
  x = kir_convert(k, x, PLAN_F32);
  if (!field->place) return x;
  return kir_binary(k, OP_MUL, x, meaning(d, field, read_field(d, block, own, false)));
}

static void decode(const decoder *d, kir_index block, const own_quad *own, kir_value *out[QUAD]) {
  kir_function *k = d->k;
  const block_format *f = &d->format;
  kir_value *codes = read_field(d, block, &own->code, true), *offset = NULL;
  kir_value *scale = read_real(d, block, f->scale_at, &f->factor, &own->factor);
  if (f->offset_at) offset = read_real(d, block, f->offset_at, &f->weight, &own->weight);
  if (offset && f->subtracts_offset) offset = kir_unary(k, OP_NEG, offset);
  for (int i = 0; i < QUAD; i++) {
    kir_value *code =
        meaning(d, &f->code, with(d, OP_AND, with(d, OP_SHR, codes, 8 * (int64_t)i), 255));
    out[i] =
        offset ? kir_apply(k, OP_FMA, scale, code, offset) : kir_binary(k, OP_MUL, scale, code);
  }
}

// ---- The kernel ----

typedef struct product {
  decoder decoder;
  generator *generator;
  int rows, columns; // of the results that a warp has
  kir_index first_column;
  kir_value *sums[MAX_SUMS]; // variables, column by column
} product;

static void add_quad(const product *p, kir_index quad, const own_quad *own) {
  const decoder *d = &p->decoder;
  kir_function *k = d->k;
  const ir_node *anchor = p->generator->step->anchor, *x = anchor->inputs[BLOCK_X];
  kir_value *exists = NULL, *factors[MAX_SUMS];
  quad = cuda_clamp(k, quad, ir_dim(x, 1) / QUAD, &exists);
  kir_index at[PLAN_MAX_RANK] = {[1] = kir_add_scaled(k, kir_lanes(k, QUAD), quad, QUAD)};
  for (int row = 0; row < p->rows; row++) {
    at[0] = kir_fixed(row);
    factors[row] = kir_splat(k, operand_at(p->generator, k, x, at, NULL), QUAD);
  }
  for (int c = 0; c < p->columns; c++) {
    kir_index column = kir_min(k, kir_plus(p->first_column, c), kir_fixed(ir_dim(anchor, 1) - 1));
    kir_value *values[QUAD];
    decode(d,
           kir_add_scaled(k, kir_div(k, quad, d->format.values / QUAD), column,
                          ir_dim(x, 1) / d->format.values),
           own, values);
    for (int row = 0; row < p->rows; row++) {
      kir_value *variable = p->sums[c * p->rows + row], *before = kir_get(k, variable),
                *sum = before;
      for (int i = 0; i < QUAD; i++)
        sum =
            kir_apply(k, OP_FMA, values[i], kir_shuffle(k, factors[row], factors[row], &i, 1), sum);
      kir_set(k, variable, exists ? kir_select(k, exists, sum, before) : sum);
    }
  }
}

// A thread's place in a block comes round again after each phase, or after two in the longest.
static void emit_sums(product *p, int64_t terms) {
  const decoder *d = &p->decoder;
  kir_function *k = d->k;
  const block_format *f = &d->format;
  int phases = (int)ceil_div(f->values, (int64_t)QUAD * KIR_WARP);
  own_quad own[MAX_PHASES];
  for (int i = 0; i < phases; i++)
    own[i] = (own_quad){find_field(d, &f->code, i), find_field(d, &f->factor, i),
                        find_field(d, &f->weight, i)};
  for (int i = 0; i < p->rows * p->columns; i++) p->sums[i] = kir_var(k, kir_real(k, PLAN_F32, 0));
  int64_t in_turn = (int64_t)phases * KIR_WARP;
  kir_index turn = kir_loop(k, kir_fixed(ceil_div(terms / QUAD, in_turn)));
  kir_unroll(k, (int)ceil_div(UNROLLED_QUADS, (int64_t)phases * p->columns));
  for (int i = 0; i < phases; i++)
    add_quad(p, kir_add_scaled(k, kir_plus(d->lane, (int64_t)i * KIR_WARP), turn, in_turn),
             &own[i]);
  kir_end(k);
}

// Each of the warp's first threads takes one of its results. Returns the buffer of the sums, if the
// epilogue needs a launch of its own; or -1.
static int emit_results(const product *p) {
  generator *g = p->generator;
  kir_function *k = p->decoder.k;
  const ir_node *anchor = g->step->anchor;
  kir_index lane = p->decoder.lane;
  kir_value *own = NULL;
  for (int i = 0; i < p->rows * p->columns; i++) {
    kir_value *total = cuda_across_warp(k, OP_ADD, kir_get(k, p->sums[i]), KIR_WARP);
    own = own ? kir_select(k, kir_within(k, lane, i, i + 1), total, own) : total;
  }
  gemm m = {g, {.count = 2, .sides[OUT].node = anchor, .dtype = PLAN_F32}};
  for (int dim = 0; dim < 2; dim++)
    m.form.axes[dim] = (con_axis){ir_dim(anchor, dim), .moves[OUT] = {dim, 1}};
  gemm_position at = {{kir_mod(k, lane, p->rows)}, .lanes = 1};
  lane = cuda_clamp(k, lane, (int64_t)p->rows * p->columns, &at.exists);
  at.at[1] = cuda_clamp(k, kir_add_scaled(k, p->first_column, kir_div(k, lane, p->rows), 1),
                        ir_dim(anchor, 1), &at.exists);
  int stored = g->step->reduced ? launch_workspace(g, PLAN_F32, ir_count(anchor), false) : -1;
  gemm_epilogue e = stored < 0 ? gemm_members(k, &m, NULL, 1) : gemm_plain_store(k, &m, stored);
  gemm_finish_delivery(gemm_start_delivery(&e, &at, own));
  return stored;
}

void cuda_generate_blocks(generator *g) {
  const ir_node *anchor = g->step->anchor;
  int64_t columns = ir_dim(anchor, 1),
          wanted = (int64_t)WANTED_WARPS_A_CORE * g->kernels->target->cores;
  product p = {.generator = g, .rows = (int)ir_dim(anchor, 0), .columns = MAX_WARP_ROWS};
  while (p.columns > 1 && (p.rows * p.columns > MAX_SUMS || columns < p.columns * wanted))
    p.columns /= 2;
  kir_index thread;
  kir_function *k = cuda_launch_threads(g, ceil_div(columns, p.columns) * KIR_WARP, &thread);
  int buffer = sched_value_of(g->block, anchor->inputs[BLOCK_PANELS])->buffer;
  p.decoder = (decoder){k, block_format_of(anchor->attrs), kir_buffer(k, buffer, PLAN_U8, false),
                        kir_mod(k, thread, KIR_WARP)};
  p.first_column = kir_add_scaled(k, kir_fixed(0), kir_div(k, thread, KIR_WARP), p.columns);
  emit_sums(&p, ir_dim(anchor->inputs[BLOCK_X], 1));
  int stored = emit_results(&p);
  cuda_launch_end(g, k, false);
  if (stored >= 0) cuda_rows_epilogue(g, stored, PLAN_F32);
}
