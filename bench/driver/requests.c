#include "requests.h"

#include "tensors.h"

#include <string.h>

// Ordinary words of both vocabularies lie between these, and phonemes of both voices.
enum { FIRST_WORD = 1000, WORDS = 19000, FIRST_PHONEME = 43, PHONEMES = 25 };

// SplitMix64's finalizer.
static uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31);
}

int64_t request_length(const workload *w, int number) {
  if (w->decodes) return w->least + number;
  return w->least + (int64_t)(scramble((uint64_t)number + 1) % (uint64_t)(w->most - w->least + 1));
}

static bool is_named(plan_tensor_info t, const char *name) { return strcmp(t.name, name) == 0; }

// In [-1, 1), but a voice speaks at its usual pace, and draws no noise, which would change lengths.
static float real_input(plan_tensor_info t, int64_t i, uint64_t bits) {
  if (is_named(t, "speed")) return 1;
  if (is_named(t, "scales")) return i == 1 ? 1 : 0;
  return ((float)(bits >> 40) * 0x1p-23F - 1) * (is_named(t, "style") ? 0.1F : 1);
}

// Random tokens, their count, a mask of ones, and zeros for anything else.
static int64_t whole_input(const workload *w, plan_tensor_info t, int64_t length, uint64_t bits) {
  if (is_named(t, "input_ids") || is_named(t, "input"))
    return (int64_t)(w->speaks ? FIRST_PHONEME + bits % PHONEMES : FIRST_WORD + bits % WORDS);
  return is_named(t, "input_lengths") ? length : strstr(t.name, "mask") != NULL;
}

static void fill(const workload *w, plan_tensor_info t, int64_t length, uint64_t seed, void *data) {
  for (int64_t i = 0, count = plan_shape_count(t.shape); i < count; i++) {
    uint64_t bits = scramble(seed + (uint64_t)i);
    if (t.dtype == PLAN_F32) ((float *)data)[i] = real_input(t, i, bits);
    if (t.dtype == PLAN_I64) ((int64_t *)data)[i] = whole_input(w, t, length, bits);
  }
}

static void add_request(tensor_list *list, const workload *w, const plan_onnx_model *model,
                        int number) {
  char role[16];
  snprintf(role, sizeof role, "%d", number);
  plan_onnx_port input;
  for (size_t i = 0; (input = plan_onnx_input(model, i)).name; i++) {
    if (w->decodes && number > 0 && strcmp(input.name, "input_ids") != 0) continue;
    plan_tensor_info t = {input.name, input.dtype, input.shape};
    for (int axis = 0; axis < t.shape.rank; axis++)
      if (t.shape.dims[axis] < 0) t.shape.dims[axis] = axis ? request_length(w, number) : 1;
    uint64_t seed = scramble(list->count + 1);
    fill(w, t, request_length(w, number), seed, tensors_add(list, role, t));
  }
}

bool requests_write(const workload *w, int count, const char *model_path, const char *path,
                    plan_error *err) {
  plan_onnx_model *model = plan_onnx_open(model_path, err);
  if (!model) return false;
  tensor_list list = {0};
  for (int number = 0; number < count; number++) add_request(&list, w, model, number);
  bool saved = tensors_save(&list, path, err);
  tensors_clear(&list);
  plan_onnx_close(model);
  return saved;
}
