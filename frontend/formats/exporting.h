// An export while it is made. All of this needs the guard of its arena.
#ifndef FRONTEND_FORMATS_EXPORTING_H
#define FRONTEND_FORMATS_EXPORTING_H

#include "codegen/machine.h"
#include "ir/attrs.h"
#include "runtime/files/file_io.h"
#include "runtime/sizes.h"

typedef struct exporting {
  const plan_entry *const *entries;
  size_t count;
  const char *path;
  plan_options options;
  plan_export_options how;
  arena arena;

  const char *symbol; // the C name
  machine machine;
  plan_sizes sizes;                 // here there may be just one
  VEC(const ir_attrs *) custom_ops; // one for each name
} exporting;

// export_sizes.c: puts the sizes in order and adds the paddings. Fails unless they are sizes of one
// model, which feeds can tell apart.
void export_arrange_sizes(exporting *job);
// Once equal tensors are one: fails if the sizes disagree about a variable.
void export_check_variables(exporting *job);

// export_header.c: the header's file, which replaces nothing but an earlier export's.
file_writer *export_create_header(exporting *job);
void export_write_header(exporting *job, file_writer *out);

#endif
