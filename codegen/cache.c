#include "codegen/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DEFAULT_MEGABYTES 1024
// Entries whose names start with the same digit are a shard, which has its share of the room. So
// keeping the bound takes a look at few files, and no index.
#define SHARDS 16
// More keeps more small plans, and makes each miss list more files.
#define MOST_ENTRIES_A_SHARD 256

#define ENDING ".plan"
#define KEY_DIGITS (2 * sizeof(digest))

typedef struct entry_header {
  char magic[16]; // with the version of this header
  digest key, content;
} entry_header;

static entry_header header_of(const digest *key, const void *bytes, size_t size) {
  return (entry_header){"Gradplan cache1", *key, digest_of(bytes, size)};
}

static const char *name_of(arena *a, const digest *key) {
  char digits[KEY_DIGITS + 1];
  for (size_t i = 0; i < sizeof *key; i++) snprintf(digits + 2 * i, 3, "%02x", key->bytes[i]);
  return arena_printf(a, "%s" ENDING, digits);
}

// Entries are code that the process will run.
static bool is_private(int descriptor, struct stat *out_status) {
  return fstat(descriptor, out_status) == 0 && out_status->st_uid == geteuid() &&
         !(out_status->st_mode & (S_IWGRP | S_IWOTH));
}

// ---- The folder ----

// A set-user-ID program sees no environment here, and so has no cache.
static char *folder_path(arena *a) {
  const char *named = secure_getenv("GRADPLAN_CACHE"), *base = secure_getenv("XDG_CACHE_HOME"),
             *home = secure_getenv("HOME");
  if (named && *named) return strcmp(named, "off") == 0 ? NULL : arena_strdup(a, named);
  if (base && *base == '/') return arena_printf(a, "%s/gradplan", base);
  return home && *home == '/' ? arena_printf(a, "%s/.cache/gradplan", home) : NULL;
}

static void make_folders(char *path) {
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, S_IRWXU);
  }
  mkdir(path, S_IRWXU);
}

static int64_t size_limit(void) {
  const char *setting = secure_getenv("GRADPLAN_CACHE_MB");
  char *end = NULL;
  long long megabytes = setting && *setting ? strtoll(setting, &end, 10) : -1;
  return (megabytes < 0 || *end ? DEFAULT_MEGABYTES : min_i64(megabytes, INT32_MAX)) << 20;
}

static void close_folder(void *context) {
  const cache_folder *folder = context;
  if (folder->descriptor >= 0) close(folder->descriptor);
}

cache_folder *cache_open(arena *a) {
  char *path = folder_path(a);
  if (!path) return NULL;
  cache_folder *folder = arena_copy(a, &(cache_folder){a, -1, size_limit()}, sizeof *folder);
  arena_defer(a, close_folder, folder);
  if (access(path, F_OK) != 0) make_folders(path);
  // Entries are reached through the descriptor, so the folder that is checked is the one used.
  folder->descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  struct stat status;
  return folder->descriptor >= 0 && is_private(folder->descriptor, &status) ? folder : NULL;
}

// ---- Entries ----

static bool transfer(int descriptor, void *bytes, size_t size, bool writes) {
  for (char *at = bytes, *end = at + size; at < end;) {
    size_t left = (size_t)(end - at);
    ssize_t done = writes ? write(descriptor, at, left) : read(descriptor, at, left);
    if (done == 0 || (done < 0 && errno != EINTR)) return false;
    if (done > 0) at += done;
  }
  return true;
}

// It is read, not mapped: a file that shrinks under a mapping ends the process.
static mem_blob *read_entry(int descriptor, const digest *key, size_t size) {
  entry_header found;
  mem_blob *entry = mem_blob_new(NULL, size);
  if (entry && transfer(descriptor, &found, sizeof found, false) &&
      transfer(descriptor, entry->bytes, size, false)) {
    entry_header expected = header_of(key, entry->bytes, size);
    if (memcmp(&found, &expected, sizeof found) == 0) return entry;
  }
  mem_blob_release(entry);
  return NULL;
}

mem_blob *cache_get(const cache_folder *folder, const digest *key) {
  int descriptor = openat(folder->descriptor, name_of(folder->arena, key),
                          O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0) return NULL;
  struct stat status;
  mem_blob *entry = NULL;
  if (is_private(descriptor, &status) && S_ISREG(status.st_mode) &&
      status.st_size >= (off_t)sizeof(entry_header) &&
      status.st_size <= folder->most_bytes / SHARDS)
    entry = read_entry(descriptor, key, (size_t)status.st_size - sizeof(entry_header));
  if (entry) futimens(descriptor, NULL); // its time is that of its last use
  close(descriptor);
  return entry;
}

bool cache_has_room(const cache_folder *folder, int64_t size) {
  struct rlimit limit; // a write past it raises a signal
  size += (int64_t)sizeof(entry_header);
  return size <= folder->most_bytes / SHARDS && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
         (rlim_t)size <= limit.rlim_cur;
}

// ---- Eviction ----

typedef struct listed {
  const char *name;
  int64_t size, used; // in nanoseconds
} listed;

typedef VEC(listed) listing;

// An entry, or one that was being written. The folder may hold the user's own files too.
static bool is_ours(const char *name) {
  return strspn(name, "0123456789abcdef") == KEY_DIGITS &&
         strncmp(name + KEY_DIGITS, ENDING, strlen(ENDING)) == 0;
}

static listing list_shard(const cache_folder *folder, char digit) {
  enum { BUFFER_BYTES = 32 << 10 };
  listing found = {0};
  char *buffer = arena_alloc(folder->arena, BUFFER_BYTES);
  lseek(folder->descriptor, 0, SEEK_SET);
  for (ssize_t size; (size = getdents64(folder->descriptor, buffer, BUFFER_BYTES)) > 0;)
    for (char *at = buffer; at < buffer + size; at += ((struct dirent64 *)at)->d_reclen) {
      const char *name = at + offsetof(struct dirent64, d_name);
      struct stat s;
      if (*name != digit || !is_ours(name) ||
          fstatat(folder->descriptor, name, &s, AT_SYMLINK_NOFOLLOW) != 0)
        continue;
      VEC_PUSH(folder->arena, found,
               (listed){arena_strdup(folder->arena, name), s.st_size,
                        min_i64(s.st_mtim.tv_sec, UINT32_MAX) * 1000000000 + s.st_mtim.tv_nsec});
    }
  return found;
}

static int newer_first(const void *a, const void *b) {
  int64_t left = ((const listed *)a)->used, right = ((const listed *)b)->used;
  return (left < right) - (left > right);
}

static void evict_beside(const cache_folder *folder, const char *name, int64_t size) {
  listing shard = list_shard(folder, *name);
  if (shard.count) qsort(shard.items, (size_t)shard.count, sizeof(listed), newer_first);
  int count = 1;
  VEC_EACH (other, shard) {
    if (strcmp(other->name, name) == 0) continue;
    size += other->size;
    if (++count > MOST_ENTRIES_A_SHARD || size > folder->most_bytes / SHARDS)
      unlinkat(folder->descriptor, other->name, 0);
  }
}

// There is no fsync: an entry that a power cut tears fails its check.
void cache_put(const cache_folder *folder, const digest *key, const void *bytes, size_t size) {
  const char *name = name_of(folder->arena, key);
  // In a container the id is the same at every start, and a killed process may have left its file.
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  const char *temporary =
      arena_printf(folder->arena, "%s.%ld.%ld", name, (long)gettid(), now.tv_nsec);
  entry_header header = header_of(key, bytes, size);
  int in = folder->descriptor;
  int descriptor =
      openat(in, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0) return;
  bool written = transfer(descriptor, &header, sizeof header, true) &&
                 transfer(descriptor, (void *)bytes, size, true);
  if (close(descriptor) != 0 || !written || renameat(in, temporary, in, name) != 0)
    unlinkat(in, temporary, 0);
  else
    evict_beside(folder, name, (int64_t)(sizeof header + size));
}
