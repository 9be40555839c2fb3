// Whether two tensors agree. Every check of results comes here: the library's, the command's and
// the benchmarks'.
#include "frontend/transforms/checker.h"
#include "ir/base/float_mode.h"
#include "runtime/interp/interp.h"

#include <math.h>
#include <string.h>

// Well above the rounding of a reordered sum, and well below a wrong term.
static double default_tolerance(plan_dtype dtype) {
  return dtype == PLAN_F64 ? 1e-9 : dtype == PLAN_F32 ? 1e-4 : 2e-2;
}

double checker_load(const plan_fetch *tensor, int64_t index) {
  return ir_scalar_real(tensor->dtype, interp_load(tensor->dtype, tensor->data, index));
}

static double largest_magnitude(const plan_fetch *tensor) {
  double largest = 0;
  for (int64_t i = 0, count = shape_count(&tensor->shape); i < count; i++) {
    double magnitude = fabs(checker_load(tensor, i));
    if (isfinite(magnitude) && magnitude > largest) largest = magnitude;
  }
  return largest;
}

static double distance(const plan_fetch *actual, const plan_fetch *expected, int64_t index) {
  size_t size = plan_dtype_size(actual->dtype), at = (size_t)index * size;
  if (memcmp((const char *)actual->data + at, (const char *)expected->data + at, size) == 0)
    return 0;
  double x = checker_load(actual, index), y = checker_load(expected, index);
  if (!dtype_is_float(actual->dtype))
    return fmax(fabs(x - y), 1); // a double may not tell them apart
  if (isnan(x) || isnan(y)) return isnan(x) && isnan(y) ? 0 : INFINITY;
  return fabs(x - y);
}

plan_difference checker_difference(const plan_fetch *actual, const plan_fetch *expected,
                                   double tolerance, double least_scale) {
  plan_difference d = {.first = -1, .scale = fmax(largest_magnitude(expected), least_scale)};
  if (dtype_is_float(actual->dtype))
    d.tolerance = tolerance ? tolerance : default_tolerance(actual->dtype);
  double unit = d.scale > 0 ? d.scale : 1, squares = 0, expected_squares = 0;
  for (int64_t i = 0, count = shape_count(&actual->shape); i < count; i++) {
    double error = distance(actual, expected, i) / unit, y = checker_load(expected, i) / unit;
    if (error > d.tolerance && d.first < 0) d.first = i;
    if (error > d.error) d.error = error;
    squares += error * error;
    if (isfinite(y)) expected_squares += y * y;
  }
  d.l2_error = squares > 0 ? sqrt(squares / expected_squares) : 0;
  return d;
}

plan_status plan_compare_tensors(plan_dtype dtype, plan_shape shape, const void *actual,
                                 const void *expected, double tolerance, double least_scale,
                                 plan_difference *out_difference, plan_error *err) {
  plan_status status = ir_check_type("compare_tensors", &(ir_type){dtype, shape}, err);
  if (status != PLAN_OK) return status;
  if (!out_difference || (shape_count(&shape) && (!actual || !expected)))
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "compare_tensors: a tensor or `out_difference` is NULL");
  if (!isgreaterequal(tolerance, 0.0) || !isfinite(least_scale) || least_scale < 0)
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "compare_tensors: tolerance and least_scale must be 0 or more");
  float_mode host_mode = float_mode_enter();
  *out_difference = checker_difference(&(plan_fetch){NULL, dtype, shape, (void *)actual},
                                       &(plan_fetch){NULL, dtype, shape, (void *)expected},
                                       tolerance, least_scale);
  float_mode_leave(host_mode);
  return PLAN_OK;
}
