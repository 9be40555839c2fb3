// gradplan-bench: the command line.
#include "driver/driver.h"
#include "report/report.h"
#include "results.h"
#include "selection.h"
#include "util.h"
#include "worker/worker.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_ROUNDS = 5, MAX_COUNT = 1000 };
enum { PLAIN_ARGUMENT = 1 }; // what getopt gives for one, when its option string starts with '-'

static const char usage[] =
    "usage: gradplan-bench list\n"
    "       gradplan-bench run -b SUITE[/CASE]... [-B BACKEND...] [OPTION]...\n"
    "       gradplan-bench compare A.json B.json\n"
    "       gradplan-bench report FILE... [--format markdown|html] [-o FILE]\n"
    "\n"
    "list prints the backends and the cases. run checks and times every pairing.\n"
    "compare shows what changed beyond the noise. report writes Markdown or one HTML page.\n"
    "\n"
    "options of run:\n"
    "  -b, --bench NAME...    suites, cases, shell patterns such as 'hot/matmul-*', or all\n"
    "  -B, --backend NAME...  backends, or all (default: interp cpu)\n"
    "      --json FILE        save the results, after every case\n"
    "  -t, --threads N        threads and cores for every contestant (default: GRADPLAN_THREADS,\n"
    "                         or all)\n"
    "  -p, --profile          print each plan, and the time of each of its kernels\n"
    "  -v, --verbose          show why a case failed, and what the contestants print\n"
    "      --rounds N         turns that each contestant gets (default: 5)\n"
    "      --small            reduce the sizes of the slow cases\n"
    "      --no-timing        only check the results\n"
    "      --no-check         only time: don't wait for the interpreter\n"
    "      --dry-run          only print the backends and cases that are selected\n"
    "      --peer-cache DIR   keep torch.compile's kernels in DIR, and don't time its compiling\n"
    "\n"
    "GRADPLAN_BENCH_PYTHON names the Python that has the peers (default: python3).\n"
    "GRADPLAN_BENCH_MODELS names a folder that keeps the models that suites fetch or make.\n"
    "Exit status: 0 done, 1 failed, 2 wrong usage, 3 unsupported.\n";

static int wrong_usage(const char *problem) {
  if (problem) complain("%s", problem);
  fputs("'gradplan-bench --help' shows the usage.\n", stderr);
  return EXIT_USAGE;
}

static int list_command(int argc, char **argv) {
  (void)argv;
  if (argc != 1) return wrong_usage("list takes no arguments");
  puts("Backends:");
  for (const bench_backend *b = backends; b < backends + BACKEND_COUNT; b++) {
    plan_error err;
    printf("  %-14s %s", b->name, b->summary);
    if (!b->is_peer && !plan_backend_available(b->backend, &err))
      printf(" (absent: %s)", err.message);
    putchar('\n');
  }
  puts("Cases:");
  for (size_t i = 0; case_at(i); i++) puts(case_at(i)->name);
  return EXIT_DONE;
}

// ---- run ----

static bool parse_count(const char *what, const char *text, int *out_count) {
  char *end;
  long count = strtol(text, &end, 10);
  *out_count = (int)count;
  if (!*end && count >= 1 && count <= MAX_COUNT) return true;
  complain("%s: got '%s', expected a whole number from 1 to %d", what, text, MAX_COUNT);
  return false;
}

// Adds each of the comma-separated `words` to the list of the option -b or -B.
static bool parse_names(run_options *options, int list, char *words) {
  if (list != 'b' && list != 'B') {
    complain("'%s' must follow -b or -B", words);
    return false;
  }
  for (const char *word; (word = strsep(&words, ","));)
    if (!(list == 'b' ? select_cases(word, options->cases)
                      : select_backends(word, options->backends)))
      return false;
  return true;
}

static bool parse_run_option(run_options *options, int option) {
  switch (option) {
  case 'b':
  case 'B': return parse_names(options, option, optarg);
  case 't': return parse_count("--threads", optarg, &options->contest.threads);
  case 'r': return parse_count("--rounds", optarg, &options->contest.rounds);
  case 'j': options->json_path = optarg; return true;
  case 'k': options->peer_cache = optarg; return true;
  case 'n': options->dry_run = true; return true;
  case 'v': options->verbose = true; return true;
  case 'p': options->contest.profile = true; return true;
  case 's': options->contest.small = true; return true;
  case 'T': options->contest.untimed = true; return true;
  case 'C': options->contest.unchecked = true; return true;
  default: wrong_usage(NULL); return false;
  }
}

static bool parse_run(int argc, char **argv, run_options *options) {
  static const struct option names[] = {{"bench", required_argument, NULL, 'b'},
                                        {"backend", required_argument, NULL, 'B'},
                                        {"threads", required_argument, NULL, 't'},
                                        {"rounds", required_argument, NULL, 'r'},
                                        {"json", required_argument, NULL, 'j'},
                                        {"verbose", no_argument, NULL, 'v'},
                                        {"peer-cache", required_argument, NULL, 'k'},
                                        {"profile", no_argument, NULL, 'p'},
                                        {"no-timing", no_argument, NULL, 'T'},
                                        {"small", no_argument, NULL, 's'},
                                        {"no-check", no_argument, NULL, 'C'},
                                        {"dry-run", no_argument, NULL, 'n'},
                                        {0}};
  for (int option, last = 0; (option = getopt_long(argc, argv, "-b:B:t:vp", names, NULL)) != -1;) {
    if (option != PLAIN_ARGUMENT) last = option;
    if (!(option == PLAIN_ARGUMENT ? parse_names(options, last, optarg)
                                   : parse_run_option(options, option)))
      return false;
  }
  if (optind < argc) return parse_names(options, 0, argv[optind]);

  const char *threads = getenv("GRADPLAN_THREADS");
  if (options->contest.threads || !threads || !*threads) return true;
  return parse_count("GRADPLAN_THREADS", threads, &options->contest.threads);
}

static int print_selection(const run_options *options) {
  const char *name;
  json_t *unused;
  json_object_foreach(options->backends, name, unused) {
    printf("%s%s\n", name, backend_find(name)->is_peer ? " (peer)" : "");
  }
  json_object_foreach(options->cases, name, unused) puts(name);
  return EXIT_DONE;
}

static int start_run(run_options *options) {
  if (json_object_size(options->cases) == 0)
    return wrong_usage("run needs -b with a suite, a case or all");
  if (options->contest.untimed && options->contest.unchecked)
    return wrong_usage("--no-timing with --no-check leaves nothing to do");
  if (options->json_path && !*options->json_path) return wrong_usage("--json needs a file name");
  if (json_object_size(options->backends) == 0) {
    select_backends("interp", options->backends);
    select_backends("cpu", options->backends);
  }
  return options->dry_run ? print_selection(options) : driver_run(options);
}

static int run_command(int argc, char **argv) {
  run_options options = {json_object(), json_object(), .contest.rounds = DEFAULT_ROUNDS};
  int status = parse_run(argc, argv, &options) ? start_run(&options) : EXIT_USAGE;
  json_decref(options.cases);
  json_decref(options.backends);
  return status;
}

// ---- compare and report ----

static int load_runs(char **paths, int count, json_t *runs) {
  int status = EXIT_DONE;
  for (int i = 0; i < count && status == EXIT_DONE; i++) {
    json_t *run;
    status = results_load(paths[i], &run);
    json_array_append_new(runs, run);
  }
  return status;
}

static int compare_command(int argc, char **argv) {
  if (getopt_long(argc, argv, "", (const struct option[]){{0}}, NULL) != -1)
    return wrong_usage(NULL);
  if (argc - optind != 2) return wrong_usage("compare takes two results files");
  json_t *runs = json_array();
  int status = load_runs(argv + optind, 2, runs);
  if (status == EXIT_DONE) report_changes(stdout, json_array_get(runs, 0), json_array_get(runs, 1));
  json_decref(runs);
  return status;
}

static int write_report(const json_t *runs, const char *path, bool as_html) {
  FILE *out = path ? fopen(path, "w") : stdout;
  if (out) report_document(out, runs, as_html);
  bool failed = !out || ferror(out);
  if (out && path && fclose(out) != 0) failed = true;
  if (failed && path) complain("cannot write %s: %s", path, strerror(errno));
  return failed ? EXIT_FAILED : EXIT_DONE;
}

static int report_command(int argc, char **argv) {
  static const struct option names[] = {
      {"format", required_argument, NULL, 'f'}, {"out", required_argument, NULL, 'o'}, {0}};
  const char *format = NULL, *path = NULL;
  for (int option; (option = getopt_long(argc, argv, "o:", names, NULL)) != -1;) {
    if (option == '?') return wrong_usage(NULL);
    *(option == 'f' ? &format : &path) = optarg;
  }
  const char *extension = path && strrchr(path, '.') ? strrchr(path, '.') + 1 : "";
  if (strcasecmp(extension, "json") == 0)
    return wrong_usage("-o names the report, which is Markdown or HTML, not a .json file");
  if (!format) format = strncasecmp(extension, "htm", strlen("htm")) == 0 ? "html" : "markdown";
  if (strcmp(format, "html") != 0 && strcmp(format, "markdown") != 0) {
    complain("--format: got '%s', expected markdown or html", format);
    return EXIT_USAGE;
  }
  if (optind == argc) return wrong_usage("report takes one or more results files");

  json_t *runs = json_array();
  int status = load_runs(argv + optind, argc - optind, runs);
  if (status == EXIT_DONE) status = write_report(runs, path, strcmp(format, "html") == 0);
  json_decref(runs);
  return status;
}

// ---- Dispatch ----

static int worker_command(int argc, char **argv) {
  const bench_backend *backend = argc == 2 ? backend_find(argv[1]) : NULL;
  if (!backend || backend->is_peer) return wrong_usage("worker takes one of Gradplan's backends");
  return worker_serve(backend);
}

static int dispatch(int argc, char **argv) {
  static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
  } commands[] = {{"list", list_command},
                  {"run", run_command},
                  {"compare", compare_command},
                  {"report", report_command},
                  {"worker", worker_command}};
  if (argc < 2) {
    fputs(usage, stderr);
    return EXIT_USAGE;
  }
  for (int i = 1; i < argc; i++) {
    if (strcmp(argv[i], "--help") != 0 && strcmp(argv[i], "-h") != 0) continue;
    fputs(usage, stdout);
    return EXIT_DONE;
  }
  if (strcmp(argv[1], "--version") == 0) {
    printf("gradplan-bench %s\n", plan_version());
    return EXIT_DONE;
  }
  for (size_t i = 0; i < COUNT_OF(commands); i++)
    if (strcmp(argv[1], commands[i].name) == 0) return commands[i].run(argc - 1, argv + 1);
  complain("unknown command '%s': expected list, run, compare or report", argv[1]);
  return wrong_usage(NULL);
}

int main(int argc, char **argv) {
  int status = dispatch(argc, argv);
  if (fflush(stdout) == 0 && !ferror(stdout)) return status;
  complain("cannot write to standard output");
  return EXIT_FAILED;
}
