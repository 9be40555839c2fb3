// The inside of a tracer, and of one call to it.
//
//   tracer.c  the public calls
//   call.c    finds, records and runs a call's stages
//   cut.c     decides what each stage computes and stores
//   shelf.c   keeps the stages, within limits
//
// A call's first stage is kept under a digest of the feeds' types, and each further one under a
// digest of the one before and what that computed. Where one is missing, the recorder runs from its
// start: the cuts that the call has passed are answered from memory, and the rest by running.
#ifndef FRONTEND_TRACER_TRACER_H
#define FRONTEND_TRACER_TRACER_H

#include "codegen/sharing.h"
#include "frontend/tracer/cut.h"
#include "frontend/tracer/shelf.h"

#include <gradplan/trace.h>
#include <sys/types.h>

// Records an entry for feeds of these names and types, and makes its own inputs. On failure `g` has
// failed.
typedef plan_entry *tracer_source(void *context, plan_graph *g, const plan_feed *feeds,
                                  size_t feed_count);

struct plan_tracer {
  tracer_source *record;
  void *context;
  void (*release)(void *context);
  plan_options options;
  plan_state *own_state;
  code_store *code;
  bool has_one_size;       // so its plan need share no code, unless it has stages
  fork_mutex compile_lock; // recording and compiling hold up no run of a plan that is kept
  _Atomic int64_t recordings, compiles;
  bool takes_turns; // its model draws random numbers, so calls on its own state hold `turn`
  fork_mutex turn;
  // Gaining a variable is writing, so it shuts the gate and waits for this process's runs to end.
  fork_mutex gate;
  _Atomic int running;
  pid_t process;
  shelf shelf;
};

// The tracer calls `release(context)` when it is freed, or at once if this fails.
plan_tracer *tracer_new(tracer_source *record, void *context, void (*release)(void *context),
                        const plan_tracer_options *options, plan_error *err);

typedef struct call_tensor {
  ir_type type;
  void *data;
} call_tensor;

// Start with the first four fields.
typedef struct tracer_call {
  plan_tracer *tracer;
  plan_state *state;
  const plan_feed *feeds;
  size_t feed_count;

  arena arena; // its error is the call's. A call of one stage that is kept allocates nothing.
  VEC(call_tensor) answers, slots;
  digest key;           // of the next stage
  stage *stage, *owner; // that stage once it is found, and the one that has its plan
  cutter *cutter;       // while recording
  int cuts;             // that the recorder has made so far
} tracer_call;

// Runs every stage but the last, and returns that one's plan, or NULL.
const plan_t *call_begin(tracer_call *c);
void call_run_last(tracer_call *c, const plan_fetch *fetches, size_t fetch_count);
// Frees what the call holds, and says how it went.
plan_status call_end(tracer_call *c, plan_error *err);

// plan_tracer_cut, for a graph that a tracer is recording. The elements last as long as the graph.
// On failure, NULL, and the graph has failed.
const void *call_cut(ir_node *asked, ir_nodes kept);

#endif
