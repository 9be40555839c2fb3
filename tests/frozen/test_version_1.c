// Files that Gradplan 0.1 wrote, in version 1 of each stored format. Users have such files, so the
// samples in version_1/ never change: a format that does gets a new version, and new samples.
//
//   step.safetensors  the state of record_step from seed 1, after three steps
//   step.plan         record_step's entry as text
//   step.o            the same, exported for x86-64-v2 as `frozen_step`
//   decode.plan       plan_cached_attention of x[1,2] with itself, at a capacity of 65, as text
//   decode.o          the same, exported for x86-64-v2 as `frozen_decode`
//   infer.o           x[2,2] through linear layers with the weights a[3,2] and b[2,3], which it
//   packs compare.json      gradplan compare step.plan --json bench.json        gradplan-bench run
//   -b hot/add --rounds 1 --json
#include "tests/support/files.h"

#include <stdlib.h>
#include <string.h>

#define SAMPLES TEST_SOURCE_DIR "/tests/frozen/version_1/"

static plan_error err;

static plan_entry *record_step(plan_graph *g) {
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(4, 1, 6));
  plan_value labels = plan_input(g, "labels", PLAN_I64, PLAN_SHAPE(4));
  x = plan_batch_norm(plan_conv(x, "conv", 2, PLAN_SHAPE(3), NULL), "norm", true, NULL);
  x = plan_dropout(plan_flatten(plan_max_pool(x, PLAN_SHAPE(2), NULL), 1, -1), "dropout", 0.25);
  plan_value loss = plan_cross_entropy(plan_linear(plan_gelu(x), "head", 3, NULL), labels, NULL);
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "loss", loss);
  plan_adam(entry, loss, plan_scalar(g, 0.05), NULL);
  return entry;
}

static float take_step(const plan_t *plan, plan_state *state) {
  float x[24], loss;
  for (int i = 0; i < 24; i++) x[i] = (float)(i * i % 11) / 4 - 1;
  plan_feed feeds[] = {plan_feed_of("x", PLAN_F32, PLAN_SHAPE(4, 1, 6), x),
                       plan_feed_of("labels", PLAN_I64, PLAN_SHAPE(4), (int64_t[]){0, 1, 2, 1})};
  plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &loss);
  ASSERT_OK(plan_run(plan, state, feeds, 2, &fetch, 1, &err), err);
  return loss;
}

// The losses depend on the weights, on Adam's moments and count, and on dropout's masks.
static void assert_resumes(plan_t *plan) {
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new_for_plan(plan, 0, &err);
  ASSERT_OK(plan_state_load(state, SAMPLES "step.safetensors", NULL, &err), err);
  static const float losses[] = {1.112468F, 1.021704F, 0.942395F};
  for (int i = 0; i < 3; i++) ck_assert_float_eq_tol(take_step(plan, state), losses[i], 1e-4F);
  plan_state_free(state);
  plan_free(plan);
}

TEST_BACKENDS(the_checkpoint_resumes) {
  plan_options options = test_options();
  assert_resumes(plan_lower(record_step(test_graph()), &options, &err));
}

TEST_BACKENDS(the_text_trains) {
  plan_options options = test_options();
  plan_entry *entry = plan_entry_load(test_graph(), SAMPLES "step.plan", &err);
  ck_assert_msg(entry, "%s", err.message);
  assert_resumes(plan_lower(entry, &options, &err));
}

// The tokens are (1, 0) and (0, 2), so the second's scores are 0 and 4 / sqrt(2).
static void assert_decodes(plan_t *plan) {
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new_for_plan(plan, 0, &err);
  float tokens[2][2] = {{1, 0}, {0, 2}}, y[2], first = 1 / (1 + expf(4 / sqrtf(2)));
  for (int64_t position = 0; position < 2; position++) {
    plan_feed feeds[] = {plan_feed_of("x", PLAN_F32, PLAN_SHAPE(1, 2), tokens[position]),
                         plan_feed_of("position", PLAN_I64, PLAN_SCALAR, &position)};
    plan_fetch fetch = plan_fetch_of("y", PLAN_F32, PLAN_SHAPE(1, 2), y);
    ASSERT_OK(plan_run(plan, state, feeds, 2, &fetch, 1, &err), err);
  }
  ck_assert_float_eq_tol(y[0], first, 1e-6F);
  ck_assert_float_eq_tol(y[1], 2 * (1 - first), 1e-6F);
  plan_state_free(state);
  plan_free(plan);
}

// It has a cond that is marked `equivalent`, which nothing records any more.
TEST_BACKENDS(the_text_decodes) {
  plan_options options = test_options();
  plan_entry *entry = plan_entry_load(test_graph(), SAMPLES "decode.plan", &err);
  ck_assert_msg(entry, "%s", err.message);
  assert_decodes(plan_lower(entry, &options, &err));
}

#ifdef __x86_64__
extern const plan_exported frozen_step, frozen_decode, frozen_infer;

TEST(the_export_decodes) { assert_decodes(plan_from_export(&frozen_decode, NULL, 0, NULL, &err)); }

TEST(the_export_trains) { assert_resumes(plan_from_export(&frozen_step, NULL, 0, NULL, &err)); }

// a is 1 to 6, and b's rows are (1, 0, 1) and (0, 1, 0).
TEST(the_export_packs_its_weights_and_packs_them_again) {
  plan_t *plan = plan_from_export(&frozen_infer, NULL, 0, NULL, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new_for_plan(plan, 0, &err);
  test_tensor y = {PLAN_F32, PLAN_SHAPE(2, 2), 4, (float[4]){0}};
  plan_feed x = plan_feed_of("x", PLAN_F32, y.shape, (float[]){1, 0, 1, 1});
  plan_fetch fetch = plan_fetch_of("y", PLAN_F32, y.shape, y.data);
  ASSERT_OK(plan_run(plan, state, &x, 1, &fetch, 1, &err), err);
  ASSERT_VALUES(y, 6, 3, 14, 7);
  const float b[] = {0, 0, 1, 2, 0, 0};
  ASSERT_OK(plan_state_write(state, "b", PLAN_F32, PLAN_SHAPE(2, 3), b, &err), err);
  ASSERT_OK(plan_run(plan, state, &x, 1, &fetch, 1, &err), err);
  ASSERT_VALUES(y, 5, 2, 11, 6);
  plan_state_free(state);
  plan_free(plan);
}
#endif

// ---- The commands' JSON ----

static const char *output_of(const char *command) {
  const char *path = test_temp_path("output");
  command = test_printf("cd '" SAMPLES "' && '" TEST_BINARY_DIR "/bin'/%s >'%s'", command, path);
  int status = system(command); // NOLINT(cert-env33-c): the test's own commands
  ck_assert_msg(status == 0, "%s failed", command);
  return test_read_file(path, NULL);
}

TEST_COMPILED(compare_still_writes_every_key) {
  const char *now = output_of("gradplan compare step.plan --json");
  const char *then = test_read_file(SAMPLES "compare.json", NULL);
  ASSERT_CONTAINS(now, "\"version\": 1,");
  for (const char *end = strstr(then, "\":"); end; end = strstr(end + 2, "\":")) {
    const char *key = end;
    while (key[-1] != '"') key--;
    ASSERT_CONTAINS(now, test_printf("\"%.*s\":", (int)(end - key), key));
  }
}

TEST(the_benchmark_results_are_reported) {
  ASSERT_CONTAINS(output_of("gradplan-bench report bench.json"),
                  "| hot/add | 1469 | 254 | 1× | 115 | 2.21× |");
}
