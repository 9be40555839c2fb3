// The list of all cases.
#include "cases.h"

#include "util.h"

#include <string.h>

static const bench_case *const suites[] = {pattern_cases, hot_cases,    tape_cases,  large_cases,
                                           sweep_cases,   model_cases,  scale_cases, serve_cases,
                                           science_cases, linalg_cases, torch_cases, jax_cases,
                                           onnx_cases,    llm_cases,    lora_cases};

const bench_case *case_at(size_t index) {
  for (size_t i = 0; i < COUNT_OF(suites); i++)
    for (const bench_case *row = suites[i]; row->name; row++)
      if (index-- == 0) return row;
  return NULL;
}

size_t case_count(void) {
  size_t count = 0;
  while (case_at(count)) count++;
  return count;
}

const bench_case *case_find(const char *name) {
  const bench_case *row;
  for (size_t i = 0; (row = case_at(i)); i++)
    if (strcmp(row->name, name) == 0) break;
  return row;
}
