# The long sweeps, which run a fixed sample of their rows unless TEST_ALL is 1. See "Testing" in
# docs/extending.md.

# sample(N PATTERN...): the tests whose whole names match take one row of every N.
function(sample every)
  list(JOIN ARGN "|" pattern)
  get_property(names DIRECTORY PROPERTY TESTS)
  list(FILTER names INCLUDE REGEX "^(${pattern})$")
  if(names)
    set_property(TEST ${names} APPEND PROPERTY ENVIRONMENT TEST_EVERY=${every})
  endif()
endfunction()

sample(2 cuda.nvrtc.ops cuda.nvrtc.benchmarks) # each case, for one architecture or the other
sample(3 frontend.export.other_cpus on_cuda.random.more_graphs "crosscheck.(pytorch|scipy)"
       "frontend.python.(train.)?models.slow")

# These take five times as long under a sanitizer, and the plain build runs them whole.
if(GRADPLAN_SANITIZE)
  sample(3 "numerics.(narrow_floats|linalg|fourier|finite_differences)" "random[.].*" bench.cases
         "codegen.(contraction|attention|nest|sorting)" "on_cuda.*")
endif()
