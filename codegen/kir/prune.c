#include "codegen/kir/prune.h"

typedef struct pruning {
  bool *kept;
  int *uses;
  bool again; // a variable is read, and may have been set further on
} pruning;

static void use(pruning *p, const kir_value *x) {
  p->again |= p->uses[x->id]++ == 0 && x->op == KIR_VAR;
}

static bool mark(pruning *p, const kir_block *block);

static bool is_needed(pruning *p, const kir_value *v) {
  if (v->body) return mark(p, v->body) || v->op != KIR_IF;
  if (v->op == KIR_SET) return p->uses[v->args[0]->id] > 0;
  return p->uses[v->id] || (kir_is_statement(v->op) && v->op != KIR_GET && v->op != KIR_VAR);
}

// Returns whether the block keeps any value.
static bool mark(pruning *p, const kir_block *block) {
  bool any = false;
  for (int at = block->values.count - 1; at >= 0; at--) {
    const kir_value *v = block->values.items[at];
    if (is_needed(p, v) && !p->kept[v->id]) {
      p->kept[v->id] = true;
      for (int i = 0; i < 3; i++)
        if (v->args[i]) use(p, v->args[i]);
      for (int i = 0; v->index && i < v->index->count; i++) use(p, v->index->terms[i].atom);
    }
    any |= p->kept[v->id];
  }
  return any;
}

static void sweep(const pruning *p, kir_block *block) {
  int count = 0;
  VEC_EACH (v, block->values) {
    if (!p->kept[(*v)->id]) continue;
    if ((*v)->body) sweep(p, (*v)->body);
    block->values.items[count++] = *v;
  }
  block->values.count = count;
}

const int *kir_prune(kir_function *k) {
  pruning p = {ARENA_NEW(k->arena, bool, k->value_count), ARENA_NEW(k->arena, int, k->value_count)};
  for (const kir_block *open = k->current; open->owner; open = open->parent)
    for (int i = 0; i < open->owner->index->count; i++) use(&p, open->owner->index->terms[i].atom);
  do {
    p.again = false;
    for (const kir_block *open = k->current; open; open = open->parent) mark(&p, open);
  } while (p.again);
  for (kir_block *open = k->current; open; open = open->parent) sweep(&p, open);
  return p.uses;
}

static bool is_only_for(const kir_value *x, ir_op op, const kir_value *user, const int *uses) {
  return x->op == KIR_ALU && x->alu == op && uses[x->id] == 1 && x->block == user->block;
}

void kir_contract(kir_value *sum, const int *uses) {
  for (int i = 1; i >= 0 && uses[sum->id] && sum->alu == OP_ADD; i--) {
    kir_value *term = sum->args[i], *other = sum->args[1 - i];
    kir_value *product = is_only_for(term, OP_NEG, sum, uses) ? term->args[0] : term;
    if (!is_only_for(product, OP_MUL, sum, uses)) continue;
    if (product != term) term->args[0] = product->args[0];
    sum->alu = OP_FMA;
    sum->args[0] = product != term ? term : product->args[0];
    sum->args[1] = product->args[1];
    sum->args[2] = other;
  }
}
