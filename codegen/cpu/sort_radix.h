// Argsort of long lines, a digit at a time from the lowest.
#ifndef CODEGEN_CPU_SORT_RADIX_H
#define CODEGEN_CPU_SORT_RADIX_H

#include "codegen/common/sorting.h"

// The step's argsort, whose lines have at most INT32_MAX elements.
void sort_by_digits(generator *g);

#endif
