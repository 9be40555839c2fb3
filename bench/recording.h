// Recording a case: what its function may call, and how its value becomes an entry.
#ifndef BENCH_RECORDING_H
#define BENCH_RECORDING_H

#include "cases.h"

enum { MAX_INPUTS = 80, MAX_NAME = 96 };

// Where the optimizer keeps a param's running mean gradient: PREFIX, the param's name, SUFFIX.
#define OPTIMIZER_PREFIX "optimizer."
#define MOMENT_SUFFIX ".exp_avg"

typedef struct case_input {
  char name[MAX_NAME];
  plan_value value;
  double low, high; // its elements are uniform in [low, high)
  double diagonal;  // is added to a square matrix's
} case_input;

struct recording {
  const bench_case *row;
  bool small; // the reduced sizes are wanted
  plan_graph *graph;
  plan_entry *entry;
  plan_value y; // what the case's function returned
  case_input inputs[MAX_INPUTS];
  size_t input_count;
  double record_seconds, differentiate_seconds;
};

// ---- For cases ----

// An f32 input in [-1, 1), and one of any dtype and range.
plan_value input(recording *r, const char *name, plan_shape shape);
plan_value input_in(recording *r, const char *name, plan_dtype dtype, plan_shape shape, double low,
                    double high);
// An f32 param, uniform in [low, high). Unlike an input, it may be prepared ahead.
plan_value weight(recording *r, const char *name, plan_shape shape, double low, double high);
plan_value number(recording *r, double value);
// A size, and what it is reduced to by --small.
int64_t sized(const recording *r, int64_t full, int64_t small);

// A formatted name, which lasts to the end of the statement: named("leaf%d", i).text.
typedef struct short_name {
  char text[MAX_NAME];
} short_name;
short_name named(const char *format, ...) __attribute__((format(printf, 1, 2)));

// ---- For the worker ----

// Records the case into a new graph, which the caller frees. Errors stay on the graph.
void recording_start(recording *r, const bench_case *row, bool small);
// Fills `data` with the input's elements, which depend on its name alone.
void recording_fill_input(const case_input *in, void *data);

#endif
