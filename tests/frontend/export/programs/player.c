// player LIBRARY NAME INPUTS OUTPUTS
//
// Runs the export NAME of a shared library twice, with libgradplan_rt alone, so that a test can run
// it on an emulated CPU. The two files hold raw tensors in the plan's order. It exits with the
// error's code.
#include <dlfcn.h>
#include <gradplan.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_TENSORS 512
#define RUNS 2

static plan_error err = {PLAN_IO_ERROR, "cannot use the library or the files"};
static plan_feed feeds[MAX_TENSORS];
static plan_fetch fetches[MAX_TENSORS];

static void check(bool succeeded) {
  if (succeeded) return;
  puts(err.message);
  exit((int)err.code);
}

static size_t bytes_of(plan_tensor_info t) {
  return (size_t)plan_shape_count(t.shape) * plan_dtype_size(t.dtype);
}

static void *read_bytes(FILE *file, size_t size) {
  void *bytes = malloc(size + 1);
  check(bytes && fread(bytes, 1, size, file) == size && !feof(file) && !ferror(file));
  return bytes;
}

int main(int argc, char **argv) {
  void *library = argc == 5 ? dlopen(argv[1], RTLD_NOW) : NULL;
  check(library);
  plan_t *plan = plan_from_export(dlsym(library, argv[2]), NULL, 0, NULL, &err);
  check(plan);
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  size_t inputs = plan_input_count(plan), outputs = plan_output_count(plan);
  FILE *in = fopen(argv[3], "rb"), *out = fopen(argv[4], "wb");
  check(state && in && out && inputs <= MAX_TENSORS && outputs <= MAX_TENSORS);

  for (size_t i = 0; i < inputs; i++) {
    plan_tensor_info t = plan_input_info(plan, i);
    feeds[i] = (plan_feed){t.name, t.dtype, t.shape, read_bytes(in, bytes_of(t))};
  }
  for (size_t i = 0; i < outputs; i++) {
    plan_tensor_info t = plan_output_info(plan, i);
    fetches[i] = plan_fetch_of(t.name, t.dtype, t.shape, malloc(bytes_of(t) + 1));
  }
  for (int run = 0; run < RUNS; run++) {
    check(plan_run(plan, state, feeds, inputs, fetches, outputs, &err) == PLAN_OK);
    for (size_t i = 0; i < outputs; i++)
      fwrite(fetches[i].data, 1, bytes_of(plan_output_info(plan, i)), out);
  }
  check(fclose(in) == 0 && fclose(out) == 0);
  plan_state_free(state);
  plan_free(plan);
  return 0;
}
