// Compiling ahead of time: an entry becomes an object file, which a program links with
// libgradplan_rt to run it without LLVM. See docs/export.md.
#ifndef GRADPLAN_EXPORT_H
#define GRADPLAN_EXPORT_H

#include <gradplan/control.h>
#include <gradplan/plan.h>

PLAN_BEGIN_DECLS

// The element that an input is padded with.
typedef struct plan_padding {
  const char *input;
  double value;
  uint64_t reserved[2];
} plan_padding;

PLAN_API plan_padding plan_padding_of(const char *input, double value);

typedef struct plan_export_options {
  // The C name that the object defines. NULL takes the file's name without its ending.
  const char *name;
  // What to compile for, such as "x86-64-v3", "znver3", "aarch64" or "cortex-a72"; the error for an
  // unknown name lists them all. NULL or "native" is this machine, and gives plan_lower's bits.
  const char *cpu;
  // How many cores the work is cut for. It runs on any number, with the same bits. 0 takes
  // plan_options.cores, or else plan_default_cores for "native", and otherwise 8.
  int32_t cores;
  // If set, the variables' initial values are this state's tensors, which go into the object.
  const plan_state *state;
  // With several sizes: feeds that have none of them run on the least that holds them, padded at
  // the end of each axis that differs between sizes. A fetch may then be shorter along such axes
  // too, and gets the output's start. Unless the model masks the padding, it changes the results.
  bool pad;
  const plan_padding *paddings; // for the inputs that are not to be padded with 0
  size_t padding_count;
  uint64_t reserved[5];
} plan_export_options;

PLAN_API plan_export_options plan_export_options_default(void);

// Compiles `entry` as plan_lower would for PLAN_CPU, and writes the object file `path` and, with
// the ending .h instead, a header that declares its plan_exported. Either options may be NULL.
// A header that no export wrote is not replaced. `use_blas` gives PLAN_UNSUPPORTED.
PLAN_API plan_status plan_export(const plan_entry *entry, const char *path,
                                 const plan_options *options,
                                 const plan_export_options *export_options, plan_error *err);

#define PLAN_MAX_SIZES 1024

// The same for one model recorded at several sizes, each in a graph of its own. The entries have
// the same inputs and outputs but for their shapes, and agree about each variable. The object holds
// the weights once.
PLAN_API plan_status plan_export_sizes(const plan_entry *const *entries, size_t count,
                                       const char *path, const plan_options *options,
                                       const plan_export_options *export_options, plan_error *err);

typedef struct plan_exported plan_exported;

// The plan of a linked export, to free with plan_free. Of `options`, which may be NULL, only those
// apply that don't change the code, such as `threads`. `ops` give the `run` and `context` of each
// custom op that the entry calls, by name. Returns NULL with PLAN_UNAVAILABLE if this CPU lacks the
// export's instructions, or with PLAN_UNSUPPORTED if this library doesn't read its format.
PLAN_API plan_t *plan_from_export(const plan_exported *exported, const plan_custom_op *ops,
                                  size_t op_count, const plan_options *options, plan_error *err);

// If the export has several sizes, its plan and its runners pick one by the feeds of each run, and
// the plan describes itself as the largest. These give the plan of one size, which `plan` owns. Any
// other plan is its own only size.

// From the least input to the most. NULL past the end.
PLAN_API const plan_t *plan_size_at(const plan_t *plan, size_t index);
// The one that these feeds would run on, whose data is not read. NULL if there is none.
PLAN_API const plan_t *plan_size_for(const plan_t *plan, const plan_feed *feeds, size_t feed_count,
                                     plan_error *err);

PLAN_END_DECLS

#endif
