// Reading a file by mapping it, and replacing one atomically. All of it needs the arena's guard.
#ifndef RUNTIME_FILES_FILE_IO_H
#define RUNTIME_FILES_FILE_IO_H

#include "ir/base/arena.h"

// A file's bytes, or a part of them, with the name that messages give it.
typedef struct file_view {
  arena *arena;
  const char *path;
  const unsigned char *bytes;
  size_t size;
  mem_blob *mapping; // of the whole file, or NULL. Who retains it may use it after the arena ends
} file_view;

// Maps a regular file until the arena is freed.
file_view file_map(arena *a, const char *path);
bool file_starts_with(const file_view *file, const char *magic);
// The unsigned little-endian number in `size` bytes at `at`. Fails if the file ends before them.
uint64_t file_number(const file_view *file, uint64_t at, int size);
// Fails the arena with "PATH: message".
_Noreturn void file_fail(const file_view *file, plan_status code, const char *format, ...)
    PRINTF_LIKE(3);

bool path_has_suffix(const char *path, const char *suffix);
// `path` with `ending` in place of its own, such as ".o", or after it if it has none.
const char *path_with_ending(arena *a, const char *path, const char *ending);
// The path of `name`, which `file` mentions, in the same folder or below. A name that leads out of
// the folder fails. Links are not resolved: a model hub's cache is a folder of them.
const char *path_beside(const file_view *file, const char *name);
// Whether writing one would replace the other. They need not exist yet.
bool paths_collide(arena *a, const char *first, const char *second);

// Writes go to a temporary file, which takes the place of `path` on commit. If the arena is freed
// before that, it is removed. A device or a pipe is written directly, and a read-only file refused.
typedef struct file_writer {
  file_view file;              // `size` counts the bytes written
  const char *target, *folder; // NULL for a device or a pipe
  const char *temporary;       // NULL while it has no name
  int descriptor;
} file_writer;

file_writer *file_create(arena *a, const char *path);
void file_write(file_writer *out, const void *data, size_t size);
// file_write, for what hands on bytes to a function and a context.
void file_take(void *out, const void *data, size_t size);
void file_commit(file_writer *out);

#endif
