// Feeds and fetches. Kernels use a caller's device buffer in place where they can; anything else is
// copied by way of the runner's own memory.
#include "runtime/cuda/run.h"

#include <string.h>

// A graph holds addresses, so a device buffer that keeps moving is copied to a place that doesn't.
// Above this size, the copy would cost more than launching the steps one by one.
#define MOST_RESTLESS_BYTES (8 << 20)

// One of the caller's buffers, with what the plan has for it.
typedef struct binding {
  const char *name;
  void *data;
  bool on_device;
  int64_t bytes;
  cuda_port *port;
  void **address; // where the plan's steps find the tensor
} binding;

static binding binding_of(plan_runner *r, const image_tensor *tensor, cuda_port *port,
                          const void *data, bool on_device) {
  return (binding){
      r->plan->strings + tensor->name,        (void *)data, on_device,
      r->plan->buffers[tensor->buffer].bytes, port,         &r->addresses[tensor->buffer]};
}

static binding bind_fetch(plan_runner *r, const run_buffers *buffers, size_t index) {
  const plan_t *plan = r->plan;
  const plan_fetch *fetch = &buffers->fetches[index];
  const image_tensor *output =
      runner_find_tensor(plan, plan->outputs, plan->image->outputs.count, fetch->name, index);
  cuda_port *port = r->on_device->ports + plan->image->inputs.count + (output - plan->outputs);
  return binding_of(r, output, port, fetch->data, fetch->on_device);
}

static plan_status check_place(const cuda_device *device, const binding *b, plan_error *err) {
  return cuda_check_place(device, "run", b->name, b->data, b->on_device, err);
}

// Chooses the memory that the steps use for a buffer.
static plan_status place(const cuda_plan *loaded, const binding *b, plan_error *err) {
  cuda_port *port = b->port;
  *b->address = port->staging;
  if (b->bytes == 0) return PLAN_OK;
  if (b->data != port->checked || b->on_device != port->checked_on_device) {
    plan_status status = check_place(loaded->device, b, err);
    if (status != PLAN_OK) return status;
    port->checked = b->data;
    port->checked_on_device = b->on_device;
    port->moves += b->on_device && port->moves < CUDA_KEPT_GRAPHS;
  }
  bool restless =
      !loaded->why_no_graph && port->moves == CUDA_KEPT_GRAPHS && b->bytes <= MOST_RESTLESS_BYTES;
  if (b->on_device && (uintptr_t)b->data % CUDA_ALIGNMENT == 0 && !restless) *b->address = b->data;
  return PLAN_OK;
}

plan_status cuda_ports_send(plan_runner *r, const run_buffers *buffers, plan_error *err) {
  cuda_runner *d = r->on_device;
  const plan_t *plan = r->plan;
  plan_status status = PLAN_OK;
  for (size_t i = 0; status == PLAN_OK && i < buffers->fetch_count; i++) {
    binding b = bind_fetch(r, buffers, i);
    bool is_repeat = *b.address != b.data;
    if (!is_repeat)
      status = place(d->loaded, &b, err);
    else if (b.bytes > 0)
      status = check_place(d->loaded->device, &b, err);
  }
  for (size_t i = 0; status == PLAN_OK && i < buffers->feed_count; i++) {
    const plan_feed *feed = &buffers->feeds[i];
    const image_tensor *input =
        runner_find_tensor(plan, plan->inputs, plan->image->inputs.count, feed->name, i);
    if (!input) continue; // the entry doesn't use it
    binding b = binding_of(r, input, &d->ports[input - plan->inputs], feed->data, feed->on_device);
    status = place(d->loaded, &b, err);
    if (status == PLAN_OK)
      status = cuda_copy(*b.address, b.data, b.bytes, b.on_device ? COPY_ON_DEVICE : COPY_TO_DEVICE,
                         d->stream, err);
  }
  return status;
}

// Runs that are under way together may each have another buffer for one output.
static bool passes_through_pinned(const binding *b) {
  return !b->on_device && b->port->pinned && b->bytes > 0 &&
         (!b->port->destination || b->port->destination == b->data);
}

plan_status cuda_ports_receive(plan_runner *r, const run_buffers *buffers, plan_error *err) {
  plan_status status = PLAN_OK;
  for (size_t i = 0; status == PLAN_OK && i < buffers->fetch_count; i++) {
    binding b = bind_fetch(r, buffers, i);
    bool passes = passes_through_pinned(&b);
    if (passes) b.port->destination = b.data;
    status = cuda_copy(passes ? b.port->pinned : b.data, *b.address, b.bytes,
                       b.on_device ? COPY_ON_DEVICE : COPY_TO_HOST, r->on_device->stream, err);
  }
  return status;
}

void cuda_ports_deliver(plan_runner *r, bool arrived) {
  const plan_t *plan = r->plan;
  cuda_port *port = r->on_device->ports + plan->image->inputs.count;
  for (int i = 0; i < plan->image->outputs.count; i++, port++) {
    if (arrived && port->destination)
      memcpy(port->destination, port->pinned, (size_t)plan->buffers[plan->outputs[i].buffer].bytes);
    port->destination = NULL;
  }
}
