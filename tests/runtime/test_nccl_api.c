// Holds our own declarations of NCCL against its header and its library. Nothing here uses a
// stand-in, or makes a communicator.
#include "runtime/cuda/api.h"
#include "tests/support/support.h"

#if !defined(TOOLKIT_LIBRARIES) || !__has_include(<nccl.h>)
TEST(nccl_is_there) { test_skip("NCCL's header is not installed"); }
#else

#include <dlfcn.h>
#include <nccl.h>

#define SAME_CONSTANT(name, value) _Static_assert((int)(name) == (value), #name);
CUDA_NCCL_CONSTANTS(SAME_CONSTANT)

// The id is passed by value, as a struct of bytes in both.
_Static_assert(sizeof(nccl_id) == sizeof(ncclUniqueId), "the size of an id");
_Static_assert(_Alignof(nccl_id) == _Alignof(ncclUniqueId), "the alignment of an id");
#define nccl_id ncclUniqueId

#define SAME_SIGNATURE(name, suffix, parameters)                                                   \
  _Static_assert(__builtin_types_compatible_p(unsigned parameters, __typeof__(nccl##name)), #name);
CUDA_NCCL_FUNCTIONS(SAME_SIGNATURE)

// Once it is open, the runtime finds it by its soname. It then looks up every function.
TEST(the_library_has_our_functions_and_explains_its_statuses) {
  if (!dlopen(TOOLKIT_LIBRARIES "/libnccl.so", RTLD_LAZY) && !dlopen("libnccl.so.2", RTLD_LAZY))
    test_skip(dlerror());
  plan_error err;
  ASSERT_OK(cuda_open_nccl(&err), err);
  NCCL_CALL(&err, AllReduce, NULL, NULL, 1, NV_ncclInt32, NV_ncclMax, NULL, NULL);
  ASSERT_ERROR(err, PLAN_DEVICE_ERROR, "ncclAllReduce failed with status 4, invalid argument");
}

#endif
