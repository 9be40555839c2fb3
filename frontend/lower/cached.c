#include "frontend/lower/cached.h"

#include "codegen/kir/form.h"
#include "frontend/lower/build_id.h"
#include "frontend/lower/graph_key.h"
#include "ir/node_wire.h"

#include <string.h>
#ifdef __GLIBC__
#include <gnu/libc-version.h>
#endif

// ---- The key ----

// A new option belongs here, unless it changes nothing that is stored.
static void put_settings(wire *w, const plan_options *o, const ir_target *t) {
  const int64_t options[] = {o->backend,         o->numerics,   o->threads,
                             o->vector_width,    o->use_blas,   o->no_winograd,
                             o->no_memory_reuse, o->allow_tf32, o->autotune};
  wire_put_bytes(w, options, sizeof options);
  ir_put_target(w, t);
}

// Opens the cache, and begins a key with all but the question itself.
static cached_plan *begin_key(wire *w, const cached_question *question) {
  const cache_folder *folder = cache_open(w->arena);
  build_id build = folder ? build_id_here() : (build_id){0};
  if (!build.size) return NULL;
  wire_put_bytes(w, build.bytes, build.size);
#ifdef __GLIBC__
  wire_put_string(w, gnu_get_libc_version()); // constants are folded with its maths
#endif
  wire_put_string(w, question->compiler);
  put_settings(w, question->options, question->target);
  wire_put(w, question->effort);
  return arena_copy(w->arena, &(cached_plan){folder}, sizeof(cached_plan));
}

cached_plan *cached_find_code(arena *a, const cached_question *question,
                              const codegen_kernels *kernels) {
  wire w = {a};
  cached_plan *cached = begin_key(&w, question);
  if (!cached) return NULL;
  VEC_EACH (k, kernels->functions) {
    digest content = *k ? kir_digest(*k) : (digest){0};
    wire_put_bytes(&w, &content, sizeof content);
  }
  cached->key = digest_of(w.bytes, w.size);
  return cached;
}

cached_plan *cached_find(arena *a, const cached_question *question) {
  wire w = {a};
  cached_plan *cached = begin_key(&w, question);
  if (!cached) return NULL;
  graph_key_put(&w, question->recorded, &cached->common);
  VEC_EACH (node, question->whole->nodes) { // a plan lists the inputs that it ignores
    if ((*node)->op != OP_INPUT) continue;
    wire_put_string(&w, (*node)->attrs->name);
    ir_put_type(&w, (*node)->type);
  }
  cached->key = digest_of(w.bytes, w.size);
  return cached;
}

// ---- An entry is a bundle, whose head ends with the binaries; or those alone ----

bool cached_restore(const cached_plan *cached, plan_t *plan, codegen_binaries *out_binaries) {
  mem_blob *entry = cache_get(cached->folder, &cached->key);
  if (!entry) return false;
  arena *a = cached->folder->arena;
  arena_defer(plan ? &plan->arena : a, mem_blob_release, entry);
  wire_reader r = plan ? bundle_read(plan, entry->bytes, &cached->common)
                       : (wire_reader){a, entry->bytes, entry->bytes + entry->size};
  for (int64_t count = wire_get(&r); count > 0; count--) {
    codegen_binary binary = {0};
    for (int64_t kernels = wire_get(&r); kernels > 0; kernels--)
      VEC_PUSH(a, binary.kernels, (int)wire_get(&r));
    const void *bytes = wire_get_bytes(&r, &binary.size);
    binary.bytes = arena_copy(a, bytes, binary.size); // for its alignment
    VEC_PUSH(a, *out_binaries, binary);
  }
  return true;
}

typedef struct keeping {
  const cached_plan *cached;
  const plan_t *plan;
  const codegen_binaries *binaries;
  arena arena;
} keeping;

static void append(void *context, const void *bytes, size_t size) {
  char **end = context;
  memcpy(*end, bytes, size);
  *end += size;
}

static void keep(void *context) {
  keeping *job = context;
  bundle b = job->plan ? bundle_of(&job->arena, job->plan, &job->cached->common)
                       : (bundle){.head = {&job->arena}};
  wire_put(&b.head, job->binaries->count);
  VEC_EACH (binary, *job->binaries) {
    wire_put(&b.head, binary->kernels.count);
    VEC_EACH (kernel, binary->kernels) wire_put(&b.head, *kernel);
    wire_put_bytes(&b.head, binary->bytes, binary->size);
  }
  cache_folder folder = *job->cached->folder;
  folder.arena = &job->arena;
  if (!cache_has_room(&folder, job->plan ? bundle_size(&b) : (int64_t)b.head.size)) return;
  if (!job->plan) {
    cache_put(&folder, &job->cached->key, b.head.bytes, b.head.size);
    return;
  }
  char *bytes = arena_alloc(&job->arena, (size_t)bundle_size(&b)), *end = bytes;
  bundle_write(&b, append, (void *)&end);
  cache_put(&folder, &job->cached->key, bytes, (size_t)(end - bytes));
}

// The plan is good whatever happens here, so this has an arena of its own to fail.
void cached_keep(const cached_plan *cached, const plan_t *plan, const codegen_binaries *binaries) {
  keeping job = {cached, plan, binaries};
  arena_run(&job.arena, keep, &job, NULL);
}
