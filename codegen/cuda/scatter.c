// A scatter in parallel, with no atomics, and so with the same bits on every run.
//
// Each element along the axis gets a key, its index above its position, and the keys of each line
// are sorted. Elements that go to one place are then a *segment*, in their first order, and one
// thread does each. Lines that share their indices, as an embedding's columns do, share one sort.
#include "codegen/common/elementwise.h"
#include "codegen/cuda/generator.h"
#include "codegen/cuda/sort.h"

// A thread walks a line this short sooner than it is sorted.
#define MAX_SERIAL_LENGTH 16
// A long segment is added up a chunk at a time, in lines that are long enough to repay a launch.
#define CHUNK 64
#define MIN_CHUNKED_LENGTH 1024
#define UNROLLED_TURNS 4

typedef struct sorting {
  generator *generator;
  const ir_node *node, *index, *source;
  int axis;
  int64_t length;
  plan_shape lines; // those with indices of their own: 1 along the other axes
  int position_bits;
  sort_list list;
  int chunk_sums; // the buffer of the source's shape with chunks along the axis, or -1
} sorting;

static int bits_for(int64_t count) { return 64 - __builtin_clzll((uint64_t)max_i64(count - 1, 1)); }

// ---- A line's keys ----

typedef struct line {
  const sorting *sorting;
  kir_function *k;
  kir_index number;
} line;

static kir_value *key_at(const line *l, kir_index place, kir_value *valid) {
  return kir_load(l->k, sort_array_of(l->k, &l->sorting->list, false).keys,
                  kir_add_scaled(l->k, place, l->number, l->sorting->length), valid);
}

static kir_value *index_in(const line *l, kir_value *key) {
  return kir_binary(l->k, OP_SHR, key, kir_int(l->k, key->dtype, l->sorting->position_bits));
}

static kir_value *last_position(const line *l) {
  return kir_int(l->k, l->sorting->list.dtype, ((int64_t)1 << l->sorting->position_bits) - 1);
}

// ---- Sorting ----

// What is dropped gets the index after the last.
static void describe_keys(recipe *b, const kir_index *at, void *context) {
  const sorting *s = context;
  kir_function *k = b->k;
  evaluation e = launch_evaluation(s->generator, b);
  int64_t size = ir_dim(s->node, s->axis);
  kir_value *given = kir_convert(k, evaluate(&e, s->index, at, NULL), PLAN_I64);
  kir_value *lands = scatter_lands(&e, at);
  if (lands) given = kir_select(k, lands, given, kir_int(k, PLAN_I64, size));
  kir_index index = evaluate_clamped(k, given, size - !lands);
  kir_index own[PLAN_MAX_RANK];
  for (int i = 0; i < s->lines.rank; i++) own[i] = i == s->axis ? kir_fixed(0) : at[i];
  recipe_store(
      b, 0, sort_array_of(k, &s->list, true).keys,
      kir_add_scaled(k, at[s->axis], kir_flatten(k, own, &s->lines), s->length),
      kir_index_value(k, kir_add_scaled(k, at[s->axis], index, (int64_t)1 << s->position_bits),
                      s->list.dtype));
}

static void sort(sorting *s) {
  plan_shape shape = s->lines;
  shape.dims[s->axis] = s->length;
  cuda_launch_nest(s->generator, &shape, (nest_spec){.describe = describe_keys, .context = s},
                   false);
  s->list = cuda_sort(s->generator, s->list, s->length);
}

// ---- Segments ----

// A thread at a position of a shape like the source's.
typedef struct worker {
  line line;
  kir_index at[PLAN_MAX_RANK], place; // the place is the position along the axis
  kir_value *exists;
} worker;

static worker start_worker(const sorting *s, const plan_shape *shape) {
  worker w = {.exists = NULL};
  kir_index thread, own[PLAN_MAX_RANK];
  kir_function *k = cuda_launch_threads(s->generator, shape_count(shape), &thread);
  kir_unflatten(k, cuda_clamp(k, thread, shape_count(shape), &w.exists), shape, w.at);
  for (int i = 0; i < shape->rank; i++) own[i] = s->lines.dims[i] > 1 ? w.at[i] : kir_fixed(0);
  w.line = (line){s, k, kir_flatten(k, own, &s->lines)};
  w.place = w.at[s->axis];
  return w;
}

static const kir_index *moved_to(worker *w, kir_index position) {
  w->at[w->line.sorting->axis] = position;
  return w->at;
}

static kir_value *element_at(worker *w, kir_index place) {
  const line *l = &w->line;
  kir_value *position = kir_binary(l->k, OP_AND, key_at(l, place, NULL), last_position(l));
  return operand_at(l->sorting->generator, l->k, l->sorting->source,
                    moved_to(w, cuda_bounded(l->k, position, l->sorting->length - 1)), NULL);
}

static plan_shape shape_of_chunks(const sorting *s) {
  plan_shape shape = *ir_shape(s->source);
  shape.dims[s->axis] = s->length / CHUNK;
  return shape;
}

static kir_value *chunk_sum_at(worker *w, kir_index chunk) {
  const sorting *s = w->line.sorting;
  kir_function *k = w->line.k;
  plan_shape shape = shape_of_chunks(s);
  return kir_load(k, kir_buffer(k, s->chunk_sums, ir_dtype(s->node), false),
                  kir_flatten(k, moved_to(w, chunk), &shape), NULL);
}

// Combines the terms from `first` to `end - 1`, in order.
static void add_terms(worker *w, kir_value *sum, kir_value *(*term_at)(worker *, kir_index),
                      kir_index first, kir_index end) {
  kir_function *k = w->line.k;
  kir_index turn = kir_loop(k, kir_add_scaled(k, end, first, -1));
  kir_unroll(k, UNROLLED_TURNS);
  kir_value *term = term_at(w, kir_add_scaled(k, first, turn, 1));
  kir_set(k, sum,
          elementwise_emit(k, ir_ops[w->line.sorting->node->op].combiner, term->dtype,
                           (kir_value *[]){kir_get(k, sum), term, NULL}));
  kir_end(k);
}

// Whether there is a key `distance` from `place`, and it is in the same segment.
static kir_value *continues(const line *l, kir_index place, int64_t distance) {
  kir_function *k = l->k;
  kir_value *exists = kir_within(k, kir_plus(place, distance), 0, l->sorting->length);
  kir_value *other = index_in(l, key_at(l, kir_plus(place, distance), exists));
  return kir_both(k, exists, kir_binary(k, OP_EQ, index_in(l, key_at(l, place, NULL)), other));
}

// Sums each chunk that lies within one segment. The others are never read.
static void sum_chunks(sorting *s) {
  plan_shape shape = shape_of_chunks(s);
  s->chunk_sums = launch_workspace(s->generator, ir_dtype(s->node), shape_count(&shape), false);
  worker w = start_worker(s, &shape);
  kir_function *k = w.line.k;
  kir_index first = kir_add_scaled(k, kir_fixed(0), w.place, CHUNK);
  kir_if(k, kir_both(k, w.exists, continues(&w.line, first, CHUNK - 1)));
  kir_value *sum = kir_var(k, element_at(&w, first));
  add_terms(&w, sum, element_at, kir_plus(first, 1), kir_plus(first, CHUNK));
  kir_store(k, kir_buffer(k, s->chunk_sums, ir_dtype(s->node), true),
            kir_flatten(k, moved_to(&w, w.place), &shape), kir_get(k, sum));
  kir_end(k);
  cuda_launch_end(s->generator, k, false);
}

static kir_index end_of_segment(const worker *w) {
  const line *l = &w->line;
  kir_function *k = l->k;
  const sorting *s = l->sorting;
  kir_value *end = kir_var(k, kir_index_value(k, kir_plus(w->place, 1), s->list.dtype));
  kir_if(k, continues(l, w->place, 1));
  kir_value *last = kir_binary(k, OP_OR, key_at(l, w->place, NULL), last_position(l));
  kir_index count = cuda_count_up_to(k, &s->list, l->number, kir_fixed(0),
                                     (int64_t)1 << s->position_bits, (sort_item){last});
  kir_set(k, end, kir_index_value(k, count, s->list.dtype));
  kir_end(k);
  return cuda_bounded(l->k, kir_get(k, end), s->length);
}

// The segment that starts at the worker's place: the elements before a chunk's edge, whole chunks,
// and the elements after them.
static kir_value *add_segment(worker *w, kir_value *start) {
  kir_function *k = w->line.k;
  kir_value *sum = kir_var(k, start);
  kir_index first = w->place, end = end_of_segment(w);
  if (w->line.sorting->chunk_sums >= 0) {
    kir_index first_chunk = kir_div(k, kir_plus(first, CHUNK - 1), CHUNK);
    kir_index end_chunk = kir_max(k, first_chunk, kir_div(k, end, CHUNK));
    add_terms(w, sum, element_at, first,
              kir_min(k, end, kir_add_scaled(k, kir_fixed(0), first_chunk, CHUNK)));
    add_terms(w, sum, chunk_sum_at, first_chunk, end_chunk);
    first = kir_add_scaled(k, kir_fixed(0), end_chunk, CHUNK);
  }
  add_terms(w, sum, element_at, first, end);
  return kir_get(k, sum);
}

// A segment's first thread adds it up. In a plain scatter, its last one wins.
static void place_segments(const sorting *s) {
  worker w = start_worker(s, ir_shape(s->source));
  kir_function *k = w.line.k;
  bool adds = s->node->op != OP_SCATTER;
  kir_value *is_inside = continues(&w.line, w.place, adds ? -1 : 1);
  kir_value *index = index_in(&w.line, key_at(&w.line, w.place, NULL));
  if (s->node->attrs->drops)
    w.exists =
        kir_both(k, w.exists,
                 kir_binary(k, OP_LT, index, kir_int(k, index->dtype, ir_dim(s->node, s->axis))));
  kir_if(k, kir_both(k, w.exists, kir_binary(k, OP_XOR, is_inside, kir_int(k, PLAN_BOOL, 1))));
  evaluation e = launch_evaluation(s->generator, &(recipe){k});
  const kir_memory *out = evaluate_memory(&e, s->node);
  kir_index to = evaluate_offset(
      &e, s->node, moved_to(&w, cuda_bounded(k, index, ir_dim(s->node, s->axis) - 1)));
  kir_store(k, out, to,
            adds ? add_segment(&w, kir_load(k, out, to, NULL)) : element_at(&w, w.place));
  kir_end(k);
  cuda_launch_end(s->generator, k, false);
}

// ---- Choosing ----

static plan_shape lines_with_own_indices(const sorting *s) {
  kir_function *k = cuda_function_new(s->generator);
  recipe b = {k, kir_template(k)};
  evaluation e = launch_evaluation(s->generator, &b);
  plan_shape lines = *ir_shape(s->source);
  kir_index at[PLAN_MAX_RANK];
  for (int i = 0; i < lines.rank; i++) at[i] = kir_index_of(k, kir_axis(k, i, lines.dims[i]));
  uint32_t axes = evaluate(&e, s->index, at, NULL)->axes;
  for (int i = 0; i < lines.rank; i++)
    if (i == s->axis || !(axes >> i & 1)) lines.dims[i] = 1;
  return lines;
}

bool cuda_scatter_by_sorting(generator *g) {
  enum { MAX_KEY_BITS = 52 }; // as much as an index holds
  const ir_node *node = g->step->anchor;
  sorting s = {g, node, node->inputs[1], node->inputs[2], (int)node->attrs->axis, .chunk_sums = -1};
  s.length = ir_dim(s.source, s.axis);
  s.position_bits = bits_for(s.length);
  int key_bits = s.position_bits + bits_for(ir_dim(node, s.axis) + node->attrs->drops);
  if (s.length <= MAX_SERIAL_LENGTH || key_bits > MAX_KEY_BITS ||
      ir_count(s.source) / s.length >= target_resident_threads(g->kernels->target) / 4)
    return false;
  s.lines = lines_with_own_indices(&s);
  s.list = sort_list_new(g, (sort_list){key_bits < 32 ? PLAN_I32 : PLAN_I64, false,
                                        shape_count(&s.lines), s.length, 1});
  sort(&s);
  if (node->op != OP_SCATTER && s.length >= MIN_CHUNKED_LENGTH) sum_chunks(&s);
  place_segments(&s);
  return true;
}
