// The gradplan command: reads the command line, runs a command, and reports how it ended.
#include "frontend/cli/cli.h"
#include "runtime/files/file_io.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2, EXIT_UNSUPPORTED = 3 };

// One bit for each row of `commands`.
enum { RUN = 1, DESCRIBE = 2, COMPARE = 4, EXPORT = 8, CHECK = 16, GENERATE = 32, FINETUNE = 64 };
enum {
  MODELS = RUN | DESCRIBE | COMPARE | EXPORT,
  LLMS = GENERATE | FINETUNE, // their MODEL is a language model
  LOWERS = RUN | DESCRIBE | COMPARE | CHECK | LLMS
};
enum { DEFAULT_TOKENS = 256 };

static const struct {
  const char *name;
  void (*run)(request *r);
  const char *usage, *summary;
} commands[] = {
    {"run", command_run, "MODEL [--input NAME=FILE]... --out FILE",
     "Runs a model, and writes its outputs by name."},
    {"describe", command_describe, "MODEL [--stage STAGE] [--dot]",
     "Shows a stage of compiling a model."},
    {"compare", command_compare, "MODEL [--input NAME=FILE]... [--json]",
     "Runs a model interpreted and fused: error, time, memory and each kernel's time."},
    {"export", command_export, "MODEL... --to FORMAT --out PATH",
     "Writes a model for use elsewhere."},
    {"check", command_check, "[--backend BACKEND]",
     "Runs every op and pattern, with gradients, against the interpreter."},
    {"generate", command_generate, "MODEL --prompt TEXT [--tokens N] [--temperature T] [--chat]",
     "Continues a text with a language model: a .gguf file, or a Hugging Face folder."},
    {"finetune", command_finetune, "MODEL --data FILE --out ADAPTER.gguf",
     "Trains a LoRA adapter for a language model. After an interruption, the same command "
     "resumes."},
};

typedef enum option_kind {
  FLAG,
  TEXT,
  CHOICE,
  COUNT,
  REAL,
  PROMPT,
  SIZES,
  INPUT,
  DIM,
  PADDING
} option_kind;

typedef struct option {
  const char *name;
  option_kind kind;
  size_t offset;       // in the request
  int allowed, needed; // by which commands
  const char *value;   // for a choice, the words to choose from
  const char *help;
} option;

#define AT(member) offsetof(request, member)
static const option options[] = {
    {"--input", INPUT, 0, MODELS, 0, "NAME=FILE",
     "an input from a .npy, .npz or .safetensors file; without NAME=, all of the file's"},
    {"--dim", DIM, 0, MODELS, 0, "NAME=N", "the size of a symbolic dimension of an ONNX model"},
    {"--grad", FLAG, AT(grad), MODELS, 0, "",
     "adds grad.NAME, the gradient of the first output's sum, for each float input and weight"},
    {"--out", TEXT, AT(out), RUN | EXPORT | FINETUNE, RUN | EXPORT | FINETUNE, "FILE",
     "where to write; for run, a .npz, a .safetensors or, for one output, a .npy"},
    {"--to", CHOICE, AT(to), EXPORT, EXPORT, "object|stablehlo|text", "the format to export"},
    {"--cpu", TEXT, AT(cpu), EXPORT, 0, "CPU",
     "what an object is for, such as x86-64-v3 or aarch64 (default: native)"},
    {"--cores", COUNT, AT(cores), LOWERS | EXPORT, 0, "N",
     "how many cores the work is cut for (default: those it may use, or 8 with --cpu)"},
    {"--name", TEXT, AT(name), EXPORT, 0, "NAME",
     "the C name that an object defines (default: the file's name)"},
    {"--size", SIZES, 0, EXPORT, 0, "NAME=N,...",
     "sizes for an object to hold, such as length=16,32 or batch=1,8,past=1..100: each "
     "combination"},
    {"--pad", FLAG, AT(pad), EXPORT, 0, "",
     "an object of several sizes pads other feeds with 0, to the next size"},
    {"--pad-with", PADDING, 0, EXPORT, 0, "NAME=VALUE", "the same, with VALUE for the input NAME"},
    {"--stage", CHOICE, AT(stage), DESCRIBE, 0, "graph|passes|plan|kernel|llvm|asm|cuda|ptx|tasks",
     "the stage to show (default: plan)"},
    {"--cuda-arch", COUNT, AT(cuda_arch), DESCRIBE, 0, "N",
     "describes the plan for a GPU such as 90, for sm_90 (default: this machine's, or 80)"},
    {"--dot", FLAG, AT(dot), DESCRIBE, 0, "",
     "draws the stage graph (default), passes or plan for Graphviz"},
    {"--prompt", PROMPT, 0, GENERATE, 0, "TEXT", "the text to continue; several make one batch"},
    {"--chat", FLAG, AT(chat), GENERATE, 0, "", "answers the prompt, in the model's chat template"},
    {"--system", TEXT, AT(system), GENERATE, 0, "TEXT", "the system message of that chat"},
    {"--tokens", COUNT, AT(tokens), GENERATE, 0, "N", "the most new tokens (default: 256)"},
    {"--no-stop", FLAG, AT(no_stop), GENERATE, 0, "", "goes on past a token that ends the text"},
    {"--temperature", REAL, AT(temperature), GENERATE, 0, "T",
     "above 0, draws each token (default: 0, the likeliest)"},
    {"--top-k", COUNT, AT(top_k), GENERATE, 0, "N", "draws from the N likeliest tokens"},
    {"--top-p", REAL, AT(top_p), GENERATE, 0, "P",
     "draws from the fewest tokens whose probabilities add up to P"},
    {"--beams", COUNT, AT(beams), GENERATE, 0, "N", "searches with N beams, up to 16"},
    {"--data", TEXT, AT(data), FINETUNE, FINETUNE, "FILE", "plain text, or chats in JSON or JSONL"},
    {"--epochs", COUNT, AT(tuning.epochs), FINETUNE, 0, "N", "passes over the data (default: 3)"},
    {"--steps", COUNT, AT(tuning.steps), FINETUNE, 0, "N", "how many steps, instead of epochs"},
    {"--rate", REAL, AT(tuning.rate), FINETUNE, 0, "R",
     "the highest learning rate (default: 0.0005)"},
    {"--rank", COUNT, AT(tuning.rank), FINETUNE, 0, "N", "of the adapter (default: 8)"},
    {"--alpha", REAL, AT(tuning.alpha), FINETUNE, 0, "A",
     "scales the adapter by A over its rank (default: twice the rank)"},
    {"--length", COUNT, AT(tuning.length), FINETUNE, 0, "N",
     "tokens in a row (default: 256, or the longest chat, up to 2048)"},
    {"--batch", COUNT, AT(tuning.batch), FINETUNE, 0, "N", "rows in a step (default: 1)"},
    {"--held-out", REAL, AT(tuning.held_out), FINETUNE, 0, "SHARE",
     "the share of the data that only measures (default: 0.05)"},
    {"--kept-mb", COUNT, AT(tuning.kept_megabytes), FINETUNE, 0, "N",
     "memory for the backward pass; layers that don't fit are computed twice (default: 768)"},
    {"--lora", TEXT, AT(lora), LLMS, 0, "FILE",
     "an adapter in llama.cpp's format, to apply or to train further"},
    {"--float-activations", FLAG, AT(float_activations), LLMS, 0, "",
     "rounds neither activations nor the KV cache of a quantized model, which is slower"},
    {"--json", FLAG, AT(json), COMPARE | LLMS, 0, "", "prints JSON"},
    {"--trace", TEXT, AT(trace), COMPARE, 0, "FILE",
     "also writes each kernel's calls as a Chrome trace, for Perfetto"},
    {"--backend", CHOICE, AT(backend), LOWERS, 0, "interp|cpu|cuda",
     "what runs the model (default: cpu, if this build has it)"},
    {"--threads", COUNT, AT(threads), LOWERS, 0, "N",
     "how many threads (default: GRADPLAN_THREADS, or every core)"},
    {"--exact", FLAG, AT(exact), LOWERS | EXPORT, 0, "", "asks for the interpreter's bits"},
    {"--assume-finite", FLAG, AT(assume_finite), LOWERS | EXPORT, 0, "",
     "lets the compiler fold 0 * x"},
    {"--autotune", FLAG, AT(autotune), LOWERS | EXPORT, 0, "",
     "times several tilings of each heavy product, and keeps the fastest"},
    {"--state", TEXT, AT(state), RUN | COMPARE | EXPORT, 0, "FILE",
     "loads the model's variables from a checkpoint"},
    {"--save-state", TEXT, AT(save_state), RUN | EXPORT, 0, "FILE",
     "writes the variables to a checkpoint, after the run if there is one"},
    {"--seed", COUNT, AT(seed), RUN | COMPARE | EXPORT | CHECK | LLMS, 0, "N",
     "the seed of random initial values, inputs and draws (default: 0)"},
    {"--only", TEXT, AT(only), CHECK, 0, "TEXT", "checks only the cases whose names contain TEXT"},
    {"--save-cases", TEXT, AT(out), CHECK, 0, "FOLDER",
     "also writes each case there as a model, to describe or to report"},
};

// ---- Help ----

// For one command, or with -1 for all of them.
static void print_help(FILE *out, int command) {
  fprintf(out, "usage:\n");
  for (int i = 0; i < COUNT_OF(commands); i++)
    if (command < 0 || command == i)
      fprintf(out, "  gradplan %s %s\n      %s\n", commands[i].name, commands[i].usage,
              commands[i].summary);
  fprintf(out, "  gradplan [COMMAND] --help\n  gradplan --version\n\noptions:\n");
  for (const option *o = options; o < options + COUNT_OF(options); o++)
    if (command < 0 || o->allowed & 1 << command)
      fprintf(out, "  %s%s%s\n      %s\n", o->name, *o->value ? " " : "", o->value, o->help);
  if (command < 0 || MODELS & 1 << command)
    fprintf(out, "\nMODEL is an .onnx file, or a graph in Gradplan's text form.");
  fprintf(out, "\nExit status: 0 done, 1 failed, 2 wrong usage, 3 unsupported.\n");
}

// ---- The command line ----

typedef struct invocation {
  char **words; // those still to read, ending in NULL
  int command;  // or -1
  bool understood;
  request request;
} invocation;

#define MISUSE(r, ...) arena_fail(&(r)->arena, PLAN_INVALID_ARGUMENT, __VA_ARGS__)

static int64_t parse_count(request *r, const option *o, const char *text) {
  char *end;
  errno = 0;
  long long count = strtoll(text, &end, 10);
  if (*text < '0' || *text > '9' || *end || errno)
    MISUSE(r, "%s: got \"%s\", expected a whole number", o->name, text);
  return count;
}

static double parse_real(request *r, const option *o, const char *text) {
  char *end;
  double value = strtod(text, &end);
  if (!*text || *end) MISUSE(r, "%s: got \"%s\", expected a number", o->name, text);
  return value;
}

static void set_option(request *r, const option *o, const char *value) {
  arena *a = &r->arena;
  void *field = (char *)r + o->offset;
  const char *equals = strchr(value, '=');
  const char *name = equals ? arena_printf(a, "%.*s", (int)(equals - value), value) : NULL;
  bool fits = *value && (o->kind < DIM || name) && (o->kind < INPUT || equals != value);
  if (o->kind == CHOICE)
    fits = !strchr(value, '|') &&
           strstr(arena_printf(a, "|%s|", o->value), arena_printf(a, "|%s|", value));
  if (o->kind == INPUT) fits &= name ? equals[1] != '\0' : !strstr(value, ".npy");
  if (!fits) MISUSE(r, "%s: got \"%s\", expected %s", o->name, value, o->value);
  switch (o->kind) {
  case COUNT: *(int64_t *)field = parse_count(r, o, value); break;
  case REAL: *(double *)field = parse_real(r, o, value); break;
  case PROMPT: VEC_PUSH(a, r->prompts, value); break;
  case SIZES: parse_sizes(r, value); break;
  case PADDING:
    VEC_PUSH(a, r->paddings, plan_padding_of(name, parse_real(r, o, equals + 1)));
    break;
  case INPUT: VEC_PUSH(a, r->inputs, (named_file){name, name ? equals + 1 : value}); break;
  case DIM: VEC_PUSH(a, r->dims, plan_onnx_dim_of(name, parse_count(r, o, equals + 1))); break;
  default: *(const char **)field = value; break;
  }
}

// A prompt may start with dashes too, as a comment in SQL or a Markdown file's header does.
static bool is_option(const char *word) {
  return strncmp(word, "--", 2) == 0 && word[2] >= 'a' && word[2] <= 'z';
}

// Takes `--name`, `--name value` or `--name=value`.
static void parse_option(invocation *call, const char *word) {
  request *r = &call->request;
  size_t length = strcspn(word, "=");
  const option *o = options, *end = options + COUNT_OF(options);
  while (o < end && (strncmp(o->name, word, length) != 0 || o->name[length])) o++;
  if (o == end || !(o->allowed & 1 << call->command))
    MISUSE(r, "%s has no option %.*s", commands[call->command].name, (int)length, word);
  if (o->kind == FLAG && word[length]) MISUSE(r, "%s takes no value", o->name);
  if (o->kind == FLAG)
    *(bool *)((char *)r + o->offset) = true;
  else if (word[length])
    set_option(r, o, word + length + 1);
  else if (*call->words && !is_option(*call->words))
    set_option(r, o, *call->words++);
  else
    MISUSE(r, "%s needs %s", o->name, o->value);
}

static bool is_one_of(const char *word, const char *a, const char *b, const char *c) {
  return strcmp(word, a) == 0 || strcmp(word, b) == 0 || strcmp(word, c) == 0;
}

static void check_generating(request *r) {
  if (!r->prompts.count) MISUSE(r, "generate needs --prompt TEXT");
  if (r->system && !r->chat) MISUSE(r, "--system is for --chat");
  if (!(r->temperature >= 0 && isfinite(r->temperature)))
    MISUSE(r, "--temperature: got %g, expected a number from 0 up", r->temperature);
  if (!(r->top_p >= 0 && r->top_p <= 1))
    MISUSE(r, "--top-p: got %g, expected a number from 0 to 1", r->top_p);
  if (r->beams > 1 && r->temperature > 0) MISUSE(r, "--beams takes no --temperature");
}

static void check_complete(invocation *call) {
  request *r = &call->request;
  const char *name = commands[call->command].name;
  if (r->models.count) r->model = r->models.items[0];
  if ((MODELS | LLMS) & 1 << call->command && !r->model) MISUSE(r, "%s needs a MODEL", name);
  if (1 << call->command == GENERATE) check_generating(r);
  for (const option *o = options; o < options + COUNT_OF(options); o++)
    if (o->needed & 1 << call->command && !*(const char **)((char *)r + o->offset))
      MISUSE(r, "%s needs %s %s", name, o->name, o->value);
  if (r->dot && r->stage && !is_one_of(r->stage, "graph", "passes", "plan"))
    MISUSE(r, "--dot draws the stages graph, passes and plan");
  if (r->state && r->to && strcmp(r->to, "text") == 0)
    MISUSE(r, "--state: the text form holds a model's initial values, not a state");
  if (r->to && strcmp(r->to, "object") != 0 && (r->cpu || r->cores || r->name || r->exact))
    MISUSE(r, "--cpu, --cores, --name and --exact are for --to object");
  if (r->to && strcmp(r->to, "object") != 0 && (r->assume_finite || r->autotune))
    MISUSE(r, "%s is for --to object", r->autotune ? "--autotune" : "--assume-finite");
  bool pads = r->pad || r->paddings.count;
  if (r->to && strcmp(r->to, "object") != 0 && (r->models.count > 1 || r->sizes.count || pads))
    MISUSE(r, "several models, --size and padding are for --to object");
  const char *suffix = r->out ? strrchr(r->out, '.') : NULL;
  if (1 << call->command == RUN && (!suffix || !is_one_of(suffix, ".npz", ".safetensors", ".npy")))
    MISUSE(r, "--out: got \"%s\", expected a .npz, .safetensors or .npy file", r->out);
  if (r->threads > INT32_MAX) MISUSE(r, "--threads: %lld is too many", (long long)r->threads);
}

// ---- No file that is written may be another of the command's ----

static void check_apart(request *r, const named_file *written, const char *name, const char *path) {
  if (written->path && path && paths_collide(&r->arena, written->path, path))
    MISUSE(r, "%s and %s are the same file, %s", written->name, name, path);
}

// The header of an object, as plan_export names it.
static const char *header_path(request *r) {
  if (!r->to || strcmp(r->to, "object") != 0) return NULL;
  return path_with_ending(&r->arena, r->out, ".h");
}

// What is read may be replaced by its own kind: a state by the next, and inputs by a run's outputs.
static void check_files(invocation *call) {
  request *r = &call->request;
  const named_file written[] = {{"--out", r->out},
                                {"--save-state", r->save_state},
                                {"--trace", r->trace},
                                {"the object's header", header_path(r)}},
                   *out = &written[0], *new_state = &written[1];
  for (const named_file *w = written; w < written + COUNT_OF(written); w++) {
    for (const named_file *other = written; other < w; other++)
      check_apart(r, other, w->name, w->path);
    VEC_EACH (path, r->models) check_apart(r, w, "MODEL", *path);
    if (w != new_state) check_apart(r, w, "--state", r->state);
    VEC_EACH (input, r->inputs)
      if (w != out || 1 << call->command != RUN) check_apart(r, w, "--input", input->path);
  }
}

// ---- The command ----

static void invoke(void *context) {
  invocation *call = context;
  request *r = &call->request;
  const char *name = *call->words++;
  if (call->command < 0) MISUSE(r, "there is no command \"%s\"", name);
  while (*call->words) {
    const char *word = *call->words++;
    if (*word == '-')
      parse_option(call, word);
    else if ((r->models.count ? EXPORT : MODELS | LLMS) & 1 << call->command)
      VEC_PUSH(&r->arena, r->models, word);
    else
      MISUSE(r, "unexpected argument \"%s\"", word);
  }
  check_complete(call);
  check_files(call);
  call->understood = true;
  commands[call->command].run(r);
  if (fflush(stdout) != 0 || ferror(stdout))
    arena_fail(&r->arena, PLAN_IO_ERROR, "cannot write to standard output");
}

int main(int argc, char **argv) {
  if (argc < 2) {
    print_help(stderr, -1);
    return EXIT_USAGE;
  }
  invocation call = {argv + 1, COUNT_OF(commands) - 1, .request.tokens = DEFAULT_TOKENS};
#if GRADPLAN_HAS_LLM
  call.request.tuning = plan_finetune_options_default();
#endif
  while (call.command >= 0 && strcmp(commands[call.command].name, argv[1]) != 0) call.command--;
  if (strcmp(argv[1], "--version") == 0) {
    printf("gradplan %s\n", plan_version());
    return EXIT_DONE;
  }
  for (int i = 1; i < argc; i++) {
    if (!is_one_of(argv[i], "--help", "-h", i == 1 ? "help" : "-h")) continue;
    print_help(stdout, call.command);
    return EXIT_DONE;
  }

  plan_error err;
  plan_status status = arena_run(&call.request.arena, invoke, &call, &err);
  if (status == PLAN_OK) return EXIT_DONE;
  fprintf(stderr, "gradplan: %s\n%s", err.message, call.understood ? "" : "See gradplan --help.\n");
  if (!call.understood) return EXIT_USAGE;
  return status == PLAN_UNSUPPORTED || status == PLAN_UNAVAILABLE ? EXIT_UNSUPPORTED : EXIT_FAILED;
}
