// The cases of `gradplan check` use every op, which also makes them a test of saving each op.
#include "frontend/cli/cases.h"
#include "frontend/record.h"
#include "tests/support/files.h"

#include <string.h>

static plan_error err;

static void mark_ops(const ir_graph *g, bool *used) {
  VEC_EACH (node, g->nodes) {
    used[(*node)->op] = true;
    for (int i = 0; i < 2 && (*node)->attrs->body[i]; i++) mark_ops((*node)->attrs->body[i], used);
  }
}

TEST(the_cases_use_every_op) {
  // These come from passes, from the entry or from a user's own program.
  bool used[OP_COUNT] = {[OP_FMA] = true, [OP_ASSIGN] = true, [OP_POISON] = true, [OP_HOST] = true};
  for (int i = 0; i < case_count(); i++) {
    case_record(i, test_graph(), PLAN_F32);
    ASSERT_OK(plan_graph_status(test_graph(), &err), err);
    mark_ops(&test_graph()->ir, used);
    test_reset();
  }
  for (int op = 0; op < OP_COUNT; op++)
    ck_assert_msg(used[op] || ir_ops[op].internal, "no case has %s", ir_ops[op].name);
}

TEST_ROWS(each_case_saves_and_loads, case_count()) {
  const char *first = test_temp_path("first"), *second = test_temp_path("second");
  plan_graph *g = plan_graph_new();
  ASSERT_OK(plan_entry_save(case_record(row, g, PLAN_F32), first, &err), err);
  plan_graph_free(g);
  plan_entry *loaded = plan_entry_load(test_graph(), first, &err);
  ck_assert_msg(loaded, "%s", err.message);
  ASSERT_OK(plan_entry_save(loaded, second, &err), err);
  ck_assert_msg(strcmp(test_read_file(first, NULL), test_read_file(second, NULL)) == 0,
                "it changed");
  ASSERT_OK(plan_entry_save_stablehlo(loaded, second, NULL, &err), err);
}
