#include "runtime/workspace.h"

#include "runtime/system/fork.h"

#include <stdatomic.h>
#include <string.h>

workspace *workspace_new(void) {
  workspace *w = mem_alloc(sizeof *w);
  if (w) *w = (workspace){.runners = 1};
  return w;
}

bool workspace_reserve(workspace *w, int64_t bytes, int64_t touched) {
  if (w->blob && (int64_t)w->blob->size >= bytes) return true;
  mem_blob *larger = mem_blob_new(NULL, (size_t)bytes);
  if (!larger) return false;
  mem_blob_discard(w->blob);
  w->blob = larger;
  memset(larger->bytes, 0, (size_t)touched);
  return true;
}

void workspace_release(workspace *w) {
  if (!w || atomic_fetch_sub(&w->runners, 1) > 1) return;
  mem_blob_release(w->blob);
  mem_free(w);
}

// ---- The spares ----

// All of them, the busy ones too. One whose maker is NULL goes when it is given back.
static workspace *spares;
static fork_mutex lock;

static void unlist(const workspace *w) {
  workspace **link = &spares;
  while (*link != w) link = &(*link)->next;
  *link = w->next;
}

// A thread's last one is still in its caches.
static workspace *choose_idle(int64_t bytes, pthread_t thread) {
  workspace *best = NULL;
  int best_score = -1;
  for (workspace *w = spares; w; w = w->next) {
    if (atomic_load(&w->busy)) continue;
    int score = 2 * ((int64_t)w->blob->size >= bytes) + !!pthread_equal(w->thread, thread);
    if (score <= best_score) continue;
    best = w;
    best_score = score;
  }
  return best;
}

workspace *workspace_take(const plan_t *plan, int64_t bytes, int64_t touched) {
  fork_mutex_lock(&lock);
  workspace *w = choose_idle(bytes, pthread_self());
  bool fits = w && (int64_t)w->blob->size >= bytes;
  if (fits)
    atomic_store(&w->busy, true);
  else if (w)
    unlist(w);
  fork_mutex_unlock(&lock);
  if (!fits) {
    if (!w) w = workspace_new();
    if (!w || !workspace_reserve(w, bytes, touched)) {
      workspace_release(w);
      return NULL;
    }
    w->maker = plan;
    atomic_store(&w->busy, true);
    fork_mutex_lock(&lock);
    w->next = spares;
    spares = w;
    fork_mutex_unlock(&lock);
  }
  w->thread = pthread_self();
  return w;
}

void workspace_give_back(workspace *w) {
  fork_mutex_lock(&lock);
  bool stays = w->maker;
  atomic_store(&w->busy, false);
  if (!stays) unlist(w);
  fork_mutex_unlock(&lock);
  if (!stays) workspace_release(w);
}

static void forget(const plan_t *plan, bool (*test)(const plan_t *plan)) {
  workspace *idle = NULL;
  fork_mutex_lock(&lock);
  for (workspace *w = spares, *next; w; w = next) {
    next = w->next;
    if (test ? !w->maker || !test(w->maker) : w->maker != plan) continue;
    w->maker = NULL;
    if (atomic_load(&w->busy)) continue;
    unlist(w);
    w->next = idle;
    idle = w;
  }
  fork_mutex_unlock(&lock);
  for (workspace *next; idle; idle = next) {
    next = idle->next;
    workspace_release(idle);
  }
}

void workspace_forget(const plan_t *plan) { forget(plan, NULL); }
void workspace_forget_all(bool (*test)(const plan_t *plan)) { forget(NULL, test); }
