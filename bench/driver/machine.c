// Measuring the FMA peak, and the bandwidth at working sets from the first cache out to memory.
#include "machine.h"

#include "util.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>

#define TRIAL_SECONDS 0.006 // the best of several short trials dodges other work
enum {
  TRIALS = 4,
  CHAINS = 12,             // independent sums: covers the FMA latency on two ports, in 16 registers
  STREAMS = 4,             // read side by side, which keeps more lines on their way from memory
  FMA_TURNS = 20000,       // between looks at the clock
  STREAM_BYTES = 4 << 20,  // likewise
  SMALLEST_SET = 16 << 10, // bytes a thread; each working set is four times the last
  CACHE_SET = 1 << 20,     // the one that is shown as the cache's: beyond most private caches
  MEMORY_SET = 256 << 20   // bytes over all threads, beyond any shared cache
};

// Works on `bytes` of `memory` for a while, and returns the flops done or the bytes moved.
typedef double probe(void *memory, size_t bytes);

typedef struct probe_set {
  probe *multiply, *read, *read_apart, *copy;
} probe_set;

#define EACH_CHAIN(i) _Pragma("GCC unroll 12") for (size_t i = 0; (i) < CHAINS; (i)++)

// The probes, for vectors of WIDTH bytes.
#define DEFINE_PROBES(WIDTH, ATTRIBUTES)                                                           \
  typedef float vector##WIDTH __attribute__((vector_size(WIDTH)));                                 \
                                                                                                   \
  ATTRIBUTES static double multiply##WIDTH(void *memory, size_t bytes) {                           \
    (void)bytes;                                                                                   \
    volatile vector##WIDTH *data = memory;                                                         \
    vector##WIDTH sums[CHAINS], a = data[CHAINS], b = data[CHAINS + 1];                            \
    EACH_CHAIN(i) sums[i] = data[i];                                                               \
    for (int turn = 0; turn < FMA_TURNS; turn++) EACH_CHAIN(i) sums[i] = sums[i] * a + b;          \
    EACH_CHAIN(i) data[i] = sums[i];                                                               \
    return 2.0 * FMA_TURNS * CHAINS * (WIDTH) / sizeof(float);                                     \
  }                                                                                                \
                                                                                                   \
  ATTRIBUTES static double read##WIDTH(void *memory, size_t bytes) {                               \
    volatile vector##WIDTH *data = memory;                                                         \
    size_t count = bytes / (WIDTH) / CHAINS * CHAINS, moved = 0;                                   \
    for (; moved < STREAM_BYTES; moved += count * (WIDTH))                                         \
      for (size_t at = 0; at < count; at += CHAINS) EACH_CHAIN(i)(void) data[at + i];              \
    return (double)moved;                                                                          \
  }                                                                                                \
                                                                                                   \
  ATTRIBUTES static double read_apart##WIDTH(void *memory, size_t bytes) {                         \
    volatile vector##WIDTH *data = memory;                                                         \
    size_t count = bytes / (WIDTH) / CHAINS * CHAINS, part = count / STREAMS, moved = 0;           \
    for (; moved < STREAM_BYTES; moved += count * (WIDTH))                                         \
      for (size_t at = 0; at < part; at += CHAINS / STREAMS)                                       \
        EACH_CHAIN(i)(void) data[i % STREAMS * part + at + i / STREAMS];                           \
    return (double)moved;                                                                          \
  }                                                                                                \
                                                                                                   \
  ATTRIBUTES static double copy##WIDTH(void *memory, size_t bytes) {                               \
    size_t count = bytes / 2 / (WIDTH) / CHAINS * CHAINS, moved = 0;                               \
    volatile vector##WIDTH *from = memory, *to = from + count;                                     \
    for (; moved < STREAM_BYTES; moved += 2 * count * (WIDTH))                                     \
      for (size_t at = 0; at < count; at += CHAINS) EACH_CHAIN(i) to[at + i] = from[at + i];       \
    return (double)moved;                                                                          \
  }

DEFINE_PROBES(16, )
#ifdef __x86_64__
DEFINE_PROBES(32, __attribute__((target("avx2,fma"))))
DEFINE_PROBES(64, __attribute__((target("avx512f"))))
#endif

static probe_set widest_probes(void) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f"))
    return (probe_set){multiply64, read64, read_apart64, copy64};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return (probe_set){multiply32, read32, read_apart32, copy32};
#endif
  return (probe_set){multiply16, read16, read_apart16, copy16};
}

// ---- Cores ----

// `count` of the cores that this thread may use, after skipping `first`.
static cpu_set_t allowed_cores(int first, int count) {
  cpu_set_t allowed, chosen;
  CPU_ZERO(&chosen);
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return chosen;
  for (int core = 0; core < CPU_SETSIZE && CPU_COUNT(&chosen) < count; core++)
    if (CPU_ISSET(core, &allowed) && first-- <= 0) CPU_SET(core, &chosen);
  return chosen;
}

int machine_confine(int threads) {
  cpu_set_t cores = allowed_cores(0, threads ? threads : CPU_SETSIZE);
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) return threads ? threads : 1;
  return CPU_COUNT(&cores);
}

// ---- Measuring ----

// One thread's part in a trial.
typedef struct lane {
  pthread_t thread;
  bool started;
  int core;
  void *memory;
  probe *work;
  size_t bytes;
  double done, start, end;
} lane;

static void *run_lane(void *argument) {
  lane *l = argument;
  cpu_set_t core = allowed_cores(l->core, 1);
  sched_setaffinity(0, sizeof core, &core);
  double done = 0, start = now(), end;
  do {
    done += l->work(l->memory, l->bytes);
    end = now();
  } while (end - start < TRIAL_SECONDS);
  l->done = done, l->start = start, l->end = end;
  return NULL;
}

// Billions a second, from the first thread's start to the last one's end.
static double trial(lane *lanes, int count) {
  double done = 0, start = INFINITY, end = 0;
  for (lane *l = lanes; l < lanes + count; l++)
    l->started = pthread_create(&l->thread, NULL, run_lane, l) == 0;
  for (lane *l = lanes; l < lanes + count; l++) {
    if (!l->started) continue;
    pthread_join(l->thread, NULL);
    done += l->done;
    start = fmin(start, l->start);
    end = fmax(end, l->end);
  }
  return done / (end - start) * 1e-9;
}

static double best_rate(lane *lanes, int count, probe *work, size_t bytes) {
  for (int i = 0; i < count; i++) lanes[i].work = work, lanes[i].bytes = bytes;
  double best = 0;
  for (int i = 0; i < TRIALS; i++) best = fmax(best, trial(lanes, count));
  return best;
}

void machine_measure(json_t *system, int threads) {
  size_t largest = CACHE_SET;
  while (largest * (size_t)threads < MEMORY_SET) largest *= 2;
  lane *lanes = allocate((size_t)threads, sizeof *lanes);
  for (int i = 0; i < threads; i++) lanes[i] = (lane){.core = i, .memory = allocate(largest, 1)};

  probe_set probes = widest_probes();
  json_t *ladder = json_array();
  double peak = 0, rate = 0;
  for (size_t bytes = SMALLEST_SET; bytes < 4 * largest; bytes *= 4) {
    size_t set = bytes < largest ? bytes : largest;
    peak = fmax(peak, best_rate(lanes, threads, probes.multiply, set));
    rate = fmax(best_rate(lanes, threads, probes.read, set),
                best_rate(lanes, threads, probes.copy, set));
    rate = fmax(rate, best_rate(lanes, threads, probes.read_apart, set));
    json_array_append_new(
        ladder, json_pack("{sI sf}", "bytes", (json_int_t)set * threads, "gb_per_s", rate));
    if (set == CACHE_SET) set_number(system, "cache_gb_per_s", rate);
  }
  set_number(system, "memory_gb_per_s", rate);
  set_number(system, "peak_gflops", peak);
  json_object_set_new(system, "bandwidth", ladder);

  for (int i = 0; i < threads; i++) free(lanes[i].memory);
  free(lanes);
}

double machine_floor_us(const json_t *system, double flops, double bytes, bool is_f64) {
  // The rate of the nearest working set that is no larger: a floor errs on the low side.
  double gb_per_s = NAN;
  size_t i;
  json_t *step;
  json_array_foreach(json_object_get(system, "bandwidth"), i, step) {
    if (i == 0 || number_at(step, "bytes") <= bytes) gb_per_s = number_at(step, "gb_per_s");
  }
  double gflops = number_at(system, "peak_gflops") / (is_f64 ? 2 : 1);
  return fmax(flops / gflops, bytes / gb_per_s) * 1e-3;
}
