// Short ways to write the operands of the cases in this folder.
#ifndef TESTS_NUMERICS_SHORTHAND_H
#define TESTS_NUMERICS_SHORTHAND_H

#include "ir/base/memory.h"
#include "tests/support/support.h"

static inline plan_value number(double value) { return plan_scalar(test_graph(), value); }

static inline plan_value vector(plan_dtype dtype, const double *values, size_t count) {
  return test_input(dtype, PLAN_SHAPE((int64_t)count), values, count);
}

#define F32(...) vector(PLAN_F32, TEST_LIST(__VA_ARGS__))

#endif
