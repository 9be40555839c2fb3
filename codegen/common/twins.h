// A model repeats its layers, and generating a step's kernels takes longer than all the passes. So
// a step that is an earlier one on other buffers, its twin, gets a copy of that one's launches.
#ifndef CODEGEN_COMMON_TWINS_H
#define CODEGEN_COMMON_TWINS_H

#include "codegen/common/launch.h"

// Gives the step its launches, by `generate` unless it has a twin among `known`, which starts
// zeroed.
void twins_generate(map *known, generator *g, void (*generate)(generator *g));

#endif
