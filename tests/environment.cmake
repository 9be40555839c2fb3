# CTest reads this first, and every test inherits it: none may use the user's own cache.
set(ENV{GRADPLAN_CACHE} off)
# Tests share the cores, so a peer's idle threads must not spin on them.
set(ENV{OMP_WAIT_POLICY} PASSIVE)
set(ENV{OPENBLAS_THREAD_TIMEOUT} 4)
# Their graphs are small, and would otherwise hardly reach codegen/x86/.
set(ENV{GRADPLAN_COMPILER} direct)
