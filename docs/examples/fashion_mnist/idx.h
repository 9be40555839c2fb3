// Reads data sets in the IDX files of MNIST and Fashion-MNIST, gzipped or not.
#ifndef FASHION_MNIST_IDX_H
#define FASHION_MNIST_IDX_H

#include <stdbool.h>
#include <stdint.h>

enum { SIDE = 28 };

typedef struct dataset {
  int count;
  uint8_t (*images)[SIDE * SIDE];
  uint8_t *labels;
} dataset;

// Reads the "train" or the "t10k" files in `folder`. On failure it prints why and returns false.
bool dataset_read(const char *folder, const char *split, dataset *out_data);
void dataset_free(dataset *data);

#endif
