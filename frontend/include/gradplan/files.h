// Files: named tensors (safetensors, GGUF and NumPy), checkpoints of a state, and entries as text.
//
// A damaged or inconsistent file gives PLAN_BAD_FORMAT, a valid one that Gradplan cannot take
// PLAN_UNSUPPORTED, and a format whose library was left out of the build PLAN_UNAVAILABLE. Every
// write is atomic: a crash or a full disk leaves the old file whole. A read-only file is never
// replaced. See docs/files.md.
#ifndef GRADPLAN_FILES_H
#define GRADPLAN_FILES_H

#include <gradplan/plan.h>
#include <gradplan/quantize.h>

PLAN_BEGIN_DECLS

// ---- Tensor files ----

typedef struct plan_file plan_file;

// Opens a safetensors file, the JSON index of a sharded one, a GGUF file or the first of a split
// one, an .npy or an .npz, told apart by content. The one tensor of an .npy is named "arr_0".
// Returns NULL on failure. The file is mapped, so it must not be changed in place until it is
// closed. Any number of threads may read it.
PLAN_API plan_file *plan_file_open(const char *path, plan_error *err);
// Accepts NULL.
PLAN_API void plan_file_close(plan_file *file);

// The tensors in the file's order, or by name. Where there is none, the name is NULL. One that
// Gradplan cannot hold is reported as an f32 that cannot be read, and as a scalar if its shape is
// the reason.
PLAN_API size_t plan_file_count(const plan_file *file);
PLAN_API plan_tensor_info plan_file_info(const plan_file *file, size_t index);
PLAN_API plan_tensor_info plan_file_find(const plan_file *file, const char *name);
// A tensor of quantized blocks is reported as u8, with the bytes of a row as its last axis. This
// gives its format, for plan_dequantize. It is false for any other tensor.
PLAN_API bool plan_file_block_format(const plan_file *file, const char *name,
                                     plan_block_format *out_format);

// The string under `key` in the file's metadata, which owns it, or NULL.
PLAN_API const char *plan_file_metadata(const plan_file *file, const char *key);

// What a key of the metadata holds: one value, or a list. The file owns the arrays.
typedef struct plan_metadata {
  size_t count;               // 0 if there is no such key
  const char *const *strings; // or NULL
  const size_t *lengths;      // of the strings, which may hold a NUL besides the last
  const double *numbers;      // or NULL. Bools are 0 and 1
  uint64_t reserved[4];
} plan_metadata;

PLAN_API plan_metadata plan_file_values(const plan_file *file, const char *key);
// The keys of the metadata in the file's order. Past the end, NULL.
PLAN_API const char *plan_file_key(const plan_file *file, size_t index);

// Copies one tensor out, row-major. The shape must be the tensor's. Floats are rounded to any float
// `dtype`; integers and bools convert to each other if every value fits. On failure `out_data` is
// as it was.
PLAN_API plan_status plan_file_read(const plan_file *file, const char *name, plan_dtype dtype,
                                    plan_shape shape, void *out_data, plan_error *err);

typedef struct plan_save_options {
  // Only the tensors whose names start with this are written. NULL for all.
  const char *prefix;
  // Strings for a safetensors file's metadata: `metadata_count` pairs of key, value.
  const char *const *metadata;
  size_t metadata_count;
  uint64_t reserved[8];
} plan_save_options;

PLAN_API plan_save_options plan_save_options_default(void);

// Writes `count` tensors with distinct names. A path that ends in .npz or .npy (one tensor) gets
// that format, and any other path safetensors.
PLAN_API plan_status plan_file_write(const char *path, const plan_feed *tensors, size_t count,
                                     const plan_save_options *options, plan_error *err);

// ---- Checkpoints and pretrained weights ----

// Writes the state's own tensors, as plan_file_write does. Loading them back resumes training with
// the same bits as if it had never stopped.
PLAN_API plan_status plan_state_save(const plan_state *state, const char *path,
                                     const plan_save_options *options, plan_error *err);

typedef enum plan_load_action {
  PLAN_LOAD_SKIP = 0,             // is neither read from the file nor needed by the state
  PLAN_LOAD_RENAME = 1,           // the file's tensor takes the name `replacement`
  PLAN_LOAD_TRANSPOSE = 2,        // the file's tensor has its last two axes swapped, if it has two
  PLAN_LOAD_ALLOW_MISSING = 3,    // the state's tensor stays as it is if the file lacks it
  PLAN_LOAD_ALLOW_UNEXPECTED = 4, // the file's tensor is ignored if the state lacks it
} plan_load_action;

// What to do with the names that match `pattern`, in which each `*` stands for any text. Each `*`
// in `replacement` stands for what the pattern's did, in order: "h.*.ln_1.*" to "block*.norm.*".
typedef struct plan_load_rule {
  plan_load_action action;
  const char *pattern;
  const char *replacement; // NULL unless the action is PLAN_LOAD_RENAME
  uint64_t reserved[2];
} plan_load_rule;

PLAN_API plan_load_rule plan_load_rule_of(plan_load_action action, const char *pattern,
                                          const char *replacement);

typedef struct plan_load_options {
  // Every rule is tried on every name, in order; those after a rename see the new name. A
  // transpose that matches no name is an error.
  const plan_load_rule *rules;
  size_t rule_count;
  // Large tensors of the right dtype stay in the file, which is mapped, until something writes to
  // them. The file must not be changed in place while the state, or a copy of it, exists.
  bool map;
  uint64_t reserved[7];
} plan_load_options;

PLAN_API plan_load_options plan_load_options_default(void);

// Sets the state's own tensors from any file that plan_file_open takes, converting as
// plan_file_read does. Unless a rule says otherwise, the file and the state must have the same
// names and shapes; the error lists those that are missing, unexpected and misshapen. On failure
// the state is as it was.
PLAN_API plan_status plan_state_load(plan_state *state, const char *path,
                                     const plan_load_options *options, plan_error *err);

// ---- Entries as text ----

// Writes the entry in Gradplan's text form, with its constants and its variables' initializers. An
// entry that calls a function of the host program gives PLAN_UNSUPPORTED.
PLAN_API plan_status plan_entry_save(const plan_entry *entry, const char *path, plan_error *err);
// Records the text in `path` into `g` and returns its entry, which `g` owns. Variables are found or
// made by name, as by a layer. On failure, NULL with the line and column, and `g` has failed too.
PLAN_API plan_entry *plan_entry_load(plan_graph *g, const char *path, plan_error *err);

// Writes the entry as a StableHLO module. Its `main` takes the inputs and then the variables, and
// returns the outputs and then the assigned variables' new values. With a `state`, the variables
// that the entry only reads become constants instead. Host functions give PLAN_UNSUPPORTED.
PLAN_API plan_status plan_entry_save_stablehlo(const plan_entry *entry, const char *path,
                                               const plan_state *state, plan_error *err);

PLAN_END_DECLS

#endif
