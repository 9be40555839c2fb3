// Where and when a run took place.
#include "system.h"

#include "commit.h"
#include "util.h"

#include <glob.h>
#include <gradplan.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>

// The value on the first line of the file that starts with `key`, or else `fallback`.
static json_t *file_field(const char *path, const char *key, const char *fallback) {
  json_t *value = NULL;
  char line[512];
  FILE *file = fopen(path, "r");
  while (file && !value && fgets(line, sizeof line, file)) {
    if (strncmp(line, key, strlen(key)) != 0) continue;
    const char *text = line + strlen(key);
    text += strspn(text, " \t:=\"");
    value = text_of("%.*s", (int)strcspn(text, "\"\n"), text);
  }
  if (file) fclose(file);
  return value ? value : json_pack("s?", fallback);
}

static json_t *gpu_name(void) {
  glob_t found;
  if (glob("/proc/driver/nvidia/gpus/*/information", 0, NULL, &found) != 0) return json_null();
  json_t *name = file_field(found.gl_pathv[0], "Model", NULL);
  globfree(&found);
  return name;
}

json_t *system_describe(int threads) {
  struct utsname kernel = {0};
  uname(&kernel);
  json_t *distribution = file_field("/etc/os-release", "PRETTY_NAME", "unknown distribution");
  json_t *os = text_of("%s, %s %s, %s", json_string_value(distribution), kernel.sysname,
                       kernel.release, kernel.machine);
  json_decref(distribution);

  char date[32];
  struct tm utc;
  strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&(time_t){time(NULL)}, &utc));

  return json_pack("{so so so si s{ss} ss ss}", "cpu",
                   file_field("/proc/cpuinfo", "model name", kernel.machine), "gpu", gpu_name(),
                   "os", os, "threads", threads, "versions", "gradplan", plan_version(), "commit",
                   BENCH_COMMIT, "date", date);
}
