// Sorting on a GPU, for argsort and for scatters.
#ifndef CODEGEN_CUDA_SORT_H
#define CODEGEN_CUDA_SORT_H

#include "codegen/common/sorting.h"

// Sorts each line of a list. The list that comes back has at least the first `keep` items of each.
sort_list cuda_sort(generator *g, sort_list list, int64_t keep);

// Bisects the sorted run of `run` items from `first` in a line, for how many come no later than
// `item`. `run` is a power of two, which may go past the line's end.
kir_index cuda_count_up_to(kir_function *k, const sort_list *list, kir_index line, kir_index first,
                           int64_t run, sort_item item);

#endif
