// Showing results to people.
#ifndef BENCH_REPORT_REPORT_H
#define BENCH_REPORT_REPORT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

// One line for the list of one case's results.
void report_progress(FILE *out, const json_t *results, double seconds);
// What `run` ends with: any plans and profiles, then the table.
void report_to_terminal(FILE *out, const json_t *run, bool explain_failures);
// Markdown or one self-contained HTML page, with a section for each of the list `runs`.
void report_document(FILE *out, const json_t *runs, bool as_html);
// What changed beyond the noise.
void report_changes(FILE *out, const json_t *before, const json_t *after);

#endif
