// Drops the instructions that nothing needs, and moves each load to its first user: into it, if it
// has no other.
#include "codegen/x86/code.h"

// ---- What is needed ----

typedef struct marking {
  int *uses;  // by value
  bool *kept; // by position
  bool again; // a loop's variable is needed after all, and so is what the loop puts in it
} marking;

static bool is_needed(const marking *m, const x86_carried *carried) {
  return m->uses[carried->current] || m->uses[carried->result];
}

// Only whether these have uses matters, and that none has exactly one.
static void mark_carried(marking *m, const x86_instruction *marker) {
  VEC_EACH (carried, marker->region->carried) {
    if (!is_needed(m, carried)) continue;
    m->again |= marker->op == X86_BEGIN && !m->uses[carried->next];
    m->uses[carried->next] += 2;
    m->uses[carried->first] += 2;
  }
}

static void mark(marking *m, const x86_instructions *list) {
  bool wants_flags = false;
  for (int at = list->count - 1; at >= 0; at--) {
    const x86_instruction *i = list->items[at];
    bool needed = i->op & X86_SETS_FLAGS ? wants_flags : !i->out || m->uses[i->out];
    wants_flags = i->region || (needed && i->op & X86_READS_FLAGS);
    if (i->region) mark_carried(m, i);
    if (!needed || m->kept[at]) continue;
    m->kept[at] = true;
    for (int field = 0; field < X86_FIELDS; field++)
      if (i->in[field] > 0) m->uses[i->in[field]]++;
  }
}

static void drop_unneeded_variables(const marking *m, x86_region *region) {
  int count = 0;
  VEC_EACH (carried, region->carried)
    if (is_needed(m, carried)) region->carried.items[count++] = *carried;
  region->carried.count = count;
}

// ---- Loads ----

// Any store may overwrite what any load reads, so none waits past a store.
typedef struct mover {
  const int *uses;
  x86_instruction **waiting; // by the value that it loads
  x86_value *order;
  int order_count;
  x86_instructions *out;
} mover;

static void put(mover *m, x86_instruction *i);

static void stop_waiting(mover *m, x86_value x) {
  x86_instruction *load = x > 0 ? m->waiting[x] : NULL;
  if (!load) return;
  m->waiting[x] = NULL;
  put(m, load);
}

static void put(mover *m, x86_instruction *i) {
  for (int field = 0; field < X86_FIELDS; field++) stop_waiting(m, i->in[field]);
  m->out->items[m->out->count++] = i;
}

// The allocator turns a fused op so that its memory is in RM.
static bool try_to_absorb(mover *m, x86_instruction *i, x86_field field) {
  x86_value x = i->in[field];
  const x86_instruction *load = x > 0 ? m->waiting[x] : NULL;
  if (!load || !(load->op & X86_PLAIN_LOAD) || m->uses[x] != 1 || load->reads < i->reads)
    return false;
  m->waiting[x] = NULL;
  i->in[field] = X86_MEMORY;
  i->in[X86_BASE] = load->in[X86_BASE];
  i->in[X86_INDEX] = load->in[X86_INDEX];
  i->shift = load->shift;
  i->offset = load->offset;
  if (!(i->op & X86_FUSED)) x86_swap_operands(i, field, X86_RM);
  return true;
}

static void absorb_a_load(mover *m, x86_instruction *i) {
  if (i->in[X86_BASE] || !x86_may_read_memory(i->op) || try_to_absorb(m, i, X86_RM)) return;
  if (i->op & (X86_COMMUTES | X86_FUSED) && try_to_absorb(m, i, x86_other_operand(i->op))) return;
  if (i->op & X86_FUSED) try_to_absorb(m, i, X86_REG);
}

// It may be put anywhere before its first user.
static bool only_loads(const x86_instruction *i) {
  return i->out && i->op != X86_LEA && !(i->op & X86_SPOILS_FLAGS) && i->in[X86_RM] == X86_MEMORY &&
         !i->in[X86_REG] && !i->in[X86_VVVV];
}

static void take(mover *m, x86_instruction *i) {
  absorb_a_load(m, i);
  if (only_loads(i)) {
    m->waiting[i->out] = i;
    m->order[m->order_count++] = i->out;
    return;
  }
  if (i->region || (i->op & X86_EFFECT && i->op != X86_PREFETCHT1)) {
    for (int number = 0; number < m->order_count; number++) stop_waiting(m, m->order[number]);
    m->order_count = 0;
  }
  put(m, i);
}

void x86_tidy(x86_code *code) {
  arena *a = code->arena;
  x86_instructions all = code->instructions;
  marking needs = {ARENA_NEW(a, int, code->values.count), ARENA_NEW(a, bool, all.count)};
  do {
    needs.again = false;
    mark(&needs, &all);
  } while (needs.again);

  code->instructions.count = 0; // it is written no faster than it is read
  mover m = {needs.uses, ARENA_NEW(a, x86_instruction *, code->values.count),
             ARENA_NEW(a, x86_value, all.count), 0, &code->instructions};
  for (int at = 0; at < all.count; at++) {
    if (all.items[at]->op == X86_BEGIN) drop_unneeded_variables(&needs, all.items[at]->region);
    if (needs.kept[at]) take(&m, all.items[at]);
  }
}
