// Training steps of the models in peers/torch_models.py: by TrainStep, and by torch.compile with
// PyTorch's optimizer.
#include "cases.h"

#define IN_PYTORCH(name) name, .python_module = "torch_steps", .framework = "torch"
#define TRAIN(name) IN_PYTORCH("train/" name), .target = 1.35, .mean_target = 2
#define COMPILE(name) IN_PYTORCH("compile/" name), .target = 1.15, .mean_target = 1.6

// torch.compile, with any back end, takes neither an LSTM nor a gradient in the forward pass.
const bench_case torch_cases[] = {{TRAIN("resnet18")},
                                  {TRAIN("mobilenet-v3-small")},
                                  {TRAIN("vit-tiny")},
                                  {TRAIN("unet")},
                                  {TRAIN("bert-minilm")},
                                  {TRAIN("llama")},
                                  {TRAIN("llama-lora")},
                                  {TRAIN("lstm-tagger")},
                                  {TRAIN("dlrm")},
                                  {TRAIN("pinn")},
                                  {IN_PYTORCH("train/resnet50"), .minor = true},
                                  {IN_PYTORCH("train/tiny-mlp"), .minor = true},
                                  {COMPILE("resnet18")},
                                  {COMPILE("mobilenet-v3-small")},
                                  {COMPILE("vit-tiny")},
                                  {COMPILE("unet")},
                                  {COMPILE("bert-minilm")},
                                  {COMPILE("llama")},
                                  {COMPILE("llama-lora")},
                                  {COMPILE("dlrm")},
                                  {IN_PYTORCH("compile/tiny-mlp"), .minor = true},
                                  {0}};
