// Decides how a fused node's program keeps each value, and says what it would cost.
#ifndef PASSES_SMALL_SURVEY_H
#define PASSES_SMALL_SURVEY_H

#include "passes/pipeline.h"
#include "passes/small/tree.h"

// Whether a fused node can hold this op, at some size.
bool survey_takes(const ir_node *node);

// NULL if a value is too large for what is done with it.
small_kernel *survey_program(const ir_graph *body, const plan_shape *batch,
                             const pass_options *options);

// ---- cost.c. All are in instructions. ----

// Sets the kernel's estimates.
void cost_estimate(small_kernel *kernel);
// The code for a node that is done element by element.
double cost_unrolled(const ir_node *node);
// The time of a fused node, and of a node that is left to ordinary steps.
double cost_of_kernel(const small_kernel *kernel, const pass_options *options);
double cost_of_steps(const ir_node *node, const pass_options *options);
// Of copying the large values that a control node changes. A fused node always does that, but steps
// in a loop need not.
double cost_of_copies(const ir_node *control, const pass_options *options);
// Whether it would start one of those.
bool cost_starts_step(const ir_node *node);

#endif
