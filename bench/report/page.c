// Headings, paragraphs, lists and tables, written for a terminal, as Markdown or as HTML.
#include "report/page.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// The bytes of the control character at `c`, of ASCII or of the C1 block, or 0.
static int control_length(const unsigned char *c) {
  if (c[0] == 0xC2 && c[1] < 0xA0) return 2;
  return c[0] < ' ' || c[0] == 0x7F;
}

void page_text(const page *p, const char *text) {
  for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
    if (control_length(c)) {
      c += control_length(c) - 1;
      fputc(' ', p->out);
    } else if (p->format == PAGE_HTML && strchr("<>&\"'", *c))
      fprintf(p->out, "&#%d;", *c);
    else if (p->format == PAGE_MARKDOWN && strchr("\\`*_[]<>&|~#$", *c))
      fprintf(p->out, "\\%c", *c);
    else
      fputc(*c, p->out);
  }
}

// `text` between HTML tags, or on a line after `prefix`.
static void write_line(const page *p, const char *tag, const char *prefix, const json_t *text) {
  if (p->format == PAGE_HTML)
    fprintf(p->out, "<%s>", tag);
  else
    fputs(prefix, p->out);
  page_text(p, json_string_value(text));
  if (p->format == PAGE_HTML) fprintf(p->out, "</%s>", tag);
  fputc('\n', p->out);
}

static void write_block(const page *p, const char *tag, const char *prefix, json_t *text) {
  write_line(p, tag, prefix, text);
  fputc('\n', p->out);
  json_decref(text);
}

void page_heading(const page *p, int level, json_t *text) {
  static const char *const tags[] = {"h1", "h2", "h3"}, *const marks[] = {"# ", "## ", "### "};
  write_block(p, tags[level - 1], p->format == PAGE_MARKDOWN ? marks[level - 1] : "", text);
}

void page_paragraph(const page *p, json_t *text) { write_block(p, "p", "", text); }

void page_list(const page *p, json_t *items) {
  size_t count = json_array_size(items);
  if (count && p->format == PAGE_HTML) fputs("<ul>\n", p->out);
  for (size_t i = 0; i < count; i++)
    write_line(p, "li", p->format == PAGE_MARKDOWN ? "- " : "", json_array_get(items, i));
  if (count) fputs(p->format == PAGE_HTML ? "</ul>\n" : "\n", p->out);
  json_decref(items);
}

// ---- Tables ----

typedef struct table {
  const json_t *rows;
  size_t columns, label_columns;
  int *widths; // in characters; 0 for a column that is left out
} table;

static const char *cell_at(const table *t, size_t row, size_t column) {
  const char *text = json_string_value(json_array_get(json_array_get(t->rows, row), column));
  return text ? text : "";
}

static int width_of(const char *text) {
  int width = 0;
  for (; *text; text++) width += (*text & 0xC0) != 0x80;
  return width;
}

static int column_width(const table *t, size_t column) {
  int width = 0;
  for (size_t row = json_array_size(t->rows); row-- > 0;) {
    int cell = width_of(cell_at(t, row, column));
    if (cell > width && (row > 0 || width > 0)) width = cell;
  }
  return width;
}

static void write_terminal_row(const page *p, const table *t, size_t row) {
  int gap = 0; // owed before the next text, so that no line ends in spaces
  for (size_t column = 0; column < t->columns; column++) {
    if (!t->widths[column]) continue;
    const char *text = cell_at(t, row, column);
    int slack = t->widths[column] - width_of(text), before = column < t->label_columns ? 0 : slack;
    gap += before;
    if (*text) {
      fprintf(p->out, "%*s", gap, "");
      page_text(p, text);
      gap = 0;
    }
    gap += slack - before + 2;
  }
  fputc('\n', p->out);
}

static void write_markdown_row(const page *p, const table *t, size_t row) {
  for (size_t column = 0; column < t->columns; column++) {
    if (!t->widths[column]) continue;
    fputs("| ", p->out);
    page_text(p, cell_at(t, row, column));
    fputc(' ', p->out);
  }
  fputs("|\n", p->out);
  if (row > 0) return;
  for (size_t column = 0; column < t->columns; column++)
    if (t->widths[column]) fputs(column < t->label_columns ? "| --- " : "| ---: ", p->out);
  fputs("|\n", p->out);
}

static void write_html_row(const page *p, const table *t, size_t row) {
  const char *tag = row ? "td" : "th";
  fputs(row ? "<tr>" : "<div class=wide><table>\n<tr>", p->out);
  for (size_t column = 0; column < t->columns; column++) {
    if (!t->widths[column]) continue;
    fprintf(p->out, "<%s%s>", tag, column < t->label_columns ? " class=label" : "");
    page_text(p, cell_at(t, row, column));
    fprintf(p->out, "</%s>", tag);
  }
  fputs(row + 1 < json_array_size(t->rows) ? "</tr>\n" : "</tr>\n</table></div>\n", p->out);
}

void page_table(const page *p, json_t *rows, size_t label_columns) {
  static void (*const write_row[])(const page *, const table *,
                                   size_t) = {[PAGE_TERMINAL] = write_terminal_row,
                                              [PAGE_MARKDOWN] = write_markdown_row,
                                              [PAGE_HTML] = write_html_row};
  table t = {rows, json_array_size(json_array_get(rows, 0)), label_columns};
  t.widths = allocate(t.columns, sizeof *t.widths);
  for (size_t column = 0; column < t.columns; column++) t.widths[column] = column_width(&t, column);
  if (json_array_size(rows) > 1) {
    for (size_t row = 0; row < json_array_size(rows); row++) write_row[p->format](p, &t, row);
    fputc('\n', p->out);
  }
  free(t.widths);
  json_decref(rows);
}

// ---- Making rows ----

json_t *table_new(const char *header) {
  json_t *names = json_array();
  while (*header) {
    size_t length = strcspn(header, "|");
    json_array_append_new(names, json_stringn(header, length));
    header += length + (header[length] == '|');
  }
  return json_pack("[o]", names);
}

json_t *table_row(json_t *rows, const char *label) {
  json_t *row = json_pack("[s]", label);
  json_array_append_new(rows, row);
  return row;
}

void cell_text(json_t *row, const char *text) { json_array_append_new(row, json_string(text)); }

figure_text figure(double value) {
  figure_text f = {"?"};
  if (isnan(value)) return f;
  double size = fabs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-3)) {
    snprintf(f.text, sizeof f.text, "%.2g", value);
    return f;
  }
  int decimals = size == 0 ? 0 : (size < 99.95) + (size < 9.995) + (size < 0.09995);
  snprintf(f.text, sizeof f.text, "%.*f", decimals, value);
  return f;
}

void cell_figure(json_t *row, double value, const char *unit) {
  json_array_append_new(row, isfinite(value) ? text_of("%s%s", figure(value).text, unit)
                                             : json_string(""));
}

void cell_bytes(json_t *row, double bytes) {
  if (bytes >= 1e6)
    cell_figure(row, bytes / 1e6, " MB");
  else
    cell_figure(row, bytes / 1e3, " kB");
}
