// The one message that lists all that rules an import out. A plan_error has room for only so much,
// so it names a node for each thing, and the graph keeps a message that names them all.
#include "frontend/onnx/importer.h"
#include "ir/base/text.h"

#include <string.h>

// In the short message, a name keeps this much of its end, which says more than its start.
#define MAX_PLACE_LENGTH 48

// Like `Det (at "a" and 2 more)`.
static const char *lack_text(arena *a, const onnx_lack *lack, bool in_full) {
  if (!lack->places.count) return lack->what;
  text t = {.arena = a};
  text_printf(&t, "%s (at", lack->what);
  int named = in_full ? lack->places.count : 1;
  for (int i = 0; i < named; i++) {
    const char *place = lack->places.items[i];
    size_t cut =
        in_full || strlen(place) <= MAX_PLACE_LENGTH ? 0 : strlen(place) - MAX_PLACE_LENGTH;
    while (cut && (place[cut] & 0xC0) == 0x80) cut++; // to the start of a character
    text_printf(&t, "%s \"%s%s\"", i ? "," : "", cut ? "..." : "", place + cut);
  }
  if (named < lack->places.count) text_printf(&t, " and %d more", lack->places.count - named);
  text_printf(&t, ")");
  return text_string(&t);
}

// Lists what fits before `room`, and counts the rest.
static void put_list(text *message, onnx_names list, size_t room) {
  for (int i = 0; i < list.count; i++) {
    if (message->length + strlen(", ") + strlen(list.items[i]) > room) {
      text_printf(message, "%s%d more", i ? ", and " : "", list.count - i);
      return;
    }
    text_printf(message, "%s%s", i ? ", " : "", list.items[i]);
  }
}

static bool only_wants_data(const onnx_objections *o) {
  return o->wanting && !o->unsupported.count && !o->needs_stages;
}

static const char *refusal_text(arena *a, const onnx_importer *im, size_t room) {
  const onnx_objections *o = &im->objections;
  text message = {.arena = a};
  text_printf(&message, "%s", onnx_short_path(im->model->file.path));
  if (o->unsupported.count) text_printf(&message, " uses what Gradplan does not support: ");
  onnx_names lacks = {0};
  VEC_EACH (lack, o->unsupported) VEC_PUSH(a, lacks, lack_text(a, lack, room == SIZE_MAX));
  put_list(&message, lacks, room);
  if (!o->obstacles.count) return text_string(&message);
  if (only_wants_data(o))
    text_printf(&message,
                ": input \"%.60s\" decides a shape, so its value must be given to the "
                "import, in host memory",
                o->wanting);
  text_printf(&message, "%s sizes depend on data, which %s, at ",
              o->unsupported.count || !o->needs_stages ? ";" : ":",
              im->graph->call ? "no stage can compute inside a scan"
                              : "takes stages and not one plan");
  put_list(&message, o->obstacles, room);
  return text_string(&message);
}

void onnx_refuse(void *importer) {
  const onnx_importer *im = importer;
  arena *a = &im->graph->arena;
  im->graph->whole_message = refusal_text(a, im, SIZE_MAX);
  arena_fail(a, only_wants_data(&im->objections) ? PLAN_INVALID_ARGUMENT : PLAN_UNSUPPORTED, "%s",
             refusal_text(a, im, sizeof a->error.message - sizeof ", and 9999 more"));
}
