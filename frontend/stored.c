#include "frontend/stored.h"

#include "ir/node_wire.h"
#include "runtime/fork.h"

#include <link.h>
#include <string.h>
#ifdef __GLIBC__
#include <gnu/libc-version.h>
#endif

// ---- This very build: the linker's hash of the library, or of the program that holds it ----

typedef struct build_id {
  const void *bytes;
  size_t size;
} build_id;

static void look_in_notes(const char *at, const ElfW(Phdr) * segment, build_id *out_id) {
  int64_t alignment = max_i64((int64_t)segment->p_align, 4);
  for (const char *end = at + segment->p_memsz; at + sizeof(ElfW(Nhdr)) <= end;) {
    const ElfW(Nhdr) *note = (const ElfW(Nhdr) *)at;
    const char *content = at + round_up((int64_t)sizeof *note + note->n_namesz, alignment);
    if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 && memcmp(note + 1, "GNU", 4) == 0)
      *out_id = (build_id){content, note->n_descsz};
    at = content + round_up(note->n_descsz, alignment);
  }
}

static int look_in_module(struct dl_phdr_info *module, size_t size, void *out_id) {
  (void)size;
  const ElfW(Phdr) *first = module->dlpi_phdr, *end = first + module->dlpi_phnum;
  uintptr_t here = (uintptr_t)look_in_module - module->dlpi_addr;
  bool is_ours = false;
  for (const ElfW(Phdr) *segment = first; segment < end; segment++)
    is_ours |= segment->p_type == PT_LOAD && here - segment->p_vaddr < segment->p_memsz;
  for (const ElfW(Phdr) *segment = first; is_ours && segment < end; segment++)
    if (segment->p_type == PT_NOTE) // NOLINTNEXTLINE(performance-no-int-to-ptr)
      look_in_notes((const char *)(module->dlpi_addr + segment->p_vaddr), segment, out_id);
  return is_ours;
}

static build_id this_build(void) {
  build_id id = {0};
  fork_hold_off(); // the loader has a lock
  dl_iterate_phdr(look_in_module, &id);
  fork_allow();
  return id;
}

// ---- The key ----

typedef struct keying {
  wire *out;
  bundle_common *common;
  VEC(bool) hashed; // by number in `common`
  map bodies;       // those that have been put
} keying;

// Passes read constants, so their content counts. A variable's initial values and a host function
// shape nothing, and a restored plan takes them from the graph.
static void put_blob(keying *k, const ir_node *node) {
  arena *a = k->out->arena;
  const mem_blob *data = node->attrs->data;
  int number = bundle_share(a, k->common, node->attrs);
  wire_put(k->out, 1 + number);
  if (!data || node->op == OP_VARIABLE) return;
  while (!k->hashed.items || k->hashed.count <= number) VEC_PUSH(a, k->hashed, false);
  if (k->hashed.items[number]) return;
  digest content = digest_of(data->bytes, data->size);
  wire_put_bytes(k->out, &content, sizeof content);
  k->hashed.items[number] = true;
}

typedef struct body_number {
  const ir_graph *body;
  int64_t number;
} body_number;

static bool is_of_body(const void *item, const void *body) {
  return ((const body_number *)item)->body == body;
}

static void put_graph(keying *k, const ir_graph *g);

// 0 for none; or else its number, and at its first use its nodes.
static void put_body(keying *k, const ir_graph *body) {
  arena *a = k->out->arena;
  uint64_t hash = hash_mix(0, (uintptr_t)body);
  const body_number *known = body ? map_find(&k->bodies, hash, is_of_body, body) : NULL;
  body_number next = {body, (int64_t)k->bodies.count + 1};
  wire_put(k->out, known ? known->number : body ? next.number : 0);
  if (known || !body) return;
  map_add(a, &k->bodies, hash, arena_copy(a, &next, sizeof next));
  put_graph(k, body);
}

static void put_graph(keying *k, const ir_graph *g) {
  wire_put(k->out, g->nodes.count);
  VEC_EACH (each, g->nodes) {
    const ir_node *node = *each;
    ir_put_node(k->out, node);
    wire_put(k->out, node->input_count);
    for (int i = 0; i < node->input_count; i++) wire_put(k->out, node->inputs[i]->id);
    put_blob(k, node);
    for (int i = 0; i < COUNT_OF(node->attrs->body); i++) put_body(k, node->attrs->body[i]);
  }
}

// A new option or field of the target belongs here, unless it changes nothing that is stored.
static void put_settings(wire *w, const plan_options *o, const ir_target *t) {
  const int64_t options[] = {o->backend,  o->numerics,    o->threads,         o->vector_width,
                             o->use_blas, o->no_winograd, o->no_memory_reuse, o->allow_tf32};
  const int64_t target[] = {t->vector_bytes,   t->registers,   t->has_fma, t->l1_bytes,
                            t->l2_bytes,       t->l3_bytes,    t->cores,   t->architecture,
                            t->threads_a_core, t->shared_bytes};
  wire_put_bytes(w, options, sizeof options);
  wire_put_bytes(w, target, sizeof target);
}

stored_plan *stored_find(arena *a, const stored_question *question) {
  const cache_folder *folder = cache_open(a);
  build_id build = folder ? this_build() : (build_id){0};
  if (!build.size) return NULL;
  stored_plan *stored = arena_copy(a, &(stored_plan){folder}, sizeof *stored);
  wire w = {a};
  wire_put_bytes(&w, build.bytes, build.size);
#ifdef __GLIBC__
  wire_put_string(&w, gnu_get_libc_version()); // constants are folded with its maths
#endif
  wire_put_string(&w, question->compiler);
  put_settings(&w, question->options, question->target);
  put_graph(&(keying){&w, &stored->common}, question->recorded);
  VEC_EACH (node, question->whole->nodes) { // a plan lists the inputs that it ignores
    if ((*node)->op != OP_INPUT) continue;
    wire_put_string(&w, (*node)->attrs->name);
    ir_put_type(&w, (*node)->type);
  }
  stored->key = digest_of(w.bytes, w.size);
  return stored;
}

// ---- An entry is a bundle, whose head ends with the binaries ----

bool stored_restore(const stored_plan *stored, plan_t *plan, codegen_binaries *out_binaries) {
  mem_blob *entry = cache_get(stored->folder, &stored->key);
  if (!entry) return false;
  arena *a = stored->folder->arena;
  arena_defer(&plan->arena, mem_blob_release, entry);
  wire_reader r = bundle_read(plan, entry->bytes, &stored->common);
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
  const stored_plan *stored;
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
  bundle b = bundle_of(&job->arena, job->plan, &job->stored->common);
  wire_put(&b.head, job->binaries->count);
  VEC_EACH (binary, *job->binaries) {
    wire_put(&b.head, binary->kernels.count);
    VEC_EACH (kernel, binary->kernels) wire_put(&b.head, *kernel);
    wire_put_bytes(&b.head, binary->bytes, binary->size);
  }
  cache_folder folder = *job->stored->folder;
  folder.arena = &job->arena;
  if (!cache_has_room(&folder, bundle_size(&b))) return;
  char *bytes = arena_alloc(&job->arena, (size_t)bundle_size(&b)), *end = bytes;
  bundle_write(&b, append, (void *)&end);
  cache_put(&folder, &job->stored->key, bytes, (size_t)(end - bytes));
}

// The plan is good whatever happens here, so this has an arena of its own to fail.
void stored_keep(const stored_plan *stored, const plan_t *plan, const codegen_binaries *binaries) {
  keeping job = {stored, plan, binaries};
  arena_run(&job.arena, keep, &job, NULL);
}
