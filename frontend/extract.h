// From an entry to the closed graph that the passes start from.
#ifndef FRONTEND_EXTRACT_H
#define FRONTEND_EXTRACT_H

#include "frontend/record.h"

// Copies what the entry computes into `a`, under its guard, ending in output and assign nodes.
// Layers' effects become plain assignments. Fails with the graph's recording error, if it has one.
ir_graph *entry_extract(arena *a, const plan_entry *entry);
// That is the entry as a process on its own would run it. This is the entry as a rank runs it.
ir_graph *entry_extract_for_group(arena *a, const plan_entry *entry);

#endif
