// Programs that link exports and libgradplan_rt, and the library itself.
#include "tests/frontend/export/linking.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MOST_RT_BYTES 300000
#define MOST_RT_ARCHIVE_BYTES 400000 // with relocations, which no program keeps

static void need_plain_build(void) {
  if (TEST_SANITIZED) test_skip("libgradplan_rt is sanitized");
}

TEST(the_runtime_is_small_and_stands_alone) {
  need_plain_build();
  run_tool(0, "strip -o rt.so " TEST_RT " && strip --strip-unneeded -o rt.a " TEST_RT_STATIC);
#ifdef __OPTIMIZE__
  size_t shared, archive;
  test_read_file(test_temp_path("rt.so"), &shared);
  test_read_file(test_temp_path("rt.a"), &archive);
  ck_assert_uint_lt(shared, MOST_RT_BYTES);
  ck_assert_uint_lt(archive, MOST_RT_ARCHIVE_BYTES);
#endif
  run_tool(1, "ldd rt.so | grep -iE 'llvm|blas|stdc|proto'");
  run_tool(1, "nm -D --undefined-only rt.so | grep -E 'dlopen|LLVM'");
  run_tool(1, "nm -DP --defined-only rt.so | grep -vE '^(plan_|GRADPLAN)'");
}

TEST(the_example_trains_and_resumes_without_llvm) {
#if defined(TEST_EXAMPLE) && GRADPLAN_HAS_JANSSON
  if (access("/usr/share/datasets/fashion-mnist", R_OK) != 0) test_skip("no Fashion-MNIST");
  const char *libraries = run_tool(0, "ldd " TEST_EXAMPLE " | cut -d' ' -f1");
  ASSERT_CONTAINS(libraries, "libgradplan_rt.so");
  ck_assert_msg(!strcasestr(libraries, "llvm") && !strstr(libraries, "blas"), "%s", libraries);
  ASSERT_CONTAINS(run_tool(0, TEST_EXAMPLE " --quick w.safetensors"), "after 60 steps");
  ASSERT_CONTAINS(run_tool(0, TEST_EXAMPLE " --quick w.safetensors"), "after 120 steps");
#else
  test_skip("the example was not built, or has no checkpoints");
#endif
}

static const char *const links[] = {
    TEST_CC " -std=c11 -x c %s -x none train.o serve.o " TEST_RT_STATIC
            " -ljansson -lz -lm -pthread",
    TEST_CC " -std=c11 -no-pie -static -x c %s -x none train.o serve.o " TEST_RT_STATIC
            " -ljansson -lz -lm -pthread",
    "c++ -std=c++17 -x c++ %s -x none train.o serve.o " TEST_RT " -Wl,-rpath," TEST_BINARY_DIR};

TEST_ROWS(two_exports_share_a_program_and_a_checkpoint, sizeof links / sizeof *links) {
  need_plain_build();
  need_tool("c++");
  if (!GRADPLAN_HAS_JANSSON) test_skip("no Jansson");
  if (!GRADPLAN_HAS_ZLIB) test_skip("no zlib");
  plan_graph *g = test_graph();
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(2));
  plan_value w = plan_param(g, "w", PLAN_F32, PLAN_SHAPE(2), plan_init_data((float[]){5, 7}));
  plan_entry *train = plan_entry_new(g), *serve = plan_entry_new(g);
  plan_sgd(train, plan_sum(plan_mul(w, x)), plan_scalar(g, 0.5), NULL); // w = [4.5, 2]
  plan_output(serve, "y", plan_mul(w, x));
  export_as("train", train, NULL, NULL);
  export_as("serve", serve, NULL, NULL);

  const char *source =
      "-Wall -Wextra -Werror -I. -I" TEST_SOURCE_DIR "/frontend/include " TEST_SOURCE_DIR
      "/tests/frontend/export/programs/two_exports.c.in";
  run_tool(0, test_printf(links[row], source));
  ASSERT_CONTAINS(run_tool(0, "./a.out"), "4.5 20 from " GRADPLAN_VERSION);
}

TEST_ROWS(a_state_reads_the_programs_weights_in_place, 2) {
  need_plain_build();
  if (!GRADPLAN_HAS_JANSSON) test_skip("no Jansson");
  if (!GRADPLAN_HAS_ZLIB) test_skip("no zlib");
  float *values = test_alloc(100000 * sizeof *values);
  values[7] = 3;
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y",
              plan_sum(plan_param(test_graph(), "w", PLAN_F32, PLAN_SHAPE(100000),
                                  plan_init_data(values))));
  export_as("model", entry, NULL, NULL);
  run_tool(
      0, test_printf(TEST_CC
                     " %s -I. -I" TEST_SOURCE_DIR "/frontend/include -x c " TEST_SOURCE_DIR
                     "/tests/frontend/export/programs/in_place.c.in -x none model.o " TEST_RT_STATIC
                     " -ljansson -lz -lm -pthread",
                     row ? "-no-pie -static" : ""));
  ck_assert_str_eq(run_tool(0, "./a.out"), "3 in 0 own bytes; 4 in 400000 own bytes; ");
}

static const struct {
  const char *exported_for, *emulated, *lacks;
} meetings[] = {
    {"x86-64-v2", "Nehalem"},
    {"x86-64-v3", "Haswell"},
    {"x86-64-v2", "core2duo", "sse4.1, sse4.2"},
    {"sandybridge", "Nehalem", "avx\n"},
    {"znver3", "SandyBridge", "avx2, fma, f16c, bmi2"},
    {"haswell", "Haswell,-fma", "fma\n"},
    {"haswell", "Haswell,-xsave",
     "avx, avx2, fma, f16c\n"}, // the system doesn't save the registers
    {"x86-64-v4", "Haswell", "avx512f, avx512vl, avx512bw, avx512dq"},
};

TEST_ROWS(missing_instructions_are_an_error, sizeof meetings / sizeof *meetings) {
  need_plain_build();
#ifndef __x86_64__
  test_skip("the player is not for x86-64");
#endif
  need_tool("qemu-x86_64");
  plan_entry *entry = plan_entry_new(test_graph());
  plan_value x = plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(64));
  plan_output(entry, "y", plan_floor(plan_exp(x)));
  export_as("model", entry, NULL, &(plan_export_options){.cpu = meetings[row].exported_for});
  link_export("model");
  test_write_bytes("in", (float[64]){[63] = 3}, 64 * sizeof(float));

  const char *lacks = meetings[row].lacks;
  const char *log =
      run_tool(lacks ? PLAN_UNAVAILABLE : PLAN_OK,
               test_printf("qemu-x86_64 -cpu %s " TEST_PLAYER " ./model.so model in out",
                           meetings[row].emulated));
  if (lacks)
    ASSERT_CONTAINS(log,
                    test_printf("%s, but this CPU lacks %s", meetings[row].exported_for, lacks));
  else
    ck_assert_float_eq(((float *)test_read_file(test_temp_path("out"), NULL))[63], 20);
}

// An unknown name would make LLVM print a warning, or end the process.
TEST(llvm_knows_every_cpu_that_is_listed) {
  need_cpu();
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_tanh(test_random(PLAN_F32, PLAN_SHAPE(64), -1, 1)));
  plan_error err;
  plan_export(entry, test_temp_path("model.o"), NULL, &(plan_export_options){.cpu = "?"}, &err);
  ck_assert(freopen(test_temp_path("stderr"), "w", stderr));
  int count = 0;
  char *rest = strstr(err.message, "native");
  for (const char *cpu; (cpu = strtok_r(rest, ", ", &rest)); count++) {
    export_as("model", entry, NULL, &(plan_export_options){.cpu = cpu});
    ck_assert_str_eq(run_tool(0, "nm -gP model.o | cut -d' ' -f1"), "model\n");
  }
  ck_assert_int_gt(count, 20);
  fflush(stderr);
  ck_assert_str_eq(test_read_file(test_temp_path("stderr"), NULL), "");
}
