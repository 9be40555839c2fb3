#include "ir/attrs.h"

#include "ir/base/map.h"

#include <string.h>

const ir_attrs ir_no_attrs = {0};

#define FIELD(name, kind, member)                                                                  \
  {name, FIELD_##kind, offsetof(ir_attrs, member), sizeof ir_no_attrs.member}

const ir_field ir_fields[] = {
    FIELD("axis", INTEGERS, axis),
    FIELD("axes", AXES, axes),
    FIELD("count", INTEGERS, count),
    FIELD("groups", INTEGERS, groups),
    FIELD("order", INTEGERS, order),
    FIELD("start", INTEGERS, start),
    FIELD("step", INTEGERS, step),
    FIELD("window", INTEGERS, window.rank),
    FIELD("size", INTEGERS, window.size),
    FIELD("stride", INTEGERS, window.stride),
    FIELD("dilation", INTEGERS, window.dilation),
    FIELD("before", INTEGERS, window.before),
    FIELD("after", INTEGERS, window.after),
    FIELD("carried", INTEGERS, carried),
    FIELD("scanned", INTEGERS, scanned),
    FIELD("trained", FLAG, trained),
    FIELD("init", INTEGERS, init),
    FIELD("init_range", REALS, init_range),
    FIELD("masked_zero", FLAG, masked_zero),
    FIELD("causal", FLAG, causal),
    FIELD("split_ties", FLAG, split_ties),
    FIELD("reverse", FLAG, reverse),
    FIELD("remat", FLAG, remat),
    FIELD("drops", FLAG, drops),
    FIELD("asserts", FLAG, asserts),
    FIELD("upper", FLAG, upper),
    FIELD("unit_diagonal", FLAG, unit_diagonal),
    FIELD("transposed", FLAG, transposed),
    FIELD("implicit", FLAG, implicit),
    FIELD("synchronized", FLAG, synchronized),
};
const int ir_field_count = COUNT_OF(ir_fields);

// Small constants are compared by content, so that two recordings of one are one node.
#define MAX_COMPARED_BYTES 4096

static bool same_data(const mem_blob *a, const mem_blob *b) {
  return a == b || (a && b && a->size == b->size && a->size <= MAX_COMPARED_BYTES &&
                    memcmp(a->bytes, b->bytes, a->size) == 0);
}

uint64_t ir_attrs_hash(const ir_attrs *attrs) {
  if (attrs == &ir_no_attrs) return 0;
  uint64_t hash = hash_mix(attrs->name ? hash_string(attrs->name) : 0, (uintptr_t)attrs->body[0]);
  // Every pass hashes every node, so this takes only what tells many nodes of one operand apart.
  hash = hash_mix(hash_mix(hash_mix(hash, (uint64_t)attrs->axis), (uint64_t)attrs->count),
                  attrs->axes);
  for (int i = 0; i < PLAN_MAX_RANK; i++)
    hash = hash_mix(hash, (uint64_t)attrs->start[i] + ((uint64_t)attrs->step[i] << 32) +
                              ((uint64_t)attrs->order[i] << 56));
  if (!attrs->data) return hash;
  if (attrs->data->size > MAX_COMPARED_BYTES) return hash_mix(hash, (uintptr_t)attrs->data);
  return hash_bytes(hash, attrs->data->bytes, attrs->data->size);
}

bool ir_attrs_equal(const ir_attrs *a, const ir_attrs *b) {
  if (a == b) return true;
  for (int i = 0; i < ir_field_count; i++) {
    size_t offset = ir_fields[i].offset;
    if (memcmp((const char *)a + offset, (const char *)b + offset, ir_fields[i].size) != 0)
      return false;
  }
  bool same_name = a->name && b->name ? strcmp(a->name, b->name) == 0 : a->name == b->name;
  return same_name && a->body[0] == b->body[0] && a->body[1] == b->body[1] &&
         same_data(a->data, b->data) && a->host.run == b->host.run &&
         a->host.context == b->host.context;
}

ir_attrs *ir_attrs_copy(arena *a, const ir_attrs *attrs) {
  ir_attrs *copy = arena_copy(a, attrs, sizeof *attrs);
  if (attrs->name) copy->name = arena_strdup(a, attrs->name);
  arena_keep_blob(a, attrs->data);
  arena_keep_blob(a, attrs->host.context);
  return copy;
}
