// `list` and `run`: choosing by name, the method, failures and interrupts. The peers here are shell
// scripts in front of the interpreter's worker.
#include "tests/bench/shell.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// Makes every peer a worker whose requests first go through `filter`, a shell command that sees
// $request, which it may change, and $backend.
static void fake_peers(const char *filter) {
  write_text("python", test_printf("#!/bin/sh\nbackend=$3\necho $$ >$backend.pid\n"
                                   "while read -r request; do\n%s\necho \"$request\"\ndone |\n"
                                   "gradplan-bench worker interp\n",
                                   filter));
  ck_assert_int_eq(chmod(test_temp_path("python"), 0755), 0);
}

// The first number of that name in JSON text.
static double field(const char *json, const char *name) {
  const char *key = test_printf("\"%s\": ", name), *at = strstr(json, key);
  ck_assert_msg(at, "no field %s", name);
  return strtod(at + strlen(key), NULL);
}

TEST(list_names_backends_and_cases) {
  const char *out = shell_expect(0, "gradplan-bench list").out;
  const char *parts[] = {"  interp ",        "  cpu-blas ",        "  onnxruntime ",
                         "\npattern/pool\n", "\nhot/matmul-512\n", "\nmodel/gpt2-decode\n"};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) ASSERT_CONTAINS(out, parts[i]);
  ck_assert_int_eq(count_of(out, "\nsweep/"), 21 * 3 * 2 + 1 + 4 * 3);
  ck_assert_str_eq(shell_expect(0, "gradplan-bench list | sort | uniq -d").out, "");
}

TEST(names_select_in_order_and_once) {
  outcome o = shell_expect(0, "gradplan-bench run --dry-run -b hot/add 'hot/sum-*' -B jax,interp "
                              "-b hot/add,hot/matmul-512 -B interp");
  ck_assert_str_eq(o.out, "jax (peer)\ninterp\nhot/add\nhot/sum-axis-0\nhot/sum-axis-1\n"
                          "hot/matmul-512\n");
  o = shell_expect(0, "gradplan-bench run --dry-run -b all -B all");
  ck_assert_int_eq(count_of(o.out, "(peer)"), 10);
  ASSERT_CONTAINS(o.out, "\nlarge/data\n");
}

static const struct {
  const char *arguments;
  int status;
  const char *message;
} mistakes[] = {
    {"", 2, "usage: gradplan-bench list"},
    {"time", 2, "unknown command 'time'"},
    {"list hot", 2, "takes no arguments"},
    {"run", 2, "needs -b"},
    {"run hot", 2, "'hot' must follow -b or -B"},
    {"run -b", 2, "requires an argument"},
    {"run -b hot --fast", 2, "--fast"},
    {"run -b patern", 2, "the nearest: pattern"},
    {"run -b hot/sofmax", 2, "the nearest: hot/softmax"},
    {"run -b resnet", 2, "the nearest: model/resnet18"},
    {"run -b hot -B pytorch", 2, "unknown backend 'pytorch'; the nearest: torch"},
    {"run -b hot -t 0", 2, "--threads: got '0'"},
    {"run -b hot --rounds 2x", 2, "--rounds: got '2x'"},
    {"run -b hot --no-check --no-timing", 2, "nothing to do"},
    {"run -b hot --json missing/a.json", 1, "cannot write missing/a.json"},
    {"run -b hot --json .", 1, "Is a directory"},
    {"run -b hot -B jax", 3, "none of these backends"},
    {"compare a.json", 2, "two results files"},
    {"compare a.json b.json", 1, "cannot read a.json"},
    {"report", 2, "one or more results files"},
    {"report a.json --format pdf", 2, "expected markdown or html"},
    {"report a.json -o b.json", 2, "not a .json file"},
    {"list >/dev/full", 1, "cannot write"},
};

TEST_ROWS(mistakes_are_explained, sizeof mistakes / sizeof *mistakes) {
  const char *script = test_printf("gradplan-bench %s", mistakes[row].arguments);
  ASSERT_CONTAINS(shell_expect(mistakes[row].status, script).err, mistakes[row].message);
}

TEST(a_run_writes_a_full_record) {
  outcome o = shell_expect(0, "gradplan-bench run -b tape/deep-backward -B interp -t 1 --rounds 2 "
                              "--profile --json a.json -v && gradplan-bench report a.json >a.md");
  ASSERT_CONTAINS(o.out, "all kernels");
  ASSERT_CONTAINS(o.out, "to differentiate");
  ASSERT_CONTAINS(read_text("a.md"), "| tape/deep-backward |");

  const char *json = read_text("a.json");
  ck_assert(field(json, "version") == 1 && field(json, "threads") == 1);
  ck_assert(field(json, "target") == 4 && field(json, "forward_nodes") > 128);
  const char *positive[] = {"peak_gflops", "cache_gb_per_s", "memory_gb_per_s",   "compile_ms",
                            "floor_us",    "gb_per_s",       "record_ns_per_node"};
  for (size_t i = 0; i < sizeof positive / sizeof *positive; i++)
    ck_assert_msg(field(json, positive[i]) > 0, "%s", positive[i]);
  ASSERT_CONTAINS(json, "\"dtype\": \"f64\"");

  // The statistics, worked out again from the samples.
  double median = field(json, "median_us"), mean = field(json, "mean_us");
  int count = 0;
  double below = 0, sum = 0, squares = 0, least = INFINITY, most = 0;
  for (char *at = strchr(strstr(json, "\"samples_us\""), '['); *at == '[' || *at == ','; count++) {
    double sample = strtod(at + 1, &at);
    below += sample < median;
    sum += sample;
    squares += (sample - mean) * (sample - mean);
    least = fmin(least, sample);
    most = fmax(most, sample);
  }
  ck_assert(count >= 10 && fabs(below - count / 2.0) <= 1);
  ck_assert(least == field(json, "min_us") && most == field(json, "max_us"));
  ck_assert(test_numbers_match(mean, sum / count, 1e-6));
  ck_assert(test_numbers_match(field(json, "variance_us2"), squares / (count - 1), 1e-4));
}

TEST(an_absent_backend_is_skipped_with_its_reason) {
  outcome o = shell_expect(0, "gradplan-bench run -b hot/add -B interp torch --small --no-timing");
  ASSERT_CONTAINS(o.out, "Skipped torch: cannot start Python");
  ASSERT_CONTAINS(line_with(o.out, "hot/add", "interp"), "hot/add interp ok");
}

TEST(a_wrong_result_fails_and_the_rest_go_on) {
  fake_peers("request=$(echo \"$request\" | sed s,hot/add,hot/mul,)");
  const char *run = "gradplan-bench run -b hot/add hot/relu -B jax --small --no-timing";
  outcome o = shell_expect(1, run);
  ck_assert_str_eq(line_with(o.out, "hot/add", "jax"), "hot/add jax FAILED");
  ASSERT_CONTAINS(line_with(o.out, "hot/relu", "jax"), "hot/relu jax ok");
  ASSERT_CONTAINS(o.out, "-v shows why");
  ASSERT_CONTAINS(shell_expect(1, test_printf("%s -v", run)).out,
                  "FAILED hot/add on jax: wrong result: the output 'y'");
}

TEST(a_result_of_another_shape_fails) {
  fake_peers("request=$(echo \"$request\" | sed s,block-step,block-forward,)");
  outcome o =
      shell_expect(1, "gradplan-bench run -b model/block-step -B jax --small --no-timing -v");
  ASSERT_CONTAINS(o.out, "differs from the reference's in dtype or shape");
}

TEST(a_crash_fails_one_case) {
  fake_peers("case $request in *hot/add*) kill -s KILL -- -$$;; esac");
  outcome o =
      shell_expect(1, "gradplan-bench run -b hot/add hot/relu -B jax --small --no-timing -v");
  ASSERT_CONTAINS(o.out, "FAILED hot/add on jax: its process was killed");
  ASSERT_CONTAINS(line_with(o.out, "hot/relu", "jax"), "hot/relu jax ok");
}

TEST(contestants_take_turns_while_the_others_are_stopped) {
  // Each request to time logs who got it, and the state of the other peer's process.
  fake_peers("[ $backend = jax ] && other=torch || other=jax\n"
             "case $request in *'\"time\"'*)\n"
             "  echo $backend $(cut -d' ' -f3 /proc/$(cat $other.pid)/stat) >>turns;; esac");
  shell_expect(0, "gradplan-bench run -b hot/add -B torch jax --small --rounds 3 -v");
  const char *turns = read_text("turns"),
             *rounds = "torch T\njax T\njax T\ntorch T\ntorch T\njax T\n";
  ck_assert_int_eq(count_of(turns, " T\n"), count_of(turns, "\n"));
  ck_assert_str_eq(turns + strlen(turns) - strlen(rounds), rounds);
}

static const struct {
  const char *name;
  int status;
} signals[] = {{"INT", 130}, {"TERM", 143}, {"KILL", 137}};

TEST_ROWS(results_so_far_survive_an_interrupt, sizeof signals / sizeof *signals) {
  // The second case never answers: the peer interrupts the run instead.
  fake_peers(test_printf("case $request in *hot/relu*) kill -%s $PPID; read -r never; exit;; esac",
                         signals[row].name));
  outcome o =
      shell_expect(signals[row].status, "gradplan-bench run -b hot/add hot/relu hot/mul "
                                        "-B jax --small --no-timing --json a.json; exit $?");
  const char *report = shell_expect(0, "gradplan-bench report a.json").out;
  ASSERT_CONTAINS(report, "| hot/add | ok |");
  ck_assert_int_eq(count_of(report, "hot/relu") + count_of(report, "hot/mul"), 0);
  if (strcmp(signals[row].name, "KILL") == 0) return;

  ASSERT_CONTAINS(report, "The run was interrupted");
  ASSERT_CONTAINS(line_with(o.out, "hot/add", "jax"), "hot/add jax ok");
  ck_assert_int_eq(count_of(shell_expect(0, "ls").out, "gradplan-bench-"), 0);
}
