// The suite `lora`. Each trial is a short fine-tuning run in a new process.
#ifndef BENCH_DRIVER_FINETUNING_H
#define BENCH_DRIVER_FINETUNING_H

#include "contest.h"

// As contest_hold, for a row that is `tuned`.
json_t *finetuning_hold(field *f, const bench_case *row);

#endif
