// Reads a tokenizer from the metadata of a GGUF file, which only names its way of cutting words.
#include "frontend/llm/text/tokenizer.h"

#include <gradplan/files.h>
#include <string.h>

#define KEY(name) "tokenizer.ggml." name

#define WORDS_WITH(digits)                                                                         \
  "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits                             \
  "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define WORDS_BY_CASE                                                                              \
  LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER                                                   \
             "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const struct pre_tokenizer {
  const char *names[3], *patterns[2];
  bool whole_words, adds_start, composes;
} pre_tokenizers[] = {
    {{"gpt-2"}, {GPT2_PATTERN}},
    {{"smollm"}, {"\\p{N}", GPT2_PATTERN}},
    {{"llama-bpe", "llama3", "llama-v3"},
     {WORDS_WITH("\\p{N}{1,3}")},
     .whole_words = true,
     .adds_start = true},
    {{"qwen2", "deepseek-r1-qwen"}, {WORDS_WITH("\\p{N}")}, .composes = true},
    {{"tekken"}, {WORDS_BY_CASE}, .whole_words = true, .adds_start = true},
};

static const struct pre_tokenizer *find_pre_tokenizer(llm_arena *a, const char *name) {
  if (!name) llm_throw(a, PLAN_UNSUPPORTED, "it names no pre-tokenizer in " KEY("pre"));
  for (size_t i = 0; i < LLM_COUNT(pre_tokenizers); i++)
    for (size_t k = 0; k < 3 && pre_tokenizers[i].names[k]; k++)
      if (strcmp(pre_tokenizers[i].names[k], name) == 0) return &pre_tokenizers[i];
  llm_throw(a, PLAN_UNSUPPORTED, "the pre-tokenizer \"%s\" is unknown", name);
}

static double number(const plan_file *file, const char *key, double otherwise) {
  plan_metadata m = plan_file_values(file, key);
  return m.count == 1 && m.numbers ? m.numbers[0] : otherwise;
}

// -1 if there is none, which some files write as the largest u32.
static int32_t token_under(plan_tokenizer *t, const plan_file *file, const char *key) {
  double token = number(file, key, -1);
  return token == -1 || token == UINT32_MAX ? -1 : tokenizer_checked(t, token, key);
}

// NULL if they are absent.
static const double *token_numbers(plan_tokenizer *t, const plan_file *file, const char *key) {
  plan_metadata m = plan_file_values(file, key);
  if (m.count && (!m.numbers || m.count != (size_t)t->size))
    llm_throw(&t->arena, PLAN_BAD_FORMAT, "%s is not a number for each of %d tokens", key, t->size);
  return m.count ? m.numbers : NULL;
}

static void read_pieces(plan_tokenizer *t, const plan_file *file) {
  // GGUF's types: normal, unknown, control, user-defined, unused and byte.
  static const piece_kind kinds[] = {PIECE_NORMAL, PIECE_SPECIAL, PIECE_SPECIAL,
                                     PIECE_ADDED,  PIECE_UNUSED,  PIECE_BYTE};
  plan_metadata tokens = plan_file_values(file, KEY("tokens"));
  plan_metadata merges = plan_file_values(file, KEY("merges"));
  if (!tokens.strings) llm_throw(&t->arena, PLAN_BAD_FORMAT, "it lacks " KEY("tokens"));
  if (!t->byte_level || !merges.strings) merges.count = 0;
  tokenizer_begin(t, tokens.count, merges.count);
  const double *types = token_numbers(t, file, KEY("token_type"));
  const double *scores = token_numbers(t, file, KEY("scores"));
  for (int32_t i = 0; i < t->size; i++) {
    double type = types ? types[i] : 1;
    piece_kind kind = type >= 1 && type <= 6 ? kinds[(int)type - 1] : PIECE_UNUSED;
    piece *p = tokenizer_add_piece(t, i, (span){tokens.strings[i], tokens.lengths[i]}, kind);
    p->rank = scores ? (float)-scores[i] : 0;
  }
  for (size_t i = 0; i < merges.count; i++)
    tokenizer_add_merge_line(t, (span){merges.strings[i], merges.lengths[i]});
  t->ranks_pieces = t->marks_spaces = !t->byte_level;
}

static void read_metadata(plan_tokenizer *t, const plan_file *file) {
  llm_arena *a = &t->arena;
  const char *model = plan_file_metadata(file, KEY("model"));
  if (!model) llm_throw(a, PLAN_BAD_FORMAT, "there is none: expected a model's .gguf or folder");
  t->byte_level = strcmp(model, "gpt2") == 0;
  bool adds_start = true;
  if (t->byte_level) {
    const struct pre_tokenizer *pre = find_pre_tokenizer(a, plan_file_metadata(file, KEY("pre")));
    for (int i = 0; i < 2 && pre->patterns[i]; i++) tokenizer_add_pattern(t, pre->patterns[i]);
    t->whole_words = pre->whole_words;
    t->composes = pre->composes;
    adds_start = pre->adds_start;
  } else if (strcmp(model, "llama") != 0) {
    llm_throw(a, PLAN_UNSUPPORTED, "the kind \"%s\" is unknown", model);
  } else if (number(file, KEY("add_space_prefix"), 1) != 0) {
    t->prefix = PREFIX_ALWAYS;
  }
  read_pieces(t, file);

  t->start = token_under(t, file, KEY("bos_token_id"));
  t->end = token_under(t, file, KEY("eos_token_id"));
  if (!t->byte_level) t->unknown = token_under(t, file, KEY("unknown_token_id"));
  if (t->start < 0) t->start = tokenizer_find_added(t, "<s>");
  int32_t end_of_turn = token_under(t, file, KEY("eot_token_id"));
  if (end_of_turn >= 0) t->pieces[end_of_turn].stops = true;
  if (t->start >= 0 && number(file, KEY("add_bos_token"), adds_start) != 0)
    LLM_PUSH(a, t->before, t->start);
  if (t->end >= 0 && number(file, KEY("add_eos_token"), 0) != 0) LLM_PUSH(a, t->after, t->end);
  const char *chat = plan_file_metadata(file, "tokenizer.chat_template");
  if (chat) t->chat_template = llm_printf(a, "%s", chat);
}

static void close_file(void *file) { plan_file_close(file); }

void tokenizer_read_gguf(plan_tokenizer *t, const char *path) {
  plan_file *file = plan_file_open(path, &t->arena.error);
  if (!file) llm_rethrow(&t->arena);
  read_metadata(t, llm_own(&t->arena, file, close_file));
  llm_release(&t->arena, file);
}
