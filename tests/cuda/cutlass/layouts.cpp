// Holds the stand-in's fragments against the layouts in NVIDIA's CuTe, evaluated on the host.
#include "tests/cuda/standin/fragments.h"

#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

namespace {

int compared, wrong;

// A layout takes a thread and a value to an element of a column-major matrix.
template <class Layout, class Ours> void compare(const char *name, int rows, Ours ours) {
  for (int thread = 0; thread < 32; thread++) {
    for (int value = 0; value < cute::size<1>(Layout{}); value++, compared++) {
      const fragment_place at = ours(thread, value);
      if (Layout{}(thread, value) == at.row + rows * at.column) continue;
      std::printf("%s: value %d of thread %d differs\n", name, value, thread);
      wrong++;
    }
  }
}

template <class Instruction> void compare_multiply(const char *name, int in_word) {
  using traits = cute::MMA_Traits<Instruction>;
  compare<typename traits::ALayout>(name, 16,
                                    [=](int t, int v) { return fragment_of_a(t, v, in_word); });
  compare<typename traits::BLayout>(name, 8,
                                    [=](int t, int v) { return fragment_of_b(t, v, in_word); });
  compare<typename traits::CLayout>(name, 16, fragment_of_sums);
}

// Both layouts take a thread and a bit of its row, or of its registers, to a bit of the whole.
template <class Instruction> void compare_load(const char *name, int transposed) {
  using traits = cute::Copy_Traits<Instruction>;
  for (int thread = 0; thread < 32; thread++) {
    for (int value = 0; value < 8; value++, compared++) {
      const fragment_place at = fragment_loaded(thread, value, transposed);
      if (typename traits::DstLayout{}(thread, 16 * value) ==
          typename traits::SrcLayout{}(at.row, 16 * at.column))
        continue;
      std::printf("%s: value %d of thread %d differs\n", name, value, thread);
      wrong++;
    }
  }
}

} // namespace

int main() {
  compare_multiply<cute::SM80_16x8x16_F32F16F16F32_TN>("f16", 2);
  compare_multiply<cute::SM80_16x8x16_F32BF16BF16F32_TN>("bf16", 2);
  compare_multiply<cute::SM80_16x8x8_F32TF32TF32F32_TN>("tf32", 1);
  compare_load<cute::SM75_U32x4_LDSM_N>("ldmatrix", 0);
  compare_load<cute::SM75_U16x8_LDSM_T>("ldmatrix.trans", 1);
  std::printf("%d of %d places differ\n", wrong, compared);
  return wrong == 0 ? 0 : 1;
}
