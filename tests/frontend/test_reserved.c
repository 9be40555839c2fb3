// A struct whose reserved space is set is refused, so that a later version can use the space.
#include "tests/support/support.h"

static plan_error err;

// A pointer to the struct of that type that `start` gives, with its last reserved word set.
#define SPOILED(type, start) ((type *)spoil((type[]){start}, sizeof(type)))
#define OPTIONS(kind) SPOILED(plan_##kind##_options, plan_##kind##_options_default())

static void *spoil(void *given, size_t size) {
  ((unsigned char *)given)[size - 1] = 1;
  return given;
}

static void same(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = args[0];
}

static void record_spoiled(int row, plan_graph *g) {
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(2, 4, 4)), rate = plan_scalar(g, 1), y;
  plan_value labels = plan_input(g, "labels", PLAN_I64, PLAN_SHAPE(2, 4));
  plan_value loss = plan_sum(plan_linear(x, "first", 1, NULL));
  plan_entry *entry = plan_entry_new(g);
  plan_function f = plan_function_of(same, NULL, 1, 1);
  plan_sgd_options sgd = {*OPTIONS(optimizer)};
  switch (row) {
  case 0: plan_linear(x, "a", 4, OPTIONS(linear)); break;
  case 1: plan_conv(x, "a", 4, PLAN_SHAPE(1), OPTIONS(conv)); break;
  case 2: plan_conv_with(x, x, PLAN_NONE, OPTIONS(conv)); break;
  case 3: plan_embedding(labels, "a", 4, 4, OPTIONS(embedding)); break;
  case 4: plan_layer_norm(x, "a", OPTIONS(norm)); break;
  case 5: plan_attention(x, x, x, OPTIONS(attention)); break;
  case 6: plan_multi_head_attention(x, PLAN_NONE, "a", 1, OPTIONS(multi_head)); break;
  case 7: plan_transformer_encoder(x, "a", 1, 4, OPTIONS(transformer)); break;
  case 8: plan_gru(x, "a", 4, OPTIONS(rnn), NULL); break;
  case 9: plan_max_pool(x, PLAN_SHAPE(2), OPTIONS(pool)); break;
  case 10: plan_unfold(x, PLAN_SHAPE(2), OPTIONS(window)); break;
  case 11: plan_cross_entropy(x, labels, OPTIONS(class_loss)); break;
  case 12: plan_mse_loss(x, x, OPTIONS(loss)); break;
  case 13: plan_sgd(entry, loss, rate, &sgd); break;
  case 14: plan_sgd(entry, loss, rate, OPTIONS(sgd)); break;
  case 15: plan_adamw(entry, loss, rate, OPTIONS(adam)); break;
  case 16: plan_rmsprop(entry, loss, rate, OPTIONS(rmsprop)); break;
  case 17: plan_adagrad(entry, loss, rate, OPTIONS(adagrad)); break;
  case 18: plan_lion(entry, loss, rate, OPTIONS(lion)); break;
  case 19: plan_scan(g, f, &x, 0, 2, OPTIONS(scan), &y); break;
  case 20: plan_vmap(*SPOILED(plan_function, f), &x, &y); break;
  case 21: plan_custom(g, SPOILED(plan_custom_op, {"op"}), &x, &y); break;
  case 22: plan_data_parallel(entry, NULL, OPTIONS(data_parallel)); break;
  case 23: plan_onnx_import(g, "absent.onnx", OPTIONS(onnx), NULL); break;
  case 24: plan_adadelta(entry, loss, rate, OPTIONS(adadelta)); break;
  case 25: plan_adamax(entry, loss, rate, OPTIONS(adamax)); break;
  case 26: plan_nadam(entry, loss, rate, OPTIONS(nadam)); break;
  case 27: plan_radam(entry, loss, rate, OPTIONS(radam)); break;
  case 28: plan_muon(entry, loss, rate, OPTIONS(muon)); break;
  case 29: plan_embedding_bag(labels, "a", 4, 4, OPTIONS(bag)); break;
  case 30: plan_ctc_loss(x, labels, OPTIONS(ctc)); break;
  case 31: plan_rotary(x, x, OPTIONS(rotary)); break;
  case 32: plan_lora(x, x, "a", OPTIONS(lora)); break;
  default: plan_param(g, "a", PLAN_F32, PLAN_SCALAR, *SPOILED(plan_init, {0}));
  }
}

#define ASSERT_REFUSED(call)                                                                       \
  do {                                                                                             \
    err = (plan_error){0};                                                                         \
    (void)(call);                                                                                  \
    ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "reserved space is set");                             \
  } while (0)

TEST_ROWS(recording_refuses_it, 34) {
  record_spoiled(row, test_graph());
  ASSERT_REFUSED(plan_graph_status(test_graph(), &err));
}

static void record_nothing(void *context, plan_graph *g, plan_entry *entry,
                           const plan_value *inputs) {
  (void)context, (void)g, (void)entry, (void)inputs;
}

TEST(compiling_and_running_refuse_it) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_neg(plan_input(test_graph(), "x", PLAN_F32, PLAN_SCALAR)));
  plan_options options = test_options();
  plan_mismatch mismatch;
  ASSERT_REFUSED(plan_lower(entry, SPOILED(plan_options, options), &err));
  ASSERT_REFUSED(plan_export(entry, test_temp_path("m.o"), NULL, OPTIONS(export), &err));
  ASSERT_REFUSED(plan_compare(entry, NULL, NULL, 0, OPTIONS(check), &mismatch, &err));
  ASSERT_REFUSED(plan_tracer_new(record_nothing, NULL, NULL, 0, OPTIONS(tracer), &err));

  plan_t *plan = plan_lower(entry, &options, &err);
  float x = 1, y;
  plan_feed feed = plan_feed_of("x", PLAN_F32, PLAN_SCALAR, &x);
  plan_fetch fetch = plan_fetch_of("y", PLAN_F32, PLAN_SCALAR, &y);
  ASSERT_REFUSED(plan_run(plan, NULL, SPOILED(plan_feed, feed), 1, &fetch, 1, &err));
  ASSERT_REFUSED(plan_run(plan, NULL, &feed, 1, SPOILED(plan_fetch, fetch), 1, &err));
  plan_free(plan);
}

TEST(files_and_hooks_refuse_it) {
  const char *path = test_temp_path("x.npy");
  plan_feed feed = plan_feed_of("x", PLAN_F32, PLAN_SCALAR, &(float){1});
  ASSERT_REFUSED(plan_file_write(path, &feed, 1, OPTIONS(save), &err));
  ASSERT_OK(plan_file_write(path, &feed, 1, NULL, &err), err);
  plan_state *state = plan_state_new(NULL, 0, &err);
  plan_load_rule rule = plan_load_rule_of(PLAN_LOAD_SKIP, "*", NULL);
  plan_load_options with_rule = {SPOILED(plan_load_rule, rule), 1};
  ASSERT_REFUSED(plan_state_load(state, path, OPTIONS(load), &err));
  ASSERT_REFUSED(plan_state_load(state, path, &with_rule, &err));
  plan_state_free(state);

  ASSERT_REFUSED(plan_set_allocator(SPOILED(plan_allocator, {0}), &err));
  ASSERT_REFUSED(plan_set_thread_pool(SPOILED(plan_thread_pool, {0}), &err));
  ASSERT_REFUSED(plan_group_new(SPOILED(plan_transport, {.size = 1}), &err));
}
