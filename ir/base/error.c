#include "ir/base/error.h"

#include <stdio.h>

plan_status error_set_list(plan_error *err, plan_status code, const char *format, va_list args) {
  if (!err) return code;
  plan_error made = {.code = code}; // apart from `err`, whose old message may be an argument
  vsnprintf(made.message, sizeof made.message, format, args);
  *err = made;
  return code;
}

plan_status error_set(plan_error *err, plan_status code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  error_set_list(err, code, format, args);
  va_end(args);
  return code;
}

plan_status error_copy(plan_error *err, const plan_error *from) {
  if (err && from->code != PLAN_OK) *err = *from;
  return from->code;
}

plan_status error_out_of_memory(plan_error *err, size_t bytes) {
  return error_set(err, PLAN_OUT_OF_MEMORY, "out of memory: could not allocate %zu bytes", bytes);
}
