// Profiling a runner: each kernel's total time, and the latest calls as a Chrome trace.
#include "runtime/profile.h"

#include "ir/base/stream.h"
#include "runtime/files/file_io.h"

#include <time.h>
#include <unistd.h>

typedef struct span {
  double start, seconds;
  int32_t report; // or -1 for a whole run
} span;

// A ring, which keeps the last `capacity` spans.
struct profile_timeline {
  size_t capacity, count;
  double run_start, last_end;
  span spans[];
};

double profile_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void add_span(profile_timeline *line, span s) {
  line->spans[line->count++ % line->capacity] = s;
  line->last_end = s.start + s.seconds;
}

void profile_add(plan_runner *r, int32_t report, double start, double seconds) {
  r->times[report].seconds += seconds;
  if (r->timeline)
    add_span(r->timeline,
             (span){start == PROFILE_AFTER_LAST ? r->timeline->last_end : start, seconds, report});
}

void profile_begin_run(profile_timeline *line) { line->run_start = line->last_end = profile_now(); }

void profile_end_run(profile_timeline *line) {
  double now = profile_now(), end = now > line->last_end ? now : line->last_end;
  add_span(line, (span){line->run_start, end - line->run_start, -1});
}

// ---- Totals ----

// A runner of several sizes profiles each, and shows the one that ran last.
static const plan_runner *shown(const plan_runner *runner) {
  return runner && runner->sizes ? runner->sizes->runners[runner->sizes->latest] : runner;
}

void plan_runner_set_profiling(plan_runner *runner, bool enabled) {
  if (!runner) return;
  if (runner->sizes) {
    for (int i = 0; i < runner->sizes->count; i++)
      plan_runner_set_profiling(runner->sizes->runners[i], enabled);
    return;
  }
  const plan_t *plan = runner->plan;
  runner->profiling = enabled;
  for (int i = 0; i < plan->image->reports.count; i++) {
    const image_report *report = &plan->reports[i];
    runner->times[i] =
        (plan_kernel_time){plan->strings + report->name, 0, 0, report->flops, report->bytes};
  }
  mem_free(runner->timeline);
  runner->timeline = NULL;
}

size_t plan_runner_profile(const plan_runner *runner, plan_kernel_time *out_times,
                           size_t capacity) {
  runner = shown(runner);
  size_t count = runner ? (size_t)runner->plan->image->reports.count : 0;
  for (size_t i = 0; out_times && i < count && i < capacity; i++) out_times[i] = runner->times[i];
  return count;
}

// ---- The timeline ----

plan_status plan_runner_start_timeline(plan_runner *runner, size_t capacity, plan_error *err) {
  if (!runner || capacity == 0)
    return error_set(err, PLAN_INVALID_ARGUMENT, "timeline: the %s",
                     runner ? "capacity is 0" : "runner is NULL");
  if (runner->sizes) {
    plan_status status = PLAN_OK;
    for (int i = 0; status == PLAN_OK && i < runner->sizes->count; i++)
      status = plan_runner_start_timeline(runner->sizes->runners[i], capacity, err);
    return status;
  }
  size_t bytes = capacity < SIZE_MAX / 2 / sizeof(span)
                     ? sizeof(profile_timeline) + capacity * sizeof(span)
                     : SIZE_MAX;
  profile_timeline *line = mem_alloc_zero(bytes);
  if (!line) return error_out_of_memory(err, bytes);
  line->capacity = capacity;
  plan_runner_set_profiling(runner, true);
  runner->timeline = line;
  return PLAN_OK;
}

typedef struct saving {
  arena arena;
  const plan_runner *runner;
  const char *path;
} saving;

static long long nanoseconds(double seconds) { return (long long)(1e9 * seconds + 0.5); }

// A "complete" event of the Trace Event Format, whose times are microseconds.
static void print_span(text *out, const plan_runner *r, const span *s, int process) {
  long long start = nanoseconds(s->start), length = nanoseconds(s->start + s->seconds) - start;
  text_printf(out, ",\n{\"ph\":\"X\",\"pid\":%d,\"tid\":0,\"ts\":%lld.%03lld,\"dur\":%lld.%03lld,",
              process, start / 1000, start % 1000, length / 1000, length % 1000);
  if (s->report < 0) {
    text_printf(out, "\"cat\":\"run\",\"name\":\"run\"}");
    return;
  }
  const plan_kernel_time *kernel = &r->times[s->report];
  text_printf(out, "\"cat\":\"kernel\",\"name\":");
  text_json_string(out, kernel->name);
  text_printf(out, ",\"args\":{\"number\":%d,\"flops\":%lld,\"bytes\":%lld}}", s->report,
              (long long)kernel->flops, (long long)kernel->bytes);
}

static void save(void *context) {
  saving *job = context;
  const profile_timeline *line = job->runner->timeline;
  file_writer *file = file_create(&job->arena, job->path);
  stream out = {{&job->arena}, file_take, file};
  int process = (int)getpid();
  text_printf(&out.pending,
              "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{\"ph\":\"M\",\"pid\":%d,\"tid\":0,"
              "\"name\":\"thread_name\",\"args\":{\"name\":\"Gradplan\"}}",
              process);
  size_t oldest = line->count > line->capacity ? line->count - line->capacity : 0;
  for (size_t i = oldest; i < line->count; i++) {
    print_span(&out.pending, job->runner, &line->spans[i % line->capacity], process);
    stream_flush_if_full(&out);
  }
  text_printf(&out.pending, "\n]}\n");
  stream_flush(&out);
  file_commit(file);
}

plan_status plan_runner_save_timeline(const plan_runner *runner, const char *path,
                                      plan_error *err) {
  runner = shown(runner);
  if (!runner || !runner->timeline)
    return error_set(err, PLAN_INVALID_ARGUMENT, "timeline: the runner %s",
                     runner ? "has none (use plan_runner_start_timeline)" : "is NULL");
  saving job = {.runner = runner, .path = path};
  return arena_run(&job.arena, save, &job, err);
}
