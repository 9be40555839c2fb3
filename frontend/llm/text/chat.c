// Chat templates. A model carries its own as a Jinja program. That is not run: phrases in it tell
// which of the known formats it writes.
#include "frontend/llm/text/tokenizer.h"

#include <string.h>

#define START "\001" // the tokenizer's start token, such as <s>
#define END "\002"

typedef struct wrapping {
  const char *open, *close;
} wrapping;

typedef struct chat_format {
  const char *signs[5]; // phrases that the template has, or with a ! in front, lacks
  wrapping system, user;
  const char *cue;     // after which the assistant speaks
  wrapping answer;     // what it says around the content, up to the token that stops it
  const char *gap;     // after an answer
  const char *preface; // opens a system message that is always there
  bool system_in_user; // the system's part goes inside a user's message
  bool trims, trims_answers;
} chat_format;

#define HEADER(role) "<|start_header_id|>" role "<|end_header_id|>\n\n"
#define LLAMA_3                                                                                    \
  {HEADER("system"), "<|eot_id|>"}, {HEADER("user"), "<|eot_id|>"}, HEADER("assistant"),           \
      {"", "<|eot_id|>"}, ""
// The first that fits is taken.
static const chat_format formats[] = {
    // ChatML: SmolLM2, Qwen2 and Qwen3
    {{"<|im_start|>assistant\n", "<|im_end|>", "!strftime_now", "!macro ", "!/no_think"},
     {"<|im_start|>system\n", "<|im_end|>\n"},
     {"<|im_start|>user\n", "<|im_end|>\n"},
     "<|im_start|>assistant\n",
     {"", "<|im_end|>"},
     "\n"},
    // Llama 3.1 to 3.3, with the date that their templates have where there is no clock; Llama 3
    {{HEADER("assistant"), "Cutting Knowledge Date: December 2023", "Today Date: "},
     LLAMA_3,
     "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n",
     .trims = true},
    {{HEADER("assistant"), "| trim + '<|eot_id|>'"}, LLAMA_3, .trims = true},
    // DeepSeek-R1's distillations into Llama and Qwen2
    {{"{{'<｜User｜>' + message['content']}}", "{{'<｜Assistant｜>' + content + '<｜end▁of"},
     {"", ""},
     {"<｜User｜>", ""},
     "<｜Assistant｜>",
     {"", "<｜end▁of▁sentence｜>"},
     ""},
    // TinyLlama
    {{"'<|user|>\n' + message['content'] + eos_token"},
     {"<|system|>\n", END "\n"},
     {"<|user|>\n", END "\n"},
     "<|assistant|>\n",
     {"", END},
     "\n"},
    // Llama 2
    {{"<<SYS>>", "bos_token + '[INST] '", "!['content'] + ' [/INST]'"},
     {"<<SYS>>\n", "\n<</SYS>>\n\n"},
     {START "[INST] ", " [/INST]"},
     "",
     {" ", " " END},
     "",
     .system_in_user = true,
     .trims = true},
    // Mistral's, from new to old
    {{"'[SYSTEM_PROMPT] ' + message"},
     {"[SYSTEM_PROMPT] ", "[/SYSTEM_PROMPT]"},
     {"[INST] ", "[/INST]"},
     "",
     {" ", END},
     ""},
    {{"'[INST]' + message['content'] + '[/INST]'", "![SYSTEM_PROMPT]"},
     {"", "\n\n"},
     {"[INST]", "[/INST]"},
     "",
     {"", END},
     "",
     .system_in_user = true},
    {{"'[INST] ' + message['content'] + '[/INST]'"},
     {"", "\n\n"},
     {"[INST] ", "[/INST]"},
     "",
     {" ", END},
     "",
     .system_in_user = true,
     .trims_answers = true},
    {{"' [INST] ' + message['content'] + ' [/INST]'"},
     {"", "\n\n"},
     {" [INST] ", " [/INST]"},
     "",
     {" ", END},
     "",
     .system_in_user = true},
    {{"'[INST] ' + message['content'] + ' [/INST]'", "eos_token + ' '"},
     {"", "\n\n"},
     {"[INST] ", " [/INST]"},
     "",
     {"", END},
     " ",
     .system_in_user = true},
    {{"'[INST] ' + message['content'] + ' [/INST]'", "!<<SYS>>"},
     {"", "\n\n"},
     {"[INST] ", " [/INST]"},
     "",
     {"", END},
     "",
     .system_in_user = true},
};

// ---- Reading a template ----

// With its escapes undone, and one kind of quote.
static const char *plain_source(llm_arena *a, const char *source) {
  char *plain = llm_alloc(a, strlen(source) + 1, 1), *to = plain;
  for (const char *c = source; *c; c++)
    if (*c == '\\' && c[1])
      *to++ = (char)(*++c == 'n' ? '\n' : *c);
    else
      *to++ = (char)(*c == '"' ? '\'' : *c);
  return plain;
}

static const chat_format *format_of(llm_arena *a, const char *source) {
  for (const chat_format *f = formats; f < formats + LLM_COUNT(formats); f++) {
    bool fits = true;
    for (const char *const *sign = f->signs; sign < f->signs + LLM_COUNT(f->signs) && *sign; sign++)
      fits &= **sign == '!' ? !strstr(source, *sign + 1) : strstr(source, *sign) != NULL;
    if (fits) return f;
  }
  char *start = llm_printf(a, "%.200s", source);
  for (char *c = start; *c; c++)
    if ((uint8_t)*c < ' ' || (uint8_t)*c > '~') *c = ' ';
  llm_throw(a, PLAN_UNSUPPORTED,
            "the model's chat template is unknown: it is not ChatML, nor that of Llama 2 or 3, "
            "TinyLlama, Mistral or DeepSeek-R1. It starts: %s",
            start);
}

static bool has_system_turns(const chat_format *f) { return !f->system_in_user && *f->system.open; }

// The system message that the template spells out for a chat that has none, or NULL.
static const char *default_system(llm_arena *a, const chat_format *f, const char *source) {
  if (f->preface) return "";
  for (const char *at = source; has_system_turns(f) && (at = strstr(at, f->system.open));) {
    at += strlen(f->system.open);
    const char *end = strstr(at, f->system.close);
    const char *text = llm_printf(a, "%.*s", end ? (int)(end - at) : 0, at);
    if (*text && *text != '\'' && !strstr(text, "{{") && !strstr(text, "' +")) return text;
  }
  return NULL;
}

// ---- Writing a chat ----

typedef struct chat {
  const plan_message *messages;
  size_t count;
} chat;

static void put_format(encoder *e, const char *text) {
  while (*text) {
    size_t length = strcspn(text, START END);
    int32_t token = *text == *START ? e->tokenizer->start : e->tokenizer->end;
    if (length) encoder_add_text(e, (span){text, length}, true);
    if (!length && token >= 0) encoder_add_token(e, token);
    text += length ? length : 1;
  }
}

static void put_content(encoder *e, const char *content, bool trims) {
  encoder_add_text(e, text_trimmed((span){content, strlen(content)}, trims, trims), false);
}

// Models that reason drop that from earlier answers. The last keeps it, so that it can be learnt.
// Qwen3 also tidies it, and writes it even if it is empty.
static const char *with_reasoning(llm_arena *a, const char *source, const char *content,
                                  bool is_last) {
  const char *close = strstr(content, "</think>"), *open = strstr(content, "<think>");
  if (!strstr(source, "last_query_index"))
    return close && !is_last && strstr(source, "split('</think>')[-1]") ? close + strlen("</think>")
                                                                        : content;
  is_last &= close || strstr(source, "loop.last or (not loop.last and reasoning");
  const char *thought = !close ? "" : open && open < close ? open + strlen("<think>") : content;
  thought += strspn(thought, "\n");
  int length = close ? (int)(close - thought) : 0;
  while (length > 0 && thought[length - 1] == '\n') length--;
  if (close) content = close + strlen("</think>");
  if (close || is_last) content += strspn(content, "\n");
  return is_last ? llm_printf(a, "<think>\n%.*s\n</think>\n\n%s", length, thought, content)
                 : content;
}

// An answer's tokens begin where the model would start to write them.
static void put_answer(encoder *e, const chat_format *f, const char *content) {
  put_format(e, f->cue);
  encoder_flush(e);
  e->answering = true;
  put_format(e, f->answer.open);
  put_content(e, content, f->trims || f->trims_answers);
  put_format(e, f->answer.close);
  encoder_flush(e);
  e->answering = false;
  put_format(e, f->gap);
}

static void put_system(encoder *e, const chat_format *f, const char *content, const char *preface) {
  put_format(e, f->system.open);
  if (preface) put_format(e, preface);
  put_content(e, content, f->trims && !f->system_in_user);
  put_format(e, f->system.close);
}

static bool is_from(const plan_message *m, const char *role) { return strcmp(m->role, role) == 0; }

static void check_messages(llm_arena *a, const chat *c, const chat_format *f) {
  for (size_t i = 0; i < c->count; i++) {
    const plan_message *m = &c->messages[i];
    if (!m->role || !m->content || LLM_RESERVED_IS_SET(*m))
      llm_throw(a, PLAN_INVALID_ARGUMENT,
                "message %zu needs a role, content, and zero in reserved fields", i + 1);
    if (!is_from(m, "system") && !is_from(m, "user") && !is_from(m, "assistant"))
      llm_throw(a, PLAN_INVALID_ARGUMENT,
                "message %zu has the role \"%s\", expected system, user or assistant", i + 1,
                m->role);
    if (!has_system_turns(f) && i > 0 && is_from(m, "system"))
      llm_throw(a, PLAN_INVALID_ARGUMENT, "this model takes a system message only at the start");
  }
}

static void encode_chat(void *context) {
  encoder *e = context;
  llm_arena *a = &e->arena;
  const chat *c = e->request;
  if (!e->tokenizer->chat_template)
    llm_throw(a, PLAN_UNSUPPORTED, "the model has no chat template");
  const char *source = plain_source(a, e->tokenizer->chat_template);
  const chat_format *f = format_of(a, source);
  check_messages(a, c, f);
  const plan_message *first = c->messages, *last = first + c->count - 1, *host = NULL;
  const char *system = is_from(first, "system") ? first++->content : default_system(a, f, source);
  for (const plan_message *m = first; system && f->system_in_user && m <= last; m++)
    if (is_from(m, "user") && (!host || strstr(source, "loop.last and system_message"))) host = m;

  if (strstr(source, "bos_token") && *f->user.open != *START) put_format(e, START);
  if (system && !host) put_system(e, f, system, f->preface);
  for (const plan_message *m = first; m <= last; m++) {
    if (is_from(m, "assistant")) {
      put_answer(e, f, with_reasoning(a, source, m->content, m == last));
    } else if (is_from(m, "system")) {
      put_system(e, f, m->content, NULL);
    } else {
      put_format(e, f->user.open);
      if (m == host) put_system(e, f, system, NULL);
      span content = {m->content, strlen(m->content)};
      encoder_add_text(e, text_trimmed(content, f->trims && m != host, f->trims), false);
      put_format(e, f->user.close);
    }
  }
  if (!is_from(last, "assistant")) {
    put_format(e, f->cue);
    if (strstr(source, llm_printf(a, "%s<think>\n'", f->cue))) put_format(e, "<think>\n");
  }
  encoder_flush(e);
}

plan_status plan_tokenize_chat(const plan_tokenizer *tokenizer, const plan_message *messages,
                               size_t count, plan_tokens *tokens, plan_error *err) {
  if (!tokenizer || !messages || !count || !tokens)
    return llm_fail(err, PLAN_INVALID_ARGUMENT, "a chat needs a tokenizer, messages and a list");
  return encoder_run(tokenizer, encode_chat, &(chat){messages, count}, tokens, err);
}
