// Headings, paragraphs, lists and tables, written for a terminal, as Markdown or as HTML. All text
// is escaped here, so nothing from a results file can become markup or a terminal command.
#ifndef BENCH_REPORT_PAGE_H
#define BENCH_REPORT_PAGE_H

#include "util.h"

#include <stdio.h>

typedef enum page_format { PAGE_TERMINAL, PAGE_MARKDOWN, PAGE_HTML } page_format;

typedef struct page {
  FILE *out;
  page_format format;
} page;

void page_text(const page *p, const char *text);

// These take their JSON argument: a string, a list of strings, and a list of rows of strings whose
// first is the header. An empty list, or a table with only a header, writes nothing.
void page_heading(const page *p, int level, json_t *text);
void page_paragraph(const page *p, json_t *text);
void page_list(const page *p, json_t *items);
// The first `label_columns` are aligned left, and the rest right. Empty columns are left out.
void page_table(const page *p, json_t *rows, size_t label_columns);

// ---- Making rows ----

// Starts a table from its column names, separated by '|'.
json_t *table_new(const char *header);
// Adds a row that starts with `label`, and returns it. The table owns it.
json_t *table_row(json_t *rows, const char *label);
void cell_text(json_t *row, const char *text);
// A figure to three digits or more, then `unit`; an empty cell for NaN.
void cell_figure(json_t *row, double value, const char *unit);
void cell_bytes(json_t *row, double bytes);

typedef struct figure_text {
  char text[32];
} figure_text;
figure_text figure(double value);

#endif
