// The `run` command: sets the stage, holds a contest for each case, and keeps the results.
#include "driver.h"

#include "finetuning.h"
#include "generating.h"
#include "machine.h"
#include "report/report.h"
#include "results.h"
#include "serving.h"
#include "system.h"
#include "util.h"

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

// ---- The stage ----

static bool make_scratch(char *path, size_t capacity) {
  const char *parent = getenv("TMPDIR");
  if (!parent || !*parent) parent = "/tmp";
  snprintf(path, capacity, "%s/gradplan-bench-XXXXXX", parent);
  if (mkdtemp(path)) return true;
  complain("cannot make a temporary folder in %s: %s", parent, strerror(errno));
  return false;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
  (void)info, (void)kind, (void)walk;
  remove(path);
  return 0;
}

// The workers inherit this: one number of threads for every library, and no earlier run's code.
static void set_environment(const field *f, const char *peer_cache) {
  static const char *const thread_counts[] = {"GRADPLAN_THREADS", "OPENBLAS_NUM_THREADS",
                                              "OMP_NUM_THREADS", "MKL_NUM_THREADS"};
  char threads[16];
  snprintf(threads, sizeof threads, "%d", f->options.threads);
  for (size_t i = 0; i < COUNT_OF(thread_counts); i++) setenv(thread_counts[i], threads, 1);
  setenv("GRADPLAN_CACHE", f->scratch, 1);
  const char *models = getenv("GRADPLAN_BENCH_MODELS");
  if (!models || !*models) setenv("GRADPLAN_BENCH_MODELS", f->scratch, 1);
  setenv("GRADPLAN_BENCH_DEVICE", f->peers_on_gpu ? "cuda" : "cpu", 1);
  setenv("TORCHINDUCTOR_CACHE_DIR", peer_cache ? peer_cache : f->scratch, 1);
}

// Starts a backend's process. If the backend is absent, lists it in `system` with the reason.
static bool greet(process *p, const run_options *options, json_t *system) {
  json_t *reply =
      process_ask(p, json_pack("{ss sb sb}", "do", "hello", "cached", options->peer_cache != NULL,
                               "timed", !options->contest.untimed));
  json_t *error = json_object_get(reply, "error");
  bool present = !error;
  if (present) {
    json_object_update(json_object_get(system, "versions"), json_object_get(reply, "versions"));
    json_object_update(system, json_object_get(reply, "system"));
  } else {
    json_object_set(json_object_get(system, "absent"), p->backend->name, error);
    process_end(p);
  }
  json_decref(reply);
  return present;
}

static void gather_field(field *f, const run_options *options, json_t *system) {
  json_object_set_new(system, "absent", json_object());
  f->processes[f->count++] = (process){REFERENCE_BACKEND, options->verbose};
  greet(&f->processes[0], options, system);
  const char *name;
  json_t *unused;
  json_object_foreach(options->backends, name, unused) {
    process p = {backend_find(name), options->verbose};
    if (p.backend->is_peer) fprintf(stderr, "starting %s\n", name);
    if (p.backend == REFERENCE_BACKEND)
      f->interpreter_competes = true;
    else if (!interrupt_signal() && greet(&p, options, system))
      f->processes[f->count++] = p;
  }
}

static bool dismiss_field(field *f) {
  bool clean = true;
  json_decref(f->trials);
  process_end(&f->package);
  for (process *p = f->processes; p < f->processes + f->count; p++) {
    if (process_end(p)) continue;
    complain("the process of %s ended with an error", p->backend->name);
    clean = false;
  }
  return clean;
}

// ---- The cases ----

static bool hold_contests(field *f, const run_options *options, json_t *run) {
  size_t done = 0;
  const char *name;
  json_t *unused;
  json_object_foreach(options->cases, name, unused) {
    fprintf(stderr, "[%zu/%zu] %s%s", ++done, json_object_size(options->cases), name,
            options->verbose ? "\n" : " ");
    double start = now();
    const bench_case *row = case_find(name);
    json_t *results = row->served      ? serving_hold(f, row)
                      : row->generated ? generating_hold(f, row)
                      : row->tuned     ? finetuning_hold(f, row)
                                       : contest_hold(f, row);
    if (!interrupt_signal()) {
      json_array_extend(json_object_get(run, "results"), results);
      report_progress(stderr, results, now() - start);
    }
    json_decref(results);
    if (interrupt_signal()) break;
    if (options->json_path && !results_save(run, options->json_path, false)) return false;
  }
  return true;
}

static int outcome(const json_t *run) {
  int status = EXIT_UNSUPPORTED;
  size_t i;
  json_t *result;
  json_array_foreach(json_object_get(run, "results"), i, result) {
    if (result_failed(result)) return EXIT_FAILED;
    if (!result_skipped(result)) status = EXIT_DONE;
  }
  if (status == EXIT_UNSUPPORTED && !interrupt_signal())
    complain("none of these backends can run any of these cases here");
  return status;
}

static int run_in_field(field *f, const run_options *options) {
  json_t *system = system_describe(f->options.threads), *run = results_new(system);
  json_object_update_new(
      run, json_pack("{sb sb}", "small", f->options.small, "checked", !f->options.unchecked));
  f->system = system;
  gather_field(f, options, system);
  bool fine = true;
  if (f->interpreter_competes || f->count > 1) {
    if (!f->options.untimed) machine_measure(system, f->options.threads);
    fine = hold_contests(f, options, run);
  }
  if (interrupt_signal()) {
    fputs("\ninterrupted\n", stderr);
    json_object_set_new(run, "interrupted", json_true());
  }
  // With nothing to show, an earlier file of that name is worth more.
  bool has_results = json_array_size(json_object_get(run, "results")) > 0;
  if (fine && options->json_path && (has_results || !interrupt_signal()))
    fine = results_save(run, options->json_path, true);
  fine = dismiss_field(f) && fine;

  report_to_terminal(stdout, run, options->verbose);
  int status = fine ? outcome(run) : EXIT_FAILED;
  json_decref(run);
  return status;
}

int driver_run(const run_options *options) {
  char scratch[PATH_MAX];
  field f = {.options = options->contest, .scratch = scratch};
  f.options.peers_cached = options->peer_cache != NULL;
  f.package = (process){backend_find("cpu"), options->verbose, .in_python = true};
  // The peers run where the backend does that they are compared with.
  f.peers_on_gpu =
      json_object_get(options->backends, "cuda") && !json_object_get(options->backends, "cpu");
  f.options.threads = machine_confine(options->contest.threads);
  if (f.options.threads < options->contest.threads)
    complain("using %d threads, not %d: this process has no more cores", f.options.threads,
             options->contest.threads);
  if (options->json_path && !results_can_save(options->json_path)) return EXIT_FAILED;

  catch_interrupts();
  if (!make_scratch(scratch, sizeof scratch)) return EXIT_FAILED;
  set_environment(&f, options->peer_cache);
  int status = run_in_field(&f, options);
  nftw(scratch, remove_entry, /*open folders*/ 16, FTW_DEPTH | FTW_PHYS);

  if (interrupt_signal()) { // dying of it tells a calling script to stop too
    fflush(stdout);
    signal(interrupt_signal(), SIG_DFL);
    raise(interrupt_signal());
  }
  return status;
}
