// The shape of the CUDA source, where it decides a kernel's speed or its reach and no result shows
// it. This needs neither a GPU nor NVRTC.
#include "tests/support/support.h"

#include <string.h>

static plan_value input(plan_dtype dtype, plan_shape shape) {
  static int count;
  return plan_input(test_graph(), test_printf("x%d", count++), dtype, shape);
}

static const char *text_of(plan_entry *entry, plan_stage stage) {
  plan_error err;
  char *text = plan_stage_text(entry, stage, &(plan_options){PLAN_CUDA, .cuda_arch = 90}, &err);
  ck_assert_msg(text, "%s", err.message);
  const char *copy = test_printf("%s", text);
  plan_text_free(text);
  return copy;
}

// From the first kernel on.
static const char *source_of(plan_value y) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  return strstr(text_of(entry, PLAN_STAGE_CUDA), "__global__");
}

static int count_of(const char *text, const char *part) {
  int count = 0;
  for (; (text = strstr(text, part)); text++) count++;
  return count;
}

TEST(elementwise_work_moves_sixteen_bytes_at_a_time) {
  const struct {
    plan_dtype dtype;
    plan_shape shape;
    const char *load;
  } cases[] = {{PLAN_F32, PLAN_SHAPE(1024, 1024), "*(const float4 *)"},
               {PLAN_F32, PLAN_SHAPE(33, 65, 7, 7), "*(const float4 *)"},
               {PLAN_F64, PLAN_SHAPE(64, 1000), "*(const double2 *)"},
               {PLAN_F16, PLAN_SHAPE(1000003), "*(const uint4 *)"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    plan_value x = input(cases[i].dtype, cases[i].shape);
    const char *source = source_of(plan_add(x, input(cases[i].dtype, cases[i].shape)));
    ck_assert_int_eq(count_of(source, cases[i].load), 2);
    ck_assert_int_eq(count_of(source, "] = make_"), 1);
  }
}

TEST(a_row_that_fits_in_registers_is_read_once) {
  const char *source = source_of(plan_softmax(input(PLAN_F32, PLAN_SHAPE(4096, 8192)), 1));
  ck_assert_int_eq(count_of(source, "__global__"), 1);
  ck_assert_int_eq(count_of(source, "for ("), 0);
  ck_assert_int_eq(count_of(source, "&a0["), count_of(source, "&a1["));
  ASSERT_CONTAINS(source, "__shfl_xor_sync");
}

TEST(a_transpose_goes_through_padded_shared_memory) {
  const char *source = source_of(plan_transpose(input(PLAN_F32, PLAN_SHAPE(512, 1024)), 0, 1));
  ck_assert_int_eq(count_of(source, "__syncthreads"), 1);
  ASSERT_CONTAINS(source, " * 33");
}

TEST(only_a_long_sum_with_few_results_takes_two_launches) {
  plan_value tall = input(PLAN_F32, PLAN_SHAPE(1 << 20, 64)),
             square = input(PLAN_F32, PLAN_SHAPE(1024, 1024));
  ck_assert_int_eq(count_of(source_of(plan_sum(tall)), "__global__"), 2);
  ck_assert_int_eq(count_of(source_of(plan_sum_over(tall, PLAN_AXES(0), false)), "__global__"), 2);
  ck_assert_int_eq(count_of(source_of(plan_sum_over(tall, PLAN_AXES(1), false)), "__global__"), 1);
  ck_assert_int_eq(count_of(source_of(plan_sum_over(square, PLAN_AXES(0), false)), "__global__"),
                   1);
}

TEST(indices_and_grids_grow_with_the_tensor) {
  ck_assert_int_eq(count_of(source_of(plan_neg(input(PLAN_F32, PLAN_SHAPE(1 << 30)))), "i64"), 0);
  const char *source = source_of(plan_neg(input(PLAN_F32, PLAN_SHAPE((int64_t)1 << 32))));
  ASSERT_CONTAINS(source, "(i64)");
  ck_assert_int_eq(count_of(source, "gridDim"), 0);

  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_neg(input(PLAN_F32, PLAN_SHAPE((int64_t)1 << 44))));
  ASSERT_CONTAINS(text_of(entry, PLAN_STAGE_PLAN), " on 2147483647 x ");
  ASSERT_CONTAINS(text_of(entry, PLAN_STAGE_CUDA), "+= gridDim.x");
}

// Reversed lanes are a shuffle, which must not hide that the clamped index is held in an int.
TEST(a_flipped_index_into_a_huge_table_is_widened) {
  plan_value table = input(PLAN_F64, PLAN_SHAPE(1 << 20, 4096));
  plan_value rows = input(PLAN_I64, PLAN_SHAPE(64, 4096));
  plan_value y = plan_flip(plan_gather(table, 0, rows), PLAN_AXES(1));
  // With this much that is contiguous, a thread takes two lanes.
  const char *source = source_of(plan_add(y, input(PLAN_F64, PLAN_SHAPE(64, 4096))));
  ck_assert_int_eq(count_of(source, " = (i64)v"), 2); // the offset of each lane's row
}

// A team of several warps meets at a barrier, and one of a single warp doesn't.
TEST_ROWS(a_buffer_that_is_updated_around_a_barrier_is_not_restricted, 2) {
  plan_value w = plan_param(test_graph(), "w", PLAN_F32, PLAN_SHAPE(4096, row ? 8192 : 64),
                            plan_init_of(PLAN_INIT_UNIFORM, 0, 1));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_assign(entry, w, plan_div(w, plan_sum_over(w, PLAN_AXES(1), true)));
  const char *source = text_of(entry, PLAN_STAGE_CUDA);
  ck_assert_int_eq(count_of(source, "__global__"), 1);
  ck_assert_int_eq(count_of(source, "__syncthreads"), row);
  ASSERT_CONTAINS(source, row ? " float *a0" : " float *__restrict__ a0");
}

TEST(the_parts_of_a_concat_share_a_launch) {
  plan_value parts[] = {input(PLAN_F32, PLAN_SHAPE(100, 8)), input(PLAN_F32, PLAN_SHAPE(100, 3)),
                        input(PLAN_F32, PLAN_SHAPE(100, 64))};
  ck_assert_int_eq(count_of(source_of(plan_concat(parts, 3, 1)), "__global__"), 1);
}

TEST(a_stage_of_llvm_is_refused) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_neg(input(PLAN_F32, PLAN_SHAPE(4))));
  plan_error err;
  ck_assert_ptr_null(plan_stage_text(entry, PLAN_STAGE_ASM, &(plan_options){PLAN_CUDA}, &err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "CUDA has cuda and ptx in its place");
  ck_assert_ptr_null(
      plan_stage_text(entry, PLAN_STAGE_CUDA, &(plan_options){.cuda_arch = -1}, &err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "architecture -1");
}
