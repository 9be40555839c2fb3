// Which element of a matrix a thread holds in each place of its registers, for mma.sync and
// ldmatrix. tests/cuda/cutlass holds these against NVIDIA's own description. It is C++ as well as
// C.
#ifndef TESTS_CUDA_STANDIN_FRAGMENTS_H
#define TESTS_CUDA_STANDIN_FRAGMENTS_H

typedef struct fragment_place {
  int row, column;
} fragment_place;

// `value` counts through a thread's registers, which hold `in_word` each, lowest bits first. The
// first factor is [16, 8 * in_word], and the second [8, 8 * in_word]: its transpose is multiplied.
static inline fragment_place fragment_of_a(int thread, int value, int in_word) {
  int word = value / in_word;
  fragment_place at = {thread / 4 + 8 * (word % 2),
                       (thread % 4 + 4 * (word / 2)) * in_word + value % in_word};
  return at;
}

static inline fragment_place fragment_of_b(int thread, int value, int in_word) {
  fragment_place at = {thread / 4,
                       (thread % 4 + 4 * (value / in_word)) * in_word + value % in_word};
  return at;
}

static inline fragment_place fragment_of_sums(int thread, int value) {
  fragment_place at = {thread / 4 + 8 * (value / 2), 2 * (thread % 4) + value % 2};
  return at;
}

// Of ldmatrix.x4's eight values of 16 bits. The row is the thread that gave its address.
static inline fragment_place fragment_loaded(int thread, int value, int transposed) {
  int outer = thread / 4, inner = 2 * (thread % 4) + value % 2;
  fragment_place at = {8 * (value / 2) + (transposed ? inner : outer), transposed ? outer : inner};
  return at;
}

#endif
