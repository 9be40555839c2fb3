// The `compare` command: what changed between two runs, beyond the noise.
#include "report/report.h"

#include "report/page.h"
#include "report/standing.h"
#include "results.h"

#include <math.h>

// A change counts if the middle 80% of the two sets of samples don't overlap, and the medians are
// further apart than a machine drifts between runs.
#define TAIL 0.1
#define DRIFT 1.05

static bool clearly_slower(const json_t *slow, const json_t *fast) {
  return result_median(slow) > result_median(fast) * DRIFT &&
         result_quantile(slow, TAIL) > result_quantile(fast, 1 - TAIL);
}

static bool differ_in(const json_t *a, const json_t *b, const char *key) {
  const json_t *x = json_object_get(a, key), *y = json_object_get(b, key);
  return x && y && !json_equal(x, y);
}

// NULL if nothing changed. Either result may be NULL.
static const char *change_of(const json_t *before, const json_t *after) {
  if (result_failed(after) && !result_failed(before)) return "now FAILED";
  if (!before) return "only in B";
  if (!after) return "only in A";
  if (result_skipped(after) != result_skipped(before))
    return result_skipped(after) ? "now skipped" : "no longer skipped";
  if (result_failed(before) && !result_failed(after)) return "no longer FAILED";
  if (isnan(result_median(before)) != isnan(result_median(after))) return "timed only once";
  if (differ_in(before, after, "shapes") || differ_in(before, after, "dtype"))
    return "another size";
  if (clearly_slower(after, before)) return "slower";
  return clearly_slower(before, after) ? "faster" : NULL;
}

// A ratio within one run is not moved by how the machine was doing that day.
static void speedup_cell(json_t *row, const json_t *run, const json_t *result) {
  speedup s = standing_speedup(run, text_at(result, "name"), NULL);
  cell_figure(row, result && result == s.own ? s.ratio : NAN, "×");
}

// Adds a row if the result changed. `either` is that result in one of the runs.
static bool add_change(json_t *rows, const json_t *a, const json_t *b, const json_t *either) {
  const char *name = text_at(either, "name"), *backend = text_at(either, "backend");
  const json_t *before = results_find(a, name, backend), *after = results_find(b, name, backend);
  const char *change = change_of(before, after);
  if (!change) return false;

  json_t *row = table_row(rows, name);
  cell_text(row, backend);
  cell_text(row, change);
  cell_figure(row, result_median(before), "");
  cell_figure(row, result_median(after), "");
  cell_figure(row, result_median(after) / result_median(before), "×");
  speedup_cell(row, a, before);
  speedup_cell(row, b, after);
  return true;
}

static json_t *warnings(const json_t *a, const json_t *b) {
  static const char *const keys[] = {"cpu", "gpu", "threads"};
  json_t *lines = json_array();
  for (size_t i = 0; i < COUNT_OF(keys); i++)
    if (differ_in(json_object_get(a, "system"), json_object_get(b, "system"), keys[i]))
      json_array_append_new(lines, text_of("The runs differ in their %s.", keys[i]));
  if (differ_in(a, b, "small")) cell_text(lines, "Only one of the runs used reduced sizes.");
  return lines;
}

void report_changes(FILE *out, const json_t *before, const json_t *after) {
  json_t *rows = table_new("case|backend|change|A µs|B µs|B / A|speed-up in A|in B"), *result;
  size_t i, unchanged = 0;
  json_array_foreach(json_object_get(before, "results"), i, result) {
    unchanged += !add_change(rows, before, after, result);
  }
  json_array_foreach(json_object_get(after, "results"), i, result) {
    if (!results_find(before, text_at(result, "name"), text_at(result, "backend")))
      add_change(rows, before, after, result);
  }

  page p = {out, PAGE_TERMINAL};
  size_t changed = json_array_size(rows) - 1;
  page_list(&p, warnings(before, after));
  page_table(&p, rows, 3);
  fprintf(out, "%zu changed, %zu within the noise.\n", changed, unchanged);
}
