// Quantized Llamas with random weights, on libgradplan_llm.
#include "cases.h"

static const generation generations[][2] = {
#define SHORT_AND_LONG(model) {{model, 128}, {model, 2048}}
    SHORT_AND_LONG("135m-q4_0"), SHORT_AND_LONG("135m-q4_k_m"), SHORT_AND_LONG("135m-q8_0"),
    SHORT_AND_LONG("1.1b-q4_0"), SHORT_AND_LONG("1.1b-q4_k_m"), SHORT_AND_LONG("1.1b-q8_0")};

#define ROW(name, which, what, aim)                                                                \
  {"llm/" name, .generated = &(which), .figure = (what), .target = (aim), .minor = true}
#define ROWS(model, index, prompt_target)                                                          \
  ROW(model "-first", generations[index][0], TIME_FIRST, 0),                                       \
      ROW(model "-prompt", generations[index][0], TIME_PROMPT, prompt_target),                     \
      ROW(model "-decode", generations[index][0], TIME_DECODE, 1.4),                               \
      ROW(model "-long", generations[index][1], TIME_DECODE, 2.5)

const bench_case llm_cases[] = {ROWS("135m-q4_0", 0, 2),
                                ROWS("135m-q4_k_m", 1, 2),
                                ROWS("135m-q8_0", 2, 1.6),
                                ROWS("1.1b-q4_0", 3, 2),
                                ROWS("1.1b-q4_k_m", 4, 2),
                                ROWS("1.1b-q8_0", 5, 1.6),
                                {0}};
