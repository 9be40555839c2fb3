// Overlaps collectives with the kernels. Each joins a bucket as soon as its operand is computed. A
// bucket is started when it is full, and waited for only when a step needs a result.
//
// A collective works in place, on its part of the bucket. An operand that nothing else needs by
// then is computed straight into that part.
#include "passes/schedule/steps.h"

// Left to choose, a block's collectives go in about this many buckets, of at least this size.
// More buckets leave less for the last, which nothing overlaps; each costs a few latencies.
#define USUAL_BUCKETS 16
#define MIN_BUCKET_BYTES (1 << 20)

typedef VEC(sched_step *) step_list;

typedef struct overlapping {
  const scheduling *s;
  arena *arena;
  int64_t bucket_bytes;
  step_list steps;   // in their new order
  step_list open;    // the buckets that are not started, as their start steps
  int starts, ended; // how many buckets were started, and how many of those waited for

  // By node id.
  ir_nodes *takers; // the collectives that take its memory as their operand
  int *readers;     // the steps still to come that read its memory, and the sinks
  int *awaited;     // of a collective: the value of `starts` after its own, or INT32_MAX before
} overlapping;

static sched_value *value_of(const overlapping *o, const ir_node *node) {
  return sched_value_of(o->s->block, node);
}

static sched_step *new_step(const overlapping *o, sched_collective collective) {
  sched_step *step = ARENA_NEW(o->arena, sched_step, 1);
  *step = (sched_step){STEP_COLLECTIVE, .can_fail = true};
  step->collective = arena_copy(o->arena, &collective, sizeof collective);
  return step;
}

static int64_t padded_bytes(const ir_node *node) { return round_up(ir_bytes(node), MEM_ALIGNMENT); }

static void count_readers(overlapping *o, const sched_step *step, int change) {
  if (step->kind == STEP_ALIAS) return;
  VEC_EACH (read, step->reads) o->readers[steps_memory_holder(o->s, read->node)->id] += change;
}

// ---- Buckets ----

// Gives the members their parts. The size is rounded up so that each rank can reduce a share.
static void start(overlapping *o, sched_step *step) {
  schedule *whole = o->s->schedule;
  sched_collective *bucket = step->collective;
  int64_t element = (int64_t)plan_dtype_size(bucket->type.dtype), offset = 0;
  int64_t bytes =
      round_up(ir_type_bytes(&bucket->type), o->s->options->ranks * (int64_t)MEM_ALIGNMENT);
  bucket->type.shape.dims[0] = bytes / element;
  bucket->buffer = sched_add_buffer(whole, SPACE_ARENA, bytes, NULL);
  o->starts++;
  VEC_EACH (each, step->members) {
    const ir_node *node = *each, *operand = steps_memory_holder(o->s, node->inputs[0]);
    int part = value_of(o, node)->buffer =
        sched_add_buffer(whole, SPACE_ARENA, ir_bytes(node), node);
    whole->buffers.items[part].whole = bucket->buffer;
    whole->buffers.items[part].place.offset = offset;
    offset += padded_bytes(node);
    o->awaited[node->id] = o->starts;
    sched_value *from = value_of(o, operand);
    if (--o->readers[operand->id] == 0 && from->step && !from->invariant && from->buffer < 0)
      from->buffer = part;
  }
  VEC_PUSH(o->arena, o->steps, step);
}

// The place in `open` of the bucket for this kind of collective.
static int bucket_for(overlapping *o, const ir_node *node) {
  bool as_bytes = node->op == OP_BROADCAST || ir_dtype(node) == PLAN_BOOL;
  sched_collective kind = {ACTION_START, node->op, (int32_t)node->attrs->count,
                           .type = {as_bytes ? PLAN_U8 : ir_dtype(node), PLAN_SHAPE(0)}};
  for (int at = 0; at < o->open.count; at++) {
    const sched_collective *bucket = o->open.items[at]->collective;
    if (bucket->op == kind.op && bucket->root == kind.root && bucket->type.dtype == kind.type.dtype)
      return at;
  }
  sched_step *step = new_step(o, kind);
  VEC_PUSH(o->arena, o->open, step);
  return o->open.count - 1;
}

static void add_to_bucket(overlapping *o, ir_node *node) {
  int at = bucket_for(o, node);
  sched_step *step = value_of(o, node)->step = o->open.items[at];
  ir_type *type = &step->collective->type;
  VEC_PUSH(o->arena, step->members, node);
  VEC_PUSH(o->arena, step->reads, (sched_read){node->inputs[0]});
  type->shape.dims[0] += padded_bytes(node) / (int64_t)plan_dtype_size(type->dtype);
  if (ir_type_bytes(type) < o->bucket_bytes) return;
  o->open.items[at] = o->open.items[--o->open.count];
  start(o, step);
}

// The node has been computed.
static void offer(overlapping *o, const ir_node *node) {
  VEC_EACH (taker, o->takers[node->id]) add_to_bucket(o, *taker);
}

// Starts the open buckets, and waits for all. A collective of a collective may then begin.
static void wait_for_all(overlapping *o) {
  VEC_EACH (step, o->open) start(o, *step);
  o->open.count = 0;
  step_list ending = {0};
  for (int at = o->steps.count - 1; o->ended < o->starts; at--) {
    if (!o->steps.items[at]->collective) continue;
    VEC_PUSH(o->arena, ending, o->steps.items[at]);
    o->ended++;
  }
  if (ending.count == 0) return;
  sched_step *wait =
      new_step(o, (sched_collective){ACTION_WAIT, .type = ending.items[0]->collective->type});
  VEC_PUSH(o->arena, wait->members, ending.items[0]->members.items[0]);
  VEC_PUSH(o->arena, o->steps, wait);
  VEC_EACH (step, ending)
    VEC_EACH (member, (*step)->members) offer(o, *member);
}

// ---- The order of the steps ----

static void survey(overlapping *o) {
  const sched_block *block = o->s->block;
  int64_t total = 0;
  VEC_EACH (step, block->steps) count_readers(o, *step, 1);
  VEC_EACH (each, block->graph->nodes) {
    ir_node *node = *each;
    if (ir_class_of(node) == CLASS_SINK)
      o->readers[steps_memory_holder(o->s, node->inputs[node->input_count - 1])->id]++;
    if (ir_class_of(node) != CLASS_COLLECTIVE) continue;
    VEC_PUSH(o->arena, o->takers[steps_memory_holder(o->s, node->inputs[0])->id], node);
    o->awaited[node->id] = INT32_MAX;
    total += ir_bytes(node);
  }
  if (o->bucket_bytes == 0) o->bucket_bytes = max_i64(total / USUAL_BUCKETS, MIN_BUCKET_BYTES);
}

static void add_step(overlapping *o, sched_step *step) {
  VEC_EACH (read, step->reads)
    while (o->awaited[steps_memory_holder(o->s, read->node)->id] > o->ended) wait_for_all(o);
  VEC_PUSH(o->arena, o->steps, step);
  count_readers(o, step, -1);
  VEC_EACH (member, step->members) offer(o, *member);
}

// The ranks agree after the last step that can fail, and so before the first write to the state.
static void add_agreement(overlapping *o) {
  sched_step *agree = new_step(o, (sched_collective){ACTION_AGREE, .buffer = o->s->schedule->status,
                                                     .type.dtype = PLAN_I64});
  VEC_PUSH(o->arena, agree->members, VEC_LAST(o->s->block->graph->nodes));
  VEC_PUSH(o->arena, o->steps, agree);
  int at = o->steps.count - 1;
  for (; at > 0 && !o->steps.items[at - 1]->can_fail; at--)
    o->steps.items[at] = o->steps.items[at - 1];
  o->steps.items[at] = agree;
}

void steps_overlap_collectives(const scheduling *s) {
  sched_block *block = s->block;
  arena *a = s->schedule->arena;
  int count = block->graph->nodes.count;
  overlapping o = {s,
                   a,
                   s->options->bucket_bytes,
                   .takers = ARENA_NEW(a, ir_nodes, count),
                   .readers = ARENA_NEW(a, int, count),
                   .awaited = ARENA_NEW(a, int, count)};
  survey(&o);
  VEC_EACH (node, block->graph->nodes)
    if (sched_is_given(*node)) offer(&o, *node);
  VEC_EACH (step, block->steps)
    if ((*step)->kind != STEP_COLLECTIVE) add_step(&o, *step);
  while (o.open.count || o.ended < o.starts) wait_for_all(&o);
  if (block->index == 0 && count > 0) add_agreement(&o);

  block->steps.count = 0;
  VEC_EACH (step, o.steps) {
    (*step)->index = block->steps.count;
    VEC_PUSH(a, block->steps, *step);
  }
}

void steps_launch_collective(const scheduling *s, sched_step *step) {
  arena *a = s->schedule->arena;
  sched_launch call = {RUN_HOST};
  for (int i = 0; i < step->reads.count; i++) {
    int from = sched_value_of(s->block, steps_memory_holder(s, step->reads.items[i].node))->buffer;
    int to = sched_value_of(s->block, step->members.items[i])->buffer;
    if (from == to) continue;
    sched_launch copy = {RUN_COPY};
    VEC_PUSH(a, copy.buffers, from);
    VEC_PUSH(a, copy.buffers, to);
    VEC_PUSH(a, step->launches, copy);
  }
  if (step->collective->action != ACTION_WAIT) VEC_PUSH(a, call.buffers, step->collective->buffer);
  VEC_PUSH(a, step->launches, call);
}
