#include "runtime/system/cores.h"

#include "ir/base/memory.h"

#include <dirent.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Longer lines belong to other mounts than a cgroup's.
#define LINE_BYTES 1024
// The most that Linux can be built for.
#define MAX_CORES 8192

static FILE *open_in(const char *folder, const char *name) {
  char path[3 * LINE_BYTES];
  return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re")
                                                                               : NULL;
}

// Whether a list with commas between its words has this one.
static bool lists(const char *list, const char *word) {
  for (size_t length; *list; list += length + (list[length] == ',')) {
    length = strcspn(list, ",");
    if (length == strlen(word) && strncmp(list, word, length) == 0) return true;
  }
  return false;
}

// The number that is word `index` of a file; 0 if there is none, as for "max".
static int64_t read_number(const char *folder, const char *name, int index) {
  char words[2][32] = {"", ""};
  FILE *file = open_in(folder, name);
  if (!file) return 0;
  int count = fscanf(file, "%31s %31s", words[0], words[1]);
  fclose(file);
  return index < count ? strtoll(words[index], NULL, 10) : 0;
}

static int64_t quota_of(const char *group, bool version_2) {
  int64_t quota = read_number(group, version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
  if (quota <= 0) return INT_MAX;
  int64_t period = read_number(group, version_2 ? "cpu.max" : "cpu.cfs_period_us", version_2);
  return period > 0 ? (quota - 1) / period + 1 : INT_MAX;
}

// The process's place in one hierarchy, from a line such as "4:cpu,cpuacct:/a/b" or "0::/a/b".
static bool find_group(const char *proc, bool version_2, char out_path[LINE_BYTES]) {
  FILE *file = open_in(proc, "cgroup");
  char line[LINE_BYTES], controllers[LINE_BYTES];
  bool found = false;
  while (file && !found && fgets(line, sizeof line, file))
    found = version_2 ? sscanf(line, "0::%[^\n]", out_path) == 1
                      : sscanf(line, "%*[^:]:%[^:]:%[^\n]", controllers, out_path) == 2 &&
                            lists(controllers, "cpu");
  if (file) fclose(file);
  return found;
}

// mountinfo writes a space or a backslash as a backslash and three octal digits.
static void unescape(char *path) {
  char *to = path;
  for (const char *from = path; *from; to++) {
    bool escaped = *from == '\\' && strspn(from + 1, "01234567") >= 3;
    *to = escaped ? (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0')) : *from;
    from += escaped ? 4 : 1;
  }
  *to = '\0';
}

// A line of mountinfo is "ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS". In a container,
// ROOT is the container's own group.
static int64_t quota_under_mount(const char *proc, const char *line) {
  char root[LINE_BYTES], point[LINE_BYTES], type[LINE_BYTES], options[LINE_BYTES];
  const char *rest = strstr(line, " - cgroup");
  if (!rest || sscanf(line, "%*s %*s %*s %s %s", root, point) != 2 ||
      sscanf(rest, " - %s %*s %s", type, options) != 2)
    return INT_MAX;
  char path[LINE_BYTES], group[2 * LINE_BYTES];
  bool version_2 = strcmp(type, "cgroup2") == 0;
  if (!(version_2 || lists(options, "cpu")) || !find_group(proc, version_2, path)) return INT_MAX;
  unescape(root);
  unescape(point);
  size_t shared = strcmp(root, "/") == 0 ? 0 : strlen(root);
  if (strncmp(path, root, shared) != 0 || (path[shared] && path[shared] != '/')) return INT_MAX;

  snprintf(group, sizeof group, "%s%s", point, path + shared);
  int64_t least = quota_of(group, version_2);
  for (char *slash; (slash = strrchr(group + strlen(point), '/'));) {
    *slash = '\0';
    least = min_i64(least, quota_of(group, version_2));
  }
  return least;
}

int cores_in_quota(const char *proc) {
  int64_t least = INT_MAX;
  FILE *mounts = open_in(proc, "mountinfo");
  for (char line[LINE_BYTES]; mounts && fgets(line, sizeof line, mounts);)
    least = min_i64(least, quota_under_mount(proc, line));
  if (mounts) fclose(mounts);
  return (int)least;
}

typedef cpu_set_t core_mask[MAX_CORES / CPU_SETSIZE];

// Adds the cores that a thread may run on. 0 is the caller. Returns how many the mask then has.
static int add_thread(core_mask all, pid_t thread) {
  core_mask own;
  if (sched_getaffinity(thread, sizeof own, own) == 0) CPU_OR_S(sizeof own, all, all, own);
  return CPU_COUNT_S(sizeof own, all);
}

static int within_quota(int64_t cores) {
  if (cores == 0) cores = sysconf(_SC_NPROCESSORS_ONLN);
  return cores > 1 ? (int)min_i64(cores, cores_in_quota("/proc/self")) : 1;
}

int cores_allowed(void) { return within_quota(add_thread((core_mask){0}, 0)); }

int cores_of_process(void) {
  core_mask all = {0};
  int cores = add_thread(all, 0);
  DIR *threads = cores == sysconf(_SC_NPROCESSORS_ONLN) ? NULL : opendir("/proc/self/task");
  for (const struct dirent *each; threads && (each = readdir(threads));)
    cores = add_thread(all, (pid_t)strtol(each->d_name, NULL, 10));
  if (threads) closedir(threads);
  return within_quota(cores);
}
