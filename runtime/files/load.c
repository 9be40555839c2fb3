#include "runtime/files/load.h"

#include "ir/base/reserved.h"
#include "ir/base/text.h"
#include "runtime/state/replica.h"
#include "runtime/state/tensor.h"

#include <string.h>

#define MAX_STARS 8
// The three lists share one message.
#define MAX_LIST_BYTES 110

plan_load_rule plan_load_rule_of(plan_load_action action, const char *pattern,
                                 const char *replacement) {
  return (plan_load_rule){action, pattern, replacement};
}

plan_load_options plan_load_options_default(void) { return (plan_load_options){0}; }

// ---- Patterns ----

// What a star stood for.
typedef struct capture {
  const char *start;
  size_t length;
} capture;

static int count_stars(const char *pattern) {
  int count = 0;
  for (; *pattern; pattern++) count += *pattern == '*';
  return count;
}

// Each star takes as little as it can, and the last one all that the pattern's end leaves.
static bool matches(const char *pattern, const char *name, capture out_captures[MAX_STARS]) {
  size_t length = strcspn(pattern, "*");
  if (strncmp(pattern, name, length) != 0) return false;
  for (pattern += length, name += length; *pattern == '*'; pattern += length) {
    length = strcspn(++pattern, "*");
    size_t rest = strlen(name), skipped = pattern[length] || rest < length ? 0 : rest - length;
    const char *found = memmem(name + skipped, rest - skipped, pattern, length);
    if (!found) return false;
    *out_captures++ = (capture){name, (size_t)(found - name)};
    name = found + length;
  }
  return !*name;
}

static const char *substitute(arena *a, const char *replacement, const capture *captures) {
  text name = {.arena = a};
  for (; *replacement; replacement++) {
    capture part = *replacement == '*' ? *captures++ : (capture){replacement, 1};
    text_printf(&name, "%.*s", (int)part.length, part.start);
  }
  return text_string(&name);
}

static void check_rules(arena *a, const plan_load_options *options) {
  if (USES_RESERVED(options))
    arena_fail(a, PLAN_INVALID_ARGUMENT, "load: " RESERVED_MESSAGE("the options"));
  for (size_t i = 0; i < options->rule_count; i++) {
    const plan_load_rule *rule = options->rules ? &options->rules[i] : NULL;
    if (!rule || !rule->pattern || (unsigned)rule->action > PLAN_LOAD_ALLOW_UNEXPECTED ||
        (rule->action == PLAN_LOAD_RENAME) == !rule->replacement)
      arena_fail(a, PLAN_INVALID_ARGUMENT,
                 "load: rule %zu needs an action, a pattern and, only to rename, a replacement", i);
    if (USES_RESERVED(rule))
      arena_fail(a, PLAN_INVALID_ARGUMENT, "load: " RESERVED_MESSAGE("a rule"));
    int stars = count_stars(rule->pattern);
    if (stars > MAX_STARS || (rule->replacement && count_stars(rule->replacement) > stars))
      arena_fail(
          a, PLAN_INVALID_ARGUMENT,
          "load: pattern \"%s\" may have up to %d stars, and its replacement no more than it",
          rule->pattern, MAX_STARS);
  }
}

// ---- Matching a file to a state ----

typedef struct complaint {
  const char *kind;
  text list;
  int count;
  bool is_full;
} complaint;

typedef struct matching {
  const file_view *file;
  const plan_load_options *options;
  bool *rule_used;
  map sources; // by the state's name: its stored_tensor
  complaint missing, unexpected, misshapen;
  plan_status status;
} matching;

static void complain(matching *m, complaint *c, plan_status code, const char *item) {
  if (m->status == PLAN_OK || code == PLAN_BAD_NAME) m->status = code;
  c->list.arena = m->file->arena;
  if (c->count++ == 0) {
    text_printf(&c->list, "%s", item);
  } else if (!c->is_full) {
    c->is_full = c->list.length + strlen(item) > MAX_LIST_BYTES;
    text_printf(&c->list, ", %s", c->is_full ? "..." : item);
  }
}

static bool has_rule(const matching *m, plan_load_action action, const char *name) {
  capture captures[MAX_STARS];
  for (size_t i = 0; i < m->options->rule_count; i++) {
    const plan_load_rule *rule = &m->options->rules[i];
    if (rule->action == action && matches(rule->pattern, name, captures)) return true;
  }
  return false;
}

static void swap_last_two(int64_t *items, int count) {
  int64_t last = items[count - 1];
  items[count - 1] = items[count - 2];
  items[count - 2] = last;
}

// Renames and transposes the tensor. Returns the actions that applied, one bit each.
static unsigned apply_rules(matching *m, stored_tensor *tensor) {
  unsigned actions = 0;
  for (size_t i = 0; i < m->options->rule_count; i++) {
    const plan_load_rule *rule = &m->options->rules[i];
    capture captures[MAX_STARS] = {0};
    if (!matches(rule->pattern, tensor->name, captures)) continue;
    m->rule_used[i] = true;
    actions |= 1U << rule->action;
    if (rule->action == PLAN_LOAD_RENAME)
      tensor->name = substitute(m->file->arena, rule->replacement, captures);
    if (rule->action == PLAN_LOAD_TRANSPOSE && tensor->shape.rank >= 2) {
      swap_last_two(tensor->shape.dims, tensor->shape.rank);
      swap_last_two(tensor->strides, tensor->shape.rank);
    }
  }
  return actions;
}

static void match_tensor(matching *m, const plan_state *state, const stored_tensor *stored) {
  arena *a = m->file->arena;
  stored_tensor *tensor = arena_copy(a, stored, sizeof *stored);
  unsigned actions = apply_rules(m, tensor);
  if (actions & 1U << PLAN_LOAD_SKIP) return;
  const state_tensor *target = map_get_name(&state->names, tensor->name);
  if (!target) {
    if (!(actions & 1U << PLAN_LOAD_ALLOW_UNEXPECTED))
      complain(m, &m->unexpected, PLAN_BAD_NAME, tensor->name);
    return;
  }
  if (map_get_name(&m->sources, tensor->name))
    file_fail(m->file, PLAN_BAD_NAME, "after renaming, two tensors are \"%s\"", tensor->name);
  map_put_name(a, &m->sources, tensor->name, tensor);
  plan_error err;
  if (stored_check(tensor, &target->type, &err) != PLAN_OK)
    complain(m, &m->misshapen, err.code, err.message);
}

static void report(const matching *m) {
  text message = {.arena = m->file->arena};
  const complaint *complaints[] = {&m->missing, &m->unexpected, &m->misshapen};
  for (int i = 0; i < COUNT_OF(complaints); i++)
    if (complaints[i]->count)
      text_printf(&message, "%s%d %s: %s", message.length ? "; " : "", complaints[i]->count,
                  complaints[i]->kind, text_string(&complaints[i]->list));
  if (m->unexpected.count && !m->missing.count && !m->misshapen.count)
    text_printf(&message, " (to load only the state's, add a rule PLAN_LOAD_ALLOW_UNEXPECTED)");
  if (m->status != PLAN_OK) file_fail(m->file, m->status, "%s", text_string(&message));

  // A slip in such a pattern would load square matrices the wrong way round, unnoticed.
  for (size_t i = 0; i < m->options->rule_count; i++)
    if (m->options->rules[i].action == PLAN_LOAD_TRANSPOSE && !m->rule_used[i])
      file_fail(m->file, PLAN_BAD_NAME, "no tensor matches \"%s\", which was to be transposed",
                m->options->rules[i].pattern);
}

// ---- Setting the tensors: first all that can fail, and then all that changes the state ----

typedef struct delivery {
  state_tensor *target;
  const stored_tensor *source;
  mem_blob *in_file; // the source's part of a mapping, or NULL
  mem_blob *own;     // new memory, if the target can't be written where it is
  bool maps;
} delivery;

static bool can_map(const state_tensor *target, const stored_tensor *source) {
  plan_dtype dtype = target->type.dtype;
  bool is_written = target->writable && (target->values->kind == MEM_LENT ||
                                         atomic_load(&target->ready_for) == USE_WRITE);
  return source->mapping && source->dtype == dtype && dtype != PLAN_BOOL && !source->big_endian &&
         ir_type_bytes(&target->type) >= TENSOR_MIN_SHARED_BYTES && !is_written;
}

static delivery plan_delivery(const matching *m, state_tensor *target,
                              const stored_tensor *source) {
  arena *a = m->file->arena;
  delivery d = {target, source, .maps = m->options->map && can_map(target, source)};
  if (source->mapping) {
    size_t bytes = (size_t)ir_type_bytes(&(ir_type){source->dtype, source->shape});
    d.in_file = mem_blob_part(source->mapping, source->bytes, bytes);
    if (!d.in_file) file_fail(m->file, PLAN_OUT_OF_MEMORY, "out of memory");
    arena_defer(a, mem_blob_release, d.in_file);
  }
  if (!d.maps && !target->writable)
    d.own = arena_new_blob(a, NULL, (size_t)ir_type_bytes(&target->type));
  return d;
}

// Of rank 0 if it is row-major.
static image_layout layout_of(const stored_tensor *source) {
  image_layout layout = {0};
  int64_t stride = 1;
  for (int i = source->shape.rank - 1; i >= 0; stride *= source->shape.dims[i--]) {
    layout.dims[i] = source->shape.dims[i];
    layout.strides[i] = source->strides[i];
    if (layout.dims[i] > 1 && layout.strides[i] != stride) layout.rank = source->shape.rank;
  }
  return layout;
}

static void deliver(const delivery *d) {
  if (d->maps) {
    image_layout layout = layout_of(d->source);
    tensor_replace(d->target, d->in_file, layout.rank ? &layout : NULL, false);
  } else {
    if (d->own) tensor_replace(d->target, d->own, NULL, true);
    stored_copy(d->source, d->target->type.dtype, d->target->data);
    if (d->in_file) mem_blob_evict(d->in_file);
  }
  replica_written(d->target, NULL, state_next_version());
}

void load_into_state(plan_state *state, const file_view *file, const catalog *contents,
                     const plan_load_options *options) {
  check_rules(file->arena, options);
  matching m = {file,
                options,
                ARENA_NEW(file->arena, bool, options->rule_count),
                .missing = {"missing"},
                .unexpected = {"unexpected"},
                .misshapen = {"misshapen"}};
  VEC_EACH (stored, contents->tensors) match_tensor(&m, state, *stored);
  VEC_EACH (target, state->tensors) {
    const char *name = (*target)->name;
    if (!map_get_name(&m.sources, name) && !has_rule(&m, PLAN_LOAD_SKIP, name) &&
        !has_rule(&m, PLAN_LOAD_ALLOW_MISSING, name))
      complain(&m, &m.missing, PLAN_BAD_NAME, name);
  }
  report(&m);

  VEC(delivery) deliveries = {0};
  VEC_EACH (target, state->tensors) {
    const stored_tensor *source = map_get_name(&m.sources, (*target)->name);
    if (!source || has_rule(&m, PLAN_LOAD_SKIP, (*target)->name)) continue;
    delivery d = plan_delivery(&m, *target, source);
    VEC_PUSH(file->arena, deliveries, d);
  }
  VEC_EACH (d, deliveries) deliver(d);
}
