// How Gradplan stands in one run: its speed-ups, and what there is to say about the run.
#include "report/standing.h"

#include "backends.h"
#include "report/page.h"
#include "results.h"

#include <math.h>
#include <string.h>

#define NOISY_SPREAD 0.15

const char *standing_subject(const json_t *run) {
  static const char *const preferred[] = {"cpu", "cuda", "cpu-blas", "interp"};
  const json_t *results = json_object_get(run, "results");
  for (size_t i = 0; i < COUNT_OF(preferred); i++)
    for (size_t at = 0; at < json_array_size(results); at++)
      if (strcmp(text_at(json_array_get(results, at), "backend"), preferred[i]) == 0)
        return preferred[i];
  return text_at(json_array_get(results, 0), "backend");
}

static const json_t *fastest_peer(const json_t *run, const char *name) {
  const json_t *fastest = NULL;
  for (const bench_backend *b = backends; b < backends + BACKEND_COUNT; b++) {
    const json_t *result = b->is_peer ? results_find(run, name, b->name) : NULL;
    if (isnan(result_median(result))) continue;
    if (!fastest || result_median(result) < result_median(fastest)) fastest = result;
  }
  return fastest;
}

speedup standing_speedup(const json_t *run, const char *name, const char *rival) {
  speedup s = {.own = results_find(run, name, standing_subject(run))};
  const bench_backend *subject = backend_find(text_at(s.own, "backend"));
  if (rival)
    s.rival = results_find(run, name, rival);
  else if (subject && !subject->is_peer)
    s.rival = fastest_peer(run, name);
  s.ratio = result_median(s.rival) / result_median(s.own);
  s.low = result_quantile(s.rival, 0.25) / result_quantile(s.own, 0.75);
  s.high = result_quantile(s.rival, 0.75) / result_quantile(s.own, 0.25);
  return s;
}

const char *standing_verdict(speedup over_fastest_peer) {
  speedup s = over_fastest_peer;
  double target = number_at(s.own, "target");
  if (isnan(s.ratio)) return "";
  if (!isnan(target)) return s.ratio >= target ? "met" : "missed";
  return s.high < 1 ? "behind" : "";
}

// ---- Sentences ----

// Replaces the string *sentence with itself, `separator` and `part`, which it takes.
static void extend(json_t **sentence, const char *separator, json_t *part) {
  json_t *longer =
      text_of("%s%s%s", json_string_value(*sentence), separator, json_string_value(part));
  json_decref(*sentence);
  json_decref(part);
  *sentence = longer;
}

static const char *known(const json_t *object, const char *key) {
  return *text_at(object, key) ? text_at(object, key) : "unknown";
}

json_t *standing_setting(const json_t *run) {
  const json_t *system = json_object_get(run, "system");
  double threads = number_at(system, "threads");
  json_t *machine = text_of("Machine: %s", known(system, "cpu"));
  if (!isnan(threads))
    extend(&machine, ", ", text_of("%g thread%s", threads, threads == 1 ? "" : "s"));
  if (*text_at(system, "gpu")) extend(&machine, "; ", json_string(text_at(system, "gpu")));
  extend(&machine, "; ", json_string(known(system, "os")));

  json_t *software = text_of("Software: commit %s", known(system, "commit")), *version;
  json_t *versions = json_object_get(system, "versions");
  const char *library;
  json_object_foreach(versions, library, version) {
    extend(&software, ", ", text_of("%s %s", library, known(versions, library)));
  }

  json_t *lines = json_pack("[oo]", machine, software);
  if (number_at(system, "peak_gflops") > 0)
    json_array_append_new(
        lines, text_of("Measured: %s GFLOP/s at the FMA peak, %s GB/s from cache, %s from memory",
                       figure(number_at(system, "peak_gflops")).text,
                       figure(number_at(system, "cache_gb_per_s")).text,
                       figure(number_at(system, "memory_gb_per_s")).text));
  if (number_at(system, "gpu_copy_gb_per_s") > 0)
    json_array_append_new(lines, text_of("Measured on the GPU: %s GB/s in a copy",
                                         figure(number_at(system, "gpu_copy_gb_per_s")).text));
  return lines;
}

static void note_headline(const json_t *run, json_t *notes) {
  json_t *names = results_distinct(run, "name"), *unused;
  const char *name;
  double logs = 0;
  int count = 0, wins = 0;
  json_object_foreach(names, name, unused) {
    speedup s = standing_speedup(run, name, NULL);
    if (isnan(s.ratio) || json_is_false(json_object_get(s.own, "headline"))) continue;
    logs += log(s.ratio);
    wins += s.ratio > 1;
    count++;
  }
  json_decref(names);
  if (count < 2) return;
  json_array_append_new(
      notes, text_of("Over the fastest peer, %s has a geometric mean speed-up of %s× on the %d "
                     "headline cases, and is ahead on %d.",
                     standing_subject(run), figure(exp(logs / count)).text, count, wins));
}

// Of the timed cases of `member`'s suite that have a target for it. NULL unless it is their first.
static json_t *suite_mean(const json_t *run, const json_t *member) {
  const char *name = text_at(member, "name");
  size_t length = strcspn(name, "/"), i;
  double logs = 0, target = number_at(member, "mean_target");
  int count = 0;
  json_t *result;
  json_array_foreach(json_object_get(run, "results"), i, result) {
    if (strncmp(text_at(result, "name"), name, length + 1) != 0) continue;
    speedup s = standing_speedup(run, text_at(result, "name"), NULL);
    if (result != s.own || isnan(s.ratio * number_at(result, "mean_target"))) continue;
    if (count == 0 && result != member) return NULL;
    logs += log(s.ratio);
    count++;
  }
  if (count < 2) return NULL;
  double mean = exp(logs / count);
  return text_of("The geometric mean of %d cases of %.*s is %s× (target: %g×, %s).", count,
                 (int)length, name, figure(mean).text, target, mean >= target ? "met" : "missed");
}

static void note_suite_means(const json_t *run, json_t *notes) {
  size_t i;
  json_t *result;
  json_array_foreach(json_object_get(run, "results"), i, result) {
    json_t *note = number_at(result, "mean_target") > 0 ? suite_mean(run, result) : NULL;
    if (note) json_array_append_new(notes, note);
  }
}

// Other work on the machine hurts most those whose threads spin, so it bends the ratios too.
static void note_noise(const json_t *run, json_t *notes) {
  size_t i, timed = 0, noisy = 0;
  json_t *result;
  json_array_foreach(json_object_get(run, "results"), i, result) {
    timed += !isnan(result_median(result));
    noisy += result_spread(result) > NOISY_SPREAD;
  }
  if (noisy)
    json_array_append_new(
        notes,
        text_of("%zu of %zu times vary by more than ±%.0f%%: the machine may have been busy.",
                noisy, timed, 100 * NOISY_SPREAD));
}

static void note_twins(const json_t *run, json_t *notes) {
  const char *subject = standing_subject(run);
  size_t i;
  json_t *result;
  json_array_foreach(json_object_get(run, "results"), i, result) {
    if (strcmp(text_at(result, "backend"), subject) != 0) continue;
    const char *twin = text_at(result, "same_as");
    double ratio = result_median(result) / result_median(results_find(run, twin, subject));
    if (isnan(ratio)) continue;
    json_array_append_new(notes,
                          text_of("On %s, %s takes %s× the time of %s (target: 1.05× at most).",
                                  subject, text_at(result, "name"), figure(ratio).text, twin));
  }
}

// Each reason is given once, however many cases it holds for.
static void note_skips(const json_t *run, json_t *notes) {
  json_t *absent = json_object_get(json_object_get(run, "system"), "absent"), *value;
  json_t *distinct = json_object();
  const char *key;
  json_object_foreach(absent, key, value) {
    json_array_append_new(notes, text_of("Skipped %s: %s", key, known(absent, key)));
  }
  size_t i;
  json_array_foreach(json_object_get(run, "results"), i, value) {
    if (!result_skipped(value)) continue;
    json_t *note =
        text_of("Skipped cases on %s: %s", text_at(value, "backend"), known(value, "reason"));
    json_object_set_new(distinct, json_string_value(note), note);
  }
  json_object_foreach(distinct, key, value) json_array_append(notes, value);
  json_decref(distinct);
}

static void note_failures(const json_t *run, bool explain, json_t *notes) {
  size_t i, count = 0;
  json_t *result;
  json_array_foreach(json_object_get(run, "results"), i, result) {
    if (!result_failed(result)) continue;
    count++;
    if (explain)
      json_array_append_new(notes, text_of("FAILED %s on %s: %s", text_at(result, "name"),
                                           text_at(result, "backend"), known(result, "reason")));
  }
  if (count && !explain) json_array_append_new(notes, text_of("%zu FAILED; -v shows why.", count));
}

json_t *standing_notes(const json_t *run, bool explain_failures) {
  json_t *notes = json_array();
  note_headline(run, notes);
  note_suite_means(run, notes);
  if (json_is_true(json_object_get(run, "small")))
    cell_text(notes, "The slow cases ran at reduced sizes, for which the targets are not meant.");
  if (json_is_false(json_object_get(run, "checked")))
    cell_text(notes, "The results were not checked against the interpreter.");
  if (json_is_true(json_object_get(run, "interrupted")))
    cell_text(notes, "The run was interrupted: these are the cases that it finished.");
  note_noise(run, notes);
  note_twins(run, notes);
  note_skips(run, notes);
  note_failures(run, explain_failures, notes);
  return notes;
}
