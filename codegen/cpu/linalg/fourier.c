// The Fourier transform of lengths whose prime factors are small. Lanes always hold separate lines.
// Where a tensor has too few, or they are too long for the cache, a line is taken as a matrix: its
// columns are transformed, its elements turned, and then its rows transformed.
#include "codegen/cpu/linalg/butterflies.h"
#include "codegen/cpu/linalg/kernels.h"
#include "ir/linalg/linalg.h"

// Instructions for each element and halving of the length.
#define WORK 6
// A line that is taken as a matrix has at least this many rows.
#define LEAST_ROWS 4

// ---- Tables, which are made once ----

// Element [block, row, part, lane] is of the root at row * (block * lanes + lane + first) / n.
typedef struct table {
  int64_t n, blocks, rows, lanes, first;
  plan_dtype dtype;
  int buffer;
} table;

static void describe_table(recipe *b, const kir_index *at, void *context) {
  const table *t = context;
  kir_function *k = b->k;
  kir_index column = kir_plus(kir_add_scaled(k, at[2], at[0], t->lanes), t->first);
  term row = convert((term){k, kir_index_value(k, at[1], PLAN_I32)}, PLAN_F64),
       n = like(row, (double)t->n);
  term turns = mul(row, convert((term){k, kir_index_value(k, column, PLAN_I32)}, PLAN_F64));
  turns = less_product(turns, unary(OP_ROUND, divide(turns, n)), n);
  kir_value *angle = mul(turns, like(row, -2 * M_PI / (double)t->n)).value;
  kir_index place = kir_dot(k, at, (int64_t[]){2 * t->rows * t->lanes, 2 * t->lanes, 1}, 3);
  for (int part = 0; part < 2; part++) {
    kir_value *x =
        recipe_math(k, part ? OP_SIN : OP_COS, PLAN_F64, (kir_value *[]){angle, NULL, NULL});
    recipe_store(b, 0, kir_buffer(k, t->buffer, t->dtype, true), kir_plus(place, part * t->lanes),
                 kir_convert(k, x, t->dtype));
  }
}

static array prepare_table(generator *g, table t) {
  t.dtype = ir_dtype(g->step->anchor);
  t.buffer = launch_workspace(g, t.dtype, 2 * t.blocks * t.rows * t.lanes, true);
  nest_spec spec = {3,
                    {span_of(1), span_of(t.rows), span_of(t.lanes)},
                    .describe = describe_table,
                    .context = &t,
                    .narrow = true};
  kir_function *k = launch_begin(g, t.blocks, true, &spec.box[0].origin);
  nest_emit(k, &spec);
  launch_end(g, k, true);
  return (array){.dtype = t.dtype, .buffer = t.buffer};
}

static array prepare_roots(generator *g, int64_t n) {
  return prepare_table(g, (table){n, .blocks = 1, .rows = n, .lanes = 1, .first = 1});
}

// ---- Between tensors and lines ----

// A tensor is [outer, position, inner, part].
enum { OUTER, POSITION, INNER };

typedef struct block {
  const crew *crew;
  kir_index origin[3]; // of the first lane's first element
  int across;          // the one of those that the lanes go along
  int64_t row_step;    // how far apart the positions of a lane's elements are
  kir_index first;     // that lane's number among `count`
  int64_t count;
  // While copying.
  const lines *lines;
  bool is_result;
} block;

static void describe_copy(recipe *b, const kir_index *at, void *context) {
  const block *job = context;
  const crew *c = job->crew;
  const ir_node *node = job->is_result ? c->node : c->node->inputs[0];
  int axis = (int)c->node->attrs->axis, last = ir_rank(node) - 1;
  plan_shape outer = plan_shape_of(axis, ir_shape(node)->dims);
  plan_shape inner = plan_shape_of(last - axis - 1, ir_shape(node)->dims + axis + 1);
  kir_index p[] = {job->origin[OUTER], plus_times(c, job->origin[POSITION], at[0], job->row_step),
                   job->origin[INNER]},
            in_tensor[PLAN_MAX_RANK];
  p[job->across] = plus(c, p[job->across], at[1]);
  kir_unflatten(c->k, p[OUTER], &outer, in_tensor);
  in_tensor[axis] = p[POSITION];
  kir_unflatten(c->k, p[INNER], &inner, in_tensor + axis + 1);
  in_tensor[last] = at[2];

  evaluation e = launch_evaluation(c->generator, b);
  kir_index place = lines_place(job->lines, at[0], at[1], at[2]);
  if (!job->is_result) {
    kir_value *x = evaluate(&e, node, in_tensor, NULL);
    recipe_store(b, 0, job->lines->array->scratch, place, x);
    return;
  }
  kir_value *x = get(job->lines->array, place).value;
  kir_index offset = evaluate_offset(&e, node, in_tensor);
  recipe_store(b, 0, evaluate_memory(&e, node), offset, x);
}

static int64_t length_of(const crew *c, bool is_result) {
  return ir_dim(is_result ? c->node : c->node->inputs[0], c->node->attrs->axis);
}

// A tensor that is shorter than the transform may end in the middle of a row of the matrix.
static void copy(block job, const lines *l, bool is_result) {
  const crew *c = job.crew;
  int64_t length = length_of(c, is_result), rows = length / job.row_step;
  job.lines = l;
  job.is_result = is_result;
  nest_spec spec = {
      3,
      {span_of(rows), span_of_block(c, job.first, c->lanes, job.count), span_of(l->parts)},
      .describe = describe_copy,
      .context = &job};
  spec.box[1].origin = kir_fixed(0);
  if (rows > 0) nest_emit(c->k, &spec);
  if (length % job.row_step == 0) return;
  when(is_before(c, job.first, kir_fixed(length % job.row_step)));
  spec.box[0] = span_of(1);
  spec.box[0].origin = kir_fixed(rows);
  spec.box[1] = span_of_block(c, job.first, c->lanes, length % job.row_step);
  spec.box[1].origin = kir_fixed(0);
  nest_emit(c->k, &spec);
  done(c);
}

// Positions [first, end) of every lane.
static void clear(const lines *l, kir_index first, int64_t end) {
  const crew *c = l->array->crew;
  kir_index vector = range(c, times(c, first, l->parts), kir_fixed(end * l->parts));
  put(l->array, lanes_at(c, plus_times(c, l->start, vector, c->lanes)), number(c, 0));
  done(c);
}

// Lanes without a line are cleared too, as what they hold may be slow to compute with.
static void copy_in(const block *job, const lines *l, int64_t n) {
  const crew *c = job->crew;
  kir_index whole_left =
      minus(c, kir_fixed(job->count / c->lanes), kir_div(c->k, job->first, c->lanes));
  clear(l, times(c, capped(c, whole_left, 1), length_of(c, false) / job->row_step), n);
  copy(*job, l, false);
}

// ---- Transforms ----

// Of the operand to the result, in two new arrays.
static butterflies plan_lines(const crew *c, int64_t n, const array *roots, bool paired) {
  array *arrays = ARENA_NEW(c->k->arena, array, 2);
  for (int i = 0; i < 2; i++) arrays[i] = own_array(c, 2 * round_up(n, c->lanes) * c->lanes);
  return (butterflies){n,
                       c->node->attrs->reverse,
                       {arrays, kir_fixed(0), ir_dim(c->node->inputs[0], -1), paired},
                       {NULL, kir_fixed(0), ir_dim(c->node, -1), paired},
                       arrays + 1,
                       roots,
                       c->node->value.real};
}

static double work_of(int64_t n) { return WORK * (double)n * log2((double)n + 1); }

static void transform_lines(generator *g, const int64_t *sizes, int across) {
  int64_t n = sizes[POSITION], blocks = ceil_div(sizes[across], crew_lanes(g));
  int other = across == OUTER ? INNER : OUTER;
  array roots = prepare_roots(g, n);
  crew *c = crew_begin(g, sizes[other] * blocks, work_of(n) * crew_lanes(g), 1);
  roots.crew = c;
  block job = {c, .across = across, .row_step = 1, .count = sizes[across]};
  job.origin[other] = kir_div(c->k, c->item, blocks);
  job.origin[across] = job.first = times(c, kir_mod(c->k, c->item, blocks), c->lanes);
  butterflies b = plan_lines(c, n, &roots, across == INNER);
  copy_in(&job, &b.from, n);
  butterflies_emit(&b);
  copy(job, &b.to, true);
  crew_end(c);
}

// A line as a matrix. Between its two stages it is held as lines: a block of columns after another.
typedef struct matrix {
  crew *crew;
  int64_t rows, columns, inner;
  array roots[2], turns, middle;
  const lines *staged;
  kir_index first_row;
} matrix;

// Opens a loop over this member's blocks of the `count` columns or rows.
static block share_blocks(const matrix *m, int64_t count) {
  const crew *c = m->crew;
  int64_t blocks = ceil_div(count, c->lanes), each = ceil_div(blocks, c->members);
  kir_index first = times(c, c->member, each);
  block job = {c, .across = POSITION, .row_step = count, .count = count};
  job.first = times(c, range(c, first, capped(c, kir_plus(first, each), blocks)), c->lanes);
  job.origin[OUTER] = kir_div(c->k, c->item, m->inner);
  job.origin[POSITION] = job.first;
  job.origin[INNER] = kir_mod(c->k, c->item, m->inner);
  return job;
}

static lines block_of_columns(const matrix *m, const array *a, kir_index first_column) {
  return (lines){a, times(m->crew, first_column, 2 * round_up(m->rows, m->crew->lanes)), 2};
}

static void transform_columns(matrix *m) {
  const crew *c = m->crew;
  block job = share_blocks(m, m->columns);
  lines turns = block_of_columns(m, &m->turns, job.first);
  butterflies b = plan_lines(c, m->rows, &m->roots[0], true);
  b.to = block_of_columns(m, &m->middle, job.first);
  b.scale = 1;
  b.factors = &turns;
  copy_in(&job, &b.from, m->rows);
  butterflies_emit(&b);
  clear(&b.to, kir_fixed(m->rows), round_up(m->rows, c->lanes));
  done(c);
}

// At [block of columns, part, column, row].
static void describe_transposing(recipe *b, const kir_index *at, void *context) {
  const matrix *m = context;
  const crew *c = m->crew;
  kir_index first_column = times(c, at[0], c->lanes);
  lines from = block_of_columns(m, &m->middle, first_column);
  term x = get(&m->middle, lines_place(&from, plus(c, m->first_row, at[3]), at[2], at[1]));
  recipe_store(b, 0, m->staged->array->scratch,
               lines_place(m->staged, plus(c, first_column, at[2]), at[3], at[1]), x.value);
}

static void transform_rows(matrix *m) {
  const crew *c = m->crew;
  block job = share_blocks(m, m->rows);
  butterflies b = plan_lines(c, m->columns, &m->roots[1], true);
  b.from = (lines){b.from.array, kir_fixed(0), 2};
  m->staged = &b.from;
  m->first_row = job.first;
  nest_emit(c->k, &(nest_spec){4,
                               {span_of(ceil_div(m->columns, c->lanes)), span_of(2),
                                span_of(c->lanes), span_of(c->lanes)},
                               .describe = describe_transposing,
                               .context = m});
  butterflies_emit(&b);
  copy(job, &b.to, true);
  done(c);
}

static void transform_as_matrix(generator *g, const int64_t *sizes, int64_t rows) {
  int64_t n = sizes[POSITION], lanes = crew_lanes(g);
  matrix m = {.rows = rows, .columns = n / rows, .inner = sizes[INNER]};
  int64_t blocks = ceil_div(m.columns, lanes), height = round_up(rows, lanes);
  m.roots[0] = prepare_roots(g, m.rows);
  m.roots[1] = m.rows == m.columns ? m.roots[0] : prepare_roots(g, m.columns);
  m.turns = prepare_table(g, (table){n, blocks, height, lanes});
  crew *c = crew_begin(g, sizes[OUTER] * sizes[INNER], work_of(n), height / lanes);
  m.crew = c;
  m.roots[0].crew = m.roots[1].crew = m.turns.crew = c;
  m.middle = crew_array(c, c->dtype, 2 * blocks * height * lanes);
  transform_columns(&m);
  crew_meet(c);
  transform_rows(&m);
  crew_end(c);
}

void generate_fourier(generator *g) {
  const ir_node *node = g->step->anchor;
  int axis = (int)node->attrs->axis, lanes = crew_lanes(g);
  const int64_t sizes[] = {
      shape_count_over(ir_shape(node), axes_all(axis)), node->attrs->count,
      shape_count_over(ir_shape(node), axes_all(ir_rank(node) - 1) & ~axes_all(axis + 1))};
  int across = sizes[INNER] >= min_i64(sizes[OUTER], lanes / 2) && sizes[INNER] > 1 ? INNER : OUTER;
  int64_t rows = fourier_middle_factor(sizes[POSITION]);
  const ir_target *target = g->kernels->target;
  bool is_long = 4 * sizes[POSITION] * target->vector_bytes > target->l2_bytes / 2;
  bool are_few = 2 * sizes[across] <= lanes && sizes[across] < rows;
  if (rows >= LEAST_ROWS && (are_few || (is_long && across == OUTER)))
    transform_as_matrix(g, sizes, rows);
  else
    transform_lines(g, sizes, across);
}
