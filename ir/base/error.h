// Filling in a plan_error.
#ifndef IR_BASE_ERROR_H
#define IR_BASE_ERROR_H

#include <gradplan/types.h>
#include <stdarg.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

// All accept a NULL `err` and return the code, so that `return error_set(...)` ends a call.
plan_status error_set(plan_error *err, plan_status code, const char *format, ...) PRINTF_LIKE(3);
plan_status error_set_list(plan_error *err, plan_status code, const char *format, va_list args);
plan_status error_copy(plan_error *err, const plan_error *from);
plan_status error_out_of_memory(plan_error *err, size_t bytes);

#endif
