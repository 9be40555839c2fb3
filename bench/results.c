// Results files, and the statistics of one result.
#include "results.h"

#include "util.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1 };

json_t *results_new(json_t *system) {
  return json_pack("{si so s[]}", "version", FORMAT_VERSION, "system", system, "results");
}

// ---- Loading ----

static bool is_duration(const json_t *value) { return json_number_value(value) > 0; }

// What is wrong with a result, or NULL.
static const char *result_problem(const json_t *run, const json_t *result) {
  const char *name = text_at(result, "name"), *backend = text_at(result, "backend");
  if (!*name || !*backend) return "needs the strings \"name\" and \"backend\"";
  if (results_find(run, name, backend) != result) return "repeats an earlier name and backend";

  const json_t *status = json_object_get(result, "status");
  const json_t *median = json_object_get(result, "median_us");
  const json_t *samples = json_object_get(result, "samples_us");
  if (status && strcmp(text_at(result, "status"), "ok") != 0 && !result_failed(result) &&
      !result_skipped(result))
    return "has a \"status\" that is not ok, failed or skipped";
  if ((median || !status) && !is_duration(median))
    return "needs a positive number as \"median_us\"";
  if (samples && !json_is_array(samples)) return "needs a list as \"samples_us\"";
  for (size_t i = 0; i < json_array_size(samples); i++)
    if (!is_duration(json_array_get(samples, i))) return "needs positive numbers in \"samples_us\"";
  return NULL;
}

static int validate(const char *path, const json_t *run) {
  const json_t *version = json_object_get(run, "version"),
               *results = json_object_get(run, "results");
  if (json_number_value(version) > FORMAT_VERSION) {
    complain("%s has format version %g, and this program reads up to version %d", path,
             json_number_value(version), FORMAT_VERSION);
    return EXIT_UNSUPPORTED;
  }
  if (!json_is_object(json_object_get(run, "system")) || !json_is_array(results) ||
      (version && !json_is_number(version))) {
    complain("%s is no results file: expected {\"version\": %d, \"system\": {...}, \"results\": "
             "[...]}",
             path, FORMAT_VERSION);
    return EXIT_FAILED;
  }
  for (size_t i = 0; i < json_array_size(results); i++) {
    const char *problem = result_problem(run, json_array_get(results, i));
    if (!problem) continue;
    complain("%s: results[%zu] %s", path, i, problem);
    return EXIT_FAILED;
  }
  return EXIT_DONE;
}

// Some editors start a UTF-8 file with a byte order mark, which no JSON text starts like.
static void skip_byte_order_mark(FILE *file) {
  for (const char *mark = "\xEF\xBB\xBF"; *mark; mark++) {
    int c = fgetc(file);
    if (c == (unsigned char)*mark) continue;
    if (c != EOF) ungetc(c, file);
    return;
  }
}

int results_load(const char *path, json_t **out_run) {
  *out_run = NULL;
  json_error_t error;
  FILE *file = fopen(path, "r");
  if (file) {
    skip_byte_order_mark(file);
    *out_run = json_loadf(file, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &error);
  }
  if (!file || ferror(file))
    complain("cannot read %s: %s", path, strerror(errno));
  else if (!*out_run)
    complain("%s:%d:%d: expected JSON in UTF-8: %s", path, error.line, error.column, error.text);
  if (file) fclose(file);
  return *out_run ? validate(path, *out_run) : EXIT_FAILED;
}

// ---- Saving ----

// Whether a new file may take the place of `path`. Not so a link, such as /dev/stdout.
static bool is_replaceable(const char *path) {
  struct stat info;
  return lstat(path, &info) != 0 || S_ISREG(info.st_mode);
}

static bool write_json(const json_t *run, const char *path) {
  FILE *file = fopen(path, "w");
  if (!file) return false;
  bool written = json_dumpf(run, file, JSON_INDENT(1) | JSON_REAL_PRECISION(10)) == 0 &&
                 fputc('\n', file) != EOF;
  return fclose(file) == 0 && written;
}

// Writes `run` beside `path`, and moves it there if `keep`.
static bool write_draft(const json_t *run, const char *path, bool keep) {
  char draft[PATH_MAX + 32];
  snprintf(draft, sizeof draft, "%s.%d.tmp", path, (int)getpid());
  bool written = write_json(run, draft) && (!keep || rename(draft, path) == 0);
  if (!written) complain("cannot write %s: %s", path, strerror(errno));
  unlink(draft);
  return written;
}

bool results_can_save(const char *path) {
  struct stat info;
  if (stat(path, &info) == 0 &&
      (S_ISDIR(info.st_mode) || !(info.st_mode & 0222) || access(path, W_OK) != 0)) {
    complain("cannot write %s: %s", path, strerror(S_ISDIR(info.st_mode) ? EISDIR : EACCES));
    return false;
  }
  json_t *empty = json_object();
  bool writable = !is_replaceable(path) || write_draft(empty, path, false);
  json_decref(empty);
  return writable;
}

bool results_save(const json_t *run, const char *path, bool is_last) {
  if (is_replaceable(path)) return write_draft(run, path, true);
  if (!is_last || write_json(run, path)) return true;
  complain("cannot write %s: %s", path, strerror(errno));
  return false;
}

// ---- Looking up ----

json_t *results_distinct(const json_t *run, const char *key) {
  json_t *values = json_object(), *result;
  size_t i;
  json_array_foreach(json_object_get(run, "results"), i, result) {
    json_object_set_new(values, text_at(result, key), json_null());
  }
  return values;
}

const json_t *results_find(const json_t *run, const char *name, const char *backend) {
  const json_t *results = json_object_get(run, "results");
  json_t *result;
  size_t i;
  json_array_foreach(results, i, result) {
    if (strcmp(text_at(result, "name"), name) == 0 &&
        strcmp(text_at(result, "backend"), backend) == 0)
      return result;
  }
  return NULL;
}

// ---- One result ----

bool result_failed(const json_t *result) {
  return strcmp(text_at(result, "status"), "failed") == 0;
}

bool result_skipped(const json_t *result) {
  return strcmp(text_at(result, "status"), "skipped") == 0;
}

double result_median(const json_t *result) {
  return result_failed(result) || result_skipped(result) ? NAN : number_at(result, "median_us");
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

double result_quantile(const json_t *result, double fraction) {
  const json_t *samples = json_object_get(result, "samples_us");
  size_t count = json_array_size(samples);
  if (count == 0) return result_median(result);

  double *sorted = allocate(count, sizeof *sorted);
  for (size_t i = 0; i < count; i++) sorted[i] = json_number_value(json_array_get(samples, i));
  qsort(sorted, count, sizeof *sorted, ascending);
  double place = fraction * (double)(count - 1);
  double below = sorted[(size_t)floor(place)], above = sorted[(size_t)ceil(place)];
  free(sorted);
  return below + (above - below) * (place - floor(place));
}

double result_spread(const json_t *result) {
  return (result_quantile(result, 0.75) - result_quantile(result, 0.25)) / 2 /
         result_median(result);
}

void result_summarize(json_t *result) {
  const json_t *samples = json_object_get(result, "samples_us");
  size_t count = json_array_size(samples);
  double mean = 0, squares = 0, median = result_quantile(result, 0.5);
  for (size_t i = 0; i < count; i++) mean += json_number_value(json_array_get(samples, i));
  mean /= (double)count;
  for (size_t i = 0; i < count; i++)
    squares += pow(json_number_value(json_array_get(samples, i)) - mean, 2);

  set_number(result, "median_us", median);
  set_number(result, "min_us", result_quantile(result, 0));
  set_number(result, "max_us", result_quantile(result, 1));
  set_number(result, "mean_us", mean);
  set_number(result, "variance_us2", squares / ((double)count - 1));
  set_number(result, "gflops", number_at(result, "flops") / median * 1e-3);
  set_number(result, "gb_per_s", number_at(result, "bytes") / median * 1e-3);
}
