// Points a runner's buffers at the caller's feeds and fetches, and at a state's tensors.
#include "ir/base/reserved.h"
#include "runtime/runner.h"
#include "runtime/state/replica.h"
#include "runtime/state/tensor.h"

#include <stdio.h>
#include <string.h>

// ---- Feeds and fetches ----

// Callers mostly list tensors in the plan's order, which makes a good hint.
const image_tensor *runner_find_tensor(const plan_t *plan, const image_tensor *tensors,
                                       int64_t count, const char *name, size_t hint) {
  int64_t at = (int64_t)hint < count ? (int64_t)hint : 0;
  for (int64_t tried = 0; name && tried < count; tried++, at = at + 1 < count ? at + 1 : 0)
    if (strcmp(plan->strings + tensors[at].name, name) == 0) return &tensors[at];
  return NULL;
}

static plan_status unknown_name(const plan_t *plan, const image_tensor *tensors, int64_t count,
                                const char *role, const char *name, plan_error *err) {
  char known[256] = "none";
  size_t at = 0;
  for (int64_t i = 0; i < count && at < sizeof known; i++)
    at += (size_t)snprintf(known + at, sizeof known - at, "%s\"%s\"", i ? ", " : "",
                           plan->strings + tensors[i].name);
  return error_set(err, PLAN_BAD_NAME, "run: the plan has no %s \"%s\"; it has %s%s", role,
                   name ? name : "(NULL)", known, at < sizeof known ? "" : "...");
}

static plan_status check_buffer(const plan_t *plan, const image_tensor *tensor, const char *role,
                                plan_dtype dtype, const plan_shape *shape, const void *data,
                                bool on_device, plan_error *err) {
  const char *name = plan->strings + tensor->name;
  if (dtype != tensor->type.dtype || !shape_equal(shape, &tensor->type.shape))
    return error_set(err, dtype == tensor->type.dtype ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE,
                     "run: got %s for %s \"%s\", expected %s",
                     ir_type_text(&(ir_type){dtype, *shape}).text, role, name,
                     ir_type_text(&tensor->type).text);
  if (!data && plan->buffers[tensor->buffer].bytes > 0)
    return error_set(err, PLAN_INVALID_ARGUMENT, "run: the data of %s \"%s\" is NULL", role, name);
  if ((uintptr_t)data & (plan_dtype_size(dtype) - 1))
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "run: the data of %s \"%s\" is not aligned to %zu bytes", role, name,
                     plan_dtype_size(dtype));
  if (on_device && !plan->device)
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "run: %s \"%s\" is marked on_device, but the plan runs on the host", role,
                     name);
  return PLAN_OK;
}

// Stands for the memory of an empty tensor, so that NULL can mean "not bound yet".
static char nothing;

static plan_status bind_feeds(plan_runner *r, const plan_feed *feeds, size_t count,
                              plan_error *err) {
  const plan_t *plan = r->plan;
  int64_t inputs = plan->image->inputs.count;
  for (int64_t i = 0; i < inputs; i++) r->addresses[plan->inputs[i].buffer] = NULL;
  for (size_t i = 0; i < count; i++) {
    const plan_feed *feed = &feeds[i];
    if (USES_RESERVED(feed))
      return error_set(err, PLAN_INVALID_ARGUMENT, "run: " RESERVED_MESSAGE("a feed"));
    const image_tensor *input = runner_find_tensor(plan, plan->inputs, inputs, feed->name, i);
    if (!input && runner_find_tensor(plan, plan->unused_inputs, plan->image->unused_inputs.count,
                                     feed->name, 0))
      continue;
    if (!input) return unknown_name(plan, plan->inputs, inputs, "input", feed->name, err);
    if (r->addresses[input->buffer])
      return error_set(err, PLAN_BAD_NAME, "run: input \"%s\" is fed twice", feed->name);
    plan_status status = check_buffer(plan, input, "input", feed->dtype, &feed->shape, feed->data,
                                      feed->on_device, err);
    if (status != PLAN_OK) return status;
    r->addresses[input->buffer] = feed->data ? (void *)feed->data : &nothing;
  }
  for (int64_t i = 0; i < inputs; i++)
    if (!r->addresses[plan->inputs[i].buffer])
      return error_set(err, PLAN_BAD_NAME, "run: input \"%s\" was not fed",
                       plan->strings + plan->inputs[i].name);
  return PLAN_OK;
}

static plan_status bind_fetches(plan_runner *r, const plan_fetch *fetches, size_t count,
                                plan_error *err) {
  const plan_t *plan = r->plan;
  int64_t outputs = plan->image->outputs.count;
  for (int64_t i = 0; i < outputs; i++) r->addresses[plan->outputs[i].buffer] = r->unfetched[i];
  r->has_repeats = false;
  for (size_t i = 0; i < count; i++) {
    const plan_fetch *fetch = &fetches[i];
    if (USES_RESERVED(fetch))
      return error_set(err, PLAN_INVALID_ARGUMENT, "run: " RESERVED_MESSAGE("a fetch"));
    const image_tensor *output = runner_find_tensor(plan, plan->outputs, outputs, fetch->name, i);
    if (!output) return unknown_name(plan, plan->outputs, outputs, "output", fetch->name, err);
    plan_status status = check_buffer(plan, output, "output", fetch->dtype, &fetch->shape,
                                      fetch->data, fetch->on_device, err);
    if (status != PLAN_OK) return status;
    if (r->addresses[output->buffer] != r->unfetched[output - plan->outputs])
      r->has_repeats = true;
    else if (fetch->data)
      r->addresses[output->buffer] = fetch->data;
  }
  return PLAN_OK;
}

void runner_fill_repeats(plan_runner *r, const plan_fetch *fetches, size_t fetch_count) {
  const plan_t *plan = r->plan;
  for (size_t i = 0; i < fetch_count; i++) {
    int buffer =
        runner_find_tensor(plan, plan->outputs, plan->image->outputs.count, fetches[i].name, i)
            ->buffer;
    if (fetches[i].data)
      memmove(fetches[i].data, r->addresses[buffer], (size_t)plan->buffers[buffer].bytes);
  }
}

// Adds the tensors' spans to a list that is sorted by address. Insertion suits the usual handful,
// and buffers that were allocated in order.
static int add_spans(plan_runner *r, int listed, const image_tensor *tensors, int64_t count,
                     bool written) {
  for (const image_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
    uintptr_t begin = (uintptr_t)r->addresses[tensor->buffer];
    uintptr_t end = begin + (uintptr_t)r->plan->buffers[tensor->buffer].bytes;
    if (begin == end) continue;
    int at = listed++;
    for (; at > 0 && r->spans[at - 1].begin > begin; at--) r->spans[at] = r->spans[at - 1];
    r->spans[at] = (runner_span){begin, end, r->plan->strings + tensor->name, written};
  }
  return listed;
}

// Notes where the tensors are, and returns whether that is where they were.
static bool have_not_moved(plan_runner *r, const image_tensor *tensors, int64_t count,
                           void **places) {
  bool same = true;
  for (int64_t i = 0; i < count; i++) {
    same &= places[i] == r->addresses[tensors[i].buffer];
    places[i] = r->addresses[tensors[i].buffer];
  }
  return same;
}

static plan_status overlap(const char *first, const char *second, plan_error *err) {
  return error_set(err, PLAN_INVALID_ARGUMENT,
                   "run: the buffers of \"%s\" and \"%s\" overlap; a fetch needs memory of its own",
                   first, second);
}

static uintptr_t end_of(const plan_fetch *fetch) {
  return (uintptr_t)fetch->data + (uintptr_t)ir_type_bytes(&(ir_type){fetch->dtype, fetch->shape});
}

// An output's second buffer is no part of the plan, so it is compared with the others one by one.
static plan_status check_repeats(const plan_fetch *fetches, size_t count, plan_error *err) {
  for (const plan_fetch *a = fetches; a < fetches + count; a++)
    for (const plan_fetch *b = fetches; b < a; b++) {
      uintptr_t first = (uintptr_t)a->data, second = (uintptr_t)b->data;
      bool is_same = first == second && strcmp(a->name, b->name) == 0;
      bool is_empty = first == end_of(a) || second == end_of(b);
      if (!is_same && !is_empty && first < end_of(b) && second < end_of(a))
        return overlap(b->name, a->name, err);
    }
  return PLAN_OK;
}

static plan_status check_overlaps(plan_runner *r, plan_error *err) {
  const plan_t *plan = r->plan;
  r->places_are_apart &= have_not_moved(r, plan->inputs, plan->image->inputs.count, r->places);
  r->places_are_apart &= have_not_moved(r, plan->outputs, plan->image->outputs.count,
                                        r->places + plan->image->inputs.count);
  if (r->places_are_apart) return PLAN_OK;
  int count = add_spans(r, 0, plan->inputs, plan->image->inputs.count, false);
  count = add_spans(r, count, plan->outputs, plan->image->outputs.count, true);
  const runner_span *furthest = r->spans; // of those so far, the one that ends last
  for (const runner_span *span = r->spans + 1; span < r->spans + count; span++) {
    if (span->begin < furthest->end && (span->written || furthest->written))
      return overlap(furthest->name, span->name, err);
    if (span->end > furthest->end) furthest = span;
  }
  r->places_are_apart = true;
  return PLAN_OK;
}

plan_status runner_bind_io(plan_runner *r, const run_buffers *buffers, plan_error *err) {
  if ((buffers->feed_count && !buffers->feeds) || (buffers->fetch_count && !buffers->fetches))
    return error_set(err, PLAN_INVALID_ARGUMENT, "run: the list of feeds or fetches is NULL");
  plan_status status = bind_feeds(r, buffers->feeds, buffers->feed_count, err);
  if (status == PLAN_OK) status = bind_fetches(r, buffers->fetches, buffers->fetch_count, err);
  if (status == PLAN_OK && r->has_repeats)
    status = check_repeats(buffers->fetches, buffers->fetch_count, err);
  return status == PLAN_OK ? check_overlaps(r, err) : status;
}

// ---- Variables ----

static plan_status find_variable(plan_runner *r, int index, plan_error *err) {
  const image_tensor *variable = &r->plan->variables[index];
  const char *name = r->plan->strings + variable->name;
  if (!r->state)
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "run: the state is NULL, but the plan has variables, such as \"%s\"", name);
  state_tensor *tensor = r->tensors[index] = state_find(r->state, name);
  if (!tensor || (variable->assigned && tensor->owner != r->state))
    return error_set(err, PLAN_BAD_NAME,
                     "run: the state has no variable \"%s\"%s (use plan_state_extend_for_plan)",
                     name, tensor ? " of its own for the plan to assign" : "");
  if (ir_type_equal(&tensor->type, &variable->type)) return PLAN_OK;
  return error_set(err,
                   tensor->type.dtype == variable->type.dtype ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE,
                   "run: the state has %s for variable \"%s\", expected %s",
                   ir_type_text(&tensor->type).text, name, ir_type_text(&variable->type).text);
}

plan_status runner_bind_state(plan_runner *r, plan_error *err) {
  int count = (int)r->plan->image->variables.count;
  uint64_t id = r->state ? r->state->id : 0;
  int64_t size = 0;
  for (const plan_state *state = r->state; state; state = state->parent)
    size += state->tensors.count;
  if (id != r->bound_id || size != r->bound_size) {
    plan_status status = PLAN_OK;
    r->bound_size = -1;
    r->prepared_from = 0;
    for (int i = 0; status == PLAN_OK && i < count; i++) status = find_variable(r, i, err);
    if (status != PLAN_OK) return status;
    r->bound_id = id;
    r->bound_size = size;
  }
  const accelerator *device = r->plan->device;
  tensor_use least = device || r->plan->ranks ? USE_READ : USE_NONE;
  for (int i = 0; i < count; i++) {
    state_tensor *tensor = r->tensors[i];
    void **address = &r->addresses[r->plan->variables[i].buffer];
    plan_status status = tensor_require(tensor, (tensor_use)max_i64(r->plan->uses[i], least), err);
    if (status != PLAN_OK) return status;
    *address = atomic_load(&tensor->data);
    status =
        device ? replica_to_device(tensor, device, address, err) : replica_to_host(tensor, err);
    if (status != PLAN_OK) return status;
  }
  return PLAN_OK;
}
