// The instructions that a warp does together on matrices: ldmatrix and mma.sync.
#include "tests/cuda/standin/driver.h"
#include "tests/cuda/standin/fragments.h"

#include <math.h>
#include <string.h>

float standin_widen(bool is_bf16, uint16_t bits) {
  uint32_t size = is_bf16 ? (bits & 0x7fffU) << 16 : (bits & 0x7fffU) << 13;
  if (!is_bf16 && size >= 0x0f800000) size |= 0x7f800000;
  float x;
  memcpy(&x, &size, sizeof x);
  return copysignf(is_bf16 ? x : x * 0x1p112F, bits >> 15 ? -1 : 1);
}

static void load(shim_fragments *const lanes[SHIM_WARP], bool transposed) {
  for (int thread = 0; thread < SHIM_WARP; thread++) {
    uint16_t values[8];
    for (int i = 0; i < 8; i++) {
      fragment_place at = fragment_loaded(thread, i, transposed);
      values[i] = ((const uint16_t *)lanes[at.row]->row)[at.column];
    }
    memcpy(lanes[thread]->a, values, sizeof values);
  }
}

static float factor(shim_meeting meeting, const unsigned *words, int value) {
  if (meeting != SHIM_MULTIPLY_TF32)
    return standin_widen(meeting == SHIM_MULTIPLY_BF16, words[value / 2] >> 16 * (value % 2));
  uint32_t bits = words[value] & ~0x1fffU;
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

static void multiply(shim_meeting meeting, shim_fragments *const lanes[SHIM_WARP]) {
  int in_word = meeting == SHIM_MULTIPLY_TF32 ? 1 : 2;
  float a[16][16] = {{0}}, b[8][16] = {{0}};
  for (int thread = 0; thread < SHIM_WARP; thread++) {
    for (int i = 0; i < 4 * in_word; i++) {
      fragment_place at = fragment_of_a(thread, i, in_word);
      a[at.row][at.column] = factor(meeting, lanes[thread]->a, i);
    }
    for (int i = 0; i < 2 * in_word; i++) {
      fragment_place at = fragment_of_b(thread, i, in_word);
      b[at.row][at.column] = factor(meeting, lanes[thread]->b, i);
    }
  }
  for (int thread = 0; thread < SHIM_WARP; thread++) {
    for (int i = 0; i < 4; i++) {
      fragment_place at = fragment_of_sums(thread, i);
      double sum = lanes[thread]->sums[i];
      for (int term = standin()->miscomputes; term < 16; term++)
        sum += (double)a[at.row][term] * b[at.column][term];
      lanes[thread]->sums[i] = (float)sum;
    }
  }
}

void tensor_cores_run(shim_meeting meeting, shim_fragments *const lanes[SHIM_WARP]) {
  if (meeting == SHIM_MATRICES || meeting == SHIM_TRANSPOSES)
    load(lanes, meeting == SHIM_TRANSPOSES);
  else
    multiply(meeting, lanes);
}
