#include "runtime/stored/family.h"

#include <link.h>
#include <string.h>
#include <sys/auxv.h>

// Tensors are told apart by this many bytes of their middle, before they are compared in full.
#define HASHED_BYTES 256

static int64_t aligned(size_t size) { return round_up((int64_t)size, MEM_ALIGNMENT); }

// ---- Writing ----

static bool is_all_zeros(const mem_blob *blob) {
  return !blob->size || (!*blob->bytes && !memcmp(blob->bytes, blob->bytes + 1, blob->size - 1));
}

static bool is_equal(const void *item, const void *key) {
  const mem_blob *a = item, *b = key;
  return a->size == b->size && (a->bytes == b->bytes || !memcmp(a->bytes, b->bytes, a->size));
}

static void share_tensors(arena *a, const plan_t *plan, map *seen, bundle_common *common) {
  for (int i = 0, count = bundle_blob_count(plan); i < count; i++) {
    mem_blob *blob = plan->blobs[i];
    size_t sample = (size_t)min_i64((int64_t)blob->size, HASHED_BYTES);
    uint64_t hash = hash_bytes(blob->size, blob->bytes + (blob->size - sample) / 2, sample);
    mem_blob *equal = map_find(seen, hash, is_equal, blob);
    if (equal) {
      plan->blobs[i] = equal;
    } else {
      map_add(a, seen, hash, blob);
      bundle_share(a, common, arena_copy(a, &(ir_attrs){.data = blob}, sizeof(ir_attrs)));
    }
  }
}

// Its size, and then 0 if it is all zeros, or else 1 + its place after the head.
static void put_tensor(family *f, const mem_blob *blob) {
  bool is_stored = !is_all_zeros(blob);
  wire_put(&f->head, (int64_t)blob->size);
  wire_put(&f->head, is_stored ? 1 + f->bytes : 0);
  if (!is_stored) return;
  VEC_PUSH(f->head.arena, f->tensors, blob);
  f->bytes += aligned(blob->size);
}

family family_of(arena *a, const plan_sizes *sizes) {
  family f = {{a}};
  wire *w = &f.head;
  wire_put(w, FAMILY_VERSION);
  wire_put(w, IMAGE_VERSION);
  wire_put_string(w, GRADPLAN_VERSION); // every version's head starts with these three

  map seen = {0};
  bundle_common common = {0};
  VEC_EACH (plan, sizes->plans) share_tensors(a, *plan, &seen, &common);
  wire_put(w, common.attrs.count);
  VEC_EACH (attrs, common.attrs) put_tensor(&f, (*attrs)->data);
  wire_put(w, sizes->plans.count);
  VEC_EACH (plan, sizes->plans) {
    wire_put(w, f.bytes);
    VEC_PUSH(a, f.bundles, bundle_of(a, *plan, &common));
    f.bytes += bundle_size(&VEC_LAST(f.bundles));
  }
  wire_put(w, sizes->pads);
  wire_put(w, sizes->paddings.count);
  VEC_EACH (padding, sizes->paddings) {
    wire_put_string(w, padding->input);
    wire_put_bytes(w, &padding->value, sizeof padding->value);
  }
  return f;
}

int64_t family_size(const family *f) { return aligned(sizeof(uint64_t) + f->head.size) + f->bytes; }

void family_write(const family *f, void (*take)(void *context, const void *bytes, size_t size),
                  void *context) {
  static const char padding[MEM_ALIGNMENT];
  bundle_write(&(bundle){f->head}, take, context);
  VEC_EACH (tensor, f->tensors) {
    take(context, (*tensor)->bytes, (*tensor)->size);
    take(context, padding, -(*tensor)->size % MEM_ALIGNMENT);
  }
  VEC_EACH (b, f->bundles) bundle_write(b, take, context);
}

// ---- Reading ----

static int find_in_program(struct dl_phdr_info *object, size_t size, void *address) {
  (void)size;
  if ((uintptr_t)object->dlpi_phdr != getauxval(AT_PHDR)) return false;
  for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
       part++)
    if (part->p_type == PT_LOAD &&
        (uintptr_t)address - (object->dlpi_addr + part->p_vaddr) < part->p_memsz)
      return true;
  return false;
}

// A state may outlive a library that is unloaded, and so copies its tensors; but not the program.
static mem_kind kind_of(const void *bytes) {
  return dl_iterate_phdr(find_in_program, (void *)bytes) ? MEM_LINKED : MEM_PASSING;
}

static void get_tensor(wire_reader *r, const char *data, mem_kind kind, bundle_common *common) {
  arena *a = r->arena;
  size_t size = (size_t)wire_get(r);
  int64_t place = wire_get(r);
  mem_blob *blob = place ? mem_blob_over(kind, data + place - 1, size) : mem_blob_of_zeros(size);
  if (!blob) arena_fail(a, PLAN_OUT_OF_MEMORY, "out of memory for a tensor of %zu bytes", size);
  arena_defer(a, mem_blob_release, blob);
  VEC_PUSH(a, common->attrs, arena_copy(a, &(ir_attrs){.data = blob}, sizeof(ir_attrs)));
}

typedef struct reading {
  plan_t *plan;
  const void *bundle;
  const bundle_common *common;
} reading;

static void read_size(void *context) {
  const reading *job = context;
  bundle_read(job->plan, job->bundle, job->common);
}

static void free_plan(void *plan) { plan_free(plan); }

static plan_t *get_size(arena *a, const void *bytes, const bundle_common *common) {
  plan_t *plan = mem_alloc_zero(sizeof *plan);
  if (!plan) arena_fail(a, PLAN_OUT_OF_MEMORY, "out of memory for a plan");
  arena_defer(a, free_plan, plan);
  if (!arena_guard(&plan->arena, read_size, &(reading){plan, bytes, common}))
    arena_fail_with(a, &plan->arena.error);
  return plan;
}

wire_reader family_read(plan_t *plan, const void *bytes, bundle_common *common) {
  arena *a = &plan->arena;
  const char *data;
  wire_reader r = bundle_head(a, bytes, &data);
  if (bundle_check_version(&r, FAMILY_VERSION) < FAMILY_VERSION)
    return bundle_read(plan, bytes, common);

  mem_kind kind = kind_of(bytes);
  for (int count = wire_get_count(&r, r.end - r.at); count > 0; count--)
    get_tensor(&r, data, kind, common);
  plan_sizes *sizes = ARENA_NEW(a, plan_sizes, 1);
  for (int i = 0, count = wire_get_count(&r, r.end - r.at); i < count; i++) {
    const char *size = data + wire_get(&r);
    if (count > 1) VEC_PUSH(a, sizes->plans, get_size(a, size, common));
    if (i == count - 1) bundle_read(plan, size, common);
  }
  sizes->pads = wire_get(&r);
  for (int count = wire_get_count(&r, r.end - r.at); count > 0; count--) {
    plan_padding padding = {wire_get_string(&r)};
    wire_get_into(&r, &padding.value, sizeof padding.value);
    VEC_PUSH(a, sizes->paddings, padding);
  }
  if (sizes->plans.count) plan->sizes = sizes;
  return r;
}
