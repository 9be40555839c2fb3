// Gradplan: record tensor operations, differentiate them, and compile them to fused native code.
// This is the one header to include. It compiles as C11 and as C++17.
#ifndef GRADPLAN_H
#define GRADPLAN_H

#include <gradplan/check.h>
#include <gradplan/control.h>
#include <gradplan/distributed.h>
#include <gradplan/export.h>
#include <gradplan/files.h>
#include <gradplan/grad.h>
#include <gradplan/graph.h>
#include <gradplan/host.h>
#include <gradplan/loss.h>
#include <gradplan/movement.h>
#include <gradplan/nn.h>
#include <gradplan/onnx.h>
#include <gradplan/ops.h>
#include <gradplan/optim.h>
#include <gradplan/plan.h>
#include <gradplan/random.h>
#include <gradplan/state.h>
#include <gradplan/trace.h>
#include <gradplan/types.h>
#include <gradplan/window.h>

#endif
