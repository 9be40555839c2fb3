// The suite `hot`: the single ops that most of a model's time goes to.
#include "recording.h"

// [n, n], and when small an odd size that leaves every tile a remainder.
static plan_value square(recording *r, const char *name) {
  int64_t n = sized(r, r->row->n, r->row->n / 8 + 3);
  return input(r, name, PLAN_SHAPE(n, n));
}

static plan_value product_as(recording *r, const char *equation) {
  plan_value x = square(r, "x"), w = square(r, "w");
  return plan_einsum(equation, (plan_value[]){x, w}, 2);
}

static plan_value matmul(recording *r) { return plan_matmul(square(r, "x"), square(r, "w")); }
static plan_value matmul_abt(recording *r) { return product_as(r, "ik,jk->ij"); }
static plan_value matmul_atb(recording *r) { return product_as(r, "ki,kj->ij"); }

static plan_value transpose_matmul(recording *r) {
  return plan_matmul(plan_transpose(square(r, "x"), 0, 1), square(r, "w"));
}

static plan_value sum_over(recording *r, int64_t axis) {
  return plan_sum_over(square(r, "x"), PLAN_AXES(axis), false);
}

static plan_value add(recording *r) { return plan_add(square(r, "x"), square(r, "w")); }
static plan_value mul(recording *r) { return plan_mul(square(r, "x"), square(r, "w")); }
static plan_value relu(recording *r) { return plan_relu(square(r, "x")); }
static plan_value gelu(recording *r) { return plan_gelu(square(r, "x")); }
static plan_value total(recording *r) { return plan_sum(square(r, "x")); }
static plan_value sum_axis_0(recording *r) { return sum_over(r, 0); }
static plan_value sum_axis_1(recording *r) { return sum_over(r, 1); }
static plan_value softmax(recording *r) { return plan_softmax(square(r, "x"), -1); }

static plan_value permute_heads(recording *r) {
  plan_value x = input(r, "x", PLAN_SHAPE(sized(r, 32, 2), 8, 128, 64));
  return plan_permute(x, PLAN_AXES(0, 2, 1, 3));
}

static plan_value expand(recording *r) {
  return plan_expand(input(r, "x", PLAN_SHAPE(1, 512)), PLAN_SHAPE(1024, 512));
}

const bench_case hot_cases[] = {
    {"hot/matmul-128", SHARED(matmul), .n = 128, .target = 1.1},
    {"hot/matmul-512", SHARED(matmul), .n = 512, .target = 1},
    {"hot/matmul-512-abt", SHARED(matmul_abt), .n = 512, .same_as = "hot/matmul-512"},
    {"hot/matmul-512-atb", SHARED(matmul_atb), .n = 512, .same_as = "hot/matmul-512"},
    {"hot/transpose-matmul-512", SHARED(transpose_matmul), .n = 512, .same_as = "hot/matmul-512"},
    {"hot/matmul-1024", SHARED(matmul), .n = 1024, .target = 1},
    {"hot/add", SHARED(add), .n = 1024, .target = 1},
    {"hot/mul", SHARED(mul), .n = 1024},
    {"hot/relu", SHARED(relu), .n = 1024},
    {"hot/gelu", SHARED(gelu), .n = 1024, .target = 1.5},
    {"hot/sum", SHARED(total), .n = 1024},
    {"hot/sum-axis-0", SHARED(sum_axis_0), .n = 1024, .target = 1.5},
    {"hot/sum-axis-1", SHARED(sum_axis_1), .n = 1024},
    {"hot/softmax", SHARED(softmax), .n = 1024, .target = 1.1},
    {"hot/permute-heads", SHARED(permute_heads), .target = 1},
    {"hot/expand", SHARED(expand)},
    {0}};
