#include "requests.h"

#include "tensors.h"

#include <string.h>

// Ordinary words of both vocabularies lie between these.
enum { FIRST_TOKEN = 1000, TOKENS = 19000 };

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

// Floats in [-1, 1), random tokens, a mask of ones, and zeros for any other integers.
static void fill(plan_tensor_info t, uint64_t seed, void *data) {
  bool is_tokens = strcmp(t.name, "input_ids") == 0, is_mask = strstr(t.name, "mask");
  for (int64_t i = 0, count = plan_shape_count(t.shape); i < count; i++) {
    uint64_t bits = scramble(seed + (uint64_t)i);
    if (t.dtype == PLAN_F32) ((float *)data)[i] = (float)(bits >> 40) * 0x1p-23F - 1;
    if (t.dtype == PLAN_I64)
      ((int64_t *)data)[i] = is_tokens ? FIRST_TOKEN + (int64_t)(bits % TOKENS) : is_mask;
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
    fill(t, scramble(list->count + 1), tensors_add(list, role, t));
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
