// Random tensors. Each is a pure function of a key, through the counter-based Threefry-2x32, so the
// bits are the same on every backend and at every thread count.
//
// A key is an i64 scalar: any input will do, or plan_random_key. Use a key once, since equal keys
// give equal bits. Ownership and recording errors are as in ops.h.
#ifndef GRADPLAN_RANDOM_H
#define GRADPLAN_RANDOM_H

#include <gradplan/graph.h>

PLAN_BEGIN_DECLS

// A key that is new at each call, in each run and at each turn of a loop. It comes from the buffer
// NAME.counter, which starts from the state's seed and moves on in every entry that uses the key.
PLAN_API plan_value plan_random_key(plan_graph *g, const char *name);

// Uniform in [0, 1), and standard normal, of a float dtype.
PLAN_API plan_value plan_random_uniform(plan_value key, plan_dtype dtype, plan_shape shape);
PLAN_API plan_value plan_random_normal(plan_value key, plan_dtype dtype, plan_shape shape);
// i64 values, uniform in [0, count).
PLAN_API plan_value plan_random_integers(plan_value key, plan_shape shape, int64_t count);
// bool values, each true with `probability`.
PLAN_API plan_value plan_random_bernoulli(plan_value key, plan_shape shape, double probability);
// An i64 class for each row of logits[..., classes], drawn from its softmax. The shape is [...].
PLAN_API plan_value plan_random_categorical(plan_value key, plan_value logits);

PLAN_END_DECLS

#endif
