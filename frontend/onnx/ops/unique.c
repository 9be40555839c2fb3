// Unique: sorts the elements or slices, and finds where each run of equal ones starts.
#include "frontend/onnx/node.h"
#include "ir/along.h"

static ir_node *sorting_order(ir_node *line) { return ir_argsort(line, 0, ir_dim(line, 0), false); }

static void record_resort(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  ir_node *order = node_of(args[0]), *keys = ir_gather(node_of(args[1]), 0, order);
  out_results[0] = value_of(ir_gather(order, 0, sorting_order(keys)));
}

// The lexical order of the rows of a matrix: a stable sort by each column, from the last.
static ir_node *order_of_rows(const onnx_node *n, ir_node *rows, ir_node *positions) {
  if (ir_dim(rows, 1) == 1) return sorting_order(ir_squeeze(rows, axes_one(1)));
  plan_value args[] = {value_of(positions), value_of(ir_transpose(rows))}, order;
  plan_scan(n->importer->graph, plan_function_of(record_resort, NULL, 2, 1), args, 1,
            ir_dim(rows, 1), &(plan_scan_options){.reverse = true}, &order);
  return node_of(order);
}

static ir_node *unique(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  if (!ONNX_ATTRIBUTE(n, "axis", INT)) x = onnx_reshape(x, PLAN_SHAPE(ir_count(x)));
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), ir_rank(x));
  int64_t count = ir_dim(x, axis), width = shape_count_over(ir_shape(x), ~axes_one(axis));
  plan_shape line = PLAN_SHAPE(count);
  ir_node *positions = ir_iota(n->graph, PLAN_I64, &line, 0);
  if (count == 0) {
    for (int i = 1; i < n->output_count; i++) onnx_set_output(n, i, positions);
    return x;
  }
  ir_node *rows = onnx_reshape(ir_move_axis(x, axis, 0), PLAN_SHAPE(count, width));
  ir_node *order = order_of_rows(n, rows, positions), *sorted = onnx_take(rows, 0, order);
  ir_node *differs = ir_binary(OP_NE, sorted, ir_delay(sorted, 0, 1, 0));
  ir_node *is_new = ir_binary(OP_OR, ir_reshape(ir_over(OP_AMAX, differs, axes_one(1)), &line),
                              ir_with(OP_EQ, positions, 0));
  VEC_PUSH(n->arena, n->pinned, order);
  VEC_PUSH(n->arena, n->pinned, is_new);
  ir_node *starts = onnx_true_positions(n, is_new), *firsts = ir_gather(order, 0, starts);
  ir_node *ends = ir_slice(ir_pad(starts, 0, 0, 1, (double)count), 0, 1, ir_count(starts), 1);
  ir_node *counts = ir_sub(ends, starts);
  ir_node *run = ir_with(OP_SUB, ir_running(OP_CUMSUM, ir_cast(is_new, PLAN_I64), 0), 1);
  if (!onnx_int(n, "sorted", 1)) {
    ir_node *as_met = sorting_order(firsts);
    firsts = ir_gather(firsts, 0, as_met);
    counts = ir_gather(counts, 0, as_met);
    run = ir_gather(sorting_order(as_met), 0, run);
  }
  onnx_set_output(n, 1, firsts);
  onnx_set_output(n, 2,
                  node_of(plan_scatter(value_of(positions), 0, value_of(order), value_of(run))));
  onnx_set_output(n, 3, counts);
  return onnx_take(x, axis, firsts);
}

const onnx_op onnx_unique_ops[] = {
    {"Unique", "d", "axis sorted=1|0", unique},
    {0},
};
