// Chooses the way to do a contraction on a GPU.
#include "codegen/cuda/gemm.h"

// A product with no more results than this would leave most of the smallest tile empty.
#define MAX_THIN_RESULTS 32
// So would a convolution's group, with no more than this many inputs times outputs. Neighbouring
// threads do better to take neighbouring groups.
#define MAX_THIN_GROUP 8

static bool is_thin(const gemm *m) {
  const ir_node *node = m->form.sides[OUT].node;
  int64_t rows = m->own[LEFT].size, columns = m->own[RIGHT].size;
  if (rows == 1 || columns == 1 || rows * columns <= MAX_THIN_RESULTS) return true;
  if (node->op == OP_MATMUL || node->attrs->groups == 1) return false;
  const ir_node *weights = node->op == OP_CONV_WEIGHT ? node : node->inputs[1];
  return ir_dim(weights, 0) / node->attrs->groups * ir_dim(weights, 1) <= MAX_THIN_GROUP;
}

void cuda_generate_contraction(generator *g) {
  gemm m = gemm_describe(g);
  if (gemm_by_library(&m)) return;
  if (!is_thin(&m)) m.method = tile_best_method(g, m.form.dtype, m.narrowest);
  gemm_pack_weights(&m);
  if (is_thin(&m))
    gemm_by_threads(&m);
  else
    gemm_by_tiles(&m);
}
