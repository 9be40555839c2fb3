// Putting the tables, charts and notes of a run together, for the terminal and for sharing.
#include "report/report.h"

#include "report/chart.h"
#include "report/standing.h"
#include "report/tables.h"
#include "results.h"

#include <math.h>
#include <string.h>

// ---- The terminal ----

void report_progress(FILE *out, const json_t *results, double seconds) {
  fprintf(out, "(%.1f s)", seconds);
  size_t i;
  json_t *result;
  json_array_foreach(results, i, result) {
    fprintf(out, "%s %s ", i ? "," : "", text_at(result, "backend"));
    if (isnan(result_median(result)))
      fputs(result_failed(result) ? "FAILED" : text_at(result, "status"), out);
    else
      fprintf(out, "%s µs", figure(result_median(result)).text);
  }
  fputc('\n', out);
}

void report_to_terminal(FILE *out, const json_t *run, bool explain_failures) {
  page p = {out, PAGE_TERMINAL};
  size_t i;
  json_t *result;
  json_array_foreach(json_object_get(run, "results"), i, result) {
    if (!json_object_get(result, "plan")) continue;
    page_heading(&p, 1, text_of("%s on %s", text_at(result, "name"), text_at(result, "backend")));
    fprintf(out, "%s\n", text_at(result, "plan"));
    page_table(&p, table_of_kernels(result), 1);
  }
  page_list(&p, standing_setting(run));
  page_table(&p, table_of_results(run), 2);
  page_table(&p, table_of_recording(run), 1);
  page_table(&p, table_of_serving(run), 2);
  page_table(&p, table_of_generating(run), 2);
  page_table(&p, table_of_finetuning(run), 2);
  page_list(&p, standing_notes(run, explain_failures));
}

// ---- Documents ----

// The policy forbids scripts and every request, whatever the page holds.
static const char html_head[] =
    "<!doctype html>\n<html lang=en>\n<head>\n<meta charset=utf-8>\n"
    "<meta name=viewport content=\"width=device-width,initial-scale=1\">\n"
    "<meta http-equiv=Content-Security-Policy "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<title>Gradplan benchmarks</title>\n<style>\n"
    ":root{color-scheme:light dark;--ink:#1c2128;--paper:#fff;--faint:#667;--line:#e1e4e8}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e6e8eb;--paper:#15181d;--faint:#9aa1ab;"
    "--line:#30363d}}\n"
    "body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--paper);"
    "max-width:66em;margin:2em auto;padding:0 1em;overflow-wrap:break-word}\n"
    ".wide{overflow-x:auto}\n"
    "table{border-collapse:collapse;font-size:.85em;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:.2em .6em;text-align:right;white-space:nowrap;"
    "border-bottom:1px solid var(--line)}\n"
    ".label{text-align:left}\n";

static void write_charts(const page *p, const json_t *run) {
  page_heading(p, 3, text_of("Speed-ups"));
  page_paragraph(p, text_of("A bar is the ratio of two medians, on a logarithmic scale; one to the "
                            "left of 1× is a loss. Its whisker spans the ratios of their "
                            "quartiles. A green mark is the target."));
  bool shown = chart_speedups(p, run, NULL, true);
  json_t *rivals = results_distinct(run, "backend"), *unused;
  const char *rival;
  json_object_foreach(rivals, rival, unused) {
    if (strcmp(rival, standing_subject(run)) != 0) shown |= chart_speedups(p, run, rival, !shown);
  }
  json_decref(rivals);
  if (!shown) page_paragraph(p, text_of("No case of this run was timed on two backends."));
}

// Takes `explanation` and `rows`.
static void write_section(const page *p, const char *title, json_t *explanation, json_t *rows) {
  if (json_array_size(rows) > 1) {
    page_heading(p, 3, json_string(title));
    page_paragraph(p, json_incref(explanation));
  }
  json_decref(explanation);
  page_table(p, rows, 1);
}

static void write_run(const page *p, const json_t *run) {
  const char *date = text_at(json_object_get(run, "system"), "date");
  page_heading(p, 2, text_of("Run of %s", *date ? date : "an unknown date"));
  page_list(p, standing_setting(run));
  json_t *notes = standing_notes(run, true);
  if (json_array_size(json_object_get(run, "results")) == 0) cell_text(notes, "No results.");
  if (json_array_size(notes)) page_heading(p, 3, text_of("Summary"));
  page_list(p, notes);
  if (p->format == PAGE_HTML) write_charts(p, run);

  write_section(p, "Time",
                text_of("Median µs a run. The speed-up is that of %s over the fastest peer. The "
                        "floor is the time that the case's flops or bytes take at the measured "
                        "rates.",
                        standing_subject(run)),
                table_of_times(run));
  write_section(p, "Compile time", text_of("Milliseconds, with every cache off."),
                table_of_compile_times(run));
  write_section(p, "Memory", text_of("The peak of a run's intermediate values."),
                table_of_memory(run));
  write_section(p, "Recording", text_of("Both times are for each node of the forward graph."),
                table_of_recording(run));
  write_section(p, "Serving",
                text_of("The targets: a process no larger than the peer's, and a new size in 10 "
                        "ms and 0.3 MB."),
                table_of_serving(run));
  write_section(p, "Language models",
                text_of("The targets: a first token in 1.5 s, and 1.15× the file in memory."),
                table_of_generating(run));
  write_section(p, "Fine-tuning",
                text_of("The targets for the 1.1B models: 30 tokens a second, in under 2 GB."),
                table_of_finetuning(run));
}

void report_document(FILE *out, const json_t *runs, bool as_html) {
  page p = {out, as_html ? PAGE_HTML : PAGE_MARKDOWN};
  if (as_html) fprintf(out, "%s%s</style>\n</head>\n<body>\n", html_head, chart_style);
  page_heading(&p, 1, text_of("Gradplan benchmarks"));
  for (size_t i = 0; i < json_array_size(runs); i++) write_run(&p, json_array_get(runs, i));
  if (as_html) fputs("</body>\n</html>\n", out);
}
