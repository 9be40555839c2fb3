// The pass that replaces a cond or a while by plain code, where constants decide its course.
#ifndef PASSES_SETTLE_H
#define PASSES_SETTLE_H

#include "passes/pipeline.h"

ir_graph *settle_control(ir_graph *g, const pass_options *options);

#endif
