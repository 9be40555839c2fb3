// Linking exports, into the test itself or into a program, and running other tools.
#ifndef TESTS_FRONTEND_EXPORT_LINKING_H
#define TESTS_FRONTEND_EXPORT_LINKING_H

#include "tests/support/files.h"

// Runs a shell command in the test's temporary folder, and returns all that it printed.
char *run_tool(int expected_status, const char *command);
// Skips the test unless the command is on the path.
void need_tool(const char *name);
// Skips the test in a build without the CPU back end.
void need_cpu(void);

// Writes NAME.o and NAME.h in that folder.
void export_as(const char *name, const plan_entry *entry, const plan_options *options,
               const plan_export_options *how);
// Makes NAME.o a shared library, and opens it.
const plan_exported *link_export(const char *name);

// One training step of a small network, with batch norm, dropout, a constant and Adam.
plan_entry *record_training_step(void);
// The custom op "scale" of an f32[2], whose context points to the factor.
plan_custom_kernel run_scaling;
plan_value record_scaling(plan_value x, float *factor);
// Runs both plans three times from new states, and compares every output and variable. Frees them.
void assert_same_bits(plan_t *plan, plan_t *reference);

#endif
