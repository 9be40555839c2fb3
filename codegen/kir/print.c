// The kernel IR as text, for people.
#include "codegen/kir/kir.h"

typedef struct printer {
  text *out;
  int *numbers; // by id, in the order printed
  int count;
} printer;

static void print_operand(const printer *p, const kir_value *v) {
  if (v->op != KIR_CONST)
    text_printf(p->out, "v%d", p->numbers[v->id]);
  else if (v->dtype == PLAN_F32 || v->dtype == PLAN_F64)
    text_number(p->out, v->constant.real, v->dtype == PLAN_F32 ? 9 : 17);
  else
    text_printf(p->out, "%lld", (long long)v->constant.integer);
  if (v->op == KIR_CONST) text_printf(p->out, ":%s", plan_dtype_name(v->dtype));
}

static void print_index(const printer *p, const kir_index *index) {
  for (int i = 0; i < index->count; i++) {
    const struct kir_term *term = &index->terms[i];
    text_printf(p->out, term->scale == 1 ? "%sv%d" : "%sv%d*%lld", i ? " + " : "",
                p->numbers[term->atom->id], (long long)term->scale);
  }
  if (index->constant || !index->count)
    text_printf(p->out, "%s%lld", index->count ? " + " : "", (long long)index->constant);
}

static void print_address(const printer *p, const kir_value *v) {
  if (v->memory->arg < 0)
    text_printf(p->out, " scratch@%lld[", (long long)v->memory->offset);
  else
    text_printf(p->out, " arg%d[", v->memory->arg);
  print_index(p, v->index);
  if (v->lanes > 1) text_printf(p->out, " + lane*%lld", (long long)v->constant.integer);
  if (v->args[1]) text_printf(p->out, " + v%d", p->numbers[v->args[1]->id]);
  text_printf(p->out, "]%s%s%s", v->memory->streams ? " streamed" : "",
              v->memory->unaligned ? " unaligned" : "", v->args[0] ? " if" : "");
}

static void print_block(printer *p, const kir_block *block);

static void print_value(printer *p, const kir_value *v) {
  static const char *const names[] = {
      [KIR_SIZE] = "size",         [KIR_LANE] = "lane",       [KIR_THREAD] = "thread",
      [KIR_INDEX] = "index",       [KIR_QUOT] = "quot",       [KIR_REM] = "rem",
      [KIR_BITCAST] = "bitcast",   [KIR_SPLAT] = "splat",     [KIR_SHUFFLE] = "shuffle",
      [KIR_ANY] = "any",           [KIR_LOAD] = "load",       [KIR_STORE] = "store",
      [KIR_PREFETCH] = "prefetch", [KIR_BARRIER] = "barrier", [KIR_EXCHANGE] = "exchange",
      [KIR_VAR] = "var",           [KIR_GET] = "get",         [KIR_SET] = "set",
      [KIR_LOOP] = "loop",         [KIR_TASKS] = "tasks",     [KIR_IF] = "if",
      [KIR_BREAK] = "break if",    [KIR_DOT] = "dot",         [KIR_COPY] = "copy",
      [KIR_MATRICES] = "matrices", [KIR_AWAIT] = "await",     [KIR_MULTIPLY] = "multiply"};
  text *out = p->out;
  text_printf(out, "%*s", 2 * v->block->depth + 2, "");
  if (v->op != KIR_STORE && v->op != KIR_PREFETCH && v->op != KIR_SET && v->op != KIR_IF &&
      v->op != KIR_BREAK && v->op != KIR_BARRIER && v->op != KIR_COPY && v->op != KIR_AWAIT)
    text_printf(out, v->lanes > 1 ? "v%d:%sx%d = " : "v%d:%s = ", p->numbers[v->id] = p->count++,
                plan_dtype_name(v->dtype), v->lanes);
  text_printf(out, "%s", v->op == KIR_ALU ? ir_ops[v->alu].name : names[v->op]);
  if (v->memory) {
    print_address(p, v);
  } else if (v->index) {
    text_printf(out, " ");
    print_index(p, v->index);
    if (v->constant.integer) text_printf(out, " by %lld", (long long)v->constant.integer);
  }
  for (int i = 0; i < 3; i++) {
    if (!v->args[i] || (v->memory && i == 1)) continue;
    text_printf(out, " ");
    print_operand(p, v->args[i]);
  }
  static const char *const dots[] = {"of u7", "of u8", "of i8", "to pairs", "from pairs"};
  if (v->op == KIR_DOT) text_printf(out, " %s", dots[v->constant.integer]);
  if (v->op == KIR_MATRICES && v->constant.integer) text_printf(out, " transposed");
  if (v->op == KIR_MULTIPLY)
    text_printf(out, " of %s", plan_dtype_name((plan_dtype)v->constant.integer));
  if (v->op == KIR_SIZE || v->op == KIR_AWAIT)
    text_printf(out, " %lld", (long long)v->constant.integer);
  if (v->op == KIR_EXCHANGE && !v->args[1]) text_printf(out, " xor %d", (int)v->constant.integer);
  for (int i = 0; v->picks && i < v->lanes; i++)
    text_printf(out, "%c%d", i ? ',' : ' ', v->picks[i]);
  text_printf(out, "\n");
  if (v->body) print_block(p, v->body);
}

static void print_block(printer *p, const kir_block *block) {
  VEC_EACH (v, block->values)
    if ((*v)->op != KIR_CONST) print_value(p, *v);
}

void kir_print(text *out, const kir_function *k) {
  if (k->threads) text_printf(out, "  threads %d\n", k->threads);
  if (k->resident_blocks) text_printf(out, "  resident blocks %d\n", k->resident_blocks);
  if (k->guard) text_printf(out, "  unless arg%d[0]\n", k->guard->arg);
  print_block(&(printer){out, ARENA_NEW(out->arena, int, k->value_count), 0}, k->root);
}
