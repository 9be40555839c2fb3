// Training steps of the models in peers/torch_models.py: by TrainStep, and by torch.compile with
// PyTorch's optimizer.
#include "cases.h"

#define IN_PYTORCH(name) name, .python_module = "torch_steps", .framework = "torch"

// torch.compile, with any back end, takes neither an LSTM nor a gradient in the forward pass.
const bench_case torch_cases[] = {{IN_PYTORCH("train/resnet18"), .target = 3},
                                  {IN_PYTORCH("train/mobilenet-v3-small"), .target = 2},
                                  {IN_PYTORCH("train/vit-tiny"), .target = 1.3},
                                  {IN_PYTORCH("train/unet"), .target = 2.6},
                                  {IN_PYTORCH("train/bert-minilm"), .target = 1.5},
                                  {IN_PYTORCH("train/llama"), .target = 1.3},
                                  {IN_PYTORCH("train/llama-lora"), .target = 1.4},
                                  {IN_PYTORCH("train/lstm-tagger"), .target = 1.3},
                                  {IN_PYTORCH("train/dlrm"), .target = 1.2},
                                  {IN_PYTORCH("train/pinn"), .target = 2.2},
                                  {IN_PYTORCH("train/tiny-mlp"), .minor = true},
                                  {IN_PYTORCH("compile/resnet18"), .target = 3.1},
                                  {IN_PYTORCH("compile/mobilenet-v3-small")},
                                  {IN_PYTORCH("compile/vit-tiny")},
                                  {IN_PYTORCH("compile/unet"), .target = 1.9},
                                  {IN_PYTORCH("compile/bert-minilm")},
                                  {IN_PYTORCH("compile/llama"), .target = 1.3},
                                  {IN_PYTORCH("compile/llama-lora")},
                                  {IN_PYTORCH("compile/dlrm")},
                                  {IN_PYTORCH("compile/tiny-mlp"), .minor = true},
                                  {0}};
