// Graphs, their inputs, constants and variables, and the entries that make them callable.
//
// Recording never needs an error check. The first call that fails leaves its error on the graph and
// returns a poisoned value, which flows through later calls; plan_lower reports it. A graph may be
// used from any thread, by one thread at a time. Names are copied.
#ifndef GRADPLAN_GRAPH_H
#define GRADPLAN_GRAPH_H

#include <gradplan/types.h>

PLAN_BEGIN_DECLS

// A new, empty graph, or NULL if memory ran out (recording on NULL is safe, and fails).
PLAN_API plan_graph *plan_graph_new(void);
// Frees the graph with its values and entries. Plans and states made from it stay valid.
PLAN_API void plan_graph_free(plan_graph *g);
// The first error that recording met, or PLAN_OK.
PLAN_API plan_status plan_graph_status(const plan_graph *g, plan_error *err);
// That error's message, owned by the graph. It is whole where a plan_error has to cut a list short.
PLAN_API const char *plan_graph_message(const plan_graph *g);

// From now on, matmuls, einsums, linear layers, convolutions and attention without a cache round
// their f32 operands to `dtype`, PLAN_BF16 or PLAN_F16, and give that dtype's result as f32. Params
// and all else stay f32, as do products with a quantized weight. PLAN_F32 turns this off. After any
// use of f16, an optimizer that is given a loss scales it, and skips an update whose gradients are
// not finite. Returns the graph's status.
PLAN_API plan_status plan_mixed_precision(plan_graph *g, plan_dtype dtype);

// ---- Values ----

// A poisoned or absent value reads as an f32 scalar; an absent one has no graph.
PLAN_API plan_graph *plan_value_graph(plan_value x);
PLAN_API plan_dtype plan_value_dtype(plan_value x);
PLAN_API plan_shape plan_value_shape(plan_value x);
// Whether `x` is PLAN_NONE, as when a name was not found.
PLAN_API bool plan_value_is_none(plan_value x);

// A tensor that the caller feeds to each run. Its name need be unique only within an entry.
PLAN_API plan_value plan_input(plan_graph *g, const char *name, plan_dtype dtype, plan_shape shape);
// A number that stays f64 until it meets a tensor, whose dtype it then takes. Only a whole number
// that fits can meet an integer tensor.
PLAN_API plan_value plan_scalar(plan_graph *g, double value);
// A tensor with `value` everywhere. It takes no memory.
PLAN_API plan_value plan_full(plan_graph *g, plan_dtype dtype, plan_shape shape, double value);
// A constant tensor. `data` is row-major, and is copied.
PLAN_API plan_value plan_constant(plan_graph *g, plan_dtype dtype, plan_shape shape,
                                  const void *data);
// [0, 1, ..., count - 1].
PLAN_API plan_value plan_iota(plan_graph *g, plan_dtype dtype, int64_t count);

// ---- Variables ----

typedef enum plan_init_kind {
  PLAN_INIT_CONSTANT = 0,         // a everywhere
  PLAN_INIT_UNIFORM = 1,          // uniform in [a, b)
  PLAN_INIT_NORMAL = 2,           // mean a, standard deviation b
  PLAN_INIT_TRUNCATED_NORMAL = 3, // the same, drawn again beyond two standard deviations
  PLAN_INIT_ORTHOGONAL = 4,       // orthonormal rows or columns of [dims[0], the rest], times a
  PLAN_INIT_RANDOM_BITS = 5,      // every bit random; for integer dtypes
  PLAN_INIT_DATA = 6              // a copy of the row-major `data`, taken when it is recorded
} plan_init_kind;

// How a new state fills a variable. Random values depend on the state's seed and the name alone.
typedef struct plan_init {
  plan_init_kind kind;
  double a, b;
  const void *data;
  uint64_t reserved[4];
} plan_init;

PLAN_API plan_init plan_init_of(plan_init_kind kind, double a, double b);
PLAN_API plan_init plan_init_data(const void *data);

// Finds or makes the variable `name`, and gives its value at the start of a run. Optimizers train
// params and leave buffers alone. Finding one with another dtype, shape or role is an error.
PLAN_API plan_value plan_param(plan_graph *g, const char *name, plan_dtype dtype, plan_shape shape,
                               plan_init init);
PLAN_API plan_value plan_buffer(plan_graph *g, const char *name, plan_dtype dtype, plan_shape shape,
                                plan_init init);
// The variable `name`, or PLAN_NONE if the graph has none.
PLAN_API plan_value plan_find_variable(plan_graph *g, const char *name);
// A variable's name, owned by the graph, or NULL if `x` is no variable.
PLAN_API const char *plan_variable_name(plan_value x);
// Writes up to `capacity` of the params that `y` is computed from, in recording order, and returns
// how many there are.
PLAN_API size_t plan_params_of(plan_value y, plan_value *out_params, size_t capacity);

// A layer keeps state of its own, such as running statistics, with this pair:
//
//   plan_value count = plan_latest(variable);
//   y = plan_effect(y, count, plan_add(count, one));
//
// plan_latest reads a variable after the effects recorded before it. plan_effect returns `y`
// unchanged; each entry that computes the returned value also sets the variable to `value`.
PLAN_API plan_value plan_latest(plan_value variable);
PLAN_API plan_value plan_effect(plan_value y, plan_value latest, plan_value value);

// ---- Entries ----

// One callable function of the graph, which owns it. Its inputs are those that its outputs and
// assignments are computed from. NULL if memory ran out, which is safe to pass on.
PLAN_API plan_entry *plan_entry_new(plan_graph *g);
// Makes `x` an output. The name must be new to the entry. Returns the graph's status.
PLAN_API plan_status plan_output(plan_entry *entry, const char *name, plan_value x);
// Sets `variable` to `value`, of the same dtype and shape, at the end of each run. All assignments
// take effect together. An entry assigns a variable at most once. Returns the graph's status.
PLAN_API plan_status plan_assign(plan_entry *entry, plan_value variable, plan_value value);
// The name of output number `index`, owned by the graph, or NULL past the end.
PLAN_API const char *plan_entry_output_name(const plan_entry *entry, size_t index);
// The output `name`, or PLAN_NONE if the entry has none: the way to build on an imported model.
PLAN_API plan_value plan_find_output(const plan_entry *entry, const char *name);
// Its input `name`, or PLAN_NONE. For an imported model, that is what stands for the input there.
PLAN_API plan_value plan_find_input(const plan_entry *entry, const char *name);

PLAN_END_DECLS

#endif
