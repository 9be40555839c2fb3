// Compiling an entry into a plan, and running it.
#ifndef GRADPLAN_PLAN_H
#define GRADPLAN_PLAN_H

#include <gradplan/types.h>

PLAN_BEGIN_DECLS

// ---- Lowering ----

typedef enum plan_backend PLAN_OPEN_ENUM {
  PLAN_CPU = 0,    // fused kernels, compiled for this machine
  PLAN_INTERP = 1, // one plain loop a node: the reference
  PLAN_CUDA = 2,   // fused kernels on an NVIDIA GPU; see docs/cuda.md
  PLAN_AUTO = 3    // PLAN_CUDA if plan_device_check passes, or else PLAN_CPU or PLAN_INTERP
} plan_backend;

typedef enum plan_numerics {
  PLAN_FAST = 0, // may reorder sums, contract to FMA and use polynomial maths
  PLAN_EXACT = 1 // the same bits from PLAN_CPU and PLAN_INTERP
} plan_numerics;

typedef struct plan_options {
  plan_backend backend;
  plan_numerics numerics;
  // 0 takes GRADPLAN_THREADS, or else the cores that the process may use. Results have the same
  // bits at every count, unless a tight memory_limit cuts the work otherwise for their scratch.
  int32_t threads;
  // f32 lanes in a vector: 4, 8 or 16, or 0 for this machine's. Every width runs on every machine.
  int32_t vector_width;
  // Plain matrix products call OpenBLAS. Their bits then change with OpenBLAS's thread count.
  bool use_blas;
  // Keeps convolutions and their gradients direct. On the CPU, 3 x 3 and 1-D ones may otherwise use
  // Winograd's algorithm, which rounds more, and spreads a NaN or an infinity, as NaN, over a tile.
  bool no_winograd;
  // For debugging: no two values share memory.
  bool no_memory_reuse;
  // For debugging, with any backend: runs are interpreted, and fail with PLAN_NOT_FINITE at the
  // first node that computes a NaN, or an infinity from finite operands.
  bool check_finite;
  // PLAN_CUDA: tensor cores may round the operands of f32 products to TF32, which keeps 10 bits.
  bool allow_tf32;
  // Neither reads nor writes the disk cache of compiled code. See docs/cache.md.
  bool no_cache;
  // PLAN_CUDA: the ordinal of the device that the plan runs on.
  int32_t device;
  // PLAN_CUDA: the architecture that plan_stage_text compiles for, such as 90 for sm_90. It then
  // needs no GPU. 0 is the device's own, or 80 if there is none. plan_lower ignores it.
  int32_t cuda_arch;
  // A plan whose plan_stats.memory_bytes would be more computes values again instead of keeping
  // them. If that is not enough, it is refused with PLAN_OUT_OF_MEMORY, before any of that is
  // allocated. 0 is no limit.
  uint64_t memory_limit;
  // How many cores a CPU plan's work is cut for. It runs on any number of threads, but another cut
  // may round sums otherwise. 0 is plan_default_cores, or for an entry in a group, what its ranks
  // have agreed on.
  int64_t cores;
  // With PLAN_FAST, lets the compiler take 0 * x and 0 / x to be 0, and x + 0 to be x, where it
  // knows the 0. A NaN or an infinity in that x may then be lost, and so may the sign of a zero.
  bool assume_finite;
  // PLAN_CPU: times several tilings of each heavy product and convolution, and keeps the fastest,
  // in the disk cache too. Results keep their bits. A tracer's plans are not tuned.
  bool autotune;
  uint64_t reserved[12];
} plan_options;

PLAN_API plan_options plan_options_default(void);
// The cores that the process may use: those that any of its threads may run on, within its cgroup's
// CPU quota.
PLAN_API int32_t plan_default_cores(void);

// Whether plan_lower can use `backend` here. If not, `err` says what is missing.
PLAN_API bool plan_backend_available(plan_backend backend, plan_error *err);

// Compiles `entry`. `options` may be NULL. Returns a plan to free with plan_free, or NULL with the
// graph's first recording error or the reason that compiling failed. The plan is immutable, does
// not refer to the graph, and may run on many threads at once.
PLAN_API plan_t *plan_lower(const plan_entry *entry, const plan_options *options, plan_error *err);
// Frees a plan, after its runners and once no run is using it. Accepts NULL.
PLAN_API void plan_free(plan_t *plan);

// ---- Looking inside ----

// Each kernel with its pattern, nodes, shapes, flops and bytes, then a summary. The plan owns it.
PLAN_API const char *plan_describe(const plan_t *plan);

typedef enum plan_stage {
  PLAN_STAGE_GRAPH = 0,  // the entry as recorded
  PLAN_STAGE_PASSES = 1, // the graph after every pass
  PLAN_STAGE_PLAN = 2,   // the text of plan_describe
  PLAN_STAGE_KERNEL = 3, // the kernel IR
  PLAN_STAGE_LLVM = 4,
  PLAN_STAGE_ASM = 5,
  PLAN_STAGE_CUDA = 6, // the source that NVRTC is given
  PLAN_STAGE_PTX = 7,
  PLAN_STAGE_TASKS = 8 // how evenly PLAN_CPU's kernels would fill `cores`: a prediction
} plan_stage;

// Compiles `entry` and returns the text of one stage, to free with plan_text_free; NULL on failure.
// The stages CUDA and PTX are PLAN_CUDA's, whatever the options say. That backend needs no GPU
// here, and needs NVRTC only for PTX.
PLAN_API char *plan_stage_text(const plan_entry *entry, plan_stage stage,
                               const plan_options *options, plan_error *err);
PLAN_API void plan_text_free(char *stage_text);

// A named tensor of a plan or a state, which owns the name.
typedef struct plan_tensor_info {
  const char *name;
  plan_dtype dtype;
  plan_shape shape;
  uint64_t reserved[2];
} plan_tensor_info;

// The tensors that a run is fed and can fetch. An index past the end gives a NULL name.
PLAN_API size_t plan_input_count(const plan_t *plan);
PLAN_API plan_tensor_info plan_input_info(const plan_t *plan, size_t index);
PLAN_API size_t plan_output_count(const plan_t *plan);
PLAN_API plan_tensor_info plan_output_info(const plan_t *plan, size_t index);

typedef struct plan_stats {
  plan_backend backend; // never PLAN_AUTO
  int32_t threads;
  int64_t groups;         // pattern matches and fusion clusters; 0 for PLAN_INTERP
  int64_t kernels;        // kernels and host calls in a run
  int64_t nodes;          // nodes that the entry recorded
  int64_t flops;          // of one run, with each loop body counted once a turn
  int64_t io_bytes;       // inputs, outputs and variables, each counted once a read and a write
  int64_t arena_bytes;    // peak memory of a run's intermediate values
  int64_t prepared_bytes; // weights packed ahead of time
  int64_t memory_bytes;   // all tensors that one runner needs, variables and constants included
  bool from_cache;        // plan_lower found it compiled on disk
  uint64_t reserved[6];
} plan_stats;

PLAN_API plan_stats plan_get_stats(const plan_t *plan);

// ---- Running ----

// The caller's buffers: row-major, of natural alignment. They are in host memory unless `on_device`
// is set, which needs a PLAN_CUDA plan and memory that its device can reach.
typedef struct plan_feed {
  const char *name;
  plan_dtype dtype;
  plan_shape shape;
  const void *data;
  bool on_device;
  uint64_t reserved[4];
} plan_feed;

typedef struct plan_fetch {
  const char *name;
  plan_dtype dtype;
  plan_shape shape;
  void *data;
  bool on_device;
  uint64_t reserved[4];
} plan_fetch;

PLAN_API plan_feed plan_feed_of(const char *name, plan_dtype dtype, plan_shape shape,
                                const void *data);
PLAN_API plan_fetch plan_fetch_of(const char *name, plan_dtype dtype, plan_shape shape, void *data);

// Runs the plan once. Every input must be fed; a feed for an input of the graph that this entry
// doesn't use is ignored. Any of the outputs may be fetched, into buffers that overlap no feed and
// no other fetch. `state` may be NULL if the entry has no variables. A failed run leaves the state
// as it was, and the fetched buffers undefined.
PLAN_API plan_status plan_run(const plan_t *plan, plan_state *state, const plan_feed *feeds,
                              size_t feed_count, const plan_fetch *fetches, size_t fetch_count,
                              plan_error *err);

// Binds a plan to a state: allocates, touches the pages and packs the weights. Running it then
// allocates nothing. Free it before the plan and the state, and use it on one thread at a time.
PLAN_API plan_runner *plan_runner_new(const plan_t *plan, plan_state *state, plan_error *err);
PLAN_API void plan_runner_free(plan_runner *runner);
// Makes `runner` give up its memory for intermediate values, and use that of `other`, which grows
// if need be. Neither may be running. From then on, a run that meets another on that memory fails
// with PLAN_BUSY. They may be freed in any order. plan_run shares such memory among all plans by
// itself.
PLAN_API plan_status plan_runner_share_arena(plan_runner *runner, plan_runner *other,
                                             plan_error *err);
// Like plan_run.
PLAN_API plan_status plan_runner_run(plan_runner *runner, const plan_feed *feeds, size_t feed_count,
                                     const plan_fetch *fetches, size_t fetch_count,
                                     plan_error *err);

// Like plan_runner_run, but on a GPU it may return once the run is on the stream, and more runs may
// be started behind it. Until the wait, they keep the state as a run does, and the host must leave
// their buffers alone; later work on the stream may use those that are on the device. A run that
// fails changes nothing, and nor do those behind it. The wait reports that, or a start that comes
// first. After an error, nothing is under way.
PLAN_API plan_status plan_runner_start(plan_runner *runner, const plan_feed *feeds,
                                       size_t feed_count, const plan_fetch *fetches,
                                       size_t fetch_count, plan_error *err);
// Waits for all that the runner has started. Running or freeing it does so too.
PLAN_API plan_status plan_runner_wait(plan_runner *runner, plan_error *err);

// Puts the work of a PLAN_CUDA runner on a CUstream or cudaStream_t of the device's primary
// context, which stays the caller's. NULL returns to the per-thread default stream, which is
// ordered with the legacy default stream. A run starts after the stream's earlier work, and after
// the runner's own.
PLAN_API plan_status plan_runner_set_stream(plan_runner *runner, void *stream, plan_error *err);
// NULL if the last run was replayed as one CUDA graph. Otherwise, why its steps were launched one
// by one, which is slower. The runner owns the text, until its next run.
PLAN_API const char *plan_runner_why_not_replayed(const plan_runner *runner);

// ---- Profiling ----

typedef struct plan_kernel_time {
  const char *name; // as in plan_describe; the plan owns it
  int64_t calls;
  double seconds; // over all the calls
  int64_t flops;  // of one call
  int64_t bytes;
  uint64_t reserved[4];
} plan_kernel_time;

// Turns the timing of each kernel on or off for the runs that follow, clears the totals and
// drops any timeline.
PLAN_API void plan_runner_set_profiling(plan_runner *runner, bool enabled);
// Writes up to `capacity` totals, in the order of plan_describe, and returns how many there are.
PLAN_API size_t plan_runner_profile(const plan_runner *runner, plan_kernel_time *out_times,
                                    size_t capacity);

// Turns profiling on afresh, and also keeps the last `capacity` events: one for each call of a
// kernel, and one for each run. The runs still allocate nothing.
PLAN_API plan_status plan_runner_start_timeline(plan_runner *runner, size_t capacity,
                                                plan_error *err);
// Writes those events as a Chrome trace, which Perfetto and chrome://tracing show.
PLAN_API plan_status plan_runner_save_timeline(const plan_runner *runner, const char *path,
                                               plan_error *err);

PLAN_END_DECLS

#endif
