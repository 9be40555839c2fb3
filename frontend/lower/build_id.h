// This very build of Gradplan: the linker's hash of the library, or of the program that holds it.
#ifndef FRONTEND_LOWER_BUILD_ID_H
#define FRONTEND_LOWER_BUILD_ID_H

#include <stddef.h>

typedef struct build_id {
  const void *bytes;
  size_t size; // 0 if the linker made none
} build_id;

build_id build_id_here(void);

#endif
