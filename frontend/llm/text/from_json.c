// Reads a tokenizer from a Hugging Face folder: tokenizer.json lists its steps, and the files
// beside it name its special tokens and hold its chat template.
#include "frontend/llm/text/tokenizer.h"

#include <jansson.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

// Jansson takes no NUL in a key, and a vocabulary may have one. A noncharacter stands in for it.
#define NUL_ESCAPE "\\ufdd0"
#define NUL_STAND_IN "\xef\xb7\x90"

static void free_json(void *json) { json_decref(json); }

// NULL for a file that is absent and not `needed`.
static json_t *read_json(llm_arena *a, const char *folder, const char *name, bool needed) {
  const char *path = llm_printf(a, "%s/%s", folder, name);
  if (!needed && access(path, F_OK) != 0) return NULL;
  llm_text text = llm_read_text(a, path);
  for (char *at = text.items; (at = strchr(at, '\\')) && at[1]; at += 2)
    if (strncmp(at, "\\u0000", 6) == 0)
      memcpy(at, NUL_ESCAPE, 6); // NOLINT(*-not-null-terminated-*)
  json_error_t fault;
  json_t *json = json_loadb(text.items, text.count, JSON_DECODE_INT_AS_REAL, &fault);
  llm_release(a, text.items);
  if (!json) llm_throw(a, PLAN_BAD_FORMAT, "%s, line %d: %s", path, fault.line, fault.text);
  return llm_own(a, json, free_json);
}

static span span_of(const json_t *string) {
  return (span){json_is_string(string) ? json_string_value(string) : "",
                json_string_length(string)};
}

static const char *text_at(const json_t *object, const char *key) {
  return span_of(json_object_get(object, key)).bytes;
}

static bool says(const json_t *object, const char *key, const char *value) {
  return strcmp(text_at(object, key), value) == 0;
}

static bool flag(const json_t *object, const char *key, bool otherwise) {
  const json_t *value = json_object_get(object, key);
  return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

// ---- Steps. Each function returns whether it knows the step. ----

typedef bool step_reader(plan_tokenizer *t, const json_t *step);

static bool read_normalizer(plan_tokenizer *t, const json_t *step) {
  if (says(step, "type", "NFC")) return t->composes = true;
  if (says(step, "type", "Prepend") && says(step, "prepend", SPACE_MARK)) {
    t->prefix = PREFIX_ALWAYS;
    return true;
  }
  return says(step, "type", "Replace") && says(json_object_get(step, "pattern"), "String", " ") &&
         says(step, "content", SPACE_MARK) && (t->marks_spaces = true);
}

static bool read_pre_tokenizer(plan_tokenizer *t, const json_t *step) {
  const char *pattern = text_at(json_object_get(step, "pattern"), "Regex");
  if (t->byte_level) return false; // a later step would see the bytes' spellings
  if (says(step, "type", "Split")) {
    if (!*pattern || !says(step, "behavior", "Isolated") || flag(step, "invert", false))
      return false;
  } else if (says(step, "type", "Digits")) {
    pattern = flag(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+";
  } else if (says(step, "type", "ByteLevel")) {
    if (flag(step, "add_prefix_space", true)) t->prefix = PREFIX_IF_MISSING;
    if (t->prefix && t->patterns.count) return false;
    if (flag(step, "use_regex", true)) pattern = GPT2_PATTERN;
    t->byte_level = true;
  } else if (says(step, "type", "Metaspace") && says(step, "replacement", SPACE_MARK)) {
    if (t->patterns.count) return false;
    if (!t->prefix && !says(step, "prepend_scheme", "never") &&
        flag(step, "add_prefix_space", true))
      t->prefix =
          says(step, "prepend_scheme", "first") ? PREFIX_FIRST_IF_MISSING : PREFIX_IF_MISSING;
    if (flag(step, "split", true)) pattern = SPACE_MARK "[^" SPACE_MARK "]*";
    t->marks_spaces = true;
  } else {
    return false;
  }
  if (*pattern) tokenizer_add_pattern(t, pattern);
  return true;
}

static bool read_post_processor(plan_tokenizer *t, const json_t *step) {
  if (!says(step, "type", "TemplateProcessing")) return says(step, "type", "ByteLevel");
  const json_t *parts = json_object_get(step, "single");
  bool past_text = false;
  for (size_t i = 0; i < json_array_size(parts); i++) {
    const json_t *special = json_object_get(json_array_get(parts, i), "SpecialToken");
    int32_t token = tokenizer_find_added(t, text_at(special, "id"));
    if (!special)
      past_text = true;
    else if (token < 0)
      return false;
    else if (past_text)
      LLM_PUSH(&t->arena, t->after, token);
    else
      LLM_PUSH(&t->arena, t->before, token);
  }
  return true;
}

// One step, none, or a sequence with its steps under `list`.
static void read_steps(plan_tokenizer *t, const json_t *step, const char *list, const char *what,
                       step_reader *read) {
  const json_t *steps = json_object_get(step, list);
  for (size_t i = 0; i < json_array_size(steps); i++)
    read_steps(t, json_array_get(steps, i), list, what, read);
  if (json_is_object(step) && !says(step, "type", "Sequence") && !read(t, step))
    llm_throw(&t->arena, PLAN_UNSUPPORTED, "the %s \"%s\" is unknown, or its settings are", what,
              text_at(step, "type"));
}

// ---- The vocabulary ----

static span with_nul(llm_arena *a, span text) {
  if (!strstr(text.bytes, NUL_STAND_IN)) return text;
  llm_text restored = {0};
  for (const char *at = text.bytes; *at;) {
    bool is_nul = strncmp(at, NUL_STAND_IN, 3) == 0;
    llm_append(a, &restored, is_nul ? "" : at, 1);
    at += is_nul ? 3 : 1;
  }
  return (span){restored.items, restored.count};
}

static void read_added_token(plan_tokenizer *t, const json_t *added) {
  if (flag(added, "single_word", false))
    llm_throw(&t->arena, PLAN_UNSUPPORTED, "the token %s has single_word",
              text_at(added, "content"));
  int32_t token = tokenizer_checked(t, json_number_value(json_object_get(added, "id")), "an id");
  piece *p = tokenizer_add_piece(t, token, span_of(json_object_get(added, "content")),
                                 flag(added, "special", false) ? PIECE_SPECIAL : PIECE_ADDED);
  p->strips_left = flag(added, "lstrip", false);
  p->strips_right = flag(added, "rstrip", false);
}

static void read_model(plan_tokenizer *t, const json_t *model, const json_t *added) {
  llm_arena *a = &t->arena;
  json_t *vocabulary = json_object_get(model, "vocab"), *id;
  const json_t *merges = json_object_get(model, "merges");
  if (!merges || (*text_at(model, "type") && !says(model, "type", "BPE")))
    llm_throw(a, PLAN_UNSUPPORTED, "the kind \"%s\" is unknown", text_at(model, "type"));
  if (*text_at(model, "continuing_subword_prefix") || *text_at(model, "end_of_word_suffix") ||
      t->byte_level == t->marks_spaces)
    llm_throw(a, PLAN_UNSUPPORTED, "this BPE is neither byte-level nor like SentencePiece's");

  double last = (double)json_object_size(vocabulary) - 1; // the numbers may have gaps
  const char *text;
  size_t length;
  json_object_foreach(vocabulary, text, id) last = fmax(last, json_number_value(id));
  for (size_t i = 0; i < json_array_size(added); i++)
    last = fmax(last, json_number_value(json_object_get(json_array_get(added, i), "id")));
  tokenizer_begin(t, (size_t)fmin(last + 1, INT32_MAX), json_array_size(merges));

  bool falls_back = flag(model, "byte_fallback", false);
  json_object_keylen_foreach(vocabulary, text, length, id) {
    bool is_byte = falls_back && length == 6 && strncmp(text, "<0x", 3) == 0 && text[5] == '>';
    int32_t token = tokenizer_checked(t, json_number_value(id), "an id");
    tokenizer_add_piece(t, token, with_nul(a, (span){text, length}),
                        is_byte ? PIECE_BYTE : PIECE_NORMAL);
  }
  for (size_t i = 0; i < json_array_size(merges); i++) {
    const json_t *m = json_array_get(merges, i);
    if (json_is_array(m))
      tokenizer_add_merge(t, with_nul(a, span_of(json_array_get(m, 0))),
                          with_nul(a, span_of(json_array_get(m, 1))));
    else
      tokenizer_add_merge_line(t, with_nul(a, span_of(m)));
  }
  for (size_t i = 0; i < json_array_size(added); i++) read_added_token(t, json_array_get(added, i));
  t->whole_words = flag(model, "ignore_merges", false);
  t->unknown = tokenizer_find(t, span_of(json_object_get(model, "unk_token")));
}

// ---- The files beside it ----

static int32_t named_token(const plan_tokenizer *t, const json_t *config, const char *key) {
  const json_t *name = json_object_get(config, key);
  return tokenizer_find_added(t, json_is_object(name) ? text_at(name, "content")
                                                      : span_of(name).bytes);
}

static void read_settings(plan_tokenizer *t, const char *folder) {
  llm_arena *a = &t->arena;
  const json_t *config = read_json(a, folder, "tokenizer_config.json", false);
  t->start = named_token(t, config, "bos_token");
  t->end = named_token(t, config, "eos_token");
  if (t->start < 0 && t->before.count) t->start = t->before.items[0];

  const json_t *chat = json_object_get(config, "chat_template");
  const char *path = llm_printf(a, "%s/chat_template.jinja", folder);
  t->chat_template = json_string_value(chat);
  for (size_t i = 0; i < json_array_size(chat); i++)
    if (says(json_array_get(chat, i), "name", "default"))
      t->chat_template = text_at(json_array_get(chat, i), "template");
  if (access(path, F_OK) == 0) t->chat_template = llm_read_text(a, path).items;

  const json_t *generation = read_json(a, folder, "generation_config.json", false);
  const json_t *ends = json_object_get(generation, "eos_token_id");
  for (size_t i = 0; i < (json_is_number(ends) ? 1 : json_array_size(ends)); i++) {
    double end = json_number_value(json_is_number(ends) ? ends : json_array_get(ends, i));
    if (end >= 0 && end < t->size) t->pieces[(int32_t)end].stops = true;
  }
}

void tokenizer_read_folder(plan_tokenizer *t, const char *folder) {
  json_t *root = read_json(&t->arena, folder, "tokenizer.json", true);
  read_steps(t, json_object_get(root, "normalizer"), "normalizers", "normalizer", read_normalizer);
  read_steps(t, json_object_get(root, "pre_tokenizer"), "pretokenizers", "pre-tokenizer",
             read_pre_tokenizer);
  read_model(t, json_object_get(root, "model"), json_object_get(root, "added_tokens"));
  read_steps(t, json_object_get(root, "post_processor"), "processors", "post-processor",
             read_post_processor);
  llm_release(&t->arena, root);
  read_settings(t, folder);
}
