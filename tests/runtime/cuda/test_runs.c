// Runs on the stand-in driver: graphs, the caller's buffers, streams and contexts, and profiles.
#include "runtime/cuda/backend.h"
#include "runtime/cuda/run.h"
#include "tests/runtime/cuda/trainer.h"

// ---- Graphs ----

TEST(a_step_replays_as_one_graph_and_moves_only_its_batch) {
  trainer *t = trainer_new();
  plan_t *plan = lower_on(t->step, PLAN_CUDA, 0), *reference = lower_on(t->step, PLAN_INTERP, 0);
  plan_state *state = fresh_state(), *expected = fresh_state();
  ASSERT_LOSS(loss_of(t, plan, state), loss_of(t, reference, expected));
  for (int i = 0; i < 3; i++) {
    t->x[i] += 1;
    standin_controls before = *standin();
    uint64_t allocations = plan_allocation_count();
    float loss = loss_of(t, plan, state);
    ck_assert_uint_eq(plan_allocation_count(), allocations);
    ASSERT_LOSS(loss, loss_of(t, reference, expected));
    ck_assert_int_eq(standin()->graph_launches, before.graph_launches + 1);
    ck_assert_int_eq(standin()->synchronizations, before.synchronizations + 1);
    ck_assert_int_eq(standin()->bytes_to_device - before.bytes_to_device,
                     sizeof t->x + sizeof t->labels);
    ck_assert_int_eq(standin()->bytes_to_host - before.bytes_to_host,
                     sizeof loss + cuda_status_bytes(plan));
  }
  ck_assert_int_eq(standin()->captures, 1);
  ck_assert(states_match(state, expected));
  plan_state_free(state), plan_state_free(expected), plan_free(plan), plan_free(reference);
}

TEST(states_that_take_turns_do_not_capture_without_end) {
  enum { STATES = CUDA_KEPT_GRAPHS + 2 };
  trainer *t = trainer_new();
  plan_t *plan = lower_on(t->step, PLAN_CUDA, 0), *reference = lower_on(t->step, PLAN_INTERP, 0);
  plan_state *states[STATES], *expected = fresh_state();
  for (int i = 0; i < STATES; i++) states[i] = fresh_state();
  for (int round = 0; round < 3; round++) {
    float loss = loss_of(t, reference, expected);
    for (int i = 0; i < STATES; i++) ASSERT_LOSS(loss_of(t, plan, states[i]), loss);
  }
  ck_assert_int_eq(standin()->captures, CUDA_KEPT_GRAPHS);
  // One that stays gets a graph.
  ASSERT_LOSS(loss_of(t, plan, states[STATES - 1]), loss_of(t, reference, expected));
  ck_assert_int_eq(standin()->captures, CUDA_KEPT_GRAPHS + 1);
  for (int i = 0; i < STATES; i++) plan_state_free(states[i]);
  plan_state_free(expected), plan_free(plan), plan_free(reference);
}

static unsigned fail_to_instantiate(cu_graph_exec *exec, cu_graph graph, unsigned long long flags) {
  (void)exec, (void)graph, (void)flags;
  return CUDA_ERROR_OUT_OF_MEMORY;
}

TEST(a_run_that_is_no_graph_says_why) {
  trainer *t = trainer_new();
  plan_t *plan = lower_on(t->step, PLAN_CUDA, 0);
  plan_state *state = fresh_state();
  plan_error err;
  plan_runner *runner = plan_runner_new(plan, state, &err);
  unsigned (*instantiate)(cu_graph_exec *, cu_graph, unsigned long long) =
      cu.GraphInstantiateWithFlags;
  cu.GraphInstantiateWithFlags = fail_to_instantiate;
  ASSERT_OK(plan_runner_run(runner, t->feeds, 2, NULL, 0, &err), err);
  ASSERT_CONTAINS(plan_runner_why_not_replayed(runner), "cuGraphInstantiateWithFlags failed");
  cu.GraphInstantiateWithFlags = instantiate;
  ASSERT_OK(plan_runner_run(runner, t->feeds, 2, NULL, 0, &err), err);
  ck_assert_ptr_null(plan_runner_why_not_replayed(runner));
  plan_runner_set_profiling(runner, true);
  ASSERT_OK(plan_runner_run(runner, t->feeds, 2, NULL, 0, &err), err);
  ASSERT_CONTAINS(plan_runner_why_not_replayed(runner), "profiling");
  plan_runner_free(runner), plan_state_free(state), plan_free(plan);
}

static void add_one(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = plan_add(args[0], plan_scalar(test_graph(), 1));
}

static void is_small(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = plan_lt(args[0], plan_scalar(test_graph(), 5));
}

// Otherwise a loop over one number is a single kernel.
static plan_options with_executed_loops(void) {
  plan_options options = plan_options_default();
  options.backend = PLAN_CUDA;
  options.numerics = PLAN_EXACT;
  return options;
}

static float eval_on_cuda(plan_value x) {
  plan_options options = with_executed_loops();
  test_tensor result;
  plan_error err;
  ASSERT_OK(test_try_eval(&x, 1, &options, &result, &err), err);
  return (float)test_at(result, 0);
}

TEST_ROWS(a_scan_is_a_graph_unless_it_is_very_long, 2) {
  int turns = row ? 17000 : 7;
  plan_value x = INPUT(PLAN_F32, PLAN_SCALAR, 2), y;
  plan_scan(test_graph(), plan_function_of(add_one, NULL, 1, 1), &x, 1, turns, NULL, &y);
  ck_assert_float_eq(eval_on_cuda(y), 2 + turns);
  ck_assert_int_eq(standin()->graph_launches, !row);
}

TEST(a_while_is_not_a_graph) {
  plan_value x = INPUT(PLAN_F32, PLAN_SCALAR, 0.5), y;
  plan_while(plan_function_of(is_small, NULL, 1, 1), plan_function_of(add_one, NULL, 1, 1), &x, &y);
  ck_assert_float_eq(eval_on_cuda(y), 5.5);
  ck_assert_int_eq(standin()->captures, 0);
}

// ---- The caller's device memory ----

static void use_device(int ordinal) {
  CUdevice device;
  CUcontext context;
  ASSERT_CUDA(cuInit(0));
  ASSERT_CUDA(cuDeviceGet(&device, ordinal));
  ASSERT_CUDA(cuDevicePrimaryCtxRetain(&context, device));
  ASSERT_CUDA(cuCtxSetCurrent(context));
}

static CUcontext current_context(void) {
  CUcontext context;
  ASSERT_CUDA(cuCtxGetCurrent(&context));
  return context;
}

static float *device_floats(size_t count) {
  void *memory = NULL;
  plan_error err;
  ASSERT_OK(cuda_allocate(count * sizeof(float), &memory, &err), err);
  return memory;
}

static void copy_floats(float *to, const float *from, int64_t count, cuda_direction direction) {
  plan_error err;
  ASSERT_OK(cuda_copy(to, from, count * (int64_t)sizeof(float), direction, NULL, &err), err);
  ASSERT_CUDA(cuStreamSynchronize(NULL));
}

enum { LENGTH = 64 };

// y = x^2, and a copy of x, which makes a second launch.
static plan_t *squaring_plan(void) {
  plan_value x = plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(LENGTH));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_mul(x, x));
  plan_output(entry, "x again", x);
  return lower_on(entry, PLAN_CUDA, 0);
}

static plan_feed feed_x(const float *data, bool on_device) {
  plan_feed feed = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(LENGTH), data);
  feed.on_device = on_device;
  return feed;
}

static plan_fetch fetch_y(float *data, bool on_device) {
  plan_fetch fetch = plan_fetch_of("y", PLAN_F32, PLAN_SHAPE(LENGTH), data);
  fetch.on_device = on_device;
  return fetch;
}

static float *counting(int count) {
  float *values = test_alloc((size_t)count * sizeof(float));
  for (int i = 0; i < count; i++) values[i] = (float)i;
  return values;
}

static void assert_squares(const float *y, bool on_device, int first) {
  float copy[LENGTH];
  if (on_device) copy_floats(copy, y, LENGTH, COPY_TO_HOST);
  for (int i = 0; i < LENGTH; i++)
    if ((on_device ? copy : y)[i] != (float)((first + i) * (first + i)))
      ck_abort_msg("element %d from %d is wrong", i, first);
}

// A stride of 1 misaligns most of the buffers.
TEST_ROWS(device_buffers_may_move_from_run_to_run, 2) {
  enum { RUNS = 12, ROOM = LENGTH + 4 * RUNS };
  int stride = row ? 1 : 4;
  use_device(0);
  plan_t *plan = squaring_plan();
  float *x = device_floats(ROOM), *y = device_floats(ROOM);
  copy_floats(x, counting(ROOM), ROOM, COPY_TO_DEVICE);
  for (int first = 0; first < RUNS * stride; first += stride) {
    plan_feed feed = feed_x(x + first, true);
    plan_fetch fetch = fetch_y(y + first, true);
    standin_controls before = *standin();
    plan_error err;
    ASSERT_OK(plan_run(plan, NULL, &feed, 1, &fetch, 1, &err), err);
    ck_assert_int_eq(standin()->bytes_to_device + standin()->bytes_to_host,
                     before.bytes_to_device + before.bytes_to_host);
    assert_squares(y + first, true, first);
  }
  ck_assert_int_eq(standin()->graph_launches, RUNS);
  ck_assert_int_le(standin()->captures, CUDA_KEPT_GRAPHS);
  cuda_release(x), cuda_release(y), plan_free(plan);
}

TEST_ROWS(an_output_may_be_fetched_to_both_sides, 2) {
  use_device(0);
  plan_t *plan = squaring_plan();
  float *on_device = device_floats(LENGTH), on_host[LENGTH];
  plan_feed feed = feed_x(counting(LENGTH), false);
  plan_fetch fetches[2];
  fetches[row] = fetch_y(on_device, true);
  fetches[!row] = fetch_y(on_host, false);
  plan_error err;
  ASSERT_OK(plan_run(plan, NULL, &feed, 1, fetches, 2, &err), err);
  assert_squares(on_device, true, 0);
  assert_squares(on_host, false, 0);
  cuda_release(on_device), plan_free(plan);
}

TEST(a_buffer_must_be_where_it_is_marked) {
  standin()->devices = 2;
  plan_t *plan = squaring_plan();
  use_device(1);
  float *elsewhere = device_floats(LENGTH), *host = counting(LENGTH);
  plan_feed feeds[] = {feed_x(host, true), feed_x(elsewhere, false), feed_x(elsewhere, true)};
  const char *reasons[] = {"\"x\" is marked on_device, but is not in device memory",
                           "\"x\" is in device memory, but is not marked",
                           "\"x\" is on device 1, but is to be used on device 0"};
  plan_error err;
  for (int i = 0; i < 3; i++) {
    plan_run(plan, NULL, &feeds[i], 1, NULL, 0, &err);
    ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, reasons[i]);
  }
  ck_assert_int_eq(standin()->launches, 0);
  cuda_release(elsewhere), plan_free(plan);
}

TEST(a_plan_on_the_host_takes_no_device_buffer_or_stream) {
  trainer *t = trainer_new();
  plan_t *plan = lower_on(t->measure, PLAN_INTERP, 0);
  plan_state *state = fresh_state();
  plan_error err;
  plan_runner *runner = plan_runner_new(plan, state, &err);
  t->feeds[0].on_device = true;
  plan_runner_run(runner, t->feeds, 2, NULL, 0, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT,
               "input \"x\" is marked on_device, but the plan runs on the host");
  plan_runner_set_stream(runner, CU_STREAM_PER_THREAD, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "got a stream");
  plan_runner_free(runner), plan_state_free(state), plan_free(plan);
}

// ---- Streams and contexts ----

// The stand-in holds a stream's work back until something waits for it.
TEST_ROWS(a_run_follows_the_work_on_its_stream, 2) {
  use_device(0);
  plan_t *plan = squaring_plan();
  plan_error err;
  plan_runner *runner = plan_runner_new(plan, NULL, &err);
  CUstream stream = NULL; // the legacy default stream
  if (row) ASSERT_CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  ASSERT_OK(plan_runner_set_stream(runner, stream, &err), err);
  float *source = device_floats(LENGTH), *x = device_floats(LENGTH), y[LENGTH];
  copy_floats(source, counting(LENGTH), LENGTH, COPY_TO_DEVICE);
  ASSERT_OK(cuda_copy(x, source, sizeof y, COPY_ON_DEVICE, stream, &err), err);

  plan_feed feed = feed_x(x, true);
  plan_fetch fetch = fetch_y(y, false);
  ASSERT_OK(plan_runner_run(runner, &feed, 1, &fetch, 1, &err), err);
  assert_squares(y, false, 0);
  if (stream) ASSERT_CUDA(cuStreamDestroy(stream));
  cuda_release(source), cuda_release(x), plan_runner_free(runner), plan_free(plan);
}

TEST_ROWS(an_unusable_stream_is_refused_and_the_state_is_kept, 2) {
  standin()->devices = 2;
  trainer *t = trainer_new();
  plan_t *plan = lower_on(t->step, PLAN_CUDA, 0), *reference = lower_on(t->step, PLAN_INTERP, 0);
  plan_state *state = fresh_state(), *expected = fresh_state();
  ASSERT_LOSS(loss_of(t, plan, state), loss_of(t, reference, expected));
  plan_error err;
  plan_runner *runner = plan_runner_new(plan, state, &err);
  use_device(row);
  CUstream stream = NULL;
  CUgraph graph = NULL;
  ASSERT_CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  if (!row) ASSERT_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  ASSERT_OK(plan_runner_set_stream(runner, stream, &err), err);
  plan_runner_run(runner, t->feeds, 2, NULL, 0, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, row ? "context of device 0" : "being captured");
  if (!row) ASSERT_CUDA(cuStreamEndCapture(stream, &graph));
  ck_assert(states_match(state, expected));
  plan_runner_free(runner), plan_state_free(state), plan_state_free(expected);
  plan_free(plan), plan_free(reference);
}

// A capture in the default mode forbids all threads to allocate or wait, unless they say otherwise.
TEST(the_hosts_own_capture_is_not_spoiled) {
  use_device(0);
  CUstream stream = NULL;
  CUgraph graph = NULL;
  ASSERT_CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  ASSERT_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  trainer *t = trainer_new();
  plan_t *plan = lower_on(t->step, PLAN_CUDA, 0);
  plan_state *state = fresh_state();
  ck_assert(loss_of(t, plan, state) > 0);
  plan_state_free(state), plan_free(plan);
  ASSERT_CUDA(cuStreamEndCapture(stream, &graph));
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  ASSERT_CUDA(cuThreadExchangeStreamCaptureMode(&mode));
  ck_assert_int_eq(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static bool halve(void *context, const plan_feed *args, const plan_fetch *results,
                  plan_error *err) {
  (void)err;
  *(CUcontext *)context = current_context();
  *(float *)results[0].data = *(const float *)args[0].data / 2;
  return true;
}

TEST_ROWS(the_callers_context_stays_current_even_in_a_custom_op, 2) {
  standin()->devices = 2;
  ASSERT_CUDA(cuInit(0));
  if (row) use_device(1);
  CUcontext mine = current_context(), seen = (CUcontext)&mine;
  plan_tensor_info result = {.dtype = PLAN_F32};
  plan_custom_op op = {"halve", halve, (void *)&seen, 1, 1, &result};
  plan_value x = INPUT(PLAN_F32, PLAN_SCALAR, 3), square = plan_mul(x, x), half;
  plan_custom(test_graph(), &op, &square, &half);
  ck_assert_float_eq(eval_on_cuda(plan_add(half, x)), 7.5);
  ck_assert_ptr_eq(seen, mine);
  ck_assert_ptr_eq(current_context(), mine);
  ck_assert_int_eq(standin()->captures, 0);
}

// ---- Shared memory ----

// Gives a plan's only launch a kernel that passes x through the far end of 96 KiB.
static void load_greedy_kernel(void *context) {
  plan_t *plan = context;
  image_step *step = (image_step *)plan->steps;
  ck_assert(plan->image->steps.count == 1 && step->buffers.count == 2);
  step->threads = LENGTH;
  step->shared_bytes = 96 << 10;
  bool x_is_first = plan->lists[step->buffers.first] == plan->inputs->buffer;
  cuda_unit unit = {test_printf("extern \"C\" __global__ void gradplan_kernel_0(float *%s) {\n"
                                "  extern __shared__ __align__(16) float room[];\n"
                                "  float *mine = &room[24 * 1024 - 1 - threadIdx.x];\n"
                                "  *mine = x[threadIdx.x];\n"
                                "  y[threadIdx.x] = *mine * *mine;\n"
                                "}\n",
                                x_is_first ? "x, float *y" : "y, float *x")};
  VEC_PUSH(&plan->arena, unit.kernels, 0);
  cuda_compile(&plan->arena, &unit, 1, &(cuda_compile_options){standin()->architecture});
  cuda_load(plan, 0, &unit, 1);
}

TEST(a_kernel_may_have_more_than_48_kib_of_shared_memory) {
  plan_value x = plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(LENGTH));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_neg(x));
  plan_t *plan = lower_on(entry, PLAN_CUDA, 0);
  ck_assert_msg(arena_guard(&plan->arena, load_greedy_kernel, plan), "%s",
                plan->arena.error.message);
  float y[LENGTH];
  plan_feed feed = feed_x(counting(LENGTH), false);
  plan_fetch fetch = fetch_y(y, false);
  plan_error err;
  ASSERT_OK(plan_run(plan, NULL, &feed, 1, &fetch, 1, &err), err);
  assert_squares(y, false, 0);
  plan_free(plan);
}

// ---- Profiles ----

TEST(every_launch_of_a_long_run_is_timed) {
  enum { TURNS = 2 * CUDA_TIMED_STEPS + 3 };
  plan_value x = INPUT(PLAN_F32, PLAN_SCALAR, 0), y;
  plan_scan(test_graph(), plan_function_of(add_one, NULL, 1, 1), &x, 1, TURNS, NULL, &y);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  plan_options options = with_executed_loops();
  plan_error err;
  plan_t *plan = plan_lower(entry, &options, &err);
  plan_runner *runner = plan_runner_new(plan, NULL, &err);
  plan_runner_set_profiling(runner, true);
  size_t count;
  const plan_feed *feeds = test_feeds(&count);
  for (int i = 0; i < 2; i++) ASSERT_OK(plan_runner_run(runner, feeds, count, NULL, 0, &err), err);
  plan_kernel_time times[4];
  plan_kernel_time *body = &times[plan_runner_profile(runner, times, 4) - 1];
  ck_assert_int_eq(body->calls, 2 * (int64_t)TURNS);
  ck_assert(body->seconds > 0);
  plan_runner_free(runner), plan_free(plan);
}
