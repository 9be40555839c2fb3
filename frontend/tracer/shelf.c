#include "frontend/tracer/shelf.h"

#include "runtime/plan.h"

#include <string.h>

// The link to the stage under `key`, or the end of its bucket.
static stage **link_to(shelf *s, const digest *key) {
  stage **link = &s->buckets[(key->bytes[0] | key->bytes[1] << 8) % SHELF_BUCKETS];
  while (*link && memcmp(&(*link)->key, key, sizeof *key) != 0) link = &(*link)->next;
  return link;
}

stage *shelf_take(shelf *s, const digest *key) {
  fork_mutex_lock(&s->lock);
  stage *found = *link_to(s, key);
  if (found) {
    found->users++;
    found->used_at = ++s->clock;
  }
  fork_mutex_unlock(&s->lock);
  return found;
}

void shelf_give_back(shelf *s, stage *taken) {
  if (!taken) return;
  fork_mutex_lock(&s->lock);
  bool unused = --taken->users == 0;
  fork_mutex_unlock(&s->lock);
  if (!unused) return;
  plan_free(taken->plan);
  mem_free(taken);
}

// Takes a stage off the shelf, whose use of it passes to the caller.
static stage *unlink_stage(shelf *s, stage **link) {
  stage *gone = link ? *link : NULL;
  if (!gone) return NULL;
  *link = gone->next;
  s->plans -= gone->plan != NULL;
  s->bytes -= gone->bytes;
  return gone;
}

// The next stage to go, or NULL if the limits are kept or only `newest` could go.
static stage **surplus(shelf *s, const stage *newest) {
  bool too_large = s->bytes > s->most_bytes;
  if (!too_large && s->plans <= s->most_plans) return NULL;
  stage **oldest = NULL;
  for (int i = 0; i < SHELF_BUCKETS; i++)
    for (stage **link = &s->buckets[i]; *link; link = &(*link)->next)
      if (*link != newest && (too_large || (*link)->plan) &&
          (!oldest || (*link)->used_at < (*oldest)->used_at))
        oldest = link;
  return oldest;
}

void shelf_add(shelf *s, stage *added) {
  added->users = 2;
  added->bytes = sizeof *added + (size_t)(added->read_count + added->drop_count) * sizeof(int) +
                 (added->plan ? plan_own_bytes(added->plan) : 0);
  fork_mutex_lock(&s->lock);
  stage **link = link_to(s, &added->key), *gone = unlink_stage(s, link);
  added->used_at = ++s->clock;
  added->next = *link;
  *link = added;
  s->plans += added->plan != NULL;
  s->bytes += added->bytes;
  fork_mutex_unlock(&s->lock);
  do {
    shelf_give_back(s, gone);
    fork_mutex_lock(&s->lock);
    gone = unlink_stage(s, surplus(s, added));
    fork_mutex_unlock(&s->lock);
  } while (gone);
}

void shelf_clear(shelf *s) {
  for (int i = 0; i < SHELF_BUCKETS; i++)
    while (s->buckets[i]) shelf_give_back(s, unlink_stage(s, &s->buckets[i]));
}
