// What a case is, and the list of all of them. A case is a function that records a value, and a row
// in its suite's table that says what to do with that value.
#ifndef BENCH_CASES_H
#define BENCH_CASES_H

#include <gradplan.h>

typedef struct recording recording;

// What one run computes from the case's value y. Gradients are for every float input and param.
typedef enum case_mode {
  FORWARD,  // y
  BACKWARD, // y, and the gradients for a cotangent that is fed
  GRADIENT, // sum(y) and its gradients
  STEP      // the loss y, and an Adam update of the params
} case_mode;

// Requests to a published ONNX model.
typedef struct workload {
  const char *model; // as peers/published.py knows it
  int requests;
  int least, most; // a request's length is drawn from these, both included
  bool decodes;    // instead, its past starts at `least`, and grows by a token a request
  bool speaks;     // its tokens are phonemes
  // If set, results are checked against the peer's instead of the interpreter's, and may be this
  // far off in the L2 norm. That is for a model that magnifies rounding errors.
  double tolerance;
} workload;

// Text from a language model with random weights.
typedef struct generation {
  const char *model; // as peers/make_gguf.py knows it
  int past;          // the tokens before those that are decoded
} generation;

typedef enum generation_figure { TIME_FIRST, TIME_PROMPT, TIME_DECODE } generation_figure;

// A LoRA adapter for such a model.
typedef struct finetuning {
  const char *model;
  int steps;                      // of which the first is not timed
  double least_speed, most_bytes; // targets, if set: tokens a second, and the process's peak
} finetuning;

typedef struct bench_case {
  const char *name; // SUITE/CASE
  plan_value (*record)(recording *r);
  const char *peer; // the function of peers/cases.py; NULL runs on Gradplan alone
  case_mode mode;
  int64_t n;              // a size, for functions that serve several rows
  double target;          // the speed-up wanted over the fastest peer; 0 for "no slower"
  double mean_target;     // that of the geometric mean of its suite's cases that have one
  double gpu_target;      // `target` on a GPU
  double least_scale;     // errors are relative to at least this, for a result that cancels
  bool minor;             // left out of the headline mean
  bool one_group;         // a fused plan must be one group
  bool one_kernel;        // a fused plan must be one kernel
  bool time_recording;    // also report the time to record and to differentiate
  const char *same_as;    // a case that this one should take no longer than
  const workload *served; // in place of `record`; a run is then all its requests
  bool again;             // for the second time, and not from the start of the process
  // In place of `record`: a module of peers/ that prepares the case for `cpu`, by Gradplan's Python
  // package, and for the peers of the family `framework`. It checks the results itself.
  const char *python_module, *framework;
  const generation *generated; // in place of `record`
  generation_figure figure;
  const finetuning *tuned; // in place of `record`
} bench_case;

// The `record` and `peer` of a row, when the function has the same name in C and in Python.
#define SHARED(function) function, #function

// Each table ends with an empty row.
extern const bench_case pattern_cases[], hot_cases[], tape_cases[], large_cases[], sweep_cases[],
    model_cases[], scale_cases[], serve_cases[], science_cases[], linalg_cases[], torch_cases[],
    jax_cases[], onnx_cases[], llm_cases[], lora_cases[];

// The cases of all suites in order, then NULL.
const bench_case *case_at(size_t index);
size_t case_count(void);
// NULL if there is none of that name.
const bench_case *case_find(const char *name);

#endif
