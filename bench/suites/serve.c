// Published ONNX models, served as a user would: requests of changing sizes, in a new process.
#include "cases.h"

static const workload minilm = {"minilm", .requests = 200, .least = 5, .most = 128},
                      vit_small = {"vit-small", .requests = 20, .least = 1, .most = 1},
                      whisper = {"whisper-decoder", .requests = 100, .least = 4, .decodes = true};

const bench_case serve_cases[] = {
    {"serve/minilm-first", .served = &minilm, .target = 1, .minor = true},
    {"serve/minilm-again", .served = &minilm, .again = true, .target = 1.3, .minor = true},
    {"serve/vit-small", .served = &vit_small, .again = true, .minor = true},
    {"serve/whisper-first", .served = &whisper, .minor = true},
    {"serve/whisper-again", .served = &whisper, .again = true, .target = 1.3, .minor = true},
    {0}};
