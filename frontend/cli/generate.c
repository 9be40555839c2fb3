// gradplan generate: continues prompts with a language model.
#include "frontend/cli/language_model.h"

#if GRADPLAN_HAS_LLM

#include "ir/base/text.h"

#include <stdio.h>
#include <string.h>

typedef struct writer {
  request *request;
  plan_llm *model;
  plan_tokenizer *tokenizer;
  plan_text_stream *stream;            // for text that is printed as it comes, or NULL
  double started, opened, first_token; // by running_seconds
} writer;

static void free_tokens(void *tokens) { plan_tokens_free(tokens); }
static void free_stream(void *stream) { plan_text_stream_free(stream); }

// A clock that stands still while the model compiles.
static double running_seconds(const writer *w) {
  return seconds_now() - plan_llm_get_info(w->model).compile_seconds;
}

static plan_sequence sequence_of(const writer *w, const char *prompt) {
  request *r = w->request;
  plan_error err;
  plan_tokens *tokens = ARENA_NEW(&r->arena, plan_tokens, 1);
  arena_defer(&r->arena, free_tokens, tokens);
  plan_message chat[] = {{"system", r->system}, {"user", prompt}};
  plan_status status =
      r->chat ? plan_tokenize_chat(w->tokenizer, chat + !r->system, r->system ? 2 : 1, tokens, &err)
              : plan_tokenize(w->tokenizer, prompt, strlen(prompt), NULL, tokens, &err);
  require(r, status == PLAN_OK, &err);
  int64_t room = min_i64(r->tokens, plan_llm_get_info(w->model).context);
  return (plan_sequence){tokens->ids, tokens->count, ARENA_NEW(&r->arena, int32_t, room),
                         (size_t)room};
}

static plan_text_stream *new_stream(const writer *w) {
  plan_error err;
  plan_text_stream *stream = plan_text_stream_new(w->tokenizer, w->request->chat, &err);
  require(w->request, stream, &err);
  arena_defer(&w->request->arena, free_stream, stream);
  return stream;
}

// Whether standard output still takes text.
static bool print_piece(plan_text_stream *stream, int32_t token) {
  size_t bytes;
  const char *piece = plan_text_stream_add(stream, token, &bytes);
  return fwrite(piece, 1, bytes, stdout) == bytes && fflush(stdout) == 0;
}

static bool take_token(void *context, size_t sequence, int32_t token) {
  (void)sequence;
  writer *w = context;
  if (w->first_token == 0) w->first_token = running_seconds(w);
  return !w->stream || print_piece(w->stream, token);
}

// ---- When all is generated ----

static void print_ids(const char *name, const int32_t *ids, size_t count) {
  printf(", \"%s\": [", name);
  for (size_t i = 0; i < count; i++) printf("%s%d", i ? ", " : "", ids[i]);
  printf("]");
}

// Each piece is whole characters. A NUL among them has no place in a C string.
static void print_json_piece(request *r, const char *piece, size_t bytes) {
  for (size_t at = 0; at < bytes; at += strlen(piece + at) + 1) {
    text quoted = {.arena = &r->arena};
    text_json_string(&quoted, piece + at);
    printf("%.*s%s", (int)quoted.length - 2, quoted.data + 1,
           at + strlen(piece + at) < bytes ? "\\u0000" : "");
  }
}

static void print_json(const writer *w, const plan_sequence *s, double ended) {
  plan_text_stream *stream = new_stream(w);
  printf("{\"text\": \"");
  for (size_t i = 0, bytes; i <= s->count; i++) {
    const char *piece = plan_text_stream_add(stream, i < s->count ? s->tokens[i] : -1, &bytes);
    print_json_piece(w->request, piece, bytes);
  }
  printf("\"");
  print_ids("prompt_tokens", s->prompt, s->prompt_count);
  print_ids("tokens", s->tokens, s->count);
  double load = w->opened - w->started + plan_llm_get_info(w->model).compile_seconds;
  double first = w->first_token != 0 ? w->first_token : ended;
  printf(", \"load_ms\": %.3f, \"prompt_ms\": %.3f, \"decode_ms\": %.3f}\n", 1e3 * load,
         1e3 * (first - w->opened), 1e3 * (ended - first));
}

static void print_text(const writer *w, const plan_sequence *s) {
  plan_text_stream *stream = w->stream ? w->stream : new_stream(w);
  for (size_t i = 0; !w->stream && i < s->count; i++) print_piece(stream, s->tokens[i]);
  print_piece(stream, -1);
  printf("\n");
}

void command_generate(request *r) {
  double started = seconds_now();
  language_model m = language_model_open(r);
  writer w = {r, m.llm, m.tokenizer, .started = started};
  plan_sequence *sequences = ARENA_NEW(&r->arena, plan_sequence, r->prompts.count);
  for (int i = 0; i < r->prompts.count; i++) sequences[i] = sequence_of(&w, r->prompts.items[i]);
  if (r->prompts.count == 1 && !r->json) w.stream = new_stream(&w);

  plan_generate_options options = {{r->temperature, r->top_k, r->top_p, (uint64_t)r->seed},
                                   r->beams,
                                   r->no_stop ? NULL : w.tokenizer,
                                   .on_token = take_token,
                                   .context = &w};
  plan_error err;
  w.opened = running_seconds(&w);
  require(
      r, plan_llm_generate(w.model, sequences, (size_t)r->prompts.count, &options, &err) == PLAN_OK,
      &err);
  double ended = running_seconds(&w);
  for (const plan_sequence *s = sequences; s < sequences + r->prompts.count; s++) {
    if (r->json)
      print_json(&w, s, ended);
    else
      print_text(&w, s);
    if (!s->stopped && s->count < (size_t)r->tokens && !ferror(stdout))
      fprintf(stderr, "gradplan: the text ends here because the model's context is full\n");
  }
}

#else

void command_generate(request *r) {
  arena_fail(&r->arena, PLAN_UNAVAILABLE, "this build lacks language models (GRADPLAN_LLM)");
}

#endif
