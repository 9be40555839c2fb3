#include "frontend/lower/graph_key.h"

#include "ir/base/digest.h"
#include "ir/node_wire.h"

// A constant this large is a model's own, which each recording shares.
#define MIN_IDENTIFIED_BYTES ((size_t)64 << 10)

typedef struct keying {
  wire *out;
  bundle_common *common;
  bool by_identity;
  VEC(bool) hashed; // by number in `common`
  map bodies;       // those that have been put
} keying;

// Passes read constants, so their content counts. A variable's initial values and a host function
// shape nothing, and a restored plan takes them from the graph.
static void put_blob(keying *k, const ir_node *node) {
  arena *a = k->out->arena;
  mem_blob *data = node->attrs->data;
  int number = bundle_share(a, k->common, node->attrs);
  wire_put(k->out, 1 + number);
  if (!data || node->op == OP_VARIABLE) return;
  if (k->by_identity && data->size >= MIN_IDENTIFIED_BYTES) {
    wire_put(k->out, (int64_t)mem_blob_identity(data));
    return;
  }
  while (!k->hashed.items || k->hashed.count <= number) VEC_PUSH(a, k->hashed, false);
  if (k->hashed.items[number]) return;
  digest content = digest_of(data->bytes, data->size);
  wire_put_bytes(k->out, &content, sizeof content);
  k->hashed.items[number] = true;
}

typedef struct body_number {
  const ir_graph *body;
  int64_t number;
} body_number;

static bool is_of_body(const void *item, const void *body) {
  return ((const body_number *)item)->body == body;
}

static void put_graph(keying *k, const ir_graph *g);

// 0 for none; or else its number, and at its first use its nodes.
static void put_body(keying *k, const ir_graph *body) {
  arena *a = k->out->arena;
  uint64_t hash = hash_mix(0, (uintptr_t)body);
  const body_number *known = body ? map_find(&k->bodies, hash, is_of_body, body) : NULL;
  body_number next = {body, (int64_t)k->bodies.count + 1};
  wire_put(k->out, known ? known->number : body ? next.number : 0);
  if (known || !body) return;
  map_add(a, &k->bodies, hash, arena_copy(a, &next, sizeof next));
  put_graph(k, body);
}

static void put_graph(keying *k, const ir_graph *g) {
  wire_put(k->out, g->nodes.count);
  VEC_EACH (each, g->nodes) {
    const ir_node *node = *each;
    ir_put_node(k->out, node);
    wire_put(k->out, node->input_count);
    for (int i = 0; i < node->input_count; i++) wire_put(k->out, node->inputs[i]->id);
    put_blob(k, node);
    for (int i = 0; i < COUNT_OF(node->attrs->body); i++) put_body(k, node->attrs->body[i]);
  }
}

void graph_key_put(wire *out, const ir_graph *g, bundle_common *common) {
  put_graph(&(keying){out, common}, g);
}

void graph_key_put_locally(wire *out, const ir_graph *g, bundle_common *common) {
  put_graph(&(keying){out, common, .by_identity = true}, g);
}
