#include "frontend/lower/device_check.h"

#include "codegen/cache.h"
#include "codegen/cuda/cuda.h"
#include "frontend/lower/build_id.h"
#include "ir/base/wire.h"
#include "ir/type.h"
#include "runtime/cuda/backend.h"
#include "runtime/cuda/device.h"
#include "runtime/system/fork.h"

#include <gradplan.h>
#include <string.h>

typedef struct trial {
  arena arena;
  int device, multiprocessors;
  device_lowering *lower;
  const struct kind *kind;

  plan_graph *g;
  plan_entry *entry;
  plan_dtype dtype;
  VEC(plan_feed) feeds;
  int outputs;
  uint32_t random;
  bool differs;
} trial;

// ---- The kernels ----

// Sixteenths in [-1, 1), which every float holds.
static plan_value noise(trial *t, plan_shape shape) {
  int64_t count = plan_shape_count(shape);
  float *x = ARENA_NEW(&t->arena, float, count);
  for (int64_t i = 0; i < count; i++) {
    t->random = t->random * 1664525 + 1013904223;
    x[i] = (float)(t->random >> 27) / 16 - 1;
  }
  const char *name = arena_printf(&t->arena, "x%d", t->feeds.count);
  VEC_PUSH(&t->arena, t->feeds, plan_feed_of(name, PLAN_F32, shape, x));
  return plan_cast(plan_input(t->g, name, PLAN_F32, shape), t->dtype);
}
#define NOISE(...) noise(t, PLAN_SHAPE(__VA_ARGS__))

static void out(trial *t, plan_value y) {
  plan_output(t->entry, arena_printf(&t->arena, "y%d", t->outputs++), y);
}

static void out_with_gradients(trial *t, plan_value y, const plan_value *wrt, size_t count) {
  plan_value dy = noise(t, plan_value_shape(y)), grads[3];
  plan_vjp(&y, &dy, 1, wrt, count, grads);
  out(t, y);
  for (size_t i = 0; i < count; i++) out(t, grads[i]);
}

static void rows(trial *t) {
  plan_value square = NOISE(41, 41);
  out(t, plan_tanh(plan_add(square, plan_transpose(square, 0, 1))));
  out(t, plan_softmax(NOISE(3, 700), -1));
  out(t, plan_sum_over(NOISE(9000, 3), PLAN_AXES(0), false));
}

static void indexing(trial *t) {
  plan_value x = NOISE(2, 300), order = plan_argsort(x, 1, false);
  out(t, plan_scatter_add(x, 1, order, NOISE(2, 300)));
  out(t, plan_cumsum(plan_gather(x, 1, order), 1));
}

static void products(trial *t) {
  plan_value row = NOISE(1, 600), matrix = NOISE(45, 70);
  out(t, plan_matmul(row, NOISE(600, 19)));
  out(t, plan_matmul(matrix, NOISE(70, 50)));
}

// Just large enough for cuBLAS, with a bias and without.
static void library_products(trial *t) {
  plan_value x = NOISE(round_up(4 * (int64_t)t->multiprocessors, 32), 256), w = NOISE(256, 256);
  out(t, plan_linear_with(x, w, NOISE(256)));
  out(t, plan_matmul(x, w));
}

// Small bytes make small scales, of any block.
static void quantized_product(trial *t) {
  plan_value bytes = plan_mul(plan_abs(NOISE(19, 8 * 18)), plan_scalar(t->g, 48));
  plan_value weight = plan_dequantize(plan_cast(bytes, PLAN_U8), PLAN_Q4_0);
  out(t, plan_linear_with(NOISE(2, 8 * 32), weight, PLAN_NONE));
}

static void convolution(trial *t) {
  plan_value wrt[2] = {plan_permute(NOISE(2, 8, 8, 32), PLAN_AXES(0, 3, 1, 2))};
  wrt[1] = NOISE(32, 32, 3, 3);
  plan_conv_options options = {.padding = PLAN_SHAPE(1)};
  out_with_gradients(t, plan_conv_with(wrt[0], wrt[1], PLAN_NONE, &options), wrt, 2);
}

static void attention(trial *t) {
  plan_value wrt[3];
  for (int i = 0; i < 3; i++) wrt[i] = NOISE(1, 136, 16);
  plan_attention_options options = {.causal = true};
  out_with_gradients(t, plan_attention(wrt[0], wrt[1], wrt[2], &options), wrt, 3);
}

static const struct kind {
  const char *name;
  void (*record)(trial *t);
  plan_dtype dtype;
} kinds[] = {{"elementwise ops and reductions", rows, PLAN_F32},
             {"sorting, indexing and running sums", indexing, PLAN_F32},
             {"products", products, PLAN_F32},
             {"products", products, PLAN_F16},
             {"large products", library_products, PLAN_F16},
             {"quantized products", quantized_product, PLAN_F32},
             {"convolutions", convolution, PLAN_BF16},
             {"attention", attention, PLAN_BF16}};

// ---- Trying one kind ----

static void free_graph(void *g) { plan_graph_free(g); }
static void free_plan(void *plan) { plan_free(plan); }

static const plan_fetch *run_on(trial *t, plan_backend backend) {
  arena *a = &t->arena;
  plan_error err;
  plan_t *plan =
      t->lower(t->entry, &(plan_options){backend, .no_cache = true, .device = t->device}, &err);
  if (!plan) arena_fail_with(a, &err);
  arena_defer(a, free_plan, plan);
  plan_fetch *fetches = ARENA_NEW(a, plan_fetch, t->outputs);
  for (int i = 0; i < t->outputs; i++) {
    plan_tensor_info y = plan_output_info(plan, (size_t)i);
    size_t bytes = (size_t)ir_type_bytes(&(ir_type){y.dtype, y.shape});
    fetches[i] = plan_fetch_of(y.name, y.dtype, y.shape, arena_alloc(a, bytes));
  }
  if (plan_run(plan, NULL, t->feeds.items, (size_t)t->feeds.count, fetches, (size_t)t->outputs,
               &err) != PLAN_OK)
    arena_fail_with(a, &err);
  return fetches;
}

static void try_kind(void *context) {
  trial *t = context;
  t->g = plan_graph_new();
  if (!t->g) arena_fail(&t->arena, PLAN_OUT_OF_MEMORY, "out of memory for a graph");
  arena_defer(&t->arena, free_graph, t->g);
  t->entry = plan_entry_new(t->g);
  t->dtype = t->kind->dtype;
  t->kind->record(t);
  const plan_fetch *got = run_on(t, PLAN_CUDA), *expected = run_on(t, PLAN_INTERP);
  for (int i = 0; i < t->outputs; i++) {
    plan_difference d;
    plan_error err;
    if (plan_compare_tensors(got[i].dtype, got[i].shape, got[i].data, expected[i].data, 0, 1, &d,
                             &err) != PLAN_OK)
      arena_fail_with(&t->arena, &err);
    t->differs = d.first >= 0;
    if (t->differs)
      arena_fail(&t->arena, PLAN_DEVICE_ERROR, "a result is off by %.1e, and %.0e is allowed",
                 d.error, d.tolerance);
  }
}

// ---- The verdict ----

typedef struct hearing {
  arena arena;
  trial blank;
  plan_device_info info;
  plan_error verdict;
} hearing;

// Returns whether the verdict will stand, as one for want of memory or after a fault may not.
static bool try_all(hearing *h) {
  for (const struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
    trial t = h->blank;
    t.kind = kind;
    plan_error cause;
    if (arena_run(&t.arena, try_kind, &t, &cause) == PLAN_OK) continue;
    error_set(&h->verdict, cause.code == PLAN_OUT_OF_MEMORY ? cause.code : PLAN_DEVICE_ERROR,
              "CUDA: the %s fails its check against the interpreter, in %s of %s: %s", h->info.name,
              kind->name, plan_dtype_name(kind->dtype), cause.message);
    return t.differs;
  }
  return true;
}

// The cache's entry is the message, which is empty for a device that passes.
static void judge(void *context) {
  hearing *h = context;
  arena *a = &h->arena;
  build_id build = build_id_here();
  const cache_folder *folder = build.size ? cache_open(a) : NULL;
  wire w = {a};
  wire_put_bytes(&w, build.bytes, build.size);
  wire_put_string(&w, arena_printf(a, "check of %s, driver %d, %s", h->info.name,
                                   h->info.driver_version, cuda_identity(a)));
  digest key = digest_of(w.bytes, w.size);
  mem_blob *known = folder ? cache_get(folder, &key) : NULL;
  if (known && known->size)
    error_set(&h->verdict, PLAN_DEVICE_ERROR, "%.*s", (int)known->size, known->bytes);
  mem_blob_release(known);
  if (known) return;
  bool stands = try_all(h);
  size_t size = strlen(h->verdict.message);
  if (stands && folder && cache_has_room(folder, (int64_t)size))
    cache_put(folder, &key, h->verdict.message, size);
}

plan_status device_check(int device, device_lowering *lower, plan_error *err) {
  static struct {
    bool is_known;
    plan_error verdict;
  } devices[CUDA_MOST_DEVICES];
  static fork_mutex turn;
  hearing h = {.blank = {.device = device, .lower = lower}};
  cuda_target target;
  plan_error cause;
  if (!cuda_available(device, &cause) ||
      cuda_target_of_device(device, &target, &cause) != PLAN_OK ||
      plan_device_describe(device, &h.info, &cause) != PLAN_OK)
    return error_copy(err, &cause);
  h.blank.multiprocessors = target.multiprocessors;

  fork_mutex_lock(&turn);
  if (!devices[device].is_known) {
    if (arena_run(&h.arena, judge, &h, &cause) != PLAN_OK) h.verdict = cause;
    devices[device].verdict = h.verdict;
    devices[device].is_known = h.verdict.code != PLAN_OUT_OF_MEMORY;
  }
  cause = devices[device].verdict;
  fork_mutex_unlock(&turn);
  return cause.code == PLAN_OK ? PLAN_OK : error_copy(err, &cause);
}
