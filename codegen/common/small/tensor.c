#include "codegen/common/small/tensor.h"

tensor tensor_new(const emitter *e, const ir_type *type) {
  return (tensor){type, ARENA_NEW(e->k->arena, kir_value *, shape_count(&type->shape))};
}

int64_t tensor_offset(const plan_shape *shape, const int64_t *strides, int64_t flat) {
  int64_t offset = 0;
  for (int i = shape->rank - 1; i >= 0; flat /= shape->dims[i--])
    offset += flat % shape->dims[i] * strides[i];
  return offset;
}

// ---- Vectors ----

group_list tensor_groups(const emitter *e, const plan_shape *shape, int axis) {
  int64_t length = axis < 0 ? 1 : shape->dims[axis], width = e->kernel->width;
  int64_t stride = axis < 0 ? 1 : shape_count_over(shape, ~axes_all(axis + 1));
  group_list groups = {0};
  for (int64_t flat = 0; flat < shape_count(shape); flat++) {
    int64_t along = flat / stride % length;
    if (along % width == 0)
      VEC_PUSH(e->k->arena, groups, (group){flat, stride, (int)min_i64(width, length - along)});
  }
  return groups;
}

typedef struct lane {
  kir_value *vector; // or a scalar
  int number;
} lane;

static lane lane_of(kir_value *x, int number) {
  while (x->op == KIR_SHUFFLE || x->op == KIR_SPLAT) {
    int pick = x->op == KIR_SPLAT ? 0 : x->picks[number], lanes = x->args[0]->lanes;
    x = x->args[pick / lanes];
    number = pick % lanes;
  }
  return (lane){x, number};
}

static kir_value *scalar_of(kir_function *k, lane x) {
  return x.vector->lanes == 1 ? x.vector : kir_shuffle(k, x.vector, x.vector, &x.number, 1);
}

// The loads of a run of constant memory, as one. Or NULL.
static kir_value *load_run(kir_function *k, const lane *lanes, int count) {
  const kir_value *first = lanes[0].vector;
  for (int i = 0; i < count; i++) {
    const kir_value *x = lanes[i].vector;
    if (x->op != KIR_LOAD || x->lanes > 1 || x->memory != first->memory || x->memory->written)
      return NULL;
    kir_index expected = kir_plus(*first->index, i);
    if (!kir_index_equal(x->index, &expected)) return NULL;
  }
  return kir_load(k, first->memory, kir_add_scaled(k, *first->index, kir_lanes(k, count), 1), NULL);
}

// A vector of `count` lanes, of which those from `first` up to `end` are right.
static kir_value *assemble(kir_function *k, const lane *lanes, int count, int first, int end) {
  kir_value *a = lanes[first].vector, *b = lanes[end - 1].vector;
  int picks[KIR_MAX_LANES];
  bool one_shuffle = a == b || (a->lanes == b->lanes && a->lanes > 1), is_whole = a->lanes == count;
  for (int i = 0; i < count; i++) {
    lane x = lanes[min_i64(max_i64(i, first), end - 1)];
    picks[i] = x.number + (x.vector == a ? 0 : a->lanes);
    one_shuffle &= x.vector == a || x.vector == b;
    is_whole &= i < first || i >= end || picks[i] == i;
  }
  if (one_shuffle && a->lanes == 1) return kir_splat(k, a, count);
  if (one_shuffle) return is_whole ? a : kir_shuffle(k, a, b, picks, count);
  int middle = (first + end + 1) / 2;
  a = assemble(k, lanes, count, first, middle);
  b = assemble(k, lanes, count, middle, end);
  for (int i = 0; i < count; i++) picks[i] = i < middle ? i : count + i;
  return kir_shuffle(k, a, b, picks, count);
}

kir_value *tensor_pack(const emitter *e, kir_value *const *items, group g) {
  lane lanes[KIR_MAX_LANES];
  bool all_same = true;
  for (int i = 0; i < g.count; i++) all_same &= items[g.first + i * g.stride] == items[g.first];
  if (all_same) return items[g.first];
  for (int i = 0; i < g.count; i++) lanes[i] = lane_of(items[g.first + i * g.stride], 0);
  kir_value *run = load_run(e->k, lanes, g.count);
  return run ? run : assemble(e->k, lanes, g.count, 0, g.count);
}

void tensor_unpack(const emitter *e, kir_value *x, kir_value **out_items, group g) {
  for (int i = 0; i < g.count; i++)
    out_items[g.first + i * g.stride] =
        g.count == 1 || x->lanes == 1 ? x : scalar_of(e->k, lane_of(x, i));
}

// ---- Memory ----

static kir_index spread_over(const emitter *e, kir_index index, int count) {
  return kir_add_scaled(e->k, index, kir_lanes(e->k, count), 1);
}

// How many elements from number `flat` on are neighbours in memory, and could be one vector.
static int run_at(const emitter *e, const plan_shape *shape, const place *at, int64_t flat) {
  int last = shape->rank - 1;
  while (last > 0 && shape->dims[last] == 1) last--;
  if (last < 0 || at->strides[last] != 1) return 1;
  return (int)min_i64(e->kernel->width, shape->dims[last] - flat % shape->dims[last]);
}

// Loads of constant memory are joined when they are packed. Others must be now, or never.
kir_value **tensor_items(const emitter *e, const tensor *t) {
  if (t->items) return t->items;
  const plan_shape *shape = &t->type->shape;
  kir_value **items = tensor_new(e, t->type).items;
  for (group g = {0, 1}; g.first < tensor_count(t); g.first += g.count) {
    g.count =
        t->at.home && tensor_count(t) > SMALL_MOST_SELECTED ? run_at(e, shape, &t->at, g.first) : 1;
    kir_index index = kir_plus(t->at.origin, tensor_offset(shape, t->at.strides, g.first));
    tensor_unpack(e, kir_load(e->k, t->at.memory, spread_over(e, index, g.count), NULL), items, g);
  }
  return items;
}

// The copies of one element are neighbours. A CPU's batch uses the scratch of its threads.
static place new_place(emitter *e, const ir_type *type, int lanes) {
  schedule *s = e->generator->schedule;
  int64_t count = shape_count(&type->shape), size = (int64_t)plan_dtype_size(type->dtype);
  place at = {.home = ++e->homes};
  int64_t copies = e->kernel->lanes > 1 ? lanes : e->threads;
  if (e->kernel->lanes > 1) {
    at.memory = kir_scratch(e->k, type->dtype, count * copies);
    at.origin = kir_lanes(e->k, lanes);
  } else {
    int *buffer = &e->workspaces[type->dtype];
    if (!*buffer) *buffer = launch_workspace(e->generator, type->dtype, 0, false);
    int64_t *bytes = &s->buffers.items[*buffer].place.bytes;
    at.memory = kir_buffer(e->k, *buffer, type->dtype, true);
    at.origin = kir_plus(e->thread, *bytes / size);
    sched_grow_buffer(s, *buffer, saturating_product(count * size, copies));
  }
  shape_strides(&type->shape, at.strides);
  for (int i = 0; i < type->shape.rank; i++) at.strides[i] *= copies;
  return at;
}

place tensor_new_home(emitter *e, const ir_type *type) {
  return new_place(e, type, e->kernel->lanes);
}

tensor tensor_in_memory(emitter *e, tensor t) {
  if (t.at.memory) return t;
  int lanes = 1;
  for (int64_t i = 0; i < tensor_count(&t); i++) lanes = (int)max_i64(lanes, t.items[i]->lanes);
  t.at = new_place(e, t.type, lanes);
  emitter all_lanes = *e;
  all_lanes.active = NULL;
  tensor_store(&all_lanes, &t.at, &t);
  return t;
}

// A place without lanes is given only what all the lanes agree on.
void tensor_store_item(const emitter *e, const place *to, kir_index offset, kir_value *x) {
  kir_function *k = e->k;
  kir_index index = kir_add_scaled(k, to->origin, offset, 1);
  if (x->lanes > kir_index_lanes(&index)) x = scalar_of(k, (lane){x, 0});
  if (e->active) x = kir_select(k, e->active, x, kir_load(k, to->memory, index, NULL));
  kir_store(k, to->memory, index, x);
}

static void store_items(const emitter *e, const place *to, const plan_shape *shape,
                        kir_value *const *items) {
  for (group g = {0, 1}; g.first < shape_count(shape); g.first += g.count) {
    int most = run_at(e, shape, to, g.first);
    const kir_value *vector = lane_of(items[g.first], 0).vector;
    g.count = 1;
    while (g.count < most && lane_of(items[g.first + g.count], 0).vector == vector) g.count++;
    kir_index offset =
        spread_over(e, kir_fixed(tensor_offset(shape, to->strides, g.first)), g.count);
    tensor_store_item(e, to, offset, tensor_pack(e, items, g));
  }
}

// Copies the axes from `axis` on, in loops.
static void copy(const emitter *e, place to, place from, const plan_shape *shape, int axis) {
  kir_function *k = e->k;
  if (axis >= shape->rank) {
    tensor_store_item(e, &to, kir_fixed(0), kir_load(k, from.memory, from.origin, NULL));
    return;
  }
  int64_t length = shape->dims[axis];
  for (; axis + 1 < shape->rank; length *= shape->dims[++axis]) {
    int64_t next = shape->dims[axis + 1];
    if (to.strides[axis] != next * to.strides[axis + 1] ||
        from.strides[axis] != next * from.strides[axis + 1])
      break;
  }
  bool is_run = shape_count_over(shape, ~axes_all(axis + 1)) == 1 && to.strides[axis] == 1 &&
                (from.strides[axis] == 1 || from.strides[axis] == 0);
  int64_t width = is_run ? e->kernel->width : 1;
  for (int64_t done = 0; done < length; done += (length - done) / width * width) {
    width = min_i64(width, length - done);
    kir_index turn = kir_loop(k, kir_fixed((length - done) / width));
    kir_index at = spread_over(e, kir_add_scaled(k, kir_fixed(done), turn, width), (int)width);
    place to_part = to, from_part = from;
    to_part.origin = kir_add_scaled(k, to.origin, at, to.strides[axis]);
    from_part.origin = kir_add_scaled(k, from.origin, at, from.strides[axis]);
    copy(e, to_part, from_part, shape, is_run ? shape->rank : axis + 1);
    kir_end(k);
  }
}

void tensor_store(const emitter *e, const place *to, const tensor *t) {
  if (t->items || tensor_count(t) <= SMALL_MOST_SELECTED)
    store_items(e, to, &t->type->shape, tensor_items(e, t));
  else
    copy(e, *to, t->at, &t->type->shape, 0);
}
