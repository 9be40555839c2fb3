// Seeded random graphs, recorded in the test's graph.
//
// A graph grows by applying recipes to the values made so far. Two backends round differently, and
// an op with a jump in its value or gradient would turn that into a large difference. So the
// generator interprets each new value and keeps track of which are exact: small multiples of 1/16,
// reached without rounding. Only those go into such ops, and they are full of ties.
#ifndef TESTS_RANDOM_GENERATOR_H
#define TESTS_RANDOM_GENERATOR_H

#include "ir/base/memory.h"
#include "tests/support/support.h"

#define MAX_VALUES 256

typedef struct known_value {
  plan_value value;
  bool exact;
  bool used;
  plan_value variable; // for an output that is assigned to this, and read from the state
} known_value;

typedef struct value_list {
  known_value items[MAX_VALUES];
  int count;
} value_list;

typedef struct generator {
  plan_dtype dtype; // of every value in `made`; other dtypes live inside recipes
  bool large;       // enough work to be split over threads
  value_list made;
  value_list leaves;  // the float inputs and params
  value_list outputs; // forward values, then gradients and updated params
  int forward_count;
  // A kink is so near to an inexact value that backends may take different sides of it.
  bool gradients_may_jump;
  bool needs_exact, all_exact; // of the operands of the recipe being applied
  const char *story;           // the recipes so far
} generator;

// Records the graph of `seed`, or its first `most_steps` steps. Returns how many it took.
int generate(generator *gen, uint64_t seed, int most_steps);

// ---- For recipes ----

typedef enum recipe_kind {
  SMOOTH,     // rounds
  ARITHMETIC, // need not round if its operands are exact
  JUMPY       // the same, and takes only exact operands
} recipe_kind;

typedef struct recipe {
  const char *name;
  plan_value (*apply)(generator *gen, plan_value x);
  recipe_kind kind;
  int weight;
} recipe;

// Each ends in a zeroed recipe.
extern const recipe op_recipes[], layer_recipes[], control_recipes[], linalg_recipes[];
// loop_recipes.c
plan_value small_loops(generator *gen, plan_value x);

static inline bool one_in(int n) { return test_integer(1, n) == 1; }
#define ONE_OF(table) ((table)[test_integer(0, COUNT_OF(table) - 1)])

static inline int rank_of(plan_value x) { return plan_value_shape(x).rank; }
static inline int64_t count_of(plan_value x) { return plan_shape_count(plan_value_shape(x)); }
static inline int64_t any_axis(plan_value x) { return test_integer(0, rank_of(x) - 1); }
plan_value number(double value);
// A size of 1 or more: often prime, or next to a vector width.
int64_t any_size(const generator *gen);
// Returns x, whose gradient will be an output.
plan_value add_leaf(generator *gen, plan_value x);
// A new input, param or constant.
plan_value fresh(generator *gen, plan_shape shape);
// An input with no ties.
plan_value fresh_continuous(generator *gen, plan_shape shape);
// Some value, old or new, that broadcasts to `shape`.
plan_value partner(generator *gen, plan_shape shape);
// x reshaped to `rank` axes, and to at least one.
plan_value with_rank(plan_value x, int rank);
plan_value with_axes(plan_value x);
// An output of any dtype that every backend must get exactly.
void expect_exactly(generator *gen, plan_value x);
// Notes how far inexact values are from a kink; a distance of 0 is a tie that both sides see.
void watch_kink(generator *gen, plan_value distances);

#endif
