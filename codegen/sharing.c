#include "codegen/sharing.h"

#include "codegen/kir/form.h"
#include "codegen/llvm/llvm.h"
#include "runtime/plan.h"
#include "runtime/system/fork.h"

#include <stdatomic.h>
#include <string.h>

// One compiled kernel.
typedef struct variant {
  uint64_t hash;
  const unsigned char *form;
  size_t form_size;
  // Layers of one form, such as a block's two products, each keep their own numbers in their code.
  // This says which of them it was, in the order that a plan meets them.
  int lineage;
  const kir_lifting *liftings;
  int entries;
  image_kernel *code;
} variant;

// The kernels that were compiled together.
typedef struct unit {
  _Atomic int64_t references;
  struct unit *older;
  arena arena; // owns the variants and their code
  VEC(variant) variants;
} unit;

struct code_store {
  fork_mutex lock;
  unit *newest;
};

static void release_unit(void *context) {
  unit *u = context;
  if (!u || atomic_fetch_sub(&u->references, 1) > 1) return;
  arena_free(&u->arena);
  mem_free(u);
}

code_store *code_store_new(void) { return mem_alloc_zero(sizeof(code_store)); }

static void release_units(unit *u) {
  for (unit *older; u; u = older) {
    older = u->older;
    release_unit(u);
  }
}

void code_store_free(code_store *store) {
  if (store) release_units(store->newest);
  mem_free(store);
}

// ---- One kernel of the plan ----

typedef struct request {
  kir_form form;
  variant wanted; // its own form and lineage; later, how it is to be compiled
  // The variant that serves it, or else the newest of its lineage, if any. The plan holds its unit.
  const variant *found;
  bool is_served;
} request;

static bool has_form(const variant *v, const variant *other) {
  return v->hash == other->hash && v->form_size == other->form_size &&
         memcmp(v->form, other->form, v->form_size) == 0;
}

static int64_t excess(const kir_form *form, const variant *v, int i) {
  return (int64_t)((uint64_t)form->numbers.items[i].value - (uint64_t)v->liftings[i].base);
}

// Fills in the table, and says whether the variant then has the form's numbers.
static bool fill_table(const kir_form *form, const variant *v, int64_t *out_table) {
  for (int i = 0; i < form->numbers.count; i++)
    if (v->liftings[i].entry >= 0) out_table[v->liftings[i].entry] = excess(form, v, i);
  for (int i = 0; i < form->numbers.count; i++) {
    int entry = v->liftings[i].entry;
    if (excess(form, v, i) != (entry < 0 ? 0 : out_table[entry]) ||
        (entry < 0 && form->numbers.items[i].is_size))
      return false;
  }
  return true;
}

// Numbers share an entry if they did in `last`, and have moved by as much since.
static void choose_liftings(arena *a, request *r, const variant *last) {
  int count = r->form.numbers.count;
  kir_lifting *liftings = ARENA_NEW(a, kir_lifting, count);
  int *first_of_entry = ARENA_NEW(a, int, count), entries = 0;
  for (int i = 0; i < count; i++) {
    kir_number number = r->form.numbers.items[i];
    liftings[i] = last ? last->liftings[i] : (kir_lifting){number.is_size ? 0 : number.value, -1};
    if (!number.is_size && (!last || (liftings[i].entry < 0 && !excess(&r->form, last, i))))
      continue;
    int entry = last ? 0 : entries;
    while (entry < entries &&
           (last->liftings[first_of_entry[entry]].entry != last->liftings[i].entry ||
            excess(&r->form, last, first_of_entry[entry]) != excess(&r->form, last, i)))
      entry++;
    if (entry == entries) first_of_entry[entries++] = i;
    liftings[i].entry = entry;
  }
  r->wanted.liftings = liftings;
  r->wanted.entries = entries;
}

// ---- The plan ----

struct sharing {
  arena *arena;
  code_store *store;
  plan_t *plan;
  request *requests;
  codegen_kernels missing;
  bool lacks_any;
  struct held_units *held;
};

// By kernel.
typedef struct held_units {
  int count;
  unit **units;
} held_units;

static void release_held(void *context) {
  const held_units *held = context;
  for (int i = 0; i < held->count; i++) release_unit(held->units[i]);
}

// Under the store's lock, so it cannot fail. Of those that serve, the one with most in its code.
static unit *find_variant(const code_store *store, request *r, int64_t *table) {
  unit *home = NULL;
  for (unit *u = store->newest; u; u = u->older) {
    VEC_EACH (v, u->variants) {
      if (!has_form(v, &r->wanted)) continue;
      bool serves = fill_table(&r->form, v, table);
      if (serves ? r->is_served && r->found->entries <= v->entries
                 : r->found || v->lineage != r->wanted.lineage)
        continue;
      r->found = v;
      r->is_served = serves;
      home = u;
    }
  }
  if (home) atomic_fetch_add(&home->references, 1);
  return home;
}

static request request_for(kir_function *k, const request *earlier, int count) {
  request r = {kir_form_of(k)};
  const wire *bytes = &r.form.bytes;
  r.wanted = (variant){hash_bytes(0, bytes->bytes, bytes->size), bytes->bytes, bytes->size};
  for (int i = 0; i < count; i++) r.wanted.lineage += has_form(&earlier[i].wanted, &r.wanted);
  return r;
}

sharing *sharing_begin(arena *a, code_store *store, const codegen_kernels *kernels, plan_t *plan) {
  int count = kernels->functions.count;
  arena *keep = &plan->arena;
  sharing *s =
      arena_copy(a, &(sharing){a, store, plan, ARENA_NEW(a, request, count), *kernels}, sizeof *s);
  s->missing.functions.items = ARENA_NEW(a, kir_function *, count);
  s->held = arena_copy(keep, &(held_units){count, ARENA_NEW(keep, unit *, count)}, sizeof *s->held);
  arena_defer(keep, release_held, s->held);
  plan->kernels = ARENA_NEW(keep, image_kernel *, count);
  plan->tables = ARENA_NEW(keep, int64_t *, count);

  for (int i = 0; i < count; i++) {
    request *r = &s->requests[i];
    *r = request_for(kernels->functions.items[i], s->requests, i);
    int64_t *trial = ARENA_NEW(a, int64_t, r->form.numbers.count);
    fork_mutex_lock(&store->lock);
    s->held->units[i] = find_variant(store, r, trial);
    fork_mutex_unlock(&store->lock);
    if (r->is_served) {
      plan->kernels[i] = r->found->code;
    } else {
      choose_liftings(a, r, r->found);
      s->missing.functions.items[i] = kir_lift(kernels->functions.items[i], r->wanted.liftings);
      s->lacks_any = true;
    }
    const variant *used = r->is_served ? r->found : &r->wanted;
    fill_table(&r->form, used, plan->tables[i] = ARENA_NEW(keep, int64_t, used->entries));
  }
  return s;
}

const codegen_kernels *sharing_missing(const sharing *s) {
  return s->lacks_any ? &s->missing : NULL;
}

typedef struct loading {
  const sharing *sharing;
  const codegen_binaries *binaries;
  unit *unit;
} loading;

static void load_unit(void *context) {
  const loading *job = context;
  const sharing *s = job->sharing;
  arena *a = &job->unit->arena;
  llvm_load(a, job->binaries, s->plan->kernels);
  for (int i = 0; i < s->held->count; i++) {
    const request *r = &s->requests[i];
    if (r->is_served) continue;
    variant v = r->wanted;
    v.form = arena_copy(a, v.form, v.form_size);
    v.liftings = arena_copy(a, v.liftings, (size_t)r->form.numbers.count * sizeof *v.liftings);
    v.code = s->plan->kernels[i];
    VEC_PUSH(a, job->unit->variants, v);
  }
}

// Adds a unit, and gives those that no plan has any more. Only the store could hand them out again.
static unit *exchange_units(code_store *store, unit *fresh) {
  unit *unused = NULL;
  fork_mutex_lock(&store->lock);
  fresh->older = store->newest;
  store->newest = fresh;
  for (unit **link = &fresh->older; *link;) {
    unit *u = *link;
    if (atomic_load(&u->references) > 1) {
      link = &u->older;
      continue;
    }
    *link = u->older;
    u->older = unused;
    unused = u;
  }
  fork_mutex_unlock(&store->lock);
  return unused;
}

void sharing_finish(sharing *s, const codegen_binaries *binaries) {
  unit *u = mem_alloc_zero(sizeof *u);
  if (!u) arena_fail(s->arena, PLAN_OUT_OF_MEMORY, "out of memory for machine code");
  u->references = 1;
  arena_defer(&s->plan->arena, release_unit, u);
  if (!arena_guard(&u->arena, load_unit, &(loading){s, binaries, u}))
    arena_fail_with(s->arena, &u->arena.error);
  for (int i = 0; i < s->held->count; i++) { // their forerunners have had their use
    if (s->requests[i].is_served) continue;
    release_unit(s->held->units[i]);
    s->held->units[i] = NULL;
  }
  u->references++;
  release_units(exchange_units(s->store, u));
}
