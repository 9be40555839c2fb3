// Saving and loading a state.
#include "tests/support/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#if GRADPLAN_HAS_JANSSON

static plan_error err;

// The params a.weight[2,3], a.bias[2] and b.weight[2], full of `value`.
static plan_state *small_state(double value) {
  plan_graph *g = plan_graph_new();
  plan_init init = plan_init_of(PLAN_INIT_CONSTANT, value, 0);
  plan_param(g, "a.weight", PLAN_F32, PLAN_SHAPE(2, 3), init);
  plan_param(g, "a.bias", PLAN_F32, PLAN_SHAPE(2), init);
  plan_param(g, "b.weight", PLAN_F32, PLAN_SHAPE(2), init);
  plan_state *state = plan_state_new(g, 0, &err);
  plan_graph_free(g);
  return state;
}

static test_tensor tensor_of(const plan_state *state, size_t index) {
  plan_tensor_info info = plan_state_info(state, index);
  int64_t count = plan_shape_count(info.shape);
  test_tensor tensor = {info.dtype, info.shape, count, test_alloc(8 * (size_t)count)};
  ASSERT_OK(plan_state_read(state, info.name, info.dtype, info.shape, tensor.data, &err), err);
  return tensor;
}

static const char *write_file(const plan_feed *tensors, size_t count) {
  const char *path = test_temp_path("weights.safetensors");
  ASSERT_OK(plan_file_write(path, tensors, count, NULL, &err), err);
  return path;
}

static plan_status load(plan_state *state, const char *path, plan_load_rule *rules, size_t count) {
  plan_load_options options = plan_load_options_default();
  options.rules = rules;
  options.rule_count = count;
  return plan_state_load(state, path, &options, &err);
}

static const double numbers[] = {1, 2, 3, 4, 5, 6};

TEST(a_strict_load_lists_every_fault_and_changes_nothing) {
  plan_feed tensors[] = {plan_feed_of("a.bias", PLAN_F64, PLAN_SHAPE(2), numbers),
                         plan_feed_of("a.weight", PLAN_F64, PLAN_SHAPE(3, 2), numbers),
                         plan_feed_of("c", PLAN_F64, PLAN_SCALAR, numbers),
                         plan_feed_of("d", PLAN_F64, PLAN_SCALAR, numbers)};
  plan_state *state = small_state(9);
  const char *path = write_file(tensors, 4);
  plan_state_load(state, path, NULL, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME,
               "1 missing: b.weight; 2 unexpected: c, d; "
               "1 misshapen: \"a.weight\" is f64[3,2], expected f32[2,3]");
  plan_load_rule rules[] = {plan_load_rule_of(PLAN_LOAD_ALLOW_MISSING, "b.*", NULL),
                            plan_load_rule_of(PLAN_LOAD_ALLOW_UNEXPECTED, "*", NULL),
                            plan_load_rule_of(PLAN_LOAD_SKIP, "a.weight", NULL),
                            plan_load_rule_of(PLAN_LOAD_TRANSPOSE, "*.wieght", NULL)};
  ck_assert_int_eq(load(state, path, rules, 2), PLAN_BAD_SHAPE);
  load(state, path, rules, 4);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "no tensor matches \"*.wieght\"");
  ASSERT_VALUES(tensor_of(state, 1), 9, 9);

  ASSERT_OK(load(state, path, rules, 3), err);
  ASSERT_VALUES(tensor_of(state, 0), 9, 9, 9, 9, 9, 9);
  ASSERT_VALUES(tensor_of(state, 1), 1, 2);
  plan_state_free(state);
}

TEST(rules_rename_and_transpose_in_order) {
  plan_feed tensors[] = {plan_feed_of("net.a.fc.bias", PLAN_F64, PLAN_SHAPE(2), numbers),
                         plan_feed_of("net.a.fc.weight", PLAN_F64, PLAN_SHAPE(3, 2), numbers),
                         plan_feed_of("b.gamma", PLAN_F64, PLAN_SHAPE(2), numbers + 4)};
  plan_load_rule rules[] = {plan_load_rule_of(PLAN_LOAD_RENAME, "net.*.fc.*", "*.*"),
                            plan_load_rule_of(PLAN_LOAD_RENAME, "*.gamma", "*.weight"),
                            plan_load_rule_of(PLAN_LOAD_TRANSPOSE, "*.weight", NULL),
                            plan_load_rule_of(PLAN_LOAD_RENAME, "b.weight", "a.bias")};
  plan_state *state = small_state(0);
  const char *path = write_file(tensors, 3);
  ASSERT_OK(load(state, path, rules, 3), err);
  ASSERT_VALUES(tensor_of(state, 0), 1, 3, 5, 2, 4, 6);
  ASSERT_VALUES(tensor_of(state, 2), 5, 6);
  load(state, path, rules, 4);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "two tensors are \"a.bias\"");
  rules[0].replacement = "*.*.*";
  ck_assert_int_eq(load(state, path, rules, 1), PLAN_INVALID_ARGUMENT);
  plan_state_free(state);
}

TEST(saving_takes_a_prefix_and_metadata) {
  plan_state *state = small_state(1);
  plan_save_options options = plan_save_options_default();
  options.prefix = "a.";
  options.metadata = (const char *[]){"epoch", "12"};
  options.metadata_count = 1;
  const char *path = test_temp_path("part");
  ASSERT_OK(plan_state_save(state, path, &options, &err), err);
  plan_file *file = plan_file_open(path, &err);
  ck_assert_uint_eq(plan_file_count(file), 2);
  ck_assert_str_eq(plan_file_metadata(file, "epoch"), "12");
  ck_assert_str_eq(plan_file_metadata(file, "gradplan.version"), "1");
  plan_file_close(file);
  options.prefix = "z.";
  ck_assert_int_eq(plan_state_save(state, path, &options, &err), PLAN_BAD_NAME);
  plan_state_free(state);
}

// ---- Resuming ----

static void train(const plan_t *plan, plan_state *state, int steps) {
  test_tensor loss;
  while (steps--) ASSERT_OK(test_run(plan, state, &loss, &err), err);
}

TEST_BACKENDS(resumed_training_has_the_same_bits) {
  plan_value x = plan_linear(test_random(PLAN_F32, PLAN_SHAPE(6, 4), -1, 1), "fc", 3, NULL);
  plan_value loss =
      plan_mean(plan_exp(plan_dropout(plan_batch_norm(x, "bn", true, NULL), "d", 0.5)));
  plan_entry *step = plan_entry_new(test_graph());
  plan_output(step, "loss", loss);
  plan_adam(step, loss, plan_scalar(test_graph(), 0.01), NULL);
  plan_options options = test_options();
  plan_t *plan = plan_lower(step, &options, &err);
  ck_assert_msg(plan, "%s", err.message);

  plan_state *states[] = {plan_state_new_for_plan(plan, 1, &err),
                          plan_state_new_for_plan(plan, 2, &err)};
  const char *path = test_temp_path("step3.safetensors");
  train(plan, states[0], 3);
  train(plan, states[1], 1);
  ASSERT_OK(plan_state_save(states[0], path, NULL, &err), err);
  ASSERT_OK(plan_state_load(states[1], path, NULL, &err), err);
  for (int i = 0; i < 2; i++) train(plan, states[i], 3);
  for (size_t i = 0; i < plan_state_count(states[0]); i++)
    ASSERT_CLOSE(tensor_of(states[1], i), tensor_of(states[0], i), 0);
  for (int i = 0; i < 2; i++) plan_state_free(states[i]);
  plan_free(plan);
}

TEST_BACKENDS(a_plan_sees_weights_loaded_after_it_packed_them) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(2, 3), 1, 0, 0, 0, 1, 1);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_linear(x, "a", 2, NULL));
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, &err);
  plan_state *state = small_state(0), *ones = small_state(1);
  const char *path = test_temp_path("ones");
  test_tensor y;
  ASSERT_OK(test_run(plan, state, &y, &err), err);
  ASSERT_OK(plan_state_save(ones, path, NULL, &err), err);
  ASSERT_OK(plan_state_load(state, path, NULL, &err), err);
  ASSERT_OK(test_run(plan, state, &y, &err), err);
  ASSERT_VALUES(y, 2, 2, 3, 3);
  plan_state_free(state);
  plan_state_free(ones);
  plan_free(plan);
}

// ---- Atomic saves ----

static int count_files(void) {
  DIR *folder = opendir(test_temp_path("."));
  int count = -2;
  while (folder && readdir(folder)) count++;
  if (folder) closedir(folder);
  return count;
}

// A limit on the size of files makes a write fail as on a full disk, or else kills the process.
TEST_ROWS(an_interrupted_save_leaves_the_old_file_whole, 2) {
  plan_state *old = small_state(1), *new = small_state(2);
  const char *path = test_temp_path("checkpoint");
  ASSERT_OK(plan_state_save(old, path, NULL, &err), err);
  pid_t child = fork();
  if (child == 0) {
    signal(SIGXFSZ, row ? SIG_DFL : SIG_IGN);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100});
    _exit(plan_state_save(new, path, NULL, NULL));
  }
  int status;
  waitpid(child, &status, 0);
  ck_assert(row ? WIFSIGNALED(status) : WEXITSTATUS(status) == PLAN_IO_ERROR);
  ck_assert_int_eq(count_files(), 1);
  ASSERT_OK(plan_state_load(new, path, NULL, &err), err);
  ASSERT_VALUES(tensor_of(new, 1), 1, 1);
  plan_state_free(old);
  plan_state_free(new);
}

// As on NFS.
static bool refuse_unnamed_files(void) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST(without_unnamed_files_a_save_removes_what_killed_ones_left) {
  if (!refuse_unnamed_files()) test_skip("no seccomp");
  const char *abandoned = test_write_text(".gradplan-7-0.tmp", "");
  const char *busy = test_write_text(".gradplan-8-0.tmp", ""), *own = test_write_text("a.tmp", "");
  const struct timespec long_ago[2] = {{1}, {1}};
  ck_assert(!utimensat(AT_FDCWD, abandoned, long_ago, 0) && !utimensat(AT_FDCWD, own, long_ago, 0));
  plan_state *state = small_state(1);
  ASSERT_OK(plan_state_save(state, test_temp_path("checkpoint"), NULL, &err), err);
  ASSERT_OK(plan_state_load(state, test_temp_path("checkpoint"), NULL, &err), err);
  ck_assert(access(busy, F_OK) == 0 && access(own, F_OK) == 0 && count_files() == 3);
  plan_state_free(state);
}

TEST(a_read_only_file_is_not_replaced) {
  plan_state *state = small_state(1);
  const char *path = test_write_text("best", "kept");
  ck_assert(chmod(path, 0444) == 0 && symlink("best", test_temp_path("latest")) == 0);
  plan_state_save(state, path, NULL, &err);
  ASSERT_ERROR(err, PLAN_IO_ERROR, "read-only");
  ck_assert_int_eq(plan_state_save(state, test_temp_path("latest"), NULL, &err), PLAN_IO_ERROR);
  ck_assert_str_eq(test_read_file(path, NULL), "kept");
  plan_state_free(state);
}

TEST(saving_keeps_a_link_and_the_permissions) {
  plan_state *state = small_state(1);
  const char *target = test_write_text("target", ""), *link = test_temp_path("latest");
  ck_assert(chmod(target, 0640) == 0 && symlink("target", link) == 0);
  ASSERT_OK(plan_state_save(state, link, NULL, &err), err);
  struct stat status;
  ck_assert(lstat(link, &status) == 0 && S_ISLNK(status.st_mode));
  ck_assert(stat(target, &status) == 0 && (status.st_mode & 0777) == 0640 && status.st_size > 0);
  ck_assert_int_eq(unlink(target), 0);
  ASSERT_OK(plan_state_save(state, link, NULL, &err), err);
  ck_assert_int_eq(access(target, F_OK), 0);
  plan_state_free(state);
}

#endif
