// Fine-tuning: examples are read, packed into rows of one length, and fed to one compiled step.
// Everything here runs under the guard of the run's arena.
#ifndef FRONTEND_LLM_TUNE_TUNE_H
#define FRONTEND_LLM_TUNE_TUNE_H

#include "frontend/llm/model.h"
#include "frontend/llm/support.h"

#include <gradplan_finetune.h>

#define NO_LABEL (-100) // what plan_cross_entropy ignores

// A stretch of the data's tokens. All but the last are inputs, and all but the first may be labels.
typedef struct example {
  size_t start, count;
  bool is_chat;
  struct example *next; // in its row
} example;

typedef LLM_LIST(example) example_list;

typedef struct row_list {
  example **items; // the first of each
  size_t count;
  int64_t tokens, labels;
} row_list;

// One row as the plans take it: each is [length].
typedef struct row_feed {
  int32_t *tokens, *labels;
  int32_t *starts; // where each token's example starts
  int64_t token_count, label_count;
} row_feed;

typedef struct tuning {
  llm_arena arena;
  plan_llm model; // a copy, with the ranks to train
  const plan_tokenizer *tokenizer;
  const char *data_path, *out_path, *checkpoint_path;
  plan_finetune_options options;
  plan_finetune_progress progress;

  plan_tokens data; // `answers` marks the tokens to learn
  example_list documents;
  row_list training, held_out;
  bool shares_rows;
  row_feed feed;

  uint64_t fingerprint; // which a checkpoint must have
  int64_t saved_step;
  plan_t *step, *measure;
  plan_state *state; // the adapter and its optimizer, as a child of the model's
} tuning;

// data.c: fills `data` and `documents`.
void tune_read_data(tuning *t);

// rows.c: chooses the length, and fills `training` and `held_out`.
void tune_make_rows(tuning *t);
void tune_feed_row(tuning *t, const example *first);
// A seeded order of 0 to count - 1.
void tune_shuffle(size_t *out_order, size_t count, uint64_t seed);

// step.c: fills `step`, `measure` and `state`.
void tune_compile(tuning *t);
// The sum of the losses of the row that was fed.
double tune_run(tuning *t, const plan_t *plan);

// files.c
void tune_check_out_path(tuning *t);
// If there is a checkpoint, these read its progress, and later its tensors.
bool tune_find_checkpoint(tuning *t);
void tune_load_checkpoint(tuning *t);
void tune_save_checkpoint(tuning *t);
void tune_save_adapter(tuning *t);

#endif
