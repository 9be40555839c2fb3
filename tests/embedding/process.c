#include "tests/embedding/process.h"

#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_THREADS 64

typedef struct started {
  pthread_t thread;
  void (*work)(void *context, int i);
  void *context;
  int i;
} started;

static void *thread_main(void *argument) {
  const started *s = argument;
  s->work(s->context, s->i);
  return NULL;
}

void on_threads(int count, void (*work)(void *context, int i), void *context) {
  started all[MAX_THREADS];
  for (int i = 0; i < count; i++) {
    all[i] = (started){.work = work, .context = context, .i = i};
    if (pthread_create(&all[i].thread, NULL, thread_main, &all[i]) != 0) abort();
  }
  for (int i = 0; i < count; i++) pthread_join(all[i].thread, NULL);
}

int count_entries(const char *folder) {
  DIR *entries = opendir(folder);
  if (!entries) abort();
  int count = 0;
  while (readdir(entries)) count++;
  closedir(entries);
  return count;
}

int count_lines(const char *path, const char *part) {
  FILE *file = fopen(path, "re");
  if (!file) abort();
  int count = 0;
  for (char line[4096]; fgets(line, sizeof line, file);) count += strstr(line, part) != NULL;
  fclose(file);
  return count;
}

const char *thread_status(int id, const char *field) {
  static char line[4096];
  snprintf(line, sizeof line, "/proc/self/task/%d/status", id);
  FILE *file = fopen(line, "re");
  size_t length = strlen(field);
  bool found = false;
  while (file && !found && fgets(line, sizeof line, file))
    found = strncmp(line, field, length) == 0 && line[length] == ':';
  if (file) fclose(file);
  line[strcspn(line, "\n")] = '\0';
  return found ? line + length + 2 : "";
}

int list_workers(int *out_ids, int capacity) {
  DIR *tasks = opendir("/proc/self/task");
  if (!tasks) abort();
  int count = 0;
  for (const struct dirent *task; count < capacity && (task = readdir(tasks));) {
    int id = (int)strtol(task->d_name, NULL, 10);
    if (strcmp(thread_status(id, "Name"), "gradplan") == 0) out_ids[count++] = id;
  }
  closedir(tasks);
  return count;
}

bool wait_for_workers(int count) {
  int ids[MAX_THREADS];
  for (int tries = 0; tries < 120000; tries++, usleep(1000))
    if (list_workers(ids, MAX_THREADS) == count) return true;
  return false;
}

void use_one_core(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  if (sched_setaffinity(0, sizeof one, &one) != 0) abort();
}
