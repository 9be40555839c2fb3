// What every part of the tool uses: exit statuses, memory, the clock and short ways into JSON.
#include "util.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { CACHE_LINE = 64 };

void complain(const char *format, ...) {
  va_list args;
  va_start(args, format);
  fputs("gradplan-bench: ", stderr);
  vfprintf(stderr, format, args);
  fputc('\n', stderr);
  va_end(args);
}

static _Noreturn void out_of_memory(void) {
  complain("out of memory");
  exit(EXIT_FAILED);
}

void *allocate(size_t count, size_t item_size) {
  size_t bytes;
  void *memory;
  if (__builtin_mul_overflow(count, item_size, &bytes) ||
      posix_memalign(&memory, CACHE_LINE, bytes ? bytes : 1))
    out_of_memory();
  return memset(memory, 0, bytes);
}

double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

char *beside_program(const char *relative) {
  char program[PATH_MAX] = "", *path;
  char *slash =
      readlink("/proc/self/exe", program, PATH_MAX - 1) > 0 ? strrchr(program, '/') : NULL;
  if (slash) *slash = '\0';
  if (asprintf(&path, "%s/%s", slash ? program : ".", relative) < 0) out_of_memory();
  return path;
}

json_t *text_of(const char *format, ...) {
  va_list args;
  va_start(args, format);
  char *text;
  if (vasprintf(&text, format, args) < 0) out_of_memory();
  va_end(args);

  json_t *string = json_string(text);
  if (!string) {
    for (char *c = text; *c; c++)
      if (*c & 0x80) *c = '?';
    string = json_string(text);
  }
  free(text);
  return string;
}

const char *text_at(const json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : "";
}

double number_at(const json_t *object, const char *key) {
  const json_t *field = json_object_get(object, key);
  return json_is_number(field) ? json_number_value(field) : NAN;
}

void set_number(json_t *object, const char *key, double value) {
  json_object_set_new(object, key, isfinite(value) ? json_real(value) : json_null());
}

double status_bytes(const char *key) {
  double bytes = NAN;
  char line[256];
  FILE *file = fopen("/proc/self/status", "r");
  while (file && fgets(line, sizeof line, file))
    if (strncmp(line, key, strlen(key)) == 0) bytes = 1024 * strtod(line + strlen(key), NULL);
  if (file) fclose(file);
  return bytes;
}
