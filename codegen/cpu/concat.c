// Concat, and a pad that is stored by itself. The result is made of pieces: boxes that each come
// from one operand, from an operand of a concat inside it that is not stored, or from the padding.
// Many share one kernel, in which each has a loop nest and a run of the tasks.
#include "codegen/cpu/generator.h"

// More pieces in a kernel save launches; fewer let more threads compile them.
#define MAX_PIECES 64
// LLVM's time is quadratic in the accesses of one block, so no more small pieces share a task.
#define MAX_PIECES_A_TASK 8
// Where thin pieces lie between large ones, a task's rows should still be in L1 for each. More
// tasks than this for each that the work asks for would cost more than that saves.
#define MAX_FINER 16
// A smaller pad is one loop nest, which compiles sooner.
#define MIN_PAD_IN_PIECES 16384

// Its element `at` is the source's `from + at * step`, and the result's `to + at`.
typedef struct piece {
  generator *generator;
  const ir_node *source; // or NULL for padding
  plan_shape shape;
  int64_t from[PLAN_MAX_RANK], step[PLAN_MAX_RANK], to[PLAN_MAX_RANK];
  tiling tiling;
  int64_t first_task, blocks;
} piece;

typedef VEC(piece) pieces;

static const ir_node *result_of(const generator *g) {
  return g->step->anchor ? g->step->anchor : g->step->members.items[0];
}

// ---- Finding the pieces ----

static void add_piece(pieces *all, piece p);

// How many of the piece's positions along an axis come before it crosses `border` of its source.
static int64_t reach(const piece *p, int axis, int64_t border) {
  int64_t count = p->shape.dims[axis], step = p->step[axis], ahead = border - p->from[axis];
  if (step < 0) return ahead > 0 ? 0 : min_i64(ahead / step + 1, count);
  return ahead <= 0 ? 0 : step ? min_i64(ceil_div(ahead, step), count) : count;
}

static void add_parts(pieces *all, const piece *whole) {
  const ir_node *concat = whole->source;
  int axis = (int)concat->attrs->axis;
  int64_t start = 0;
  for (int i = 0; i < concat->input_count; i++) {
    piece p = *whole;
    p.source = concat->inputs[i];
    int64_t end = start + ir_dim(p.source, axis);
    int64_t a = reach(whole, axis, start), b = reach(whole, axis, end), first = min_i64(a, b);
    p.shape.dims[axis] = max_i64(a, b) - first;
    p.from[axis] += first * p.step[axis] - start;
    p.to[axis] += first;
    if (a != b) add_piece(all, p);
    start = end;
  }
}

static void add_piece(pieces *all, piece p) {
  const ir_node *x = p.source;
  if (sched_value_of(p.generator->block, x)->root ||
      (x->op != OP_CONCAT && x->op != OP_SLICE && x->op != OP_EXPAND)) {
    VEC_PUSH(p.generator->schedule->arena, *all, p);
    return;
  }
  if (x->op == OP_CONCAT) {
    add_parts(all, &p);
    return;
  }
  p.source = x->inputs[0];
  for (int i = 0; i < ir_rank(x); i++) {
    int64_t step = x->op == OP_SLICE ? x->attrs->step[i] : 1;
    if (ir_dim(x, i) == 1 || ir_dim(p.source, i) == 1) step = 0;
    p.from[i] = (x->op == OP_SLICE ? x->attrs->start[i] : 0) + p.from[i] * step;
    p.step[i] *= step;
  }
  add_piece(all, p);
}

// Takes the borders off each axis in turn, outermost in memory first, which keeps their runs long.
static void add_borders_and_inside(pieces *all, piece rest, int minor) {
  const ir_node *pad = rest.source;
  rest.source = pad->inputs[0];
  for (int turn = 0; turn <= ir_rank(pad); turn++) {
    int axis = turn < ir_rank(pad) ? turn : minor;
    if (axis < 0 || turn == minor) continue;
    int64_t start = pad->attrs->start[axis], first = reach(&rest, axis, start),
            end = reach(&rest, axis, start + ir_dim(rest.source, axis));
    piece borders[] = {rest, rest};
    borders[0].shape.dims[axis] = first;
    borders[1].shape.dims[axis] -= end;
    borders[1].to[axis] = end;
    for (piece *p = borders; p < borders + 2; p++) {
      p->source = NULL;
      if (p->shape.dims[axis]) VEC_PUSH(rest.generator->schedule->arena, *all, *p);
    }
    if (first == end) return;
    rest.shape.dims[axis] = end - first;
    rest.from[axis] = first - start;
    rest.to[axis] = first;
  }
  add_piece(all, rest);
}

// ---- Sharing them out ----

// The axes that are outermost in memory, up to the first that some piece doesn't span.
static ir_axes outer_axes(const piece *all, int count, const plan_shape *shape, int minor) {
  ir_axes axes = 0;
  for (int axis = 0; axis < shape->rank; axis++) {
    for (int i = 0; axis != minor && i < count; i++)
      if (all[i].shape.dims[axis] != shape->dims[axis]) return axes;
    if (axis != minor) axes |= axes_one(axis);
  }
  return axes;
}

// Pieces of unlike sizes would be cut in other places, and two cores would write one line of the
// cache. If the outer axes make enough tasks, each task takes the same rows of them all.
static void cut_alike(generator *g, piece *all, int count, int minor, int64_t wanted) {
  const ir_node *node = result_of(g);
  const ir_target *target = g->kernels->target;
  bool are_alike = true;
  for (int i = 1; i < count; i++) are_alike &= all[i].blocks == all[0].blocks;
  if (are_alike) return;
  ir_axes outer = outer_axes(all, count, ir_shape(node), minor);
  int64_t fitting = ceil_div(2 * ir_bytes(node), wanted * target->l1_bytes);
  tiling t = rows_tile(ir_shape(node), minor, outer, wanted * min_i64(fitting, MAX_FINER));
  int64_t blocks = tiling_blocks(&t);
  if (blocks < wanted && blocks % target->cores) return;
  for (piece *p = all; p < all + count; p++) {
    p->tiling = t;
    p->blocks = blocks;
    for (int i = 0; i < p->shape.rank; i++)
      if (!axes_has(outer, i)) p->tiling.extent[i] = p->tiling.block[i] = p->shape.dims[i];
  }
}

// A large piece has a block in each task from the first, so a thread gets the same rows of them
// all. Small ones are shared out. Returns how many tasks there are.
static int64_t share_out(piece *all, int count, int64_t wanted) {
  int64_t together = min_i64(ceil_div(count, wanted), MAX_PIECES_A_TASK), tasks = 0, small = 0;
  for (piece *p = all; p < all + count; p++) {
    p->first_task = p->blocks == 1 ? small++ / together : 0;
    tasks = max_i64(tasks, p->first_task + p->blocks);
  }
  return tasks;
}

// ---- The kernels ----

static void describe_piece(recipe *b, const kir_index *at, void *context) {
  const piece *p = context;
  evaluation e = launch_evaluation(p->generator, b);
  const ir_node *node = result_of(p->generator);
  const kir_memory *out = evaluate_memory(&e, node);
  kir_index from[PLAN_MAX_RANK], to[PLAN_MAX_RANK];
  for (int i = 0; i < p->shape.rank; i++) {
    from[i] = kir_add_scaled(b->k, kir_fixed(p->from[i]), at[i], p->step[i]);
    to[i] = kir_plus(at[i], p->to[i]);
  }
  kir_value *x = p->source ? evaluate(&e, p->source, from, NULL) : evaluate_padding(&e, node);
  recipe_store(b, 0, out, evaluate_offset(&e, node, to), x);
}

static void place_pieces(generator *g, piece *all, int count, int64_t wanted) {
  kir_index task;
  kir_function *k = launch_begin(g, share_out(all, count, wanted), wanted > 1, &task);
  for (piece *p = all, *first = p; p < all + count; first = p) {
    kir_index block = kir_plus(task, -first->first_task);
    kir_value *is_own = kir_within(k, block, 0, first->blocks);
    if (is_own) {
      kir_if(k, is_own);
      block = kir_min(k, kir_max(k, block, kir_fixed(0)), kir_fixed(first->blocks - 1));
    }
    for (; p < all + count && p->first_task == first->first_task && p->blocks == first->blocks;
         p++) {
      nest_spec spec = {p->shape.rank, .describe = describe_piece, .context = p};
      tiling_locate(k, &p->tiling, block, spec.box, NULL);
      nest_emit(k, &spec);
    }
    if (is_own) kir_end(k);
  }
  launch_end(g, k, false);
}

bool pads_in_pieces(const generator *g) {
  const ir_node *node = result_of(g);
  if (node->op != OP_PAD || g->step->members.count > 1 || g->kernels->target->sizes_vary)
    return false;
  for (int i = 0; i < ir_rank(node); i++)
    if (ir_dim(node->inputs[0], i) > 1 && node->attrs->step[i] != 1) return false;
  return ir_count(node) >= MIN_PAD_IN_PIECES;
}

void generate_concat(generator *g) {
  const ir_node *node = result_of(g);
  piece whole = {g, node, *ir_shape(node)};
  pieces all = {0};
  for (int i = 0; i < ir_rank(node); i++) whole.step[i] = 1;
  int minor = sched_value_of(g->block, node)->minor;
  if (node->op == OP_PAD)
    add_borders_and_inside(&all, whole, minor);
  else
    add_parts(&all, &whole);

  double cost = 2 * rows_cost(g) / (node->input_count + 1); // an element is in one piece
  int most = (int)ceil_div(all.count, 1 + (all.count - 1) / MAX_PIECES);
  for (int done = 0; done < all.count; done += most) {
    int count = (int)min_i64(most, all.count - done);
    piece *first = all.items + done;
    double work = 0;
    for (piece *p = first; p < first + count; p++) {
      double own = cost * (double)shape_count(&p->shape);
      p->tiling = rows_tile(&p->shape, minor, ~0U, launch_tasks_for(g, own));
      p->blocks = tiling_blocks(&p->tiling);
      work += own;
    }
    int64_t wanted = launch_tasks_for(g, work);
    if (count == all.count) cut_alike(g, first, count, minor, wanted);
    place_pieces(g, first, count, wanted);
  }
}
