// A bitonic network that sorts items in scratch, with no branch that depends on them.
#ifndef CODEGEN_CPU_SORT_NETWORK_H
#define CODEGEN_CPU_SORT_NETWORK_H

#include "codegen/common/sorting.h"

// The items are `rows` vectors. Either each lane is sorted apart, or all of them together; then
// lane 0 gets the least items, and lane 1 the next, so that few steps cross lanes.
typedef struct sort_network {
  kir_function *k;
  sort_array items;
  int64_t rows; // a power of two, at least 2
  int lanes;
  bool lanes_apart;
} sort_network;

void network_sort(const sort_network *n);
// Where the item of this rank ends up; in lane 0, if they are apart.
kir_index network_place(const sort_network *n, kir_index rank);

#endif
