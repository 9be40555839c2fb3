// Turning the names on the command line into cases and backends.
#include "selection.h"

#include "backends.h"
#include "cases.h"
#include "util.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SUGGESTIONS = 4 };

// The names of one kind in order, then NULL.
typedef const char *name_list(size_t index);

static const char *case_name(size_t index) { return case_at(index) ? case_at(index)->name : NULL; }

static const char *backend_name(size_t index) {
  return index < BACKEND_COUNT ? backends[index].name : NULL;
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

// Levenshtein's distance, ignoring case.
static size_t edit_distance(const char *a, const char *b) {
  size_t length = strlen(b), *row = allocate(length + 1, sizeof *row);
  for (size_t j = 0; j <= length; j++) row[j] = j;
  for (; *a; a++) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= length; j++) {
      size_t replaced = diagonal + (tolower((unsigned char)*a) != b[j - 1]);
      diagonal = row[j];
      row[j] = smaller(replaced, smaller(row[j], row[j - 1]) + 1);
    }
  }
  size_t distance = row[length];
  free(row);
  return distance;
}

// People leave out the suite or the end of a name, so neither counts for much.
static size_t distance_to(const char *word, const char *name) {
  const char *slash = strchr(name, '/');
  size_t distance = edit_distance(word, name);
  if (slash) distance = smaller(distance, edit_distance(word, slash + 1));
  return *word && strcasestr(name, word) ? smaller(distance, 1) : distance;
}

// Every word that selects something without being a pattern, as the keys of an object.
static json_t *valid_words(name_list *names) {
  json_t *words = json_pack("{sn}", "all");
  for (size_t i = 0; names(i); i++) {
    json_object_setn_new(words, names(i), strcspn(names(i), "/"), json_null());
    json_object_set_new(words, names(i), json_null());
  }
  return words;
}

static void suggest(const char *kind, const char *word, name_list *names) {
  json_t *words = valid_words(names), *unused;
  const char *name;
  size_t least = SIZE_MAX, shown = 0;
  json_object_foreach(words, name, unused) least = smaller(least, distance_to(word, name));

  fprintf(stderr, "gradplan-bench: unknown %s '%s'; the nearest:", kind, word);
  for (size_t distance = least; distance <= least + 1; distance++)
    json_object_foreach(words, name, unused) {
      if (distance_to(word, name) == distance && shown < MAX_SUGGESTIONS)
        fprintf(stderr, "%s %s", shown++ ? "," : "", name);
    }
  fputs("\n'gradplan-bench list' prints every name.\n", stderr);
  json_decref(words);
}

static bool select_names(const char *kind, const char *word, name_list *names, json_t *chosen) {
  bool found = false;
  for (size_t i = 0; names(i); i++) {
    if (strcmp(word, "all") != 0 && fnmatch(word, names(i), FNM_LEADING_DIR) != 0) continue;
    json_object_set_new(chosen, names(i), json_null());
    found = true;
  }
  if (!found) suggest(kind, word, names);
  return found;
}

bool select_cases(const char *word, json_t *chosen) {
  return select_names("suite or case", word, case_name, chosen);
}

bool select_backends(const char *word, json_t *chosen) {
  return select_names("backend", word, backend_name, chosen);
}
