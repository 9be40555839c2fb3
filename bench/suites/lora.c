// Steps of fine-tuning quantized Llamas with random weights, on libgradplan_llm.
#include "cases.h"

static const finetuning small = {"135m-q4_0", 6}, large = {"1.1b-q4_0", 3, 30, 2e9},
                        large_k = {"1.1b-q4_k_m", 3, 30, 2e9};

const bench_case lora_cases[] = {{"lora/135m-q4_0", .tuned = &small, .target = 1.5, .minor = true},
                                 {"lora/1.1b-q4_0", .tuned = &large, .minor = true},
                                 {"lora/1.1b-q4_k_m", .tuned = &large_k, .minor = true},
                                 {0}};
