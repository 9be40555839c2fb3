// The programs of peers/jax_programs.py, by gradplan.jax.jit.
#include "cases.h"

#define IN_JAX(name)                                                                               \
  "jax/" name, .python_module = "jax_calls", .framework = "jax", .target = 1.5, .mean_target = 5

const bench_case jax_cases[] = {{IN_JAX("rk4-attitude")},
                                {IN_JAX("arm-jacobians")},
                                {IN_JAX("cartpole-batch")},
                                {IN_JAX("nbody")},
                                {IN_JAX("kalman")},
                                {IN_JAX("stencil")},
                                {IN_JAX("diffrax-tsit5")},
                                {IN_JAX("diffrax-grad")},
                                {IN_JAX("numpyro-grad")},
                                {IN_JAX("flax-step")},
                                {IN_JAX("gp-likelihood")},
                                {IN_JAX("fft-sort")},
                                {0}};
