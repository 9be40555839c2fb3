// What every part of the tool uses: exit statuses, memory, the clock and short ways into JSON.
#ifndef BENCH_UTIL_H
#define BENCH_UTIL_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2, EXIT_UNSUPPORTED = 3 };

// Prints one line to standard error, after the tool's name.
void complain(const char *format, ...) PRINTF_LIKE(1);

// Zeroed memory on a cache line, to release with free. Running out ends the process.
void *allocate(size_t count, size_t item_size);

// Seconds on a clock that never goes back.
double now(void);

// A field of /proc/self/status, such as "VmRSS:".
double status_bytes(const char *key);

// The path of `relative`, from the folder that holds this program. The caller frees it.
char *beside_program(const char *relative);

// A new JSON string. If the text is not UTF-8, its bytes beyond ASCII become '?'.
json_t *text_of(const char *format, ...) PRINTF_LIKE(1);
// A field of an object, or "" and NaN when it is absent or of another type.
const char *text_at(const json_t *object, const char *key);
double number_at(const json_t *object, const char *key);
// Sets a field. JSON has no NaN or infinity, so those become null.
void set_number(json_t *object, const char *key, double value);

#endif
