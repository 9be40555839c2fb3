// What a thread does in any kind of kernel: it finds a position, reads, writes, and combines values
// with its warp.
#include "codegen/common/elementwise.h"
#include "codegen/cuda/generator.h"

kir_index cuda_clamp(kir_function *k, kir_index index, int64_t end, kir_value **valid) {
  *valid = kir_both(k, *valid, kir_within(k, index, 0, end));
  return kir_min(k, index, kir_fixed(end - 1));
}

kir_index cuda_bounded(kir_function *k, kir_value *x, int64_t most) {
  x = kir_binary(k, OP_MAX, x, kir_int(k, x->dtype, 0));
  return kir_index_of(k, kir_binary(k, OP_MIN, x, kir_int(k, x->dtype, most)));
}

void cuda_store_if(kir_function *k, kir_value *condition, const kir_memory *memory, kir_index index,
                   kir_value *value) {
  if (condition) kir_if(k, condition);
  kir_store(k, memory, index, value);
  if (condition) kir_end(k);
}

void cuda_write(instance *in, const effect *each, kir_value *x) {
  if (each->kind == EFFECT_CHECK) instance_check(in->recipe->k, each, x);
  if (each->kind == EFFECT_STORE)
    kir_store(in->recipe->k, each->memory, instance_index(in, &each->index), x);
}

// A tie between zeros of both signs makes a maximum depend on the order, so the first thread's
// wins.
kir_value *cuda_across_threads(kir_function *k, ir_op combiner, kir_value *x, int count,
                               int stride) {
  for (int bit = stride; bit < count * stride; bit *= 2)
    x = elementwise_emit(k, combiner, x->dtype,
                         (kir_value *[]){x, kir_from_partner(k, x, bit), NULL});
  if (count == 1 || combiner == OP_ADD || combiner == OP_MUL || !dtype_is_float(x->dtype)) return x;
  kir_index lane = kir_mod(k, kir_thread(k), KIR_WARP);
  return kir_from_lane(
      k, x, kir_add_scaled(k, lane, kir_mod(k, kir_div(k, lane, stride), count), -stride));
}
