// What other parts of the front end need of plan_lower.
#ifndef FRONTEND_LOWER_H
#define FRONTEND_LOWER_H

#include "passes/pipeline.h"

#include <gradplan/plan.h>

pass_goal lower_goal(const plan_options *options);
// Options for the passes, with the interpreter as their evaluator.
pass_options lower_pass_options(pass_goal goal);

#endif
