#include "serve.h"

#include "tensors.h"
#include "util.h"

#include <stdlib.h>
#include <string.h>

#define PRESENT "present."
#define PAST "past_key_values."
enum { MAX_PORTS = 64 };

typedef struct server {
  const json_t *request;
  plan_onnx_model *model;
  plan_tracer *tracer;
  tensor_list data, checked;
  plan_feed feeds[MAX_PORTS];
  plan_fetch fetches[MAX_PORTS];
  size_t feed_count, fetch_count;
  plan_error error;
} server;

static int count_at(const server *s, const char *key) { return (int)number_at(s->request, key); }

static bool read_data(server *s) {
  plan_file *file = plan_file_open(text_at(s->request, "data"), &s->error);
  bool done = file && tensors_load(&s->data, file, &s->error);
  plan_file_close(file);
  return done;
}

static bool open_model(server *s, plan_options options) {
  plan_tracer_options how = plan_tracer_options_default();
  how.plan = options;
  how.plan.threads = count_at(s, "threads");
  s->model = plan_onnx_open(text_at(s->request, "model"), &s->error);
  if (s->model) s->tracer = plan_onnx_tracer(s->model, NULL, &how, &s->error);
  for (size_t i = 0; s->tracer && i < MAX_PORTS; i++) {
    s->feed_count += (s->feeds[i].name = plan_onnx_input(s->model, i).name) != NULL;
    s->fetch_count += (s->fetches[i].name = plan_onnx_output(s->model, i).name) != NULL;
  }
  return s->tracer;
}

// Feeds the input whose name is `start` and then `rest`, if there is one.
static void set_feed(server *s, const char *start, const char *rest, plan_feed value) {
  for (plan_feed *feed = s->feeds; feed < s->feeds + s->feed_count; feed++)
    if (strncmp(feed->name, start, strlen(start)) == 0 &&
        strcmp(feed->name + strlen(start), rest) == 0)
      *feed = plan_feed_of(feed->name, value.dtype, value.shape, value.data);
}

static void take_inputs(server *s, int number) {
  for (size_t i = 0; i < s->data.count; i++) {
    char *slash;
    if (strtol(s->data.items[i].name, &slash, 10) == number)
      set_feed(s, "", slash + 1, s->data.items[i]);
  }
}

// The outputs of the request before, which may be among the feeds, last until this one has its own.
static bool answer(server *s) {
  plan_fetch before[MAX_PORTS];
  memcpy(before, s->fetches, s->fetch_count * sizeof *before);
  plan_status status = plan_tracer_call(s->tracer, NULL, s->feeds, s->feed_count, s->fetches,
                                        s->fetch_count, &s->error);
  plan_tracer_release(before, s->fetch_count);
  for (const plan_fetch *y = s->fetches; y < s->fetches + s->fetch_count; y++)
    if (strncmp(y->name, PRESENT, strlen(PRESENT)) == 0)
      set_feed(s, PAST, y->name + strlen(PRESENT), plan_feed_of(NULL, y->dtype, y->shape, y->data));
  return status == PLAN_OK;
}

static bool is_checked(const server *s, int number) {
  const json_t *checked = json_object_get(s->request, "checked");
  for (size_t i = 0; i < json_array_size(checked); i++)
    if (json_integer_value(json_array_get(checked, i)) == number) return true;
  return false;
}

static void keep_output(server *s, int number) {
  const plan_fetch *y = s->fetches;
  char name[16];
  snprintf(name, sizeof name, "%d", number);
  memcpy(tensors_add(&s->checked, "output", (plan_tensor_info){name, y->dtype, y->shape}), y->data,
         tensor_bytes(y->dtype, y->shape));
}

static bool make_pass(server *s, int pass, json_t *reply) {
  json_t *seconds = json_array(), *resident = json_object_get(reply, "resident");
  json_object_set_new(reply, pass ? "again" : "first", seconds);
  bool only_checked = json_is_true(json_object_get(s->request, "only_checked"));
  for (int number = 0; number < count_at(s, "requests"); number++) {
    if (only_checked && !is_checked(s, number)) continue;
    take_inputs(s, number);
    double start = now();
    if (!answer(s)) return false;
    json_array_append_new(seconds, json_real(now() - start));
    if (pass == 0) json_array_append_new(resident, json_real(status_bytes("VmRSS:")));
    if (pass == count_at(s, "passes") - 1 && is_checked(s, number)) keep_output(s, number);
  }
  return true;
}

json_t *serve(const json_t *request, plan_options options) {
  double starting = now() - number_at(request, "started");
  server s = {request};
  json_t *reply = json_pack("{s[]}", "resident");
  bool fine = read_data(&s);
  double start = now();
  fine = fine && open_model(&s, options);
  set_number(reply, "opening", starting + now() - start);
  for (int pass = 0; fine && pass < count_at(&s, "passes"); pass++)
    fine = make_pass(&s, pass, reply);
  set_number(reply, "peak", status_bytes("VmHWM:"));
  if (!fine || !tensors_save(&s.checked, text_at(request, "path"), &s.error))
    json_object_set_new(reply, "error", text_of("%s", s.error.message));
  plan_tracer_release(s.fetches, s.fetch_count);
  plan_tracer_free(s.tracer);
  plan_onnx_close(s.model);
  tensors_clear(&s.data);
  tensors_clear(&s.checked);
  return reply;
}
