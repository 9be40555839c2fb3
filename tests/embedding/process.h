// Starting threads, and looking at what the process holds.
#ifndef TESTS_EMBEDDING_PROCESS_H
#define TESTS_EMBEDDING_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

// Calls work(context, i) on `count` new threads at once, and waits for them.
void on_threads(int count, void (*work)(void *context, int i), void *context);

// The entries of a folder such as /proc/self/fd.
int count_entries(const char *folder);
// The lines of a file that have `part` in them.
int count_lines(const char *path, const char *part);

// The ids of the library's own threads, `capacity` at most.
int list_workers(int *out_ids, int capacity);
// Waits until there are that many: a thread names itself, and is listed a little past its join.
// Returns false if that takes minutes.
bool wait_for_workers(int count);
// What follows "FIELD:" in a thread's status file. It lasts until the next call.
const char *thread_status(int id, const char *field);

// Lets the calling thread, and those that it starts, run on one core only.
void use_one_core(void);

#endif
