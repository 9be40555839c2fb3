// A process that may not make memory executable, as under systemd's MemoryDenyWriteExecute.
#include "tests/support/files.h"

#include <sys/prctl.h>

// From Linux 6.3, whose headers may be newer than this machine's.
enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1 };

TEST(the_cpu_back_end_is_unavailable_but_still_exports) {
  plan_error err;
  if (!plan_backend_available(PLAN_CPU, &err)) test_skip(err.message);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_neg(INPUT(PLAN_F32, PLAN_SHAPE(2), 1, 2)));
  plan_t *earlier = plan_lower(entry, NULL, &err);
  if (prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0) != 0) test_skip("this kernel lacks PR_SET_MDWE");

  ck_assert(!plan_backend_available(PLAN_CPU, NULL));
  ck_assert_ptr_null(plan_lower(entry, NULL, &err));
  ASSERT_ERROR(err, PLAN_UNAVAILABLE, "plan_export");
  plan_t *plans[] = {earlier, plan_lower(entry, &(plan_options){PLAN_AUTO}, &err),
                     plan_lower(entry, &(plan_options){.check_finite = true}, &err)};
  for (int i = 0; i < 3; i++) {
    test_tensor y;
    ASSERT_OK(test_run(plans[i], NULL, &y, &err), err);
    ASSERT_VALUES(y, -1, -2);
    ck_assert_int_eq(plan_get_stats(plans[i]).backend == PLAN_CPU, i == 0);
    plan_free(plans[i]);
  }

  ASSERT_OK(plan_export(entry, test_temp_path("model.o"), NULL, NULL, &err), err);
  char *assembly = plan_stage_text(entry, PLAN_STAGE_ASM, &(plan_options){PLAN_AUTO}, &err);
  ASSERT_CONTAINS(assembly, "gradplan_kernel_0");
  plan_text_free(assembly);
}
