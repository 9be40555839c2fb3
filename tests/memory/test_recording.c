// Memory may run out at any node of an op, a layer, an optimizer or a transform. The rest of it
// then works on poison, and must come to no harm.
#include "tests/frontend/transforms/shorthand.h"
#include "tests/support/failing.h"

// Each takes x[2, 4, 6].

static void record_ops(plan_graph *g, plan_value x) {
  plan_value index, parts[2];
  plan_split(plan_pad_edges(plan_tile(x, PLAN_SHAPE(2)), 1, 1, 1, PLAN_PAD_REFLECT), 0, NULL, 2,
             parts);
  plan_einsum("...ij,bkj,ii->bk", (plan_value[]){x, x, plan_full(g, PLAN_F32, PLAN_SHAPE(4, 4), 1)},
              3);
  plan_top_k(plan_floor_div(plan_tril(plan_stack(parts, 2, 0), 0), plan_scalar(g, 2)), 2, -1,
             &index);
  plan_scatter(x, 2, plan_select(plan_slice(index, 2, 0, 3, 1), 0, 0), x);
}

static void record_windows(plan_graph *g, plan_value x) {
  plan_pool_options pool = {.padding = PLAN_SHAPE(1), .ceil_mode = true};
  x = plan_conv_transpose(plan_conv(x, "down", 4, PLAN_SHAPE(3), NULL), "up", 4, PLAN_SHAPE(3),
                          NULL);
  x = plan_fold(plan_unfold(x, PLAN_SHAPE(2), NULL), PLAN_SHAPE(6), PLAN_SHAPE(2), NULL);
  x = plan_resize(plan_avg_pool(x, PLAN_SHAPE(3), &pool), PLAN_SHAPE(7), PLAN_RESIZE_LINEAR);
  x = plan_resize(plan_adaptive_avg_pool(x, PLAN_SHAPE(3)), PLAN_SHAPE(6), PLAN_RESIZE_NEAREST);
  x = plan_batch_norm(plan_group_norm(x, "group", 2, NULL), "batch", true, NULL);
  plan_cross_entropy(x, plan_full(g, PLAN_I64, PLAN_SHAPE(2, 6), 0), NULL);
}

static void record_sequences(plan_graph *g, plan_value x) {
  plan_transformer_options block = plan_transformer_options_default();
  block.attention.cache_position = plan_scalar(g, 0);
  block.attention.cache_capacity = 9;
  x = plan_transformer_decoder(x, x, "block", 2, 4, &block);
  plan_lstm(x, "lstm", 3, &(plan_rnn_options){.bidirectional = true}, NULL);
}

static void record_attention_with_dropout(plan_graph *g, plan_value x) {
  plan_multi_head_options options = {plan_full(g, PLAN_BOOL, PLAN_SHAPE(4), 1), .causal = true,
                                     .dropout = 0.5};
  plan_multi_head_attention(x, PLAN_NONE, "attention", 2, &options);
}

static void record_training(plan_graph *g, plan_value x) {
  plan_adam_options adam = plan_adam_options_default();
  adam.common =
      (plan_optimizer_options){.accumulate = 2, .clip_norm = 1, .averaging = PLAN_AVERAGE_EQUAL};
  plan_value rate =
      plan_one_cycle_schedule(plan_scalar(g, 1), plan_optimizer_step(g, NULL), 9, 0.3);
  plan_adam(plan_entry_new(g), plan_sum(plan_linear(x, "fc", 2, NULL)), rate, &adam);
  plan_swap_averages(plan_entry_new(g), NULL);
}

RECORDER(layer) { out[0] = plan_gelu(plan_linear(in[0], "fc", 2, NULL)); }
RECORDER(pass_back) { out[0] = in[2]; }
RECORDER(lean) { plan_remat(function(layer, 1, 1), in, out); }
RECORDER(straight) { plan_custom_vjp(function(layer, 1, 1), function(pass_back, 3, 1), in, out); }

RECORDER(step) {
  plan_value state =
      plan_latest(plan_buffer(context, "state", PLAN_F32, PLAN_SHAPE(2), (plan_init){0}));
  plan_value larger = plan_gt(plan_sum(in[0]), plan_sum(state));
  plan_cond(larger, function(lean, 1, 1), function(straight, 1, 1), in, out);
  out[0] = plan_effect(out[0], state, in[0]);
}

static void record_transforms(plan_graph *g, plan_value x) {
  plan_value y;
  x = plan_sum_over(x, PLAN_AXES(1, 2), false);
  plan_scan(g, plan_function_of(step, g, 1, 1), &x, 1, 3, NULL, &y);
  plan_hessian(plan_sum(jvp_of(y, x, x)), x);
}

static void (*const recorders[])(plan_graph *g, plan_value x) = {
    record_ops,      record_windows,   record_sequences, record_attention_with_dropout,
    record_training, record_transforms};

static plan_status record(void *row, plan_error *err) {
  plan_graph *g = plan_graph_new();
  recorders[*(int *)row](g, plan_input(g, "x", PLAN_F32, PLAN_SHAPE(2, 4, 6)));
  plan_status status = plan_graph_status(g, err);
  if (status == PLAN_OK && test_allocation_failed()) ck_abort_msg("a failure went unnoticed");
  plan_graph_free(g);
  return status;
}

TEST_ROWS(running_out_of_memory_fails_the_graph, sizeof recorders / sizeof *recorders) {
  test_fail_each_allocation(record, &row);
  ck_assert_int_gt(test_fail_arena_items(record, &row, 300), 100);
}
