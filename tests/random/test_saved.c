// Random graphs come back from their text and from the cache with the same results, and export as
// StableHLO.
//
// GRADPLAN_SEEDS says how many. With GRADPLAN_KEEP=FOLDER, each is left there with its inputs, for
// tests/crosscheck/stablehlo.py.
#include "tests/random/generator.h"

#include <limits.h>
#include <stdlib.h>

static plan_error err;
static generator gen;
static test_tensor before[MAX_VALUES], after[MAX_VALUES];

static plan_entry *random_entry(int seed) {
  generate(&gen, (uint64_t)seed, INT_MAX);
  plan_entry *entry = plan_entry_new(test_graph());
  for (int i = 0; i < gen.outputs.count; i++)
    plan_output(entry, test_printf("out%d", i), gen.outputs.items[i].value);
  return entry;
}

// Returns whether the plan came from the cache.
static bool run(const plan_entry *entry, test_tensor *out_results) {
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  ASSERT_OK(test_run(plan, state, out_results, &err), err);
  plan_state_free(state);
  bool from_cache = plan_get_stats(plan).from_cache;
  plan_free(plan);
  return from_cache;
}

TEST_ROWS(a_saved_graph_gives_the_same_results, test_setting("GRADPLAN_SEEDS", 30)) {
  plan_entry *entry = random_entry(row);
  const char *kept = getenv("GRADPLAN_KEEP");
  const char *stem = kept ? test_printf("%s/%d", kept, row) : test_temp_path("graph");
  const char *path = test_printf("%s.plan", stem);
  ASSERT_OK(plan_entry_save(entry, path, &err), err);
  ASSERT_OK(plan_entry_save_stablehlo(entry, test_temp_path("module"), NULL, &err), err);
  size_t count;
  const plan_feed *feeds = test_feeds(&count);
  if (kept) ASSERT_OK(plan_file_write(test_printf("%s.npz", stem), feeds, count, NULL, &err), err);

  plan_entry *loaded = plan_entry_load(test_graph(), path, &err);
  ck_assert_msg(loaded, "%s", err.message);
  run(entry, before);
  run(loaded, after);
  for (int i = 0; i < gen.outputs.count; i++) ASSERT_CLOSE(after[i], before[i], 0);
}

TEST_ROWS_COMPILED(a_cached_plan_gives_the_same_results, test_setting("GRADPLAN_SEEDS", 8)) {
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), true);
  plan_entry *entry = random_entry(row);
  ck_assert(!run(entry, before));
  ck_assert(run(entry, after));
  for (int i = 0; i < gen.outputs.count; i++) ASSERT_CLOSE(after[i], before[i], 0);
}
