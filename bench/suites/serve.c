// Published ONNX models, served as a user would: requests of changing sizes, in a new process.
#include "cases.h"

static const workload minilm = {"minilm", .requests = 200, .least = 5, .most = 128},
                      vit_small = {"vit-small", .requests = 20, .least = 1, .most = 1},
                      whisper = {"whisper-decoder", .requests = 100, .least = 4, .decodes = true};

static const workload int8_minilm = {"int8-minilm", .requests = 200, .least = 5, .most = 128,
                                     .tolerance = 0.2},
                      piper = {"piper",     .requests = 40, .least = 20,
                               .most = 150, .speaks = true, .tolerance = 0.01};
// No two ways of running it give the same samples, so this checks only their count and loudness.
static const workload kokoro = {"kokoro",   .requests = 15, .least = 10,
                                .most = 60, .speaks = true, .tolerance = 3};

const bench_case serve_cases[] = {
    {"serve/minilm-first", .served = &minilm, .target = 1, .minor = true},
    {"serve/minilm-again", .served = &minilm, .again = true, .target = 1.3, .minor = true},
    {"serve/vit-small", .served = &vit_small, .again = true, .minor = true},
    {"serve/whisper-first", .served = &whisper, .minor = true},
    {"serve/whisper-again", .served = &whisper, .again = true, .target = 1.3, .minor = true},
    {"serve/int8-minilm-first", .served = &int8_minilm, .minor = true},
    {"serve/int8-minilm-again", .served = &int8_minilm, .again = true, .target = 1.1,
     .mean_target = 1.3, .minor = true},
    {"serve/piper-first", .served = &piper, .minor = true},
    {"serve/piper-again", .served = &piper, .again = true, .target = 1.1, .mean_target = 1.3,
     .minor = true},
    {"serve/kokoro-first", .served = &kokoro, .minor = true},
    {"serve/kokoro-again", .served = &kokoro, .again = true, .target = 1.1, .mean_target = 1.3,
     .minor = true},
    {0}};
