#include "runtime/stored/bundle.h"

#include "ir/node_wire.h"
#include "runtime/host/calls.h"
#include "runtime/host/custom_op.h"

#include <string.h>

// Stands before each constant's bytes.
typedef struct blob_header {
  uint64_t one, size, unused[6];
} blob_header;

// ---- What both sides have ----

typedef struct numbered {
  const mem_blob *blob;
  int number;
} numbered;

static const mem_blob *blob_of(const ir_attrs *attrs) {
  return attrs->data ? attrs->data : attrs->host.context;
}

static bool is_of_blob(const void *item, const void *blob) {
  return ((const numbered *)item)->blob == blob;
}

// -1 if it is not there.
static int find_number(const bundle_common *common, const mem_blob *blob) {
  const numbered *found =
      blob ? map_find(&common->numbers, hash_mix(0, (uintptr_t)blob), is_of_blob, blob) : NULL;
  return found ? found->number : -1;
}

int bundle_share(arena *a, bundle_common *common, const ir_attrs *attrs) {
  numbered item = {blob_of(attrs), find_number(common, blob_of(attrs))};
  if (item.number >= 0 || !item.blob) return item.number;
  item.number = common->attrs.count;
  VEC_PUSH(a, common->attrs, attrs);
  map_add(a, &common->numbers, hash_mix(0, (uintptr_t)item.blob),
          arena_copy(a, &item, sizeof item));
  return item.number;
}

// ---- Writing ----

static int count_hosts(const plan_t *plan) {
  int64_t count = 0;
  for (int i = 0; i < plan->image->steps.count; i++)
    if (plan->steps[i].kind == RUN_HOST) count = max_i64(count, plan->steps[i].code + 1);
  return (int)count;
}

int bundle_blob_count(const plan_t *plan) {
  int64_t count = 0;
  for (int i = 0; i < plan->image->buffers.count; i++)
    if (plan->buffers[i].space == SPACE_CONSTANT)
      count = max_i64(count, plan->buffers[i].offset + 1);
  for (int i = 0; i < plan->image->variables.count; i++)
    count = max_i64(count, plan->variables[i].blob + 1);
  return (int)count;
}

static int64_t aligned(size_t size) { return round_up((int64_t)size, MEM_ALIGNMENT); }

// 1 + its number if it is common, or else 0 and its place after the head.
static void put_blob(bundle *b, const mem_blob *blob, const bundle_common *common) {
  int number = find_number(common, blob);
  wire_put(&b->head, 1 + number);
  if (number >= 0) return;
  wire_put(&b->head, b->blob_bytes);
  VEC_PUSH(b->head.arena, b->blobs, blob);
  b->blob_bytes += aligned(sizeof(blob_header) + blob->size);
}

static void put_host_step(wire *w, const host_step *step, const bundle_common *common) {
  if (!step) arena_fail(w->arena, PLAN_UNSUPPORTED, "the plan has a step that cannot be stored");
  const ir_node *node = &step->node;
  int number = find_number(common, node->attrs->host.context);
  if (node->attrs->data ||
      (step->kind == HOST_CUSTOM && number < 0 && node->attrs->host.run != custom_kernel_run))
    arena_fail(w->arena, PLAN_UNSUPPORTED, "the plan's step \"%s\" cannot be stored",
               node->attrs->name ? node->attrs->name : ir_ops[node->op].name);
  wire_put(w, step->kind);
  ir_put_node(w, node);
  wire_put(w, node->input_count);
  for (int i = 0; i < node->input_count; i++) {
    ir_put_op(w, node->inputs[i]->op);
    ir_put_type(w, node->inputs[i]->type);
  }
  ir_put_op(w, step->part_of);
  wire_put(w, step->blas);
  wire_put(w, step->check_finite);
  wire_put(w, 1 + number);
}

bundle bundle_of(arena *a, const plan_t *plan, const bundle_common *common) {
  bundle b = {{a}};
  wire *w = &b.head;
  wire_put(w, BUNDLE_VERSION);
  wire_put(w, IMAGE_VERSION);
  wire_put_string(w, GRADPLAN_VERSION); // every version's head starts with these three

  wire_put_bytes(w, &plan->stats, sizeof plan->stats);
  wire_put_string(w, plan->description);
  wire_put_bytes(w, plan->image, (size_t)plan->image->size);
  int blobs = bundle_blob_count(plan), hosts = count_hosts(plan);
  wire_put(w, blobs);
  for (int i = 0; i < blobs; i++) put_blob(&b, plan->blobs[i], common);
  wire_put(w, hosts);
  for (int i = 0; i < hosts; i++) put_host_step(w, host_step_of(&plan->hosts[i]), common);
  return b;
}

int64_t bundle_size(const bundle *b) {
  return aligned(sizeof(uint64_t) + b->head.size) + b->blob_bytes;
}

void bundle_write(const bundle *b, void (*take)(void *context, const void *bytes, size_t size),
                  void *context) {
  static const char padding[MEM_ALIGNMENT];
  uint64_t head_size = b->head.size;
  take(context, &head_size, sizeof head_size);
  take(context, b->head.bytes, head_size);
  take(context, padding, -(sizeof head_size + head_size) % MEM_ALIGNMENT);
  VEC_EACH (blob, b->blobs) {
    take(context, &(blob_header){1, (*blob)->size}, sizeof(blob_header));
    take(context, (*blob)->bytes, (*blob)->size);
    take(context, padding, -(*blob)->size % MEM_ALIGNMENT);
  }
}

// ---- Reading ----

wire_reader bundle_head(arena *a, const void *bytes, const char **out_rest) {
  uint64_t size = *(const uint64_t *)bytes;
  const unsigned char *head = (const unsigned char *)bytes + sizeof size;
  *out_rest = (const char *)bytes + aligned(sizeof size + size);
  return (wire_reader){a, head, head + size};
}

int bundle_check_version(wire_reader *r, int newest) {
  int64_t version = wire_get(r), image_version = wire_get(r);
  const char *writer = wire_get_string(r);
  if (version >= 1 && version <= newest && image_version == IMAGE_VERSION) return (int)version;
  arena_fail(r->arena, PLAN_UNSUPPORTED,
             "the plan was exported by Gradplan %s in format %lld.%lld, but this is Gradplan %s, "
             "which reads up to format %d.%d: export it again",
             writer, (long long)version, (long long)image_version, GRADPLAN_VERSION, newest,
             IMAGE_VERSION);
}

static const ir_attrs *get_common(wire_reader *r, const bundle_common *common) {
  int number = wire_get_count(r, common->attrs.count) - 1;
  return number < 0 ? NULL : common->attrs.items[number];
}

// The bundle may lie in a library that is unloaded once the plan has been freed.
static mem_blob *get_blob(wire_reader *r, const char *blobs, const bundle_common *common) {
  const ir_attrs *attrs = get_common(r, common);
  if (attrs) return arena_keep_blob(r->arena, attrs->data);
  const blob_header *header = (const blob_header *)(blobs + wire_get(r));
  mem_blob blob = {1, header->size, (unsigned char *)(header + 1), MEM_PASSING};
  return arena_copy(r->arena, &blob, sizeof blob);
}

static ir_host find_custom_op(arena *a, const ir_node *node, const bundle_common *common) {
  for (size_t i = 0; i < common->op_count; i++) {
    const plan_custom_op *op = &common->ops[i];
    if (!op->name || !op->run || strcmp(op->name, node->attrs->name) != 0) continue;
    custom_kernel kernel = custom_kernel_of(op, node->input_count, node->result_count);
    return (ir_host){custom_kernel_run, arena_new_blob(a, &kernel, sizeof kernel)};
  }
  arena_fail(a, PLAN_BAD_NAME,
             "the plan calls the custom op \"%s\", but no function was given for it",
             node->attrs->name);
}

static host_call get_host_call(wire_reader *r, const bundle_common *common) {
  ir_attrs attrs;
  host_step step = {(host_kind)wire_get_count(r, HOST_CUSTOM)};
  ir_node *node = &step.node;
  *node = ir_get_node(r, &attrs);
  node->input_count = wire_get_count(r, r->end - r->at);
  node->inputs = ARENA_NEW(r->arena, ir_node *, node->input_count);
  for (int i = 0; i < node->input_count; i++) {
    ir_node operand = {ir_get_op(r)};
    ir_type type = ir_get_type(r);
    operand.type = arena_copy(r->arena, &type, sizeof type);
    node->inputs[i] = arena_copy(r->arena, &operand, sizeof operand);
  }
  step.part_of = ir_get_op(r);
  step.blas = wire_get(r);
  step.check_finite = wire_get(r);
  const ir_attrs *recorded = get_common(r, common);
  if (step.kind == HOST_CUSTOM)
    attrs.host = recorded ? recorded->host : find_custom_op(r->arena, node, common);
  return host_call_new(r->arena, &step);
}

wire_reader bundle_read(plan_t *plan, const void *bytes, const bundle_common *common) {
  arena *a = &plan->arena;
  const char *blobs;
  wire_reader r = bundle_head(a, bytes, &blobs);
  bundle_check_version(&r, BUNDLE_VERSION);

  wire_get_into(&r, &plan->stats, sizeof plan->stats);
  plan->description = wire_get_string(&r);
  size_t image_size;
  const void *whole = wire_get_bytes(&r, &image_size);
  int blob_count = wire_get_count(&r, r.end - r.at);
  plan->blobs = ARENA_NEW(a, mem_blob *, blob_count);
  for (int i = 0; i < blob_count; i++) plan->blobs[i] = get_blob(&r, blobs, common);
  int host_count = wire_get_count(&r, r.end - r.at);
  host_call *hosts = ARENA_NEW(a, host_call, host_count);
  for (int i = 0; i < host_count; i++) hosts[i] = get_host_call(&r, common);
  plan->hosts = hosts;
  plan_attach(plan, arena_copy(a, whole, image_size));
  return r;
}
