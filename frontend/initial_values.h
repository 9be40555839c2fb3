// The data of variables and constants. A model that is recorded again, for another size, gives the
// same bytes again, and its graphs and plans should hold them once.
#ifndef FRONTEND_INITIAL_VALUES_H
#define FRONTEND_INITIAL_VALUES_H

#include "ir/base/memory.h"

// A reference to a blob with these bytes: one that is in use already, or a copy. NULL on failure.
mem_blob *initial_values_of(const void *data, size_t size);

#endif
