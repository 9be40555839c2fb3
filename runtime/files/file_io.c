#include "runtime/files/file_io.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// A longer path loses its start in a message, so that the cause still fits.
#define MAX_SHOWN_PATH 120
#define MAX_LINKS 40 // as in the kernel
// A temporary file that nobody has written to for this long is a killed process's.
#define ABANDONED_SECONDS 600

void file_fail(const file_view *file, plan_status code, const char *format, ...) {
  plan_error cause;
  va_list args;
  va_start(args, format);
  error_set_list(&cause, code, format, args);
  va_end(args);
  size_t cut = (size_t)max_i64((int64_t)strlen(file->path) - MAX_SHOWN_PATH, 0);
  arena_fail(file->arena, code, "%s%s: %s", cut ? "..." : "", file->path + cut, cause.message);
}

static file_view name_file(arena *a, const char *path) {
  if (!path || !*path) arena_fail(a, PLAN_INVALID_ARGUMENT, "the path is NULL or empty");
  return (file_view){a, arena_strdup(a, path), (const unsigned char *)"", 0};
}

// ---- Reading ----

file_view file_map(arena *a, const char *path) {
  file_view named = name_file(a, path), *file = &named;
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) file_fail(file, PLAN_IO_ERROR, "cannot open it: %m");
  struct stat status;
  bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  size_t size = regular ? (size_t)status.st_size : 0;
  const void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : file->bytes;
  int cause = errno;
  close(descriptor);
  errno = cause;
  if (!regular) file_fail(file, PLAN_IO_ERROR, "got a folder, pipe or device, expected a file");
  if (bytes == MAP_FAILED) file_fail(file, PLAN_IO_ERROR, "cannot map it: %m");
  file->bytes = bytes;
  file->size = size;
  if (size && !(file->mapping = mem_blob_over(MEM_MAPPED, bytes, size))) {
    munmap((void *)bytes, size);
    file_fail(file, PLAN_OUT_OF_MEMORY, "out of memory");
  }
  arena_defer(a, mem_blob_release, file->mapping);
  if (file_starts_with(file, "version https://git-lfs"))
    file_fail(file, PLAN_BAD_FORMAT, "it is a Git LFS pointer, not the data (run `git lfs pull`)");
  return *file;
}

bool file_starts_with(const file_view *file, const char *magic) {
  return file->size >= strlen(magic) && memcmp(file->bytes, magic, strlen(magic)) == 0;
}

uint64_t file_number(const file_view *file, uint64_t at, int size) {
  if (at > file->size || (size_t)size > file->size - at)
    file_fail(file, PLAN_BAD_FORMAT, "truncated: it has %zu bytes, but a header goes on at %llu",
              file->size, (unsigned long long)at);
  uint64_t number = 0;
  for (int i = size - 1; i >= 0; i--) number = number << 8 | file->bytes[at + i];
  return number;
}

// ---- Paths ----

bool path_has_suffix(const char *path, const char *suffix) {
  size_t length = strlen(path), tail = strlen(suffix);
  return length >= tail && strcmp(path + length - tail, suffix) == 0;
}

// The length of a path's folder, with its last slash.
static int folder_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (int)(slash - path) + 1 : 0;
}

const char *path_with_ending(arena *a, const char *path, const char *ending) {
  const char *dot = strrchr(path + folder_length(path), '.');
  return arena_printf(a, "%.*s%s", (int)(dot ? (size_t)(dot - path) : strlen(path)), path, ending);
}

const char *path_beside(const file_view *file, const char *name) {
  if (!*name || *name == '/' || strstr(arena_printf(file->arena, "/%s/", name), "/../"))
    file_fail(file, PLAN_BAD_FORMAT, "it names \"%s\", which is not inside its folder", name);
  return arena_printf(file->arena, "%.*s%s", folder_length(file->path), file->path, name);
}

// Where a write to `path` lands, whether or not a file is there yet.
static const char *follow_links(arena *a, const char *path) {
  char target[PATH_MAX];
  ssize_t length;
  for (int i = 0; i < MAX_LINKS && (length = readlink(path, target, sizeof target)) > 0; i++)
    path = arena_printf(a, "%.*s%.*s", *target == '/' ? 0 : folder_length(path), path, (int)length,
                        target);
  return path;
}

static const char *folder_of(arena *a, const char *path) {
  return arena_printf(a, "%.*s.", folder_length(path), path);
}

static bool is_same_node(const char *first, const char *second, mode_t kind) {
  struct stat a, b;
  return stat(first, &a) == 0 && stat(second, &b) == 0 && (a.st_mode & S_IFMT) == kind &&
         a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool paths_collide(arena *a, const char *first, const char *second) {
  if (access(first, F_OK) == 0) return is_same_node(first, second, S_IFREG);
  first = follow_links(a, first);
  second = follow_links(a, second);
  return strcmp(first + folder_length(first), second + folder_length(second)) == 0 &&
         is_same_node(folder_of(a, first), folder_of(a, second), S_IFDIR);
}

// ---- Writing ----

static void discard(void *writer) {
  file_writer *out = writer;
  if (out->descriptor >= 0) close(out->descriptor);
  if (out->temporary) unlink(out->temporary);
}

// It lies in the target's folder, because only a rename within one file system is atomic.
static const char *temporary_name(const file_writer *out) {
  static _Atomic unsigned serial;
  return arena_printf(out->file.arena, "%s/.gradplan-%ld-%u.tmp", out->folder, (long)getpid(),
                      serial++);
}

static void close_folder(void *folder) { closedir(folder); }

static void remove_abandoned(arena *a, const char *path) {
  DIR *folder = opendir(path);
  if (!folder) return;
  arena_defer(a, close_folder, folder);
  for (const struct dirent *entry; (entry = readdir(folder));) {
    if (fnmatch(".gradplan-[0-9]*-[0-9]*.tmp", entry->d_name, 0) != 0) continue;
    const char *name = arena_printf(a, "%s/%s", path, entry->d_name);
    struct stat status;
    if (lstat(name, &status) == 0 && time(NULL) - status.st_mtime > ABANDONED_SECONDS) unlink(name);
  }
}

// A file without a name goes with its process, however that ends. NFS has no such files, and
// without /proc one cannot be given a name. There, a save clears up after earlier ones.
static void open_temporary(file_writer *out) {
  if (access("/proc/self/fd", X_OK) == 0)
    out->descriptor = open(out->folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  if (out->descriptor >= 0) return;
  remove_abandoned(out->file.arena, out->folder);
  const char *name;
  do {
    name = temporary_name(out);
    out->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (out->descriptor < 0 && errno == EEXIST);
  if (out->descriptor >= 0) out->temporary = name;
}

static bool name_temporary(file_writer *out) {
  const char *unnamed = arena_printf(out->file.arena, "/proc/self/fd/%d", out->descriptor);
  while (!out->temporary) {
    const char *name = temporary_name(out);
    if (linkat(AT_FDCWD, unnamed, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0)
      out->temporary = name;
    else if (errno != EEXIST)
      return false;
  }
  return true;
}

// A rename asks only for the folder's permission, and root needs none.
static bool is_read_only(const char *path, const struct stat *status) {
  return !(status->st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) ||
         faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0;
}

file_writer *file_create(arena *a, const char *path) {
  file_writer *out = ARENA_NEW(a, file_writer, 1);
  *out = (file_writer){.file = name_file(a, path), .descriptor = -1};
  arena_defer(a, discard, out);
  struct stat old;
  bool exists = stat(path, &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    out->descriptor = open(path, O_WRONLY | O_CLOEXEC);
  } else if (exists && is_read_only(path, &old)) {
    file_fail(&out->file, PLAN_IO_ERROR, "cannot replace it: it is read-only");
  } else {
    out->target = follow_links(a, out->file.path);
    out->folder = folder_of(a, out->target);
    open_temporary(out);
  }
  if (out->descriptor < 0) file_fail(&out->file, PLAN_IO_ERROR, "cannot create it: %m");
  if (exists && out->target) fchmod(out->descriptor, old.st_mode & 0777);
  return out;
}

void file_write(file_writer *out, const void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t written = write(out->descriptor, (const char *)data + done, size - done);
    if (written < 0 && errno != EINTR) file_fail(&out->file, PLAN_IO_ERROR, "cannot write it: %m");
    if (written > 0) done += (size_t)written;
  }
  out->file.size += size;
}

void file_take(void *out, const void *data, size_t size) { file_write(out, data, size); }

void file_commit(file_writer *out) {
  if (!out->target) return;
  if (fsync(out->descriptor) != 0 || !name_temporary(out) ||
      rename(out->temporary, out->target) != 0)
    file_fail(&out->file, PLAN_IO_ERROR, "cannot write it: %m");
  out->temporary = NULL;
  // This makes the rename last through a power cut. If it fails, either file is still whole.
  int descriptor = open(out->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}
