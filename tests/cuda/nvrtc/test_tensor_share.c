// What share of the flops of a mixed-precision training step is left to cuBLAS, or to kernels whose
// machine code multiplies on tensor cores. Nothing spills. It prints NVRTC's time too.
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/print.h"
#include "frontend/extract.h"
#include "frontend/lower/lower.h"
#include "passes/describe/summary.h"
#include "runtime/cuda/backend.h"
#include "tests/cuda/nvrtc/resources.h"

#include <elf.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

// ---- The models ----

static plan_value labels(const char *name, plan_shape shape) {
  return plan_input(test_graph(), name, PLAN_I64, shape);
}

// 8 sequences of 1,024 tokens.
static void record_gpt2(plan_entry *step) {
  plan_graph *g = test_graph();
  plan_init init = plan_init_of(PLAN_INIT_NORMAL, 0, 0.02);
  plan_value words = plan_param(g, "words", PLAN_F32, PLAN_SHAPE(50257, 768), init);
  plan_value x = plan_add(plan_embedding_with(labels("tokens", PLAN_SHAPE(8, 1024)), words),
                          plan_param(g, "places", PLAN_F32, PLAN_SHAPE(1024, 768), init));
  plan_transformer_options options = plan_transformer_options_default();
  options.norm_first = options.attention.causal = true;
  options.activation = plan_gelu_tanh;
  for (int i = 0; i < 12; i++)
    x = plan_transformer_encoder(x, test_printf("block%d", i), 12, 3072, &options);
  x = plan_linear_with(plan_flatten(plan_layer_norm(x, "norm", NULL), 0, 1), words, PLAN_NONE);
  plan_value loss = plan_cross_entropy(x, labels("next", PLAN_SHAPE(8192)), NULL);
  plan_output(step, "loss", loss);
  plan_adamw(step, loss, plan_scalar(g, 1e-4), NULL);
}

static plan_value conv_norm(plan_value x, int64_t channels, int64_t size, int64_t stride) {
  static int layers;
  plan_conv_options options = {
      .stride = PLAN_SHAPE(stride), .padding = PLAN_SHAPE(size / 2), .no_bias = true};
  x = plan_conv(x, test_printf("conv%d", layers), channels, PLAN_SHAPE(size), &options);
  return plan_batch_norm(x, test_printf("norm%d", layers++), true, NULL);
}

// 128 images.
static void record_resnet50(plan_entry *step) {
  plan_value x = plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(128, 3, 224, 224));
  x = plan_max_pool(plan_relu(conv_norm(x, 64, 7, 2)), PLAN_SHAPE(3),
                    &(plan_pool_options){.stride = PLAN_SHAPE(2), .padding = PLAN_SHAPE(1)});
  static const int blocks[] = {3, 4, 6, 3};
  for (int stage = 0; stage < 4; stage++) {
    for (int i = 0; i < blocks[stage]; i++) {
      int64_t width = 64 << stage, stride = stage && !i ? 2 : 1;
      plan_value y = plan_relu(conv_norm(plan_relu(conv_norm(x, width, 1, 1)), width, 3, stride));
      y = conv_norm(y, 4 * width, 1, 1);
      x = plan_relu(plan_add(y, i ? x : conv_norm(x, 4 * width, 1, stride)));
    }
  }
  x = plan_linear(plan_mean_over(x, PLAN_AXES(2, 3), false), "head", 1000, NULL);
  plan_value loss = plan_cross_entropy(x, labels("classes", PLAN_SHAPE(128)), NULL);
  plan_output(step, "loss", loss);
  plan_sgd(step, loss, plan_scalar(test_graph(), 0.1), &(plan_sgd_options){.momentum = 0.9});
}

// ---- Machine code ----

// An instruction has 16 bytes, and its opcode in the low 12 bits. nvdisasm calls this one HMMA.
#define TENSOR_OPCODE 0x23c

static int count_tensor_instructions(const char *cubin, int kernel) {
  const Elf64_Ehdr *file = (const Elf64_Ehdr *)cubin;
  const Elf64_Shdr *sections = (const Elf64_Shdr *)(cubin + file->e_shoff);
  const char *names = cubin + sections[file->e_shstrndx].sh_offset;
  const char *wanted = test_printf(".text." CUDA_KERNEL_NAME, kernel);
  int count = 0;
  for (const Elf64_Shdr *s = sections; s < sections + file->e_shnum; s++) {
    if (strcmp(names + s->sh_name, wanted) != 0) continue;
    const uint16_t *code = (const uint16_t *)(cubin + s->sh_offset);
    for (size_t i = 0; i < s->sh_size / 2; i += 8) count += (code[i] & 0xfff) == TENSOR_OPCODE;
  }
  return count;
}

typedef struct survey {
  arena arena;
  const plan_entry *entry;
  int architecture;
  const char *name;
  double share;
} survey;

static schedule *generate(survey *s, codegen_kernels *kernels) {
  pass_options options = lower_pass_options(GOAL_FAST);
  options.target = kernels->target;
  schedule *steps =
      passes_schedule(passes_optimize(entry_extract(&s->arena, s->entry), &options), &options);
  codegen_generate(steps, kernels);
  return steps;
}

static void measure(void *context) {
  survey *s = context;
  arena *a = &s->arena;
  ir_target target = cuda_find_target(a, &(plan_options){.cuda_arch = s->architecture}, true);
  codegen_kernels kernels = {&target, PLAN_CUDA};
  const sched_block *block = generate(s, &kernels)->blocks.items[0];
  text source = {a};
  cuda_print(&source, &kernels, false);
  cuda_unit unit = {text_string(&source)};
  clock_t start = clock();
  cuda_compile(a, &unit, 1, &(cuda_compile_options){s->architecture, .threads = 1});
  double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
  for (const char *at = unit.log; (at = strstr(at, " bytes stack frame")); at++)
    ck_assert_msg(strncmp(at - 2, " 0", 2) == 0, "a kernel uses local memory: %.200s", at - 80);

  enum { ELSEWHERE, LIBRARY, TENSOR_CORES, PLACES };
  double flops[PLACES] = {0}, all = 0;
  VEC_EACH (step, block->steps) {
    int place = ELSEWHERE;
    VEC_EACH (launch, (*step)->launches) {
      if (launch->kind == RUN_PRODUCT && dtype_is_half(launch->product->dtype)) place = LIBRARY;
      if (launch->kind == RUN_KERNEL && count_tensor_instructions(unit.binary, launch->code))
        place = TENSOR_CORES;
    }
    double whole = (double)summary_of_step(a, block, *step).flops;
    double own = place == ELSEWHERE ? 0 : (double)summary_flops((*step)->anchor);
    flops[place] += own;
    all += whole;
  }
  s->share = (flops[LIBRARY] + flops[TENSOR_CORES]) / all;
  printf("%s for sm_%d: %.0f Gflop, %.1f%% in cuBLAS and %.1f%% in HMMA; %d kernels, %.1f MB of "
         "source, %.1f s in NVRTC\n",
         s->name, s->architecture, all / 1e9, 100 * flops[LIBRARY] / all,
         100 * flops[TENSOR_CORES] / all, kernels.functions.count, (double)source.length / 1e6,
         seconds);
}

static void assert_share(const char *name, void (*record)(plan_entry *step), int row) {
  plan_entry *step = plan_entry_new(test_graph());
  plan_mixed_precision(test_graph(), PLAN_BF16);
  record(step);
  survey s = {.entry = step, .architecture = row ? 80 : 90, .name = name};
  if (!arena_guard(&s.arena, measure, &s)) ck_abort_msg("%s", s.arena.error.message);
  arena_free(&s.arena);
  ck_assert_double_ge(s.share, 0.95);
}

TEST_ROWS(gpt2, test_setting("GRADPLAN_ARCHITECTURES", 1)) {
  assert_share("GPT-2", record_gpt2, row);
}
TEST_ROWS(resnet50, test_setting("GRADPLAN_ARCHITECTURES", 1)) {
  assert_share("ResNet-50", record_resnet50, row);
}
