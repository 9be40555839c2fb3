// Reads the data: plain text, or JSON records in the forms that chat data sets come in.
#include "frontend/llm/text/tokenizer.h"
#include "frontend/llm/tune/tune.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define WHITE " \t\r\n"
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct reader {
  tuning *tuning;
  llm_arena arena; // for one value of the file
  const json_t *value;
  size_t item; // if that is a list of records: which one, from 1
  LLM_LIST(plan_message) messages;
  LLM_LIST(bool) learns; // for each of the assistant's
} reader;

static void end_document(tuning *t, size_t start, bool is_chat) {
  LLM_PUSH(&t->arena, t->documents, (example){start, t->data.count - start, is_chat});
}

// Appends the tokens of `text`, without those that go around a text.
static void add_tokens(tuning *t, llm_arena *a, const char *text, bool special, bool learnt) {
  size_t start = t->data.count;
  plan_tokenize_options options = {.no_start = true, .no_special = !special};
  llm_check(a, plan_tokenize(t->tokenizer, text, strlen(text), &options, &t->data, &a->error));
  for (size_t i = start; i < t->data.count; i++) t->data.answers[i] = learnt;
}

// A document in which `text` is learnt, between the model's marks of a start and an end.
static void add_text(tuning *t, llm_arena *a, const char *prompt, const char *text) {
  const plan_tokenizer *words = t->tokenizer;
  const char *opening = words->before.count ? words->pieces[words->before.items[0]].text.bytes : "";
  const char *ending = words->end >= 0 ? words->pieces[words->end].text.bytes : "";
  size_t start = t->data.count;
  if (!text[strspn(text, WHITE)]) return;
  if (strncmp(prompt ? prompt : text, opening, strlen(opening)) != 0)
    add_tokens(t, a, opening, true, false);
  size_t first = t->data.count;
  if (prompt) add_tokens(t, a, prompt, true, false);
  size_t given = t->data.count - first;
  int32_t *alone = llm_alloc(a, given, sizeof *alone);
  if (given) memcpy(alone, t->data.ids + first, given * sizeof *alone);
  // The two are tokenized as one, and what the prompt alone gives is not learnt.
  t->data.count = first;
  add_tokens(t, a, prompt ? llm_printf(a, "%s%s", prompt, text) : text, true, true);
  for (size_t i = 0; i < given && first + i < t->data.count && t->data.ids[first + i] == alone[i];
       i++)
    t->data.answers[first + i] = false;
  if (t->data.count > first && t->data.ids[t->data.count - 1] != words->end &&
      tokenizer_find_added(words, ending) >= 0)
    add_tokens(t, a, ending, true, true);
  end_document(t, start, prompt != NULL);
}

// ---- Records ----

static bool is_among(const char *name, const char *const *names) {
  while (*names && strcasecmp(*names, name) != 0) names++;
  return *names;
}

// The value under the first of `names` that the object has, or NULL.
static const json_t *field(const json_t *object, const char *const *names) {
  for (; *names; names++) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value) {
      if (strcasecmp(key, *names) == 0 && !json_is_null(value)) return value;
    }
  }
  return NULL;
}

// A string, a number, or a list of parts that have text.
static const char *text_of(llm_arena *a, const json_t *content) {
  if (json_is_string(content)) return json_string_value(content);
  if (json_is_number(content))
    return llm_own(a, json_dumps(content, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)), free);
  if (!json_is_array(content))
    llm_throw(a, PLAN_BAD_FORMAT, "a message has content that is no text");
  const char *text = "";
  for (size_t i = 0; i < json_array_size(content); i++) {
    const json_t *part = json_array_get(content, i);
    text = llm_printf(a, "%s%s", text,
                      text_of(a, json_is_string(part) ? part : field(part, NAMES("text"))));
  }
  return text;
}

static void add_message(reader *r, const char *role, const char *content, bool learnt) {
  span word = text_trimmed((span){role, strlen(role)}, true, true);
  role = llm_printf(&r->arena, "%.*s", (int)word.length, word.bytes);
  if (is_among(role, NAMES("system", "developer"))) role = "system";
  if (is_among(role, NAMES("user", "human"))) role = "user";
  if (is_among(role, NAMES("assistant", "gpt", "model", "bot"))) {
    role = "assistant";
    LLM_PUSH(&r->tuning->arena, r->learns, learnt && content[strspn(content, WHITE)]);
  }
  LLM_PUSH(&r->tuning->arena, r->messages, (plan_message){role, content});
}

static const char *role_of(const json_t *message) {
  return json_string_value(field(message, NAMES("role", "from")));
}

static bool is_chat(const json_t *value) { return role_of(json_array_get(value, 0)); }

static void add_messages(reader *r, const json_t *list) {
  for (size_t i = 0; i < json_array_size(list); i++) {
    const json_t *m = json_array_get(list, i), *weight = field(m, NAMES("weight"));
    if (json_array_size(field(m, NAMES("tool_calls"))))
      llm_throw(&r->arena, PLAN_UNSUPPORTED, "message %zu calls tools, which is not supported",
                i + 1);
    const json_t *content = field(m, NAMES("content", "value", "text"));
    if (!role_of(m) || !content)
      llm_throw(&r->arena, PLAN_BAD_FORMAT, "message %zu needs a \"role\" and \"content\"", i + 1);
    add_message(r, role_of(m), text_of(&r->arena, content),
                !json_is_false(weight) &&
                    !(json_is_number(weight) && json_number_value(weight) == 0));
  }
}

static void end_chat(reader *r) {
  tuning *t = r->tuning;
  size_t start = t->data.count, answer = 0;
  if (r->learns.count)
    llm_check(&r->arena, plan_tokenize_chat(t->tokenizer, r->messages.items, r->messages.count,
                                            &t->data, &r->arena.error));
  for (size_t i = start; i < t->data.count; i++) {
    if (!t->data.answers[i]) continue;
    t->data.answers[i] = answer < r->learns.count && r->learns.items[answer];
    answer += i + 1 == t->data.count || !t->data.answers[i + 1];
  }
  end_document(t, start, true);
}

// A question, perhaps with more input, and its answer. Returns whether the record is one.
static bool add_pair(reader *r, const json_t *record) {
  llm_arena *a = &r->arena;
  const json_t *question =
      field(record, NAMES("prompt", "instruction", "question", "user", "input"));
  const json_t *more = field(record, NAMES("input", "context"));
  const json_t *answer =
      field(record, NAMES("completion", "response", "output", "answer", "assistant"));
  if (!question || !answer) return false;
  if (is_chat(question)) {
    add_messages(r, question);
  } else {
    const char *asked = text_of(a, question);
    if (more && more != question && *text_of(a, more))
      asked = llm_printf(a, "%s\n\n%s", asked, text_of(a, more));
    if (!r->tuning->tokenizer->chat_template && !r->messages.count && !is_chat(answer)) {
      add_text(r->tuning, a, asked, text_of(a, answer));
      return true;
    }
    add_message(r, "user", asked, false);
  }
  if (is_chat(answer))
    add_messages(r, answer);
  else
    add_message(r, "assistant", text_of(a, answer), true);
  end_chat(r);
  return true;
}

static void add_record(reader *r, const json_t *record) {
  llm_arena *a = &r->arena;
  const json_t *messages = field(record, NAMES("messages", "conversations", "conversation"));
  const json_t *system = field(record, NAMES("system", "system_prompt"));
  const json_t *text = field(record, NAMES("text"));
  r->messages.count = r->learns.count = 0;
  if (system && *text_of(a, system)) add_message(r, "system", text_of(a, system), false);
  if (json_is_array(messages) || is_chat(record)) {
    add_messages(r, messages ? messages : record);
    end_chat(r);
  } else if (!add_pair(r, record)) {
    if (!text || role_of(record))
      llm_throw(
          a, PLAN_BAD_FORMAT,
          "expected an object with a list of \"messages\", with \"prompt\" and \"completion\", "
          "with \"instruction\" and \"output\", or with \"text\"");
    add_text(r->tuning, a, NULL, text_of(a, text));
  }
}

static void add_value(void *context) {
  reader *r = context;
  r->item = 0;
  if (!json_is_array(r->value) || is_chat(r->value))
    add_record(r, r->value);
  else
    while (r->item < json_array_size(r->value)) add_record(r, json_array_get(r->value, r->item++));
}

// ---- The file ----

static size_t line_at(const char *text, const char *at) {
  size_t line = 1;
  for (; text < at; text++) line += *text == '\n';
  return line;
}

static void free_reader(void *r) {
  llm_arena_free(&((reader *)r)->arena);
  json_decref((json_t *)((reader *)r)->value);
  ((reader *)r)->value = NULL;
}

// Values follow one another, on a line each or not.
static void read_json(tuning *t, const char *text, const char *end) {
  reader *r = llm_own(&t->arena, llm_alloc(&t->arena, 1, sizeof *r), free_reader);
  r->tuning = t;
  for (const char *at = text; *(at += strspn(at, WHITE ","));) {
    json_error_t fault;
    plan_error err;
    if (strncmp(at, LLM_BYTE_ORDER_MARK, 3) == 0) { // of a file that was appended
      at += 3;
      continue;
    }
    r->value = json_loadb(at, (size_t)(end - at), JSON_DISABLE_EOF_CHECK, &fault);
    if (!r->value)
      llm_throw(&t->arena, PLAN_BAD_FORMAT,
                "%s, line %zu: the JSON that starts here is not valid: %s%s", t->data_path,
                line_at(text, at), fault.text,
                fault.line > 1
                    ? llm_printf(&t->arena, ", on line %zu", line_at(text, at) + fault.line - 1)
                    : "");
    if (llm_guard(&r->arena, add_value, r, &err) != PLAN_OK)
      llm_throw(&t->arena, err.code, "%s, %s %zu: %s", t->data_path, r->item ? "record" : "line",
                r->item ? r->item : line_at(text, at), err.message);
    free_reader(r);
    at += fault.position;
  }
}

static bool ends_in(const char *path, const char *const *endings) {
  return strrchr(path, '.') && is_among(strrchr(path, '.'), endings);
}

// By its name, or by starting as an object or a list of them does. Prose may start with a [ too.
static bool is_json(const char *path, const char *text) {
  const char *first = text + strspn(text, WHITE "[");
  if (ends_in(path, NAMES(".jsonl", ".json", ".ndjson"))) return true;
  return *first == '{' && first[1 + strspn(first + 1, WHITE)] == '"';
}

void tune_read_data(tuning *t) {
  if (ends_in(t->data_path, NAMES(".csv", ".tsv", ".xlsx", ".parquet", ".arrow")))
    llm_throw(&t->arena, PLAN_UNSUPPORTED,
              "%s is a table, which is not supported: save its rows as JSON Lines", t->data_path);
  llm_text file = llm_read_text(&t->arena, t->data_path);
  const char *text = file.items;
  const char *end = file.items + file.count,
             *fault = text + text_valid_length((span){text, strlen(text)});
  if (fault < end)
    llm_throw(&t->arena, PLAN_BAD_FORMAT,
              "%s, line %zu: the byte 0x%02x is not text in UTF-8; save the file as that",
              t->data_path, line_at(text, fault), (uint8_t)*fault);
  if (is_json(t->data_path, text)) {
    read_json(t, text, end);
  } else { // how many line ends follow a text is its editor's choice
    while (file.count && strchr(WHITE, file.items[file.count - 1])) file.items[--file.count] = '\0';
    add_text(t, &t->arena, NULL, text);
  }
  llm_release(&t->arena, file.items);
}
