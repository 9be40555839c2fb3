// The request "finetune", which is the only one of its process. peers/torch_lora.py is its twin.
//
// It takes `steps` steps of AdamW on a LoRA adapter of rank 8, for all projections of the GGUF file
// `model`. Each is on the one row of `length` tokens that the file `data` gives. The adapter may be
// written to `out`. The reply:
//
//   steps          the seconds of each step after the first
//   first_loss     the loss in the first step
//   last_loss      and in the last
//   peak           the most memory that the process had
#ifndef BENCH_WORKER_FINETUNE_H
#define BENCH_WORKER_FINETUNE_H

#include <gradplan.h>
#include <jansson.h>

json_t *finetune(const json_t *request, plan_options options);

#endif
