// Recording an entry from its text form.
#ifndef FRONTEND_FORMATS_ENTRY_LOAD_H
#define FRONTEND_FORMATS_ENTRY_LOAD_H

#include <gradplan/files.h>

// plan_entry_load for text in memory, which messages call `source`. With NULL for `bytes`, it is
// read from the file of that name.
plan_entry *entry_from_text(plan_graph *g, const char *source, const char *bytes, size_t size,
                            plan_error *err);

#endif
