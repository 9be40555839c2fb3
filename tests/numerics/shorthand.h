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
#define ONES(...) plan_full(test_graph(), PLAN_F32, PLAN_SHAPE(__VA_ARGS__), 1)

// For a list of mistakes in one test.
#define REFUSED(x, code, part) (ASSERT_FAILS(x, code, part), test_reset())

#endif
