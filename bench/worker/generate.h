// The request "generate", which is the only one of its process. peers/on_llama.py is its twin.
//
// It opens the GGUF file `model`, and takes the token after a prompt of `first` tokens. Then,
// `repeats` times, it reads a prompt of `past` tokens and decodes `tokens` more, greedily. Token i
// of a prompt is 3 + 7 i, modulo 256. A peer may fill a past that is longer than `prompt` with
// copies of that prompt's keys and values. The reply:
//
//   first          a list of one: the seconds to the first token, with opening and compiling
//   prompt         the seconds of each prompt, without compiling
//   decode         the seconds of each token
//   peak, python   the most memory that the process had; and what Python alone took of that
//   cache          the bytes of the keys and values, in f16
//   logits         if `checked`: the first 256 after the first prompt
#ifndef BENCH_WORKER_GENERATE_H
#define BENCH_WORKER_GENERATE_H

#include <gradplan.h>
#include <jansson.h>

json_t *generate(const json_t *request, plan_options options);

#endif
