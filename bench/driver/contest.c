// One case across all contestants: compile, check, then time in alternating rounds.
#include "contest.h"

#include "machine.h"
#include "results.h"
#include "tensors.h"
#include "util.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

// Short runs are batched into samples of this length, beside which the clock costs nothing.
#define SAMPLE_SECONDS 0.004
// A contestant's turn in a round: first it refills the caches and wakes its threads, then it is
// timed. A run longer than COLD_IS_FINE_SECONDS gains nothing from a warm-up at every turn.
#define WARM_UP_SECONDS 0.016
#define TURN_SECONDS 0.04
#define COLD_IS_FINE_SECONDS 0.2
enum { MIN_SAMPLES = 10 };

typedef struct entrant {
  process *process;
  json_t *result;
  bool prepared; // its process holds the case
  bool out;      // failed or skipped
  int64_t runs_per_sample, warm_up_samples, samples_per_turn;
} entrant;

typedef struct contest {
  const field *field;
  const bench_case *row;
  entrant entrants[BACKEND_COUNT];
  size_t count;
  json_t *data, *expected; // the interpreter's tensor files
} contest;

// Takes `reason`. The first one stands.
static void rule_out(entrant *e, const char *status, json_t *reason) {
  if (!e->out) {
    json_object_set_new(e->result, "status", json_string(status));
    json_object_set(e->result, "reason", reason);
  }
  json_decref(reason);
  e->out = true;
}

// The reply to `request`, or NULL after ruling the entrant out.
static json_t *ask(entrant *e, json_t *request) {
  json_t *reply = process_ask(e->process, request);
  json_t *error = json_object_get(reply, "error"), *skip = json_object_get(reply, "skip");
  if (!error && !skip) return reply;
  rule_out(e, error ? "failed" : "skipped", json_incref(error ? error : skip));
  json_decref(reply);
  return NULL;
}

// For requests whose reply is part of the result.
static bool ask_for_fields(entrant *e, json_t *request) {
  json_t *fields = ask(e, request);
  if (!fields) return false;
  json_object_update_new(e->result, fields);
  return true;
}

static json_t *ask_for_file(const contest *c, entrant *e, const char *what, const char *file) {
  json_t *path = text_of("%s/%s", c->field->scratch, file);
  return ask(e, json_pack("{ss so}", "do", what, "path", path));
}

static void discard_file(json_t *file) {
  if (file) unlink(text_at(file, "path"));
  json_decref(file);
}

// ---- Compiling and checking ----

static void prepare(const contest *c, entrant *e) {
  static const char *const modes[] = {
      [FORWARD] = "forward", [BACKWARD] = "backward", [GRADIENT] = "gradient", [STEP] = "step"};
  const contest_options *options = &c->field->options;
  e->prepared = ask_for_fields(
      e, json_pack("{ss ss ss? ss sb si sO?}", "do", "prepare", "case", c->row->name, "function",
                   c->row->peer, "mode", modes[c->row->mode], "small", options->small, "threads",
                   options->threads, "data", e->process->backend->is_peer ? c->data : NULL));
}

static void prepare_reference(contest *c) {
  entrant *reference = &c->entrants[0];
  bool has_peers = false;
  for (size_t i = 0; i < c->field->count && c->row->peer; i++)
    has_peers |= c->field->processes[i].backend->is_peer;
  prepare(c, reference);
  if (!reference->out && has_peers) c->data = ask_for_file(c, reference, "data", "data");
  if (!reference->out && !c->field->options.unchecked)
    c->expected = ask_for_file(c, reference, "check", "expected");

  for (size_t i = 1; i < c->count && reference->out; i++)
    rule_out(&c->entrants[i], "failed",
             text_of("the interpreter failed: %s", text_at(reference->result, "reason")));
}

static void check(const contest *c, entrant *e) {
  json_t *actual = ask_for_file(c, e, "check", "actual");
  if (!actual) return;
  double error;
  json_t *problem = tensors_compare(text_at(c->expected, "path"), text_at(actual, "path"),
                                    c->row->least_scale, 0, &error);
  set_number(e->result, "max_rel_error", error);
  if (problem) rule_out(e, "failed", problem);
  discard_file(actual);
}

static void check_fusion(const bench_case *row, entrant *e) {
  double groups = number_at(e->result, "groups"), kernels = number_at(e->result, "kernels");
  if (row->one_group && groups != 1)
    rule_out(e, "failed", text_of("fused %g groups, expected 1", groups));
  if (row->one_kernel && kernels != 1)
    rule_out(e, "failed", text_of("the plan has %g kernels, expected 1", kernels));
}

// ---- Timing ----

// The list of each sample's seconds, or NULL.
static json_t *take_samples(entrant *e, int64_t count) {
  json_t *reply = ask(e, json_pack("{ss sI sI}", "do", "time", "runs",
                                   (json_int_t)e->runs_per_sample, "samples", (json_int_t)count));
  json_t *seconds = json_incref(json_object_get(reply, "seconds"));
  json_decref(reply);
  return seconds;
}

// The seconds of the fastest of `count` samples.
static double best_sample(entrant *e, int64_t count) {
  json_t *seconds = take_samples(e, count), *sample;
  double best = INFINITY;
  size_t i;
  json_array_foreach(seconds, i, sample) best = fmin(best, json_number_value(sample));
  json_decref(seconds);
  return best;
}

// Warms up, and sizes the samples and the turns.
static void calibrate(entrant *e, int rounds) {
  e->runs_per_sample = 1;
  double sample = best_sample(e, 1);
  if (sample < COLD_IS_FINE_SECONDS) sample = best_sample(e, 3);
  while (sample < SAMPLE_SECONDS / 2) {
    e->runs_per_sample *= (int64_t)fmin(SAMPLE_SECONDS / sample, 100);
    sample = best_sample(e, 3);
  }
  e->warm_up_samples = sample < COLD_IS_FINE_SECONDS ? (int64_t)ceil(WARM_UP_SECONDS / sample) : 0;
  e->samples_per_turn = (int64_t)ceil(fmax(TURN_SECONDS / sample, (double)MIN_SAMPLES / rounds));
  json_object_set_new(e->result, "runs_per_sample", json_integer(e->runs_per_sample));
  json_object_set_new(e->result, "samples_us", json_array());
}

static void take_turn(entrant *e) {
  json_t *seconds = take_samples(e, e->warm_up_samples + e->samples_per_turn);
  for (size_t i = (size_t)e->warm_up_samples; i < json_array_size(seconds); i++) {
    double us = json_number_value(json_array_get(seconds, i)) / (double)e->runs_per_sample * 1e6;
    json_array_append_new(json_object_get(e->result, "samples_us"), json_real(us));
  }
  json_decref(seconds);
}

// Each round starts with another entrant, so that none always goes first.
static void time_entrants(entrant *entrants, size_t count, int rounds) {
  for (size_t i = 0; i < count; i++)
    if (!entrants[i].out) calibrate(&entrants[i], rounds);
  for (size_t round = 0; round < (size_t)rounds; round++)
    for (size_t i = 0; i < count; i++) {
      entrant *e = &entrants[(round + i) % count];
      if (!e->out) take_turn(e);
    }
}

// ---- Results ----

static void finish(entrant *e, bool profile) {
  if (e->prepared && e->process->id)
    ask_for_fields(e, json_pack("{ss sb}", "do", "finish", "profile", profile));
}

// The work is counted once, by the interpreter, so that all throughputs and floors compare.
static void complete_result(const contest *c, entrant *e) {
  static const char *const shared[] = {"shapes", "dtype", "flops", "bytes"};
  json_t *result = e->result;
  for (size_t i = 0; i < COUNT_OF(shared); i++) {
    json_t *value = json_object_get(c->entrants[0].result, shared[i]);
    if (value && !c->row->python_module) json_object_set(result, shared[i], value);
  }
  json_object_set_new(result, "headline", json_boolean(!c->row->minor));
  const bench_backend *backend = e->process->backend;
  bool on_gpu = backend->is_peer ? c->field->peers_on_gpu : backend->backend == PLAN_CUDA;
  double target = on_gpu ? c->row->gpu_target : c->row->target;
  if (target > 0) set_number(result, "target", target);
  if (c->row->mean_target > 0) set_number(result, "mean_target", c->row->mean_target);
  if (c->row->same_as) json_object_set_new(result, "same_as", json_string(c->row->same_as));
  if (e->out) json_object_del(result, "samples_us");
  if (!json_object_get(result, "samples_us")) return;

  result_summarize(result);
  bool is_f64 = strcmp(text_at(result, "dtype"), "f64") == 0;
  const json_t *system = c->field->system;
  double bytes = number_at(result, "bytes");
  set_number(result, "floor_us",
             on_gpu ? bytes / number_at(system, "gpu_copy_gb_per_s") * 1e-3
                    : machine_floor_us(system, number_at(result, "flops"), bytes, is_f64));
}

static entrant enter(process *p, const bench_case *row) {
  return (entrant){
      p, json_pack("{ss ss ss}", "name", row->name, "backend", p->backend->name, "status", "ok")};
}

// Times the entrants from `first` on, and gives their results.
static json_t *conclude(contest *c, entrant *first) {
  const contest_options *options = &c->field->options;
  entrant *end = c->entrants + c->count;
  if (!options->untimed) time_entrants(first, (size_t)(end - first), options->rounds);
  json_t *results = json_array();
  for (entrant *e = first; e < end; e++) {
    finish(e, options->profile);
    complete_result(c, e);
    json_array_append(results, e->result);
  }
  for (entrant *e = c->entrants; e < end; e++) json_decref(e->result);
  return results;
}

static json_t *hold_in_python(field *f, const bench_case *row) {
  contest c = {.field = f, .row = row};
  for (process *p = f->processes; p < f->processes + f->count; p++) {
    bool is_ours = p->backend == f->package.backend;
    if (!is_ours && !backend_is_in(p->backend, row->framework)) continue;
    entrant *e = &c.entrants[c.count++];
    *e = enter(is_ours ? &f->package : p, row);
    e->prepared =
        ask_for_fields(e, json_pack("{ss ss ss si sb sb sb}", "do", "prepare_by_module", "module",
                                    row->python_module, "case", row->name, "threads",
                                    f->options.threads, "small", f->options.small, "checked",
                                    !f->options.unchecked, "cached", f->options.peers_cached));
  }
  return conclude(&c, c.entrants);
}

json_t *contest_hold(field *f, const bench_case *row) {
  if (row->python_module) return hold_in_python(f, row);
  contest c = {.field = f, .row = row};
  c.entrants[c.count++] = enter(&f->processes[0], row);
  for (process *p = f->processes + 1; p < f->processes + f->count; p++)
    if (row->peer || !p->backend->is_peer) c.entrants[c.count++] = enter(p, row);
  entrant *first = c.entrants + (f->interpreter_competes ? 0 : 1), *end = c.entrants + c.count;

  prepare_reference(&c);
  if (!f->interpreter_competes) finish(&c.entrants[0], false);
  for (entrant *e = c.entrants + 1; e < end; e++) {
    if (!e->out) prepare(&c, e);
    if (!e->out && c.expected) check(&c, e);
    if (!e->out && !e->process->backend->is_peer) check_fusion(row, e);
  }
  discard_file(c.data);
  discard_file(c.expected);
  return conclude(&c, first);
}
