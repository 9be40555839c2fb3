// The tables of one run.
#include "report/tables.h"

#include "report/page.h"
#include "report/standing.h"
#include "results.h"

#include <math.h>

typedef void cell_writer(json_t *row, const json_t *result);

static void time_cell(json_t *row, const json_t *result) {
  if (result_failed(result))
    cell_text(row, "FAILED");
  else if (result_skipped(result))
    cell_text(row, "skipped");
  else if (result && isnan(result_median(result)))
    cell_text(row, "ok");
  else
    cell_figure(row, result_median(result), "");
}

static void compile_cell(json_t *row, const json_t *result) {
  cell_figure(row, number_at(result, "compile_ms"), "");
}

static void memory_cell(json_t *row, const json_t *result) {
  cell_bytes(row, number_at(result, "peak_bytes"));
}

static void floor_cell(json_t *row, const json_t *result) {
  cell_figure(row, result_median(result) / number_at(result, "floor_us"), "×");
}

// Two cells: the speed-up over the fastest peer, and the target with the verdict.
static void standing_cells(json_t *row, speedup s) {
  cell_figure(row, s.ratio, "×");
  double target = number_at(s.own, "target");
  const char *verdict = standing_verdict(s);
  if (isnan(target))
    cell_text(row, verdict);
  else
    json_array_append_new(row, text_of("%g×%s%s", target, *verdict ? " " : "", verdict));
}

static void add_result_row(json_t *rows, const json_t *run, const json_t *result) {
  speedup s = standing_speedup(run, text_at(result, "name"), NULL);
  double median = result_median(result), allocations = number_at(result, "allocations");
  json_t *row = table_row(rows, text_at(result, "name"));
  cell_text(row, text_at(result, "backend"));
  time_cell(row, result);
  if (result_failed(result) || result_skipped(result)) return;

  double spread = result_spread(result);
  json_array_append_new(row, isnan(spread) ? json_string("") : text_of("%.0f%%", 100 * spread));
  cell_figure(row, median / result_median(s.own), "×");
  standing_cells(row, result == s.own ? s : (speedup){.ratio = NAN});
  floor_cell(row, result);
  cell_figure(row, number_at(result, "gflops"), "");
  cell_figure(row, number_at(result, "gb_per_s"), "");
  compile_cell(row, result);
  cell_figure(row, number_at(result, "cached_ms"), "");
  memory_cell(row, result);
  json_array_append_new(row, isnan(allocations) ? json_string("") : text_of("%.4g", allocations));
}

json_t *table_of_results(const json_t *run) {
  json_t *header = text_of("case|backend|median µs|±|vs %s|speed-up|target|vs floor|GFLOP/s|GB/s|"
                           "compile ms|cached ms|memory|allocs",
                           standing_subject(run));
  json_t *rows = table_new(json_string_value(header)), *result;
  json_decref(header);
  size_t i;
  json_array_foreach(json_object_get(run, "results"), i, result) add_result_row(rows, run, result);
  return rows;
}

static json_t *table_by_backend(const json_t *run, cell_writer *write_cell) {
  json_t *names = results_distinct(run, "name"), *columns = results_distinct(run, "backend");
  json_t *rows = table_new("case"), *unused;
  const char *name, *backend;
  json_object_foreach(columns, backend, unused) cell_text(json_array_get(rows, 0), backend);
  json_object_foreach(names, name, unused) {
    json_t *row = table_row(rows, name);
    json_object_foreach(columns, backend, unused) write_cell(row, results_find(run, name, backend));
  }
  json_decref(names);
  json_decref(columns);
  return rows;
}

json_t *table_of_times(const json_t *run) {
  json_t *rows = table_by_backend(run, time_cell);
  json_t *more = table_new("speed-up|target|floor|vs floor");
  json_array_extend(json_array_get(rows, 0), json_array_get(more, 0));
  json_decref(more);
  for (size_t i = 1; i < json_array_size(rows); i++) {
    json_t *row = json_array_get(rows, i);
    speedup s = standing_speedup(run, json_string_value(json_array_get(row, 0)), NULL);
    standing_cells(row, s);
    cell_figure(row, number_at(s.own, "floor_us"), "");
    floor_cell(row, s.own);
  }
  return rows;
}

json_t *table_of_compile_times(const json_t *run) { return table_by_backend(run, compile_cell); }

json_t *table_of_memory(const json_t *run) { return table_by_backend(run, memory_cell); }

json_t *table_of_recording(const json_t *run) {
  json_t *rows = table_new("case|nodes|ns a node to record|to differentiate"), *result;
  const char *subject = standing_subject(run);
  size_t i;
  json_array_foreach(json_object_get(run, "results"), i, result) {
    double nodes = number_at(result, "forward_nodes");
    if (isnan(nodes) || result != results_find(run, text_at(result, "name"), subject)) continue;
    json_t *row = table_row(rows, text_at(result, "name"));
    json_array_append_new(row, text_of("%g", nodes));
    cell_figure(row, number_at(result, "record_ns_per_node"), "");
    cell_figure(row, number_at(result, "differentiate_ns_per_node"), "");
  }
  return rows;
}

// What the project aims for, beside a process that is no larger than the peer's.
#define NEW_SIZE_MS 10
#define NEW_SIZE_BYTES 3e5

static void verdict_cell(json_t *row, double value, double most) {
  cell_text(row, isnan(value) || isnan(most) ? "" : value <= most ? "met" : "missed");
}

static void peak_verdict_cell(json_t *row, double bytes, const json_t *peer) {
  double whole = number_at(peer, "process_bytes");
  if (bytes <= whole && bytes > whole - number_at(peer, "python_bytes"))
    cell_text(row, "met if Python counts");
  else
    verdict_cell(row, bytes, whole);
}

json_t *table_of_serving(const json_t *run) {
  json_t *rows = table_new("case|backend|peak of the process|of that, Python|target|"
                           "ms for a new size|target|memory for it|target"),
         *result;
  size_t i;
  json_array_foreach(json_object_get(run, "results"), i, result) {
    double bytes = number_at(result, "process_bytes");
    if (isnan(bytes)) continue;
    speedup s = standing_speedup(run, text_at(result, "name"), NULL);
    bool is_judged = result == s.own, has_aims = is_judged && number_at(result, "target") > 0;
    json_t *row = table_row(rows, text_at(result, "name"));
    cell_text(row, text_at(result, "backend"));
    cell_bytes(row, bytes);
    cell_bytes(row, number_at(result, "python_bytes"));
    peak_verdict_cell(row, bytes, is_judged ? s.rival : NULL);
    cell_figure(row, number_at(result, "new_size_ms"), "");
    verdict_cell(row, number_at(result, "new_size_ms"), has_aims ? NEW_SIZE_MS : NAN);
    cell_bytes(row, number_at(result, "new_size_bytes"));
    verdict_cell(row, number_at(result, "new_size_bytes"), has_aims ? NEW_SIZE_BYTES : NAN);
  }
  return rows;
}

// What the project aims for: the weights' memory over the file's, and the wait for a first token.
#define MOST_OVER_FILE 1.15
#define FIRST_TOKEN_US 1.5e6

json_t *table_of_generating(const json_t *run) {
  json_t *rows = table_new("case|backend|tokens/s|peak of the process|without Python and the KV "
                           "cache, over the file|target"),
         *result;
  size_t i;
  json_array_foreach(json_object_get(run, "results"), i, result) {
    if (isnan(number_at(result, "file_bytes"))) continue;
    bool is_judged = result == standing_speedup(run, text_at(result, "name"), NULL).own;
    double speed = 1e6 * number_at(result, "tokens") / result_median(result);
    double over = number_at(result, "model_bytes") / number_at(result, "file_bytes");
    json_t *row = table_row(rows, text_at(result, "name"));
    cell_text(row, text_at(result, "backend"));
    cell_figure(row, speed, "");
    cell_bytes(row, number_at(result, "resident_bytes"));
    cell_figure(row, over, "×");
    if (is_judged && isnan(speed))
      verdict_cell(row, result_median(result), FIRST_TOKEN_US);
    else
      verdict_cell(row, over, is_judged ? MOST_OVER_FILE : NAN);
  }
  return rows;
}

json_t *table_of_finetuning(const json_t *run) {
  json_t *rows = table_new("case|backend|tokens/s|target|peak of the process|target"), *result;
  size_t i;
  json_array_foreach(json_object_get(run, "results"), i, result) {
    double speed = 1e6 * number_at(result, "trained_tokens") / result_median(result);
    if (isnan(speed)) continue;
    json_t *row = table_row(rows, text_at(result, "name"));
    cell_text(row, text_at(result, "backend"));
    cell_figure(row, speed, "");
    verdict_cell(row, number_at(result, "target_tokens_per_s"), speed);
    cell_bytes(row, number_at(result, "resident_bytes"));
    verdict_cell(row, number_at(result, "resident_bytes"), number_at(result, "target_bytes"));
  }
  return rows;
}

json_t *table_of_kernels(const json_t *result) {
  const json_t *kernels = json_object_get(result, "profile");
  json_t *rows = table_new("kernel|µs a run|share|calls|GFLOP/s|GB/s"), *kernel;
  double total = 0;
  size_t i;
  json_array_foreach(kernels, i, kernel) total += number_at(kernel, "us");
  json_array_foreach(kernels, i, kernel) {
    json_t *row = table_row(rows, text_at(kernel, "name"));
    cell_figure(row, number_at(kernel, "us"), "");
    json_array_append_new(row, text_of("%.1f%%", 100 * number_at(kernel, "us") / total));
    json_array_append_new(row, text_of("%g", number_at(kernel, "calls")));
    cell_figure(row, number_at(kernel, "gflops"), "");
    cell_figure(row, number_at(kernel, "gb_per_s"), "");
  }
  cell_figure(table_row(rows, "all kernels"), total, "");
  return rows;
}
