#include "runtime/padding.h"

#include "ir/base/float_mode.h"
#include "ir/base/reserved.h"
#include "runtime/interp/interp.h"
#include "runtime/runner.h"

#include <string.h>

// Copies the elements that two row-major tensors both have, from `axis` on.
static void copy_corner(char *to, const plan_shape *to_shape, const char *from,
                        const plan_shape *from_shape, int axis, int64_t element_size) {
  int64_t to_step = element_size, from_step = element_size;
  bool rest_is_alike = true;
  for (int i = axis + 1; i < to_shape->rank; i++) {
    to_step *= to_shape->dims[i];
    from_step *= from_shape->dims[i];
    rest_is_alike &= to_shape->dims[i] == from_shape->dims[i];
  }
  int64_t count = to_shape->rank ? min_i64(to_shape->dims[axis], from_shape->dims[axis]) : 1;
  if (!count || !to_step || !from_step) return;
  if (rest_is_alike) memcpy(to, from, (size_t)(count * to_step));
  for (int64_t i = 0; !rest_is_alike && i < count; i++)
    copy_corner(to + i * to_step, to_shape, from + i * from_step, from_shape, axis + 1,
                element_size);
}

// ---- The room: a list of feeds, a list of fetches, and then the tensors ----

static int64_t most_feeds(const plan_t *size) {
  return size->image->inputs.count + size->image->unused_inputs.count;
}

size_t padding_bytes(const plan_t *size) {
  carving c = {0};
  carve(&c, most_feeds(size), sizeof(plan_feed));
  carve(&c, size->image->outputs.count, sizeof(plan_fetch));
  for (int i = 0; i < size->image->inputs.count; i++)
    carve(&c, ir_type_bytes(&size->inputs[i].type), 1);
  for (int i = 0; i < size->image->outputs.count; i++)
    carve(&c, ir_type_bytes(&size->outputs[i].type), 1);
  return (size_t)c.used;
}

// ---- Feeds ----

static void pad(const plan_sizes *sizes, plan_feed *feed, const plan_shape *shape, char *to) {
  float_mode host_mode = float_mode_enter();
  ir_scalar value = ir_scalar_of(feed->dtype, 0);
  VEC_EACH (padding, sizes->paddings)
    if (strcmp(padding->input, feed->name) == 0) value = ir_scalar_of(feed->dtype, padding->value);
  int64_t size = (int64_t)plan_dtype_size(feed->dtype), bytes = shape_count(shape) * size;
  if (bytes) interp_store(feed->dtype, to, 0, value);
  float_mode_leave(host_mode);
  for (int64_t done = size; done < bytes; done *= 2)
    memcpy(to + done, to, (size_t)min_i64(done, bytes - done));
  copy_corner(to, shape, feed->data, &feed->shape, 0, size);
  feed->shape = *shape;
  feed->data = to;
}

// A feed that is wrong in another way than its shape is left for the run to refuse.
static plan_status pad_feeds(const plan_sizes *sizes, const plan_t *size, plan_feed *feeds,
                             size_t count, carving *room, plan_error *err) {
  for (plan_feed *feed = feeds; feed < feeds + count; feed++) {
    const image_tensor *input = sizes_find_tensor(size, true, feed->name);
    if (!input || input->buffer < 0 || shape_equal(&feed->shape, &input->type.shape)) continue;
    for (const plan_feed *earlier = feeds; earlier < feed; earlier++)
      if (earlier->name && strcmp(earlier->name, feed->name) == 0)
        return error_set(err, PLAN_BAD_NAME, "run: input \"%s\" is fed twice", feed->name);
    if (feed->dtype != input->type.dtype || feed->on_device ||
        (!feed->data && shape_count(&feed->shape)))
      feed->shape = input->type.shape;
    else
      pad(sizes, feed, &input->type.shape, carve(room, ir_type_bytes(&input->type), 1));
  }
  return PLAN_OK;
}

// ---- Fetches ----

static plan_status check_fetch(const plan_sizes *sizes, const image_tensor *output,
                               const plan_fetch *fetch, plan_error *err) {
  if (USES_RESERVED(fetch))
    return error_set(err, PLAN_INVALID_ARGUMENT, "run: " RESERVED_MESSAGE("a fetch"));
  if (!output)
    return error_set(err, PLAN_BAD_NAME, "run: the plan has no output \"%s\"",
                     fetch->name ? fetch->name : "(NULL)");
  bool same_dtype = fetch->dtype == output->type.dtype;
  if (!same_dtype || !sizes_can_hold(sizes, false, fetch->name, &output->type.shape, &fetch->shape))
    return error_set(err, same_dtype ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE,
                     "run: got %s for output \"%s\", expected %s, or less along an axis that "
                     "differs between the export's sizes",
                     ir_type_text(&(ir_type){fetch->dtype, fetch->shape}).text, fetch->name,
                     ir_type_text(&output->type).text);
  if (fetch->on_device || (!fetch->data && shape_count(&fetch->shape)))
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "run: the data of output \"%s\" is NULL, or is marked on_device", fetch->name);
  return PLAN_OK;
}

static const plan_fetch *find_fetch(const run_buffers *buffers, const char *name) {
  for (size_t i = 0; i < buffers->fetch_count; i++)
    if (strcmp(buffers->fetches[i].name, name) == 0) return &buffers->fetches[i];
  return NULL;
}

plan_status padding_begin(const plan_sizes *sizes, const plan_t *size, const run_buffers *given,
                          void *room, run_buffers *out_padded, plan_error *err) {
  if (given->fetch_count && !given->fetches)
    return error_set(err, PLAN_INVALID_ARGUMENT, "run: the list of fetches is NULL");
  if (given->feed_count > (size_t)most_feeds(size))
    return error_set(err, PLAN_BAD_NAME, "run: got %zu feeds, but the plan has %lld inputs",
                     given->feed_count, (long long)most_feeds(size));
  carving c = {room};
  plan_feed *feeds = carve(&c, most_feeds(size), sizeof *feeds);
  plan_fetch *fetches = carve(&c, size->image->outputs.count, sizeof *fetches);
  memcpy(feeds, given->feeds, given->feed_count * sizeof *feeds);
  *out_padded = (run_buffers){feeds, fetches, given->feed_count};
  for (size_t i = 0; i < given->fetch_count; i++) {
    const plan_fetch *fetch = &given->fetches[i];
    const image_tensor *output = sizes_find_tensor(size, false, fetch->name);
    plan_status status = check_fetch(sizes, output, fetch, err);
    if (status != PLAN_OK) return status;
    if (!find_fetch(out_padded, fetch->name))
      fetches[out_padded->fetch_count++] =
          (plan_fetch){fetch->name, fetch->dtype, output->type.shape,
                       carve(&c, ir_type_bytes(&output->type), 1)};
  }
  return pad_feeds(sizes, size, feeds, given->feed_count, &c, err);
}

void padding_end(const run_buffers *given, const run_buffers *padded) {
  for (size_t i = 0; i < given->fetch_count; i++) {
    const plan_fetch *fetch = &given->fetches[i], *whole = find_fetch(padded, fetch->name);
    copy_corner(fetch->data, &fetch->shape, whole->data, &whole->shape, 0,
                (int64_t)plan_dtype_size(fetch->dtype));
  }
}
