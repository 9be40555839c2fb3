// `gradplan compare`: a model interpreted beside the same model fused.
#include "frontend/cli/model.h"
#include "ir/base/text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// Each timing lasts about this long, or one run if that is longer.
#define TIMING_SECONDS 0.25
#define MAX_RUNS 1000
// After the interpreter's last product, OpenBLAS's threads spin for less than this.
#define REST_NANOSECONDS 150000000
// The most that --trace writes: some 15 MB, which a viewer opens at once.
#define TRACE_EVENTS 100000

typedef struct timing {
  double median_seconds;
  int runs;
} timing;

typedef struct comparison {
  const session *interp, *fused;
  timing interp_time, fused_time;
  double *errors, worst_error; // relative, by output
  plan_kernel_time *kernels;
  size_t kernel_count;
  int profiled_runs;
} comparison;

// ---- Measuring ----

static int compare_doubles(const void *first, const void *second) {
  double a = *(const double *)first, b = *(const double *)second;
  return (a > b) - (a < b);
}

static timing time_runs(request *r, const session *s) {
  double seconds[MAX_RUNS], total = 0;
  int runs = 0;
  do {
    double start = seconds_now();
    session_run(r, s);
    total += seconds[runs++] = seconds_now() - start;
  } while (runs < MAX_RUNS && total < TIMING_SECONDS);
  qsort(seconds, (size_t)runs, sizeof *seconds, compare_doubles);
  return (timing){seconds[runs / 2], runs};
}

// An output's error is relative to its largest magnitude. A gradient may be zero but for rounding,
// so the gradients share one scale, with the output that they come from.
static void measure_errors(request *r, comparison *c, int first_gradient) {
  int count = c->fused->fetches.count;
  double shared_scale = 0;
  for (int i = 0; i < count; i++)
    if (i == 0 || i >= first_gradient)
      shared_scale = session_difference(r, c->fused, c->interp, i, shared_scale).scale;
  c->errors = ARENA_NEW(&r->arena, double, count);
  for (int i = 0; i < count; i++) {
    double least_scale = i < first_gradient ? 0 : shared_scale;
    c->errors[i] = session_difference(r, c->fused, c->interp, i, least_scale).error;
    c->worst_error = fmax(c->worst_error, c->errors[i]);
  }
}

static void profile(request *r, comparison *c) {
  plan_runner *runner = c->fused->runner;
  plan_error err;
  plan_runner_set_profiling(runner, true);
  if (r->trace) require(r, !plan_runner_start_timeline(runner, TRACE_EVENTS, &err), &err);
  c->profiled_runs = time_runs(r, c->fused).runs;
  c->kernel_count = plan_runner_profile(runner, NULL, 0);
  c->kernels = ARENA_NEW(&r->arena, plan_kernel_time, c->kernel_count);
  plan_runner_profile(runner, c->kernels, c->kernel_count);
  if (r->trace) require(r, !plan_runner_save_timeline(runner, r->trace, &err), &err);
}

// ---- Reporting. The command never sets a locale, so printf's numbers are JSON's. ----

static void print_json_string(request *r, const char *string) {
  text quoted = {&r->arena};
  text_json_string(&quoted, string);
  fputs(text_string(&quoted), stdout);
}

// JSON has no infinity.
static void print_json_error(double error) {
  if (isfinite(error))
    printf("\"max_rel_error\": %.6g", error);
  else
    printf("\"max_rel_error\": null");
}

static void print_json(request *r, const comparison *c) {
  plan_stats interp = plan_get_stats(c->interp->plan), fused = plan_get_stats(c->fused->plan);
  printf("{\n  \"version\": 1,\n  \"interp_us\": %.3f,\n  \"fused_us\": %.3f,\n"
         "  \"compile_ms\": %.3f,\n  \"interp_bytes\": %lld,\n  \"fused_bytes\": %lld,\n"
         "  \"threads\": %d,\n  \"groups\": %lld,\n  ",
         1e6 * c->interp_time.median_seconds, 1e6 * c->fused_time.median_seconds,
         1e3 * c->fused->compile_seconds, (long long)interp.arena_bytes,
         (long long)fused.arena_bytes, fused.threads, (long long)fused.groups);
  print_json_error(c->worst_error);
  printf(",\n  \"outputs\": [");
  for (int i = 0; i < c->fused->fetches.count; i++) {
    printf("%s\n    {\"name\": ", i ? "," : "");
    print_json_string(r, c->fused->fetches.items[i].name);
    printf(", ");
    print_json_error(c->errors[i]);
    printf("}");
  }
  printf("\n  ],\n  \"kernels\": [");
  for (size_t i = 0; i < c->kernel_count; i++) {
    const plan_kernel_time *kernel = &c->kernels[i];
    printf("%s\n    {\"name\": ", i ? "," : "");
    print_json_string(r, kernel->name);
    printf(", \"us\": %.3f, \"calls\": %.9g, \"flops\": %lld, \"bytes\": %lld}",
           1e6 * kernel->seconds / c->profiled_runs, (double)kernel->calls / c->profiled_runs,
           (long long)kernel->flops, (long long)kernel->bytes);
  }
  printf("\n  ]\n}\n");
}

static void print_side(request *r, const char *name, const session *s, timing time) {
  plan_stats stats = plan_get_stats(s->plan);
  text memory = {.arena = &r->arena};
  text_quantity(&memory, stats.arena_bytes, "B");
  printf("%-12s %14.1f %12.1f %12s %8lld\n", name, 1e6 * time.median_seconds,
         1e3 * s->compile_seconds, text_string(&memory), (long long)stats.kernels);
}

static void print_tables(request *r, const comparison *c) {
  printf("%-12s %14s %12s %12s %8s\n", "", "run (us)", "compile (ms)", "memory", "steps");
  print_side(r, "interpreted", c->interp, c->interp_time);
  print_side(r, "fused", c->fused, c->fused_time);
  printf("speed-up %.2fx on %d threads, largest relative error %.2e\n\n%10s  output\n",
         c->interp_time.median_seconds / c->fused_time.median_seconds,
         plan_get_stats(c->fused->plan).threads, c->worst_error, "error");
  for (int i = 0; i < c->fused->fetches.count; i++)
    printf("%10.2e  %s\n", c->errors[i], c->fused->fetches.items[i].name);

  double total = 0;
  for (size_t i = 0; i < c->kernel_count; i++) total += c->kernels[i].seconds;
  printf("\n%10s %7s %9s %8s  kernel\n", "us a run", "share", "GFLOP/s", "GB/s");
  for (const plan_kernel_time *k = c->kernels; k < c->kernels + c->kernel_count; k++) {
    double calls_a_nanosecond = k->seconds > 0 ? 1e-9 * (double)k->calls / k->seconds : 0;
    printf("%10.1f %6.1f%% %9.1f %8.1f  %s\n", 1e6 * k->seconds / c->profiled_runs,
           total > 0 ? 100 * k->seconds / total : 0, (double)k->flops * calls_a_nanosecond,
           (double)k->bytes * calls_a_nanosecond, k->name);
  }
}

void command_compare(request *r) {
  if (!r->backend) r->backend = "cpu";
  plan_options options = model_options(r);
  options.no_cache = true; // compiling is timed
  model m = model_load(r);
  session fused = session_new(r, &m, options, true);
  options.backend = PLAN_INTERP;
  session interp = session_new(r, &m, options, true);

  comparison c = {&interp, &fused};
  session_run(r, &interp);
  session_run(r, &fused);
  measure_errors(r, &c, (int)m.first_gradient);
  c.interp_time = time_runs(r, &interp);
  nanosleep(&(struct timespec){.tv_nsec = REST_NANOSECONDS}, NULL);
  c.fused_time = time_runs(r, &fused);
  profile(r, &c);
  if (r->json)
    print_json(r, &c);
  else
    print_tables(r, &c);
}
