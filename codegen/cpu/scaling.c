// A task's work is the instructions that a dry run counts. Each core takes the next task when it is
// free, and a launch ends with the last of them. The cores are taken to share no bandwidth.
#include "codegen/cpu/scaling.h"

#include "codegen/kir/dry_run.h"

#include <math.h>

#define INSTRUCTIONS_A_CYCLE 3.0
// What one core moves between its own caches and the rest.
#define BYTES_A_CYCLE 16.0
// Handing out a launch's tasks and waiting for them: about a microsecond.
#define LAUNCH_CYCLES 3000.0
// A loop with more turns ends on its data, and counts as one turn.
#define MOST_TURNS (1LL << 32)
// More tasks than this are counted in groups, each by its first.
#define MOST_COUNTED_TASKS 1024

// ---- One launch ----

static double count_block(dry_run *w, const kir_block *block);

static double count_turn(dry_run *w, const kir_value *loop, int64_t turn) {
  dry_set_turn(w, loop, turn);
  return count_block(w, loop->body);
}

// The last turn may be ragged. The middle one stands for the others.
static double count_loop(dry_run *w, const kir_value *loop) {
  int64_t turns = dry_index(w, loop->index, 0);
  if (turns > MOST_TURNS) turns = 1;
  double others = turns > 1 ? (double)(turns - 1) * count_turn(w, loop, (turns - 1) / 2) : 0;
  return others + (turns > 0 ? count_turn(w, loop, turns - 1) : 0);
}

static double count_block(dry_run *w, const kir_block *block) {
  double count = 1;
  VEC_EACH (each, block->values) {
    const kir_value *v = *each;
    dry_compute(w, v);
    if (v->op == KIR_LOOP) count += count_loop(w, v);
    if (v->op == KIR_IF && dry_lane(w, v->args[0], 0)) count += count_block(w, v->body);
    if (v->op == KIR_LOAD || v->op == KIR_STORE || v->op == KIR_ALU || v->op == KIR_SHUFFLE ||
        v->op == KIR_DOT)
      count += (double)ceil_div(max_i64(v->lanes * (int64_t)plan_dtype_size(v->dtype), 1),
                                w->k->target->vector_bytes);
  }
  return count;
}

typedef struct split {
  double instructions;
  double longest; // the busiest core's share of them
} split;

static split split_kernel(const kir_function *k) {
  dry_run w = dry_run_of(k);
  int cores = k->target->cores;
  double *loads = ARENA_NEW(k->arena, double, cores), total = 0, longest = 0;
  VEC_EACH (each, k->root->values) {
    const kir_value *v = *each;
    dry_compute(&w, v);
    if (v->op == KIR_LOOP) loads[0] += count_loop(&w, v);
    int64_t tasks = v->op == KIR_TASKS ? v->index->constant : 0;
    for (int64_t task = 0, group = ceil_div(tasks, MOST_COUNTED_TASKS); task < tasks;
         task += group) {
      int idlest = 0;
      for (int core = 1; core < cores; core++)
        if (loads[core] < loads[idlest]) idlest = core;
      loads[idlest] += (double)min_i64(group, tasks - task) * count_turn(&w, v, task);
    }
  }
  for (int core = 0; core < cores; core++) {
    total += loads[core];
    longest = fmax(longest, loads[core]);
  }
  return (split){fmax(total, 1), total > 0 ? longest / total : 1};
}

// ---- The plan ----

typedef struct line {
  const sched_step *step;
  int kernel;
  int64_t tasks;
  double balance, cycles; // those on all the cores
} line;

typedef struct prediction {
  const schedule *schedule;
  const codegen_kernels *kernels;
  split *splits; // by kernel
  VEC(line) lines;
  double on_one, on_all, serial; // cycles
} prediction;

static void predict_launch(prediction *p, const sched_step *step, const sched_launch *launch,
                           double turns) {
  split *s = &p->splits[launch->code];
  if (s->instructions == 0) *s = split_kernel(p->kernels->functions.items[launch->code]);
  double bytes = 0, cycles = s->instructions / INSTRUCTIONS_A_CYCLE;
  VEC_EACH (buffer, launch->buffers)
    bytes += (double)p->schedule->buffers.items[*buffer].place.bytes;
  bytes = fmin(bytes, s->instructions * p->kernels->target->vector_bytes); // as of an embedding
  cycles = turns * fmax(cycles, bytes / BYTES_A_CYCLE);
  line l = {step, launch->code, launch->tasks, 1 / (s->longest * p->kernels->target->cores),
            cycles * s->longest + (launch->tasks > 1 ? turns * LAUNCH_CYCLES : 0)};
  VEC_PUSH(p->schedule->arena, p->lines, l);
  p->on_one += cycles;
  p->on_all += l.cycles;
  p->serial += launch->tasks > 1 ? 0 : cycles;
}

static void predict_block(prediction *p, const sched_block *block, double turns) {
  VEC_EACH (each, block->steps) {
    const sched_step *step = *each;
    const ir_node *first = step->members.items[0];
    for (int i = 0; i < 2 && step->bodies[i]; i++)
      predict_block(p, step->bodies[i],
                    first->op == OP_SCAN ? turns * (double)first->attrs->count : turns);
    VEC_EACH (launch, step->launches)
      if (launch->kind == RUN_KERNEL && !launch->prepare && !launch->undoes)
        predict_launch(p, step, launch, turns);
  }
}

void scaling_report(text *out, const schedule *s, const codegen_kernels *kernels) {
  prediction p = {s, kernels, ARENA_NEW(s->arena, split, kernels->functions.count)};
  predict_block(&p, s->blocks.items[0], 1);
  int cores = kernels->target->cores;
  text_printf(out, "a prediction for %d cores, from counted instructions; nothing was timed\n",
              cores);
  text_printf(out, "  step  kernel   tasks  balance    time\n");
  VEC_EACH (l, p.lines)
    text_printf(out, "  #%-5d %5d %7lld %7.0f%% %6.1f%%  %s\n", l->step->line, l->kernel,
                (long long)l->tasks, 100 * l->balance, 100 * l->cycles / fmax(p.on_all, 1),
                l->step->pattern);
  text_printf(out, "serial share %.2f%%; predicted speed-up %.1f on %d cores\n",
              100 * p.serial / fmax(p.on_one, 1), fmax(p.on_one, 1) / fmax(p.on_all, 1), cores);
}
