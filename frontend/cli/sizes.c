// The words of --size: NAME=SIZES for each of some dimensions, all separated by commas. SIZES are
// numbers and ranges, and the option stands for every combination: batch=1,8,length=1..4 is eight.
#include "frontend/cli/cli.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct choices {
  const char *name;
  VEC(int64_t) sizes;
} choices;

typedef struct parsing {
  request *request;
  const char *words, *at;
  VEC(choices) dims;
} parsing;

static _Noreturn void malformed(const parsing *p) {
  arena_fail(&p->request->arena, PLAN_INVALID_ARGUMENT,
             "--size: got \"%s\", expected the like of length=16,32 or batch=1,length=1..8",
             p->words);
}

static void check_room(request *r, int count) {
  if (count == PLAN_MAX_SIZES)
    arena_fail(&r->arena, PLAN_INVALID_ARGUMENT, "--size: an export holds at most %d sizes",
               PLAN_MAX_SIZES);
}

static int64_t parse_number(parsing *p) {
  char *end;
  errno = 0;
  p->at += strspn(p->at, " ");
  long long number = strtoll(p->at, &end, 10);
  if (*p->at < '0' || *p->at > '9' || errno) malformed(p);
  p->at = end + strspn(end, " ");
  return number;
}

// [NAME=]N[..N]
static void parse_item(parsing *p) {
  arena *a = &p->request->arena;
  p->at += strspn(p->at, " ");
  int length = (int)strcspn(p->at, ",=");
  if (length && p->at[length] == '=') {
    VEC_PUSH(a, p->dims, (choices){arena_printf(a, "%.*s", length, p->at)});
    p->at += length + 1;
  }
  int64_t first = parse_number(p), last = first;
  if (strncmp(p->at, "..", 2) == 0) p->at += 2, last = parse_number(p);
  if (!p->dims.count || last < first || (*p->at && *p->at != ',')) malformed(p);
  for (int64_t step = 0; step <= last - first; step++) {
    check_room(p->request, VEC_LAST(p->dims).sizes.count);
    VEC_PUSH(a, VEC_LAST(p->dims).sizes, first + step);
  }
}

// Adds each way to choose the dimensions that are not in `chosen` yet.
static void combine(const parsing *p, dim_list chosen) {
  request *r = p->request;
  if (chosen.count == p->dims.count) {
    check_room(r, r->sizes.count);
    chosen.items = arena_copy(&r->arena, chosen.items, (size_t)chosen.count * sizeof *chosen.items);
    VEC_PUSH(&r->arena, r->sizes, chosen);
    return;
  }
  const choices *dim = &p->dims.items[chosen.count++];
  VEC_EACH (size, dim->sizes) {
    VEC_LAST(chosen) = plan_onnx_dim_of(dim->name, *size);
    combine(p, chosen);
  }
}

void parse_sizes(request *r, const char *words) {
  parsing p = {r, words, words};
  do parse_item(&p);
  while (*p.at++);
  combine(&p, (dim_list){ARENA_NEW(&r->arena, plan_onnx_dim, p.dims.count), 0, p.dims.count});
}
