// Gradplan: record tensor operations, differentiate them, and compile them to fused native code.
// This is the one header to include. It compiles as C11 and as C++17.
//
// The same rules hold in every header:
//   - Arguments come in this order: what is worked on, the rest, options, results (`out_`), and
//     `err`. An array is followed by its count, and a dtype by its shape.
//   - NULL stands for the default options. To change one, start from the struct's `_default()`.
//   - The caller frees the objects that it makes, except entries, which are their graph's. Freeing
//     NULL does nothing. Names, options and data that are passed in are not kept unless that is
//     said.
//   - A call that only records takes no `err`: it leaves its error on the graph (see graph.h). Any
//     other that can fail returns a status, or NULL, and fills `err`.
#ifndef GRADPLAN_H
#define GRADPLAN_H

#include <gradplan/check.h>
#include <gradplan/control.h>
#include <gradplan/device.h>
#include <gradplan/distributed.h>
#include <gradplan/export.h>
#include <gradplan/fft.h>
#include <gradplan/files.h>
#include <gradplan/grad.h>
#include <gradplan/graph.h>
#include <gradplan/host.h>
#include <gradplan/linalg.h>
#include <gradplan/loss.h>
#include <gradplan/movement.h>
#include <gradplan/nn.h>
#include <gradplan/onnx.h>
#include <gradplan/ops.h>
#include <gradplan/optim.h>
#include <gradplan/plan.h>
#include <gradplan/quantize.h>
#include <gradplan/random.h>
#include <gradplan/state.h>
#include <gradplan/trace.h>
#include <gradplan/types.h>
#include <gradplan/window.h>

#endif
