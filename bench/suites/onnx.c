// The ONNX files of peers/published.py at one size, by the package's InferenceSession.
#include "cases.h"

#define IN_ONNX(name) "onnx/" name, .python_module = "onnx_calls", .framework = "onnxruntime"
#define IN_F32(name) IN_ONNX(name), .target = 1.2, .mean_target = 1.5

const bench_case onnx_cases[] = {{IN_F32("resnet50")},
                                 {IN_F32("mobilenet-v2")},
                                 {IN_F32("mobilenet-v3")},
                                 {IN_F32("efficientnet-b0")},
                                 {IN_F32("convnext-tiny")},
                                 {IN_F32("unet")},
                                 {IN_F32("vit-small")},
                                 {IN_F32("minilm")},
                                 {IN_F32("whisper-encoder")},
                                 {IN_ONNX("int8-resnet50"), .target = 1, .minor = true},
                                 {0}};
