// Recording a case: what its function may call, and how its value becomes an entry.
#include "recording.h"

#include "util.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

// Low, so that thousands of steps on one batch don't drive the gradients into subnormals.
// peers/protocol.py has the same number.
#define LEARNING_RATE 1e-4

plan_value input_in(recording *r, const char *name, plan_dtype dtype, plan_shape shape, double low,
                    double high) {
  if (r->input_count == MAX_INPUTS) return PLAN_NONE; // fails the op that gets it
  case_input *in = &r->inputs[r->input_count++];
  *in = (case_input){.value = plan_input(r->graph, name, dtype, shape), .low = low, .high = high};
  snprintf(in->name, sizeof in->name, "%s", name);
  return in->value;
}

plan_value input(recording *r, const char *name, plan_shape shape) {
  return input_in(r, name, PLAN_F32, shape, -1, 1);
}

plan_value weight(recording *r, const char *name, plan_shape shape, double low, double high) {
  return plan_param(r->graph, name, PLAN_F32, shape, plan_init_of(PLAN_INIT_UNIFORM, low, high));
}

plan_value number(recording *r, double value) { return plan_scalar(r->graph, value); }

int64_t sized(const recording *r, int64_t full, int64_t small) { return r->small ? small : full; }

short_name named(const char *format, ...) {
  short_name name;
  va_list args;
  va_start(args, format);
  vsnprintf(name.text, sizeof name.text, format, args);
  va_end(args);
  return name;
}

// Outputs grad.NAME for every float input and every param.
static void output_gradients(recording *r, plan_value loss) {
  size_t capacity = r->input_count + plan_params_of(loss, NULL, 0), count = 0;
  plan_value *wrt = allocate(capacity, sizeof *wrt), *grads = allocate(capacity, sizeof *grads);
  const char **names = (const char **)allocate(capacity, sizeof *names);
  for (size_t i = 0; i < r->input_count; i++) {
    if (plan_value_dtype(r->inputs[i].value) == PLAN_I64) continue;
    names[count] = r->inputs[i].name;
    wrt[count++] = r->inputs[i].value;
  }
  count += plan_params_of(loss, wrt + count, capacity - count);

  double start = now();
  plan_grad(loss, wrt, count, grads);
  r->differentiate_seconds = now() - start;

  for (size_t i = 0; i < count; i++) {
    const char *name = names[i] ? names[i] : plan_variable_name(wrt[i]);
    plan_output(r->entry, named("grad.%s", name).text, grads[i]);
  }
  free(wrt);
  free(grads);
  free((void *)names);
}

static void output_backward(recording *r) {
  plan_value dy = input_in(r, "dy", plan_value_dtype(r->y), plan_value_shape(r->y), -1, 1);
  size_t with_dy = r->input_count--; // it is fed, but gets no gradient
  output_gradients(r, plan_sum(plan_mul(r->y, dy)));
  r->input_count = with_dy;
}

void recording_start(recording *r, const bench_case *row, bool small) {
  *r = (recording){.row = row, .small = small, .graph = plan_graph_new()};
  r->entry = plan_entry_new(r->graph);
  double start = now();
  r->y = row->record(r);
  if (row->mode == GRADIENT) r->y = plan_sum(r->y);
  r->record_seconds = now() - start;

  plan_output(r->entry, "y", r->y);
  if (row->mode == GRADIENT) output_gradients(r, r->y);
  if (row->mode == BACKWARD) output_backward(r);
  if (row->mode == STEP) plan_adam(r->entry, r->y, number(r, LEARNING_RATE), NULL);
}

// SplitMix64, as a number in [0, 1).
static double next_uniform(uint64_t *state) {
  uint64_t bits = *state += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return (double)(int64_t)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

void recording_fill_input(const case_input *in, void *data) {
  uint64_t state = 0;
  for (const char *c = in->name; *c; c++) state = state * 257 + (unsigned char)*c;
  plan_dtype dtype = plan_value_dtype(in->value);
  plan_shape shape = plan_value_shape(in->value);
  int64_t count = plan_shape_count(shape);
  for (int64_t i = 0; i < count; i++) {
    double value = in->low + (in->high - in->low) * next_uniform(&state);
    if (in->diagonal != 0 && i % (shape.dims[0] + 1) == 0) value += in->diagonal;
    if (dtype == PLAN_F32) ((float *)data)[i] = (float)value;
    if (dtype == PLAN_F64) ((double *)data)[i] = value;
    if (dtype == PLAN_I64) ((int64_t *)data)[i] = (int64_t)value;
  }
}
