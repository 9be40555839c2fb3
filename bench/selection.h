// Turning the names on the command line into cases and backends.
#ifndef BENCH_SELECTION_H
#define BENCH_SELECTION_H

#include <jansson.h>
#include <stdbool.h>

// Add what `word` names to the keys of the object `chosen`, which keeps their order. A word is a
// name, a suite, a shell pattern or "all". If it names nothing, these print the nearest valid names
// and return false.
bool select_cases(const char *word, json_t *chosen);
bool select_backends(const char *word, json_t *chosen);

#endif
