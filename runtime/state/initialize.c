#include "runtime/state/initialize.h"

#include "runtime/interp/interp.h"

#include <math.h>

// SplitMix64 (Steele, Lea and Flood, 2014).
static uint64_t next_bits(uint64_t *stream) {
  uint64_t z = *stream += 0x9E3779B97F4A7C15U;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
  return z ^ (z >> 31);
}

static double next_uniform(uint64_t *stream) { return (double)(next_bits(stream) >> 11) * 0x1p-53; }

// Marsaglia's polar method.
static double next_normal(uint64_t *stream) {
  for (;;) {
    double u = 2 * next_uniform(stream) - 1, v = 2 * next_uniform(stream) - 1, s = u * u + v * v;
    if (s > 0 && s < 1) return u * sqrt(-2 * log(s) / s);
  }
}

static ir_scalar next_value(const plan_init *init, plan_dtype dtype, uint64_t *stream) {
  double x;
  switch (init->kind) {
  case PLAN_INIT_UNIFORM: return (ir_scalar){init->a + (init->b - init->a) * next_uniform(stream)};
  case PLAN_INIT_NORMAL: return (ir_scalar){init->a + init->b * next_normal(stream)};
  case PLAN_INIT_TRUNCATED_NORMAL:
    do x = next_normal(stream);
    while (fabs(x) > 2);
    return (ir_scalar){init->a + init->b * x};
  case PLAN_INIT_RANDOM_BITS:
    return (ir_scalar){.integer = (int64_t)(next_bits(stream) >> (dtype == PLAN_BOOL ? 63 : 0))};
  default: return ir_scalar_of(dtype, init->a);
  }
}

static double dot(const double *a, const double *b, int64_t length) {
  double sum = 0;
  for (int64_t i = 0; i < length; i++) sum += a[i] * b[i];
  return sum;
}

// Gram-Schmidt on normal vectors, along the matrix's longer side.
static plan_status fill_orthogonal(const state_variable *variable, uint64_t *stream, void *data,
                                   plan_error *err) {
  const plan_shape *shape = &variable->type.shape;
  int64_t rows = shape->rank ? shape->dims[0] : 1, columns = shape_count(shape) / rows;
  int64_t count = min_i64(rows, columns), length = max_i64(rows, columns);
  size_t bytes = (size_t)(count * length) * sizeof(double);
  double *basis = mem_alloc(bytes);
  if (!basis) return error_out_of_memory(err, bytes);
  for (int64_t k = 0; k < count; k++) {
    double *vector = basis + k * length;
    for (int64_t i = 0; i < length; i++) vector[i] = next_normal(stream);
    for (const double *other = basis; other < vector; other += length) {
      double overlap = dot(vector, other, length);
      for (int64_t i = 0; i < length; i++) vector[i] -= overlap * other[i];
    }
    double norm = sqrt(dot(vector, vector, length));
    for (int64_t i = 0; i < length; i++) {
      vector[i] /= norm;
      interp_store(variable->type.dtype, data, rows <= columns ? k * columns + i : i * columns + k,
                   (ir_scalar){variable->init.a * vector[i]});
    }
  }
  mem_free(basis);
  return PLAN_OK;
}

plan_status state_initialize(const state_variable *variable, uint64_t seed, void *data,
                             plan_error *err) {
  const plan_init *init = &variable->init;
  plan_dtype dtype = variable->type.dtype;
  int64_t count = shape_count(&variable->type.shape);
  uint64_t stream = next_bits(&seed) ^ hash_string(variable->name);
  bool is_zero = init->kind == PLAN_INIT_CONSTANT && init->a == 0 && !signbit(init->a);
  if (count == 0 || is_zero) return PLAN_OK;
  if (init->kind == PLAN_INIT_ORTHOGONAL) return fill_orthogonal(variable, &stream, data, err);
  for (int64_t i = 0; i < count; i++)
    interp_store(dtype, data, i, next_value(init, dtype, &stream));
  return PLAN_OK;
}
