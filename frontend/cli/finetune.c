// gradplan finetune: trains a LoRA adapter, and shows how that goes.
#include "frontend/cli/language_model.h"

#if GRADPLAN_HAS_LLM

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

// Between lines of progress: on a terminal, where each replaces the last, and in a log.
#define TERMINAL_SECONDS 0.1
#define LOG_SECONDS 10

static volatile sig_atomic_t is_interrupted;

static void note_interruption(int number) { is_interrupted = number; }

// A second one ends the command at once. One that is ignored, as under nohup, stays so.
static void catch_interruptions(void) {
  const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
  for (int i = 0; i < COUNT_OF(numbers); i++) {
    struct sigaction old,
        action = {.sa_handler = note_interruption, .sa_flags = (int)SA_RESETHAND | SA_RESTART};
    if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
      sigaction(numbers[i], &action, NULL);
  }
}

// ---- Progress ----

typedef struct display {
  bool is_terminal, line_is_open;
  double next_line; // by seconds_now
  plan_finetune_progress last;
} display;

static void close_line(display *d) {
  if (d->line_is_open) fprintf(stderr, "\n");
  d->line_is_open = false;
}

static void show_data(const plan_finetune_progress *p) {
  fprintf(stderr, "%lld tokens to train on and %lld held out; %lld steps on rows of %lld\n",
          (long long)p->tokens, (long long)p->held_out_tokens, (long long)p->steps,
          (long long)p->length);
  if (p->cut)
    fprintf(stderr, "chats that are cut short to fit a row (see --length): %lld\n",
            (long long)p->cut);
  if (p->skipped)
    fprintf(stderr, "chats that are left out, with no answer within a row: %lld\n",
            (long long)p->skipped);
  if (p->step) fprintf(stderr, "resuming after step %lld\n", (long long)p->step);
}

static void show_step(display *d, const plan_finetune_progress *p) {
  if (seconds_now() < d->next_line && p->step < p->steps) return;
  d->next_line = seconds_now() + (d->is_terminal ? TERMINAL_SECONDS : LOG_SECONDS);
  long long left = llround(p->seconds_left);
  fprintf(stderr, "%sstep %lld/%lld  loss %.3f  %.1f tokens/s  %lld:%02lld:%02lld left%s",
          d->line_is_open ? "\r" : "", (long long)p->step, (long long)p->steps, p->loss,
          p->tokens_per_second, left / 3600, left / 60 % 60, left % 60,
          d->is_terminal ? "\033[K" : "\n");
  d->line_is_open = d->is_terminal;
}

static bool show_progress(void *context, const plan_finetune_progress *p) {
  display *d = context;
  if (p->event == PLAN_FINETUNE_READY) {
    catch_interruptions();
    show_data(p);
  } else if (p->event == PLAN_FINETUNE_STEPPED) {
    show_step(d, p);
  } else if (p->event == PLAN_FINETUNE_EVALUATED) {
    close_line(d);
    fprintf(stderr, "held-out loss %.3f after %lld steps\n", p->held_out_loss, (long long)p->step);
  }
  d->last = *p;
  return !is_interrupted;
}

// ---- The result ----

static void print_number(const char *name, double value) {
  if (isfinite(value))
    printf(", \"%s\": %.6g", name, value);
  else
    printf(", \"%s\": null", name);
}

static void print_json(const plan_finetune_progress *p) {
  printf("{\"steps\": %lld, \"tokens\": %lld, \"held_out_tokens\": %lld", (long long)p->steps,
         (long long)p->tokens, (long long)p->held_out_tokens);
  print_number("loss", p->loss);
  print_number("first_held_out_loss", p->first_held_out_loss);
  print_number("held_out_loss", p->held_out_loss);
  print_number("tokens_per_second", p->tokens_per_second);
  printf("}\n");
}

void command_finetune(request *r) {
  language_model m = language_model_open(r);
  display d = {isatty(STDERR_FILENO)};
  plan_finetune_options options = r->tuning;
  options.seed = (uint64_t)r->seed;
  options.on_progress = show_progress;
  options.context = &d;
  plan_error err;
  plan_status status = plan_llm_finetune(m.llm, m.tokenizer, r->data, r->out, &options, &err);
  close_line(&d);
  require(r, status == PLAN_OK, &err);
  if (d.last.held_out_loss > d.last.first_held_out_loss)
    fprintf(stderr, "the held-out loss rose: try fewer --epochs, a lower --rate, or more data\n");
  fprintf(stderr, "wrote %s\n", r->out);
  if (r->json) print_json(&d.last);
}

#else

void command_finetune(request *r) {
  arena_fail(&r->arena, PLAN_UNAVAILABLE, "this build lacks language models (GRADPLAN_LLM)");
}

#endif
