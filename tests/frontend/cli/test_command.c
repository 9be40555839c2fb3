// The gradplan command, run as a user runs it.
#include "tests/support/files.h"

#include <elf.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static plan_error err;

// Runs the command in the test's folder. Returns all that it printed.
static const char *gradplan(int expected_status, const char *arguments) {
  const char *command =
      test_printf("cd '%s' && '" GRADPLAN_COMMAND "' %s >log 2>&1", test_temp_path("."), arguments);
  int status = system(command); // NOLINT(cert-env33-c): the shell is part of what is tested
  const char *log = test_read_file(test_temp_path("log"), NULL);
  ck_assert_msg(WIFEXITED(status) && WEXITSTATUS(status) == expected_status,
                "gradplan %s ended with %d:\n%.2000s", arguments, WEXITSTATUS(status), log);
  return log;
}

// y = relu(x * w), and each run doubles w.
static void write_model(void) {
  test_write_text("model", "gradplan graph 1\n"
                           "%x = input \"x\" : f32[3]\n"
                           "%w = variable \"w\" trained init=6 data=[2,3,-4] : f32[3]\n"
                           "%product = mul %x %w : f32[3]\n"
                           "%y = relu %product : f32[3]\n"
                           "%0 = output \"y\" %y : f32[3]\n"
                           "%twice = add %w %w : f32[3]\n"
                           "%1 = assign %w %twice : f32[3]\n"
                           "end\n");
  plan_feed x = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(3), (float[]){1, 10, 100});
  ASSERT_OK(plan_file_write(test_temp_path("x.npy"), &x, 1, NULL, &err), err);
  x.shape = PLAN_SHAPE(2);
  ASSERT_OK(plan_file_write(test_temp_path("short.npy"), &x, 1, NULL, &err), err);
}

static test_tensor result(const char *file_name, const char *name) {
  plan_file *file = plan_file_open(test_temp_path(file_name), &err);
  test_tensor tensor = {PLAN_F32, PLAN_SHAPE(3), 3, test_alloc(12)};
  ASSERT_OK(plan_file_read(file, name, PLAN_F32, tensor.shape, tensor.data, &err), err);
  plan_file_close(file);
  return tensor;
}

static const char *backend(void) {
  static const char *const names[] = {
      [PLAN_INTERP] = "interp", [PLAN_CPU] = "cpu", [PLAN_CUDA] = "cuda"};
  return names[test_options().backend];
}

TEST_BACKENDS(run_writes_outputs_gradients_and_state) {
  write_model();
  gradplan(0, test_printf("run model --input x=x.npy --backend %s --out y.npy --save-state w.npz",
                          backend()));
  ASSERT_VALUES(result("y.npy", "arr_0"), 2, 30, 0);
  gradplan(0, test_printf("run --grad --backend=%s --state w.npz model --input x=x.npy "
                          "--out y.safetensors",
                          backend()));
  ASSERT_VALUES(result("y.safetensors", "y"), 4, 60, 0);
  ASSERT_VALUES(result("y.safetensors", "grad.x"), 4, 6, 0);
  ASSERT_VALUES(result("y.safetensors", "grad.w"), 1, 10, 0);
}

TEST(compare_writes_a_chrome_trace) {
  if (!plan_backend_available(PLAN_CPU, NULL)) test_skip("no CPU back end");
  write_model();
  gradplan(0, "compare model --trace trace.json");
  ASSERT_CONTAINS(test_read_file(test_temp_path("trace.json"), NULL), "\"cat\":\"kernel\"");
  ASSERT_CONTAINS(gradplan(1, "compare model --trace no/trace.json"), "cannot create it");
}

static int cache_entries(void) {
  glob_t found;
  if (glob(test_temp_path("cache/*"), 0, NULL, &found) != 0) return 0;
  int count = (int)found.gl_pathc;
  globfree(&found);
  return count;
}

// Which tiling wins depends on a clock, but the result does not.
TEST(autotuning_changes_no_bit_and_keeps_its_winner) {
  if (!plan_backend_available(PLAN_CPU, NULL)) test_skip("no CPU back end");
  test_write_text("model", "gradplan graph 1\n"
                           "%x = input \"x\" : f32[150,150]\n"
                           "%y = matmul %x %x : f32[150,150]\n"
                           "%0 = output \"y\" %y : f32[150,150]\n"
                           "end\n");
  test_tensor x = test_eval(test_random(PLAN_F32, PLAN_SHAPE(150, 150), -1, 1));
  plan_feed feed = plan_feed_of("x", PLAN_F32, x.shape, x.data);
  ASSERT_OK(plan_file_write(test_temp_path("x.npy"), &feed, 1, NULL, &err), err);
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), true);
  gradplan(0, "describe model");
  ck_assert_int_eq(cache_entries(), 0);
  gradplan(0, "describe model --autotune");
  ck_assert_int_eq(cache_entries(), 1);
  gradplan(0, "export model --autotune --to object --out m.o");
  ck_assert_int_eq(cache_entries(), 1);

  gradplan(0, "run model --input x=x.npy --autotune --out tuned.npy");
  setenv("GRADPLAN_CACHE", "off", true);
  gradplan(0, "run model --input x=x.npy --out plain.npy");
  size_t size, tuned_size;
  const char *plain = test_read_file(test_temp_path("plain.npy"), &size),
             *tuned = test_read_file(test_temp_path("tuned.npy"), &tuned_size);
  ck_assert_uint_eq(tuned_size, size);
  ck_assert_mem_eq(tuned, plain, size);
  ASSERT_CONTAINS(gradplan(3, "export model --autotune --to object --cpu aarch64 --out m.o"),
                  "autotune times this machine");
}

TEST(an_exported_model_runs) {
  write_model();
  gradplan(0, "export model --grad --to text --out copy");
  gradplan(0, "run copy --input x=x.npy --out y.npz");
  ASSERT_VALUES(result("y.npz", "grad.x"), 2, 3, 0);
  gradplan(0, "export model --to stablehlo --out m.mlir");
  ASSERT_CONTAINS(test_read_file(test_temp_path("m.mlir"), NULL), "stablehlo.multiply");
}

TEST(an_object_is_exported_with_its_header) {
  if (!plan_backend_available(PLAN_CPU, NULL)) test_skip("no CPU back end");
  write_model();
  gradplan(0, "export model --grad --to object --cpu aarch64 --out my-step.o");
  const char *header = test_read_file(test_temp_path("my-step.h"), NULL);
  ASSERT_CONTAINS(header, "extern const plan_exported my_step;");
  ASSERT_CONTAINS(header, "\"grad.w\" f32[3]");
  ck_assert_int_eq(((Elf64_Ehdr *)test_read_file(test_temp_path("my-step.o"), NULL))->e_machine,
                   EM_AARCH64);
  ASSERT_CONTAINS(gradplan(1, "export model --to object --cpu z80 --out m.o"), "x86-64-v3");
}

TEST(only_an_exports_own_header_is_replaced) {
  if (!plan_backend_available(PLAN_CPU, NULL)) test_skip("no CPU back end");
  write_model();
  for (int i = 0; i < 2; i++) gradplan(0, "export model --to object --out e.o");
  const char *header = test_write_text("f.h", "int f(void);\n");
  ASSERT_CONTAINS(gradplan(1, "export model --to object --out f.o"), "f.h: the export's header");
  ck_assert_str_eq(test_read_file(header, NULL), "int f(void);\n");
  ck_assert_int_ne(access(test_temp_path("f.o"), F_OK), 0);
}

TEST(a_file_is_replaced_only_by_its_own_kind) {
  write_model();
  ck_assert_int_eq(symlink("y.npz", test_temp_path("link")), 0);
  gradplan(2, "run model --input x=x.npy --out y.npz --save-state link");
  gradplan(0, "run model --input x=x.npy --out x.npy --save-state w.npz");
  gradplan(0, "run model --input x=x.npy --out x.npy --state w.npz --save-state w.npz");
  ASSERT_VALUES(result("x.npy", "arr_0"), 8, 180, 0);
  ASSERT_VALUES(result("w.npz", "w"), 8, 12, -16);
}

// A stray byte, an overlong form, a surrogate, a code past the last, and a character cut short.
TEST(what_is_printed_is_utf8_whatever_the_names) {
  if (!plan_backend_available(PLAN_CPU, NULL)) test_skip("no CPU back end");
#define NAME "é😀\\xff\\xc0\\xaf\\xed\\xa0\\x80\\xf4\\x90\\x80\\x80\\xe2\\x82"
  test_write_text("model", "gradplan graph 1 %x = input \"x\" : f32[3] %y = neg %x : f32[3] "
                           "%0 = output \"" NAME "\" %y : f32[3] end");
  const char *replaced = "\\ufffd\\ufffd\\ufffd\\ufffd";
  ASSERT_CONTAINS(gradplan(0, "compare model --json"),
                  test_printf("\"é😀%s%s%s\"", replaced, replaced, replaced));
  gradplan(0, "export model --to text --out copy");
  ASSERT_CONTAINS(test_read_file(test_temp_path("copy"), NULL), NAME);
  ASSERT_CONTAINS(gradplan(0, "describe model --dot"), "&#255;&#192;");
}

TEST(an_unknown_op_is_unsupported) {
  test_write_text("model", "gradplan graph 1 %x = input \"x\" : f32[3] %y = zeta %x : f32[3] end");
  ASSERT_CONTAINS(gradplan(3, "describe model"), "no op `zeta`");
}

TEST(every_integer_dtype_is_read_drawn_and_compared) {
  static const char *const names[] = {"i8", "i16", "u16", "u32", "u64"};
  static const plan_dtype dtypes[] = {PLAN_I8, PLAN_I16, PLAN_U16, PLAN_U32, PLAN_U64};
  for (int i = 0; i < 5; i++) {
    plan_feed x = plan_feed_of("x", dtypes[i], PLAN_SCALAR, &(uint64_t){7});
    ASSERT_OK(plan_file_write(test_temp_path("x.npy"), &x, 1, NULL, &err), err);
    for (int widened = 0; widened < 2; widened++) {
      const char *type = widened ? "i64" : names[i];
      test_write_text("model",
                      test_printf("gradplan graph 1 %%x = input \"x\" : %s[] %%y = add %%x "
                                  "%%x : %s[] %%0 = output \"y\" %%y : %s[] end",
                                  type, type, type));
      gradplan(0, "run model --input x=x.npy --out y.npy");
      plan_file *file = plan_file_open(test_temp_path("y.npy"), &err);
      ck_assert_str_eq(plan_dtype_name(plan_file_info(file, 0).dtype), type);
      int64_t y;
      ASSERT_OK(plan_file_read(file, "arr_0", PLAN_I64, PLAN_SCALAR, &y, &err), err);
      ck_assert_int_eq(y, 14);
      plan_file_close(file);
      if (widened) continue;
      ASSERT_CONTAINS(gradplan(0, "describe model --dot"), type);
      if (i == 4) ASSERT_CONTAINS(gradplan(0, "compare model --backend interp"), "error 0.00e+00");
    }
  }
}

static const struct {
  const char *arguments;
  int status;
  const char *part;
  bool needs_cpu;
} calls[] = {
    {"--version", 0, "gradplan " GRADPLAN_VERSION},
    {"--help", 0, "gradplan compare MODEL"},
    {"export --help", 0, "--to object|stablehlo|text"},
    {"describe model --backend interp", 0, "fused 0 groups"},
    {"describe model --stage graph", 0, "= relu %2 : f32[3]"},
    {"describe model --dot", 0, "n0_2 -> n0_3;"},
    {"describe model --dot", 0, "digraph \"graph\" {"}, // unquoted, that name is a keyword
    {"describe model", 0, "peak memory", true},
    {"describe model --stage plan --dot", 0, "subgraph cluster_", true},
    {"describe model --stage llvm", 0, "define ", true},
    {"compare model --grad", 0, "largest relative error 0.00e+00", true},
    {"compare model --input x=x.npy --json", 0, "\"max_rel_error\": 0,", true},

    {"run absent --out y.npz", 1, "absent: cannot open it"},
    {"run x.npy --out y.npz", 1, "x.npy:1:1: got the byte 0x93"},
    {"run model --out y.npz", 1, "add --input x=FILE.npy"},
    {"run model --input x=short.npy --out y.npz", 1, "got f32[2], expected f32[3]"},
    {"run model --input z=x.npy --out y.npz", 1, "no input \"z\""},
    {"run model --input x=x.npy --input x=x.npy --out y.npz", 1, "given twice"},
    {"describe model --dim n=3", 1, "no symbolic dimension \"n\""},
    {"check --only nothing", 1, "no case"},

    {"", 2, "usage:"},
    {"walk", 2, "no command \"walk\""},
    {"run --out y.npz", 2, "needs a MODEL"},
    {"run model", 2, "needs --out"},
    {"run model --out", 2, "--out needs FILE"},
    {"run model --out y.txt", 2, "expected a .npz"},
    {"run model --json", 2, "run has no option --json"},
    {"run model --input x.npy", 2, "expected NAME=FILE"},
    {"describe model other", 2, "unexpected argument"},
    {"describe model --dim n=-1", 2, "whole number"},
    {"describe model --stage ir", 2, "expected graph|"},
    {"export model --to text --cpu aarch64 --out m", 2, "are for --to object"},
    {"export model --to text --autotune --out m", 2, "--autotune is for --to object"},
    {"describe model --stage asm --dot", 2, "--dot draws"},
    {"run model --out y.npz --save-state ./y.npz", 2, "--out and --save-state are the same file"},
    {"run model --out y.npz --save-state model", 2, "--save-state and MODEL"},
    {"run model --state x.npy --out x.npy", 2, "--out and --state"},
    {"run model --input x=x.npy --out y.npz --save-state x.npy", 2, "--save-state and --input"},
    {"export model --to stablehlo --out model", 2, "--out and MODEL"},
    {"export model --to object --out m.o --save-state m.h", 2, "and the object's header"},
    {"export model model --to text --out m", 2, "are for --to object"},
    {"export model --to object --out m.o --size 3", 2, "expected the like of length=16,32"},
    {"export model --to object --out m.o --size n=4..2", 2, "expected the like"},
    {"export model --to object --out m.o --size n=1,", 2, "expected the like"},
    {"export model --to object --out m.o --size n=1..40,m=1..40", 2, "at most 1024 sizes"},
    {"export model --to object --out m.o --pad-with x=one", 2, "expected a number"},
    {"compare model --trace model", 2, "--trace and MODEL"},

    {"run model --backend cuda --out y.npz", 3, "cuda is not supported"},
    {"describe model --stage ptx --backend cpu", 3, "the stages of --backend cpu are llvm and asm"},
};

TEST_ROWS(each_call_ends_as_it_should, sizeof calls / sizeof *calls) {
  write_model();
  if (calls[row].needs_cpu && !plan_backend_available(PLAN_CPU, NULL)) return;
  ASSERT_CONTAINS(gradplan(calls[row].status, calls[row].arguments), calls[row].part);
}

TEST_BACKENDS(check_passes) {
  const char *log = gradplan(0, test_printf("check --backend %s --only .f32", backend()));
  ASSERT_CONTAINS(log, "ok      conv_blocks.f32");
  ck_assert_ptr_null(strstr(log, "FAILED"));
}
