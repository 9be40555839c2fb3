// plan_cached_attention: its values, its transforms, and the memory that a token touches.
#include "runtime/state/state.h"
#include "tests/frontend/nn/stepper.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// The capacity is no multiple of the block of keys, and the chunks straddle the blocks.
TEST_BACKENDS(decoding_with_a_cache_matches_the_whole_sequence) {
  enum { TOKENS = 140, CHUNK = 5 };
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(1, TOKENS, 8), -2, 2);
  plan_multi_head_options options = {.causal = true};
  test_tensor whole = test_eval(plan_multi_head_attention(x, PLAN_NONE, "a", 2, &options));

  plan_value position = plan_buffer(test_graph(), "at", PLAN_I32, PLAN_SCALAR, (plan_init){0});
  options = (plan_multi_head_options){.cache_position = position, .cache_capacity = TOKENS};
  plan_value chunk =
      plan_slice_at(x, 1, plan_remainder(position, plan_scalar(test_graph(), TOKENS)), CHUNK);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_multi_head_attention(chunk, PLAN_NONE, "a", 2, &options));
  plan_assign(entry, position, plan_add(position, plan_scalar(test_graph(), CHUNK)));
  stepper s = stepper_of(entry);
  test_tensor expected = {PLAN_F32, PLAN_SHAPE(1, CHUNK, 8), (int64_t)CHUNK * 8};
  for (int64_t turn = 0; turn < TOKENS / CHUNK; turn++) {
    expected.data = (float *)whole.data + turn * expected.count;
    ASSERT_CLOSE(stepper_run(s), expected, 1e-5);
  }

  test_tensor full = stepper_read(s, "a.key_cache"), unused;
  plan_error err;
  test_run(s.plan, s.state, &unused, &err);
  ASSERT_ERROR(err, PLAN_OUT_OF_RANGE, "cached_attention: position");
  ASSERT_CLOSE(stepper_read(s, "a.key_cache"), full, 0);
  stepper_free(s);
}

TEST_BACKENDS(what_lies_past_the_position_in_a_cache_is_never_seen) {
  plan_shape token = PLAN_SHAPE(1, 2), cache = PLAN_SHAPE(5, 2);
  plan_init stale = plan_init_of(PLAN_INIT_CONSTANT, NAN, 0);
  plan_buffer(test_graph(), "a.key_cache", PLAN_F32, cache, stale);
  plan_buffer(test_graph(), "a.value_cache", PLAN_F32, cache, stale);
  plan_value x = INPUT(PLAN_F32, token, 3, 4), position = INPUT(PLAN_I64, PLAN_SCALAR, 0);
  ASSERT_VALUES(test_eval(plan_cached_attention(x, x, x, "a", position, 5, NULL)), 3, 4);
}

// Few queries and many have different kernels.
TEST_ROWS_BACKENDS(an_f16_cache_rounds_only_keys_and_values, 2) {
  int64_t tokens = row ? 20 : 3;
  plan_value q = test_random(PLAN_F32, PLAN_SHAPE(6, tokens, 16), -2, 2), kv[2], rounded[2];
  for (int i = 0; i < 2; i++) {
    kv[i] = test_random(PLAN_F32, PLAN_SHAPE(2, tokens, 16), -2, 2);
    rounded[i] = plan_cast(plan_cast(kv[i], PLAN_F16), PLAN_F32);
  }
  plan_value y = plan_cached_attention(q, kv[0], kv[1], "a", INPUT(PLAN_I32, PLAN_SCALAR, 0), 40,
                                       &(plan_attention_options){.f16_cache = true});
  ck_assert(plan_value_dtype(plan_find_variable(test_graph(), "a.value_cache")) == PLAN_F16);
  plan_attention_options causal = {.causal = true};
  ASSERT_CLOSE(test_eval(y), test_eval(plan_attention(q, rounded[0], rounded[1], &causal)), 1e-5);
}

// With an empty cache it is causal attention.
TEST_BACKENDS(its_derivatives_are_those_of_causal_attention) {
  plan_value x[] = {test_random(PLAN_F64, PLAN_SHAPE(4, 3, 5), -1, 1),
                    test_random(PLAN_F64, PLAN_SHAPE(2, 3, 5), -1, 1),
                    test_random(PLAN_F64, PLAN_SHAPE(2, 3, 5), -1, 1)};
  plan_init stale = plan_init_of(PLAN_INIT_CONSTANT, NAN, 0);
  plan_buffer(test_graph(), "a.key_cache", PLAN_F64, PLAN_SHAPE(2, 7, 5), stale);
  plan_buffer(test_graph(), "a.value_cache", PLAN_F64, PLAN_SHAPE(2, 7, 5), stale);
  plan_value y[] = {
      plan_cached_attention(x[0], x[1], x[2], "a", INPUT(PLAN_I32, PLAN_SCALAR, 0), 7, NULL),
      plan_attention(x[0], x[1], x[2], &(plan_attention_options){.causal = true})};
  plan_value grads[2][3];
  test_tensor found[2][3];
  for (int i = 0; i < 2; i++) {
    plan_grad(plan_sum(plan_sin(y[i])), x, 3, grads[i]);
    test_eval_all(grads[i], 3, found[i]);
  }
  for (int i = 0; i < 3; i++) ASSERT_CLOSE(found[0][i], found[1][i], 1e-12);
}

// ---- What a token touches ----

enum { CAPACITY = 4096, SHARED_HEADS = 2, DEPTH = 16, POSITION = 100 };

static const struct {
  int64_t heads, tokens;
  plan_dtype dtype;
  enum { NOTHING, BY_ARGMAX, BY_ANY_INDEX } gather;
  bool f16_cache;
} decoders[] = {{2, 1, PLAN_F32},
                {8, 1, PLAN_F32},
                {8, 20, PLAN_F32},
                {8, 1, PLAN_F32, BY_ARGMAX},
                {8, 1, PLAN_F32, BY_ANY_INDEX},
                {8, 1, PLAN_F16, BY_ANY_INDEX},
                {8, 1, PLAN_F32, BY_ANY_INDEX, true},
                {8, 20, PLAN_F32, BY_ANY_INDEX, true},
                {8, 20, PLAN_BF16, BY_ANY_INDEX}};

static stepper record_decoder(int row) {
  plan_dtype dtype = decoders[row].dtype;
  plan_value q =
      test_random(dtype, PLAN_SHAPE(decoders[row].heads, decoders[row].tokens, DEPTH), -1, 1);
  plan_value k = test_random(dtype, PLAN_SHAPE(SHARED_HEADS, decoders[row].tokens, DEPTH), -1, 1);
  plan_value y =
      plan_cached_attention(q, k, k, "a", INPUT(PLAN_I64, PLAN_SCALAR, POSITION), CAPACITY,
                            &(plan_attention_options){.f16_cache = decoders[row].f16_cache});
  if (decoders[row].gather == NOTHING) return stepper_for_value(y);
  plan_value index = decoders[row].gather == BY_ARGMAX ? plan_argmax_over(y, PLAN_AXES(2), false)
                                                       : plan_cast(plan_abs(y), PLAN_I64);
  return stepper_for_value(
      plan_index_select(test_random(PLAN_F32, PLAN_SHAPE(DEPTH), 0, 1), 0, index));
}

// Sets the access to the pages of each head's second half, which lies well past the position.
static void protect_second_halves(stepper s, int access) {
  uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
  for (int i = 0; i < 2 * SHARED_HEADS; i++) {
    const state_tensor *cache = state_find(s.state, i % 2 ? "a.key_cache" : "a.value_cache");
    size_t half = (size_t)ir_type_bytes(&cache->type) / SHARED_HEADS / 2;
    char *from = (char *)cache->data + (size_t)(i / 2 * 2 + 1) * half, *to = from + half;
    from += -(uintptr_t)from % page;
    to -= (uintptr_t)to % page;
    if (to > from) ck_assert_int_eq(mprotect(from, (size_t)(to - from), access), 0);
  }
}

TEST_ROWS_BACKENDS(a_token_copies_no_cache_and_reads_only_up_to_its_position, COUNT_OF(decoders)) {
  plan_backend backend = test_options().backend;
  // The interpreter keeps every check, and undoes nothing.
  if (backend == PLAN_INTERP && decoders[row].gather != NOTHING) return;
  stepper s = record_decoder(row);
  int64_t cache_bytes = ir_type_bytes(&state_find(s.state, "a.key_cache")->type);
  ck_assert_int_lt(plan_get_stats(s.plan).arena_bytes, cache_bytes / 4);
  test_tensor first = stepper_run(s);
  if (backend != PLAN_CUDA) protect_second_halves(s, PROT_NONE);
  ASSERT_CLOSE(stepper_run(s), first, 0);
  if (backend != PLAN_CUDA) protect_second_halves(s, PROT_READ | PROT_WRITE);
  stepper_free(s);
}

TEST(a_gpu_decodes_without_waiting_for_the_host) {
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(2, 1, 16), -1, 1),
             at = INPUT(PLAN_I64, PLAN_SCALAR, 0);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_cached_attention(x, x, x, "a", at, 1 << 20, NULL));
  char *text = plan_stage_text(entry, PLAN_STAGE_PLAN, &(plan_options){PLAN_CUDA}, NULL);
  ck_assert(text && !strstr(text, "cond") && !strstr(text, "while"));
  plan_text_free(text);
}
