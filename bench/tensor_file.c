// Writing tensors for another process, and checking one contestant's against the interpreter's.
#include "tensor_file.h"

#include "util.h"

#include <math.h>
#include <string.h>

// An output's largest error, over its largest magnitude. Sums are ordered differently everywhere.
#define F32_TOLERANCE 2e-4
#define F64_TOLERANCE 1e-10
// A training step's gradients are compared in the L2 norm, and loosely: when rounding puts one
// activation on the other side of a ReLU or a max, its whole term comes or goes. In mlp-step, one
// such term is over 1% of a gradient.
#define MOMENT_TOLERANCE 3e-2

enum { CHUNK = 4096 }; // elements compared at a time

size_t tensor_bytes(plan_dtype dtype, plan_shape shape) {
  return (size_t)plan_shape_count(shape) * plan_dtype_size(dtype);
}

json_t *shape_to_json(plan_shape shape) {
  json_t *dims = json_array();
  for (int i = 0; i < shape.rank; i++) json_array_append_new(dims, json_integer(shape.dims[i]));
  return dims;
}

// ---- Writing ----

tensor_file tensor_file_create(const char *path) {
  return (tensor_file){fopen(path, "wb"), json_array()};
}

void tensor_file_add(tensor_file *file, const char *role, plan_tensor_info info, const void *data) {
  if (!file->stream) return;
  json_array_append_new(file->index,
                        json_pack("{ss ss ss so sI}", "name", info.name, "role", role, "dtype",
                                  plan_dtype_name(info.dtype), "shape", shape_to_json(info.shape),
                                  "offset", (json_int_t)ftello(file->stream)));
  fwrite(data, 1, tensor_bytes(info.dtype, info.shape), file->stream);
}

json_t *tensor_file_close(tensor_file *file) {
  bool failed = !file->stream || ferror(file->stream);
  if (file->stream && fclose(file->stream) != 0) failed = true;
  if (failed) json_decref(file->index);
  return failed ? NULL : file->index;
}

// ---- Comparing ----

typedef struct comparison {
  FILE *expected, *actual;
  double least_scale;
  double worst; // the largest error of an output so far
} comparison;

typedef struct difference {
  double largest, largest_expected; // magnitudes
  double squares, squares_expected;
} difference;

static bool read_chunk(FILE *stream, bool is_f64, size_t count, double *out_values) {
  if (is_f64) return fread(out_values, sizeof(double), count, stream) == count;
  float narrow[CHUNK];
  if (fread(narrow, sizeof(float), count, stream) != count) return false;
  for (size_t i = 0; i < count; i++) out_values[i] = narrow[i];
  return true;
}

// Of the tensor that both streams are at. A short or non-finite one makes `squares` non-finite.
static difference measure(const comparison *c, size_t count, bool is_f64) {
  difference d = {.largest_expected = c->least_scale};
  double want[CHUNK], got[CHUNK];
  for (size_t done = 0; done < count; done += CHUNK) {
    size_t n = count - done < CHUNK ? count - done : CHUNK;
    if (!read_chunk(c->expected, is_f64, n, want) || !read_chunk(c->actual, is_f64, n, got))
      return (difference){.squares = NAN};
    for (size_t i = 0; i < n; i++) {
      double error = fabs(got[i] - want[i]);
      if (error > d.largest) d.largest = error;
      if (fabs(want[i]) > d.largest_expected) d.largest_expected = fabs(want[i]);
      d.squares += error * error;
      d.squares_expected += want[i] * want[i];
    }
  }
  return d;
}

static double relative_error(difference d, bool in_l2) {
  if (!isfinite(d.squares)) return NAN;
  if (d.largest == 0) return 0;
  return in_l2 ? sqrt(d.squares / d.squares_expected) : d.largest / d.largest_expected;
}

static bool same_field(const json_t *a, const json_t *b, const char *key) {
  return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static const json_t *find_counterpart(const json_t *index, const json_t *tensor) {
  size_t i;
  json_t *other;
  json_array_foreach(index, i, other) {
    if (same_field(tensor, other, "name") && same_field(tensor, other, "role")) return other;
  }
  return NULL;
}

static size_t element_count(const json_t *tensor) {
  size_t count = 1, i;
  json_t *dim;
  json_array_foreach(json_object_get(tensor, "shape"), i, dim) {
    count *= (size_t)json_integer_value(dim);
  }
  return count;
}

static json_t *compare_tensor(comparison *c, const json_t *want, const json_t *got) {
  const char *name = text_at(want, "name"), *role = text_at(want, "role");
  if (!got) return text_of("the %s '%s' is missing", role, name);
  if (!same_field(want, got, "dtype") || !same_field(want, got, "shape"))
    return text_of("the %s '%s' differs from the interpreter's in dtype or shape", role, name);

  bool is_f64 = strcmp(text_at(want, "dtype"), "f64") == 0, is_moment = strcmp(role, "moment") == 0;
  fseeko(c->expected, (off_t)number_at(want, "offset"), SEEK_SET);
  fseeko(c->actual, (off_t)number_at(got, "offset"), SEEK_SET);
  double error = relative_error(measure(c, element_count(want), is_f64), is_moment);
  double tolerance = is_f64 ? F64_TOLERANCE : F32_TOLERANCE;
  if (is_moment)
    tolerance = MOMENT_TOLERANCE;
  else
    c->worst = fmax(c->worst, error);
  if (error <= tolerance) return NULL;
  return text_of("wrong result: the %s '%s' is off the interpreter's by %.2g, and %.0e is allowed",
                 role, name, error, tolerance);
}

static json_t *compare_all(comparison *c, const json_t *wanted, const json_t *index) {
  size_t i;
  json_t *want;
  json_array_foreach(wanted, i, want) {
    json_t *problem = compare_tensor(c, want, find_counterpart(index, want));
    if (problem) return problem;
  }
  return NULL;
}

json_t *tensor_files_compare(const json_t *expected, const json_t *actual, double least_scale,
                             double *out_error) {
  comparison c = {fopen(text_at(expected, "path"), "rb"), fopen(text_at(actual, "path"), "rb"),
                  least_scale};
  json_t *problem = c.expected && c.actual ? compare_all(&c, json_object_get(expected, "index"),
                                                         json_object_get(actual, "index"))
                                           : text_of("cannot read the results");
  if (c.expected) fclose(c.expected);
  if (c.actual) fclose(c.actual);
  *out_error = c.worst;
  return problem;
}
