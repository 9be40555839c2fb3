#include "frontend/lower/assemble.h"

#include "frontend/lower/preparation_key.h"
#include "ir/base/text.h"
#include "passes/describe/summary.h"
#include "runtime/collectives/ranks.h"
#include "runtime/host/calls.h"
#include "runtime/interp/interp.h"

#include <string.h>

typedef VEC(image_tensor) tensor_list;

// The image's sections, while they grow in the schedule's arena.
typedef struct assembly {
  arena *arena;
  plan_t *plan;
  const schedule *schedule;
  const ir_target *target;
  const plan_options *options;
  int32_t widest_step;
  bool *read_by_prepare; // by buffer
  VEC(image_buffer) buffers;
  tensor_list inputs, unused_inputs, outputs, variables;
  VEC(image_block) blocks;
  VEC(image_step) steps;
  VEC(int32_t) lists;
  VEC(image_product) products;
  VEC(image_check) checks;
  VEC(image_report) reports;
  VEC(image_preparation) preparations;
  text strings;
  VEC(mem_blob *) blobs;
  VEC(host_call) hosts;
} assembly;

static int32_t add_string(assembly *as, const char *string) {
  size_t at = as->strings.length;
  text_printf(&as->strings, "%s%c", string, '\0');
  return (int32_t)at;
}

static image_range add_list(assembly *as, const sched_ids *ids) {
  VEC_EACH (id, *ids) VEC_PUSH(as->arena, as->lists, *id);
  return (image_range){as->lists.count - ids->count, ids->count};
}

static int32_t add_blob(assembly *as, mem_blob *blob) {
  VEC_PUSH(as->arena, as->blobs, arena_keep_blob(&as->plan->arena, blob));
  return as->blobs.count - 1;
}

static int32_t add_host_call(assembly *as, const sched_step *step) {
  arena *keep = &as->plan->arena;
  const ir_node *node = step->members.items[0];
  bool blas = as->options->numerics == PLAN_FAST;
  VEC_PUSH(as->arena, as->hosts,
           step->collective          ? ranks_host_call(as->plan, step->collective, as->steps.count)
           : step->kind == STEP_HOST ? host_call_custom(keep, node)
           : step->kind == STEP_BLAS
               ? host_call_blas(keep, node)
               : host_call_interp(keep, node, blas, as->options->check_finite));
  return as->hosts.count - 1;
}

static int32_t add_product(assembly *as, const image_product *product) {
  VEC_PUSH(as->arena, as->products, *product);
  VEC_LAST(as->products).tf32 = as->options->allow_tf32 && product->dtype == PLAN_F32;
  return as->products.count - 1;
}

// ---- Steps ----

static void add_step(assembly *as, const sched_step *step, const sched_launch *launch, int report) {
  const ir_attrs *attrs = step->members.items[0]->attrs;
  image_step out = {launch->kind, launch->code, launch->tasks, add_list(as, &launch->buffers),
                    report};
  if (launch->kind == RUN_HOST) out.code = add_host_call(as, step);
  if (launch->kind == RUN_HOST) out.count = step->members.items[0]->input_count;
  if (launch->kind == RUN_PRODUCT) out.code = add_product(as, launch->product);
  out.threads = launch->threads;
  out.shared_bytes = launch->shared_bytes;
  out.checks = step->can_fail;
  out.reverse = launch->kind == RUN_KERNEL ? launch->undoes : attrs->reverse;
  out.carried = (int32_t)attrs->carried;
  out.scanned = (int32_t)attrs->scanned;
  for (int i = 0; i < 2 && step->bodies[i]; i++) out.body[i] = step->bodies[i]->index;
  VEC_PUSH(as->arena, as->steps, out);
  as->widest_step = (int32_t)max_i64(as->widest_step, launch->buffers.count);
  VEC_EACH (buffer, launch->buffers) as->read_by_prepare[*buffer] |= launch->prepare;
}

// `lines` has each step's line of the profile.
static image_range add_phase(assembly *as, const sched_block *block, const int *lines,
                             bool prepare) {
  int first = as->steps.count;
  VEC_EACH (step, block->steps)
    VEC_EACH (launch, (*step)->launches)
      if (launch->prepare == prepare) add_step(as, *step, launch, lines[(*step)->index]);
  return (image_range){first, as->steps.count - first};
}

// A variable's layout, if what a preparation keeps begins with that variable, rearranged. What only
// its later launches read is not kept.
static const image_layout *kept_layout(const sched_preparation *p) {
  const sched_launch *first = p->parts.items->launch;
  if (p->variables.count != 1 || p->made.count == 0) return NULL;
  VEC_EACH (buffer, first->buffers)
    if (*buffer == p->made.items[0]) return first->layout;
  return NULL;
}

// The entry's prepare steps, with those of each preparation together.
static image_range add_preparations(assembly *as, const int *lines) {
  const schedule *s = as->schedule;
  int first = as->steps.count, *numbers = ARENA_NEW(as->arena, int, s->buffers.count);
  for (int i = 0, count = 0; i < s->buffers.count; i++)
    if (s->buffers.items[i].place.space == SPACE_VARIABLE) numbers[i] = count++;
  VEC_EACH (p, s->preparations) {
    image_preparation out = {preparation_key(s, p, as->target, as->options),
                             {as->steps.count, p->parts.count},
                             {as->lists.count, p->variables.count},
                             .offset = p->offset,
                             .bytes = p->bytes};
    VEC_EACH (buffer, p->variables) VEC_PUSH(as->arena, as->lists, numbers[*buffer]);
    out.buffers = add_list(as, &p->made);
    VEC_EACH (part, p->parts) add_step(as, part->step, part->launch, lines[part->step->index]);
    const image_layout *layout = kept_layout(p);
    if (layout) out.layout = *layout;
    VEC_PUSH(as->arena, as->preparations, out);
  }
  return (image_range){first, as->steps.count - first};
}

static void add_block(assembly *as, const sched_block *block) {
  int *lines = ARENA_NEW(as->arena, int, block->steps.count), line = as->reports.count;
  VEC_EACH (step, block->steps) lines[(*step)->index] = summary_has_line(*step) ? line++ : -1;
  image_block out = {.prepare = block->index == 0 ? add_preparations(as, lines)
                                                  : add_phase(as, block, lines, true)};
  out.steps = add_phase(as, block, lines, false);
  out.args = add_list(as, &block->args);
  out.outputs = add_list(as, &block->outputs);
  VEC_PUSH(as->arena, as->blocks, out);
  VEC_EACH (step, block->steps) {
    if (!summary_has_line(*step)) continue;
    step_summary summary = summary_of_step(as->arena, block, *step);
    const char *name = arena_printf(as->arena, "#%d %s: %s", as->reports.count, summary.pattern,
                                    ir_type_text(summary.type).text);
    VEC_PUSH(as->arena, as->reports,
             (image_report){add_string(as, name), summary.flops, summary.bytes});
  }
}

// ---- Tensors ----

static void add_buffer(assembly *as, int index) {
  const sched_buffer *buffer = &as->schedule->buffers.items[index];
  image_space space = buffer->place.space;
  const ir_node *node = buffer->node;
  VEC_PUSH(as->arena, as->buffers, buffer->place);
  if (space == SPACE_CONSTANT) VEC_LAST(as->buffers).offset = add_blob(as, node->attrs->data);
  if (space != SPACE_FEED && space != SPACE_FETCH && space != SPACE_VARIABLE) return;

  const ir_attrs *attrs = node->attrs;
  image_tensor tensor = {add_string(as, attrs->name),
                         index,
                         *node->type,
                         buffer->assigned,
                         as->read_by_prepare[index],
                         (int32_t)attrs->init,
                         attrs->data ? add_blob(as, attrs->data) : -1,
                         {attrs->init_range[0], attrs->init_range[1]}};
  tensor_list *list = space == SPACE_FEED    ? &as->inputs
                      : space == SPACE_FETCH ? &as->outputs
                                             : &as->variables;
  VEC_PUSH(as->arena, *list, tensor);
}

static void add_unused_inputs(assembly *as, const ir_graph *recorded) {
  map seen = {0};
  VEC_EACH (buffer, as->schedule->buffers)
    if (buffer->place.space == SPACE_FEED)
      map_put_name(as->arena, &seen, buffer->node->attrs->name, buffer);
  VEC_EACH (node, recorded->nodes) {
    const char *name = (*node)->attrs->name;
    if ((*node)->op != OP_INPUT || map_get_name(&seen, name)) continue;
    map_put_name(as->arena, &seen, name, *node);
    VEC_PUSH(as->arena, as->unused_inputs,
             (image_tensor){add_string(as, name), -1, *(*node)->type});
  }
}

// ---- Packing the sections into one block ----

// Appends a section to the image at `base`, or only measures it if that is NULL.
static image_section append(image *header, char *base, const void *items, int64_t count,
                            size_t item_size) {
  image_section section = {header->size, count};
  if (base && count) memcpy(base + section.offset, items, (size_t)count * item_size);
  header->size += round_up(count * (int64_t)item_size, sizeof(int64_t));
  return section;
}

static image lay_out(const assembly *as, char *base) {
  const schedule *s = as->schedule;
  image h = {IMAGE_VERSION,  as->widest_step,   sizeof h,
             s->arena_bytes, s->prepared_bytes, round_up(s->scratch_bytes, MEM_ALIGNMENT)};
#define APPEND(name)                                                                               \
  h.name = append(&h, base, as->name.items, as->name.count, sizeof *as->name.items)
  APPEND(buffers);
  APPEND(inputs);
  APPEND(unused_inputs);
  APPEND(outputs);
  APPEND(variables);
  APPEND(blocks);
  APPEND(steps);
  APPEND(lists);
  APPEND(products);
  APPEND(checks);
  APPEND(reports);
  APPEND(preparations);
  h.strings = append(&h, base, as->strings.data, (int64_t)as->strings.length, 1);
  return h;
}

void assemble_plan(plan_t *plan, const schedule *s, const ir_graph *recorded,
                   const ir_target *target, const plan_options *options) {
  assembly as = {s->arena, plan, s, target, options, .strings = {s->arena}};
  as.read_by_prepare = ARENA_NEW(s->arena, bool, s->buffers.count);
  VEC_EACH (block, s->blocks) add_block(&as, *block);
  for (int i = 0; i < s->buffers.count; i++) add_buffer(&as, i);
  add_unused_inputs(&as, recorded);
  VEC_EACH (check, s->checks)
    VEC_PUSH(s->arena, as.checks,
             (image_check){add_string(&as, (*check)->attrs->name), interp_reported_count(*check)});

  image *whole = arena_alloc(&plan->arena, (size_t)lay_out(&as, NULL).size);
  *whole = lay_out(&as, (char *)whole);
  plan->blobs =
      arena_copy(&plan->arena, as.blobs.items, (size_t)as.blobs.count * sizeof(mem_blob *));
  plan->hosts =
      arena_copy(&plan->arena, as.hosts.items, (size_t)as.hosts.count * sizeof(host_call));
  plan_attach(plan, whole);
}
