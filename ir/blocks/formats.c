#include "ir/blocks/formats.h"

#include <string.h>

typedef struct block_run run;

static run byte(int at) { return (run){at, 0, 8}; }

// Number i of those of `width` bits from byte `at` on. They fill the lowest bits of `span` bytes,
// then the next bits of the same, and when those are full, the next `span` bytes.
static run planes(int at, int span, int width, int i) {
  int plane = i / span, depth = 8 / width;
  return (run){at + plane / depth * span + i % span, plane % depth * width, width};
}

// ---- Codes ----

static block_bits q4_0(int i) { return (block_bits){planes(2, 16, 4, i)}; }
static block_bits q4_1(int i) { return (block_bits){planes(4, 16, 4, i)}; }
static block_bits q5_0(int i) { return (block_bits){planes(6, 16, 4, i), planes(2, 1, 1, i)}; }
static block_bits q5_1(int i) { return (block_bits){planes(8, 16, 4, i), planes(4, 1, 1, i)}; }
static block_bits q8_0(int i) { return (block_bits){byte(2 + i)}; }
static block_bits q2_k(int i) { return (block_bits){planes(16, 32, 2, i)}; }
static block_bits q3_k(int i) { return (block_bits){planes(32, 32, 2, i), planes(0, 32, 1, i)}; }
static block_bits q4_k(int i) { return (block_bits){planes(16, 32, 4, i)}; }
static block_bits q5_k(int i) { return (block_bits){planes(48, 32, 4, i), planes(16, 32, 1, i)}; }
static block_bits q6_k(int i) { return (block_bits){planes(0, 64, 4, i), planes(128, 32, 2, i)}; }

static const int8_t iq4_nl[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                  1,    13,   25,  38,  53,  69,  89,  113};

// ---- Factors and weights ----

static block_bits q2_k_factor(int p) { return (block_bits){{p, 0, 4}}; }
static block_bits q2_k_weight(int p) { return (block_bits){{p, 4, 4}}; }
static block_bits q3_k_factor(int p) {
  return (block_bits){planes(96, 8, 4, p), planes(104, 4, 2, p)};
}
// The first four have a byte each. The others have half of a later one, and the rest of those.
static block_bits six_bits(int at, int half, int p) {
  return p < 4 ? (block_bits){{at + p, 0, 6}} : (block_bits){{8 + p, half, 4}, {at + p - 4, 6, 2}};
}
static block_bits q4_k_factor(int p) { return six_bits(4, 0, p); }
static block_bits q4_k_weight(int p) { return six_bits(8, 4, p); }
static block_bits q6_k_factor(int p) { return (block_bits){byte(192 + p)}; }

// clang-format off
static const block_format formats[] = {
    {"Q4_0",    2,  32,  18, 32, {q4_0, 8}},
    {"Q4_1",    3,  32,  20, 32, {q4_1}, .offset_at = 2},
    {"Q5_0",    6,  32,  22, 32, {q5_0, 16}},
    {"Q5_1",    7,  32,  24, 32, {q5_1}, .offset_at = 2},
    {"Q8_0",    8,  32,  34, 32, {q8_0, .is_signed = true}},
    {"Q2_K",   10, 256,  84, 16, {q2_k}, {q2_k_factor}, {q2_k_weight},
     .scale_at = 80, .offset_at = 82, .subtracts_offset = true},
    {"Q3_K",   11, 256, 110, 16, {q3_k, 4}, {q3_k_factor, 32}, .scale_at = 108},
    {"Q4_K",   12, 256, 144, 32, {q4_k}, {q4_k_factor}, {q4_k_weight},
     .offset_at = 2, .subtracts_offset = true},
    {"Q5_K",   13, 256, 176, 32, {q5_k}, {q4_k_factor}, {q4_k_weight},
     .offset_at = 2, .subtracts_offset = true},
    {"Q6_K",   14, 256, 210, 16, {q6_k, 32}, {q6_k_factor, .is_signed = true}, .scale_at = 208},
    {"IQ4_NL", 20,  32,  18, 32, {q4_0, .table = iq4_nl}}};
// clang-format on

block_format block_format_numbered(int64_t number) {
  block_format found = {0};
  for (int i = 0; i < COUNT_OF(formats); i++)
    if (formats[i].number == number) found = formats[i];
  found.real = PLAN_F16;
  return found;
}

// ---- Groups ----

static block_bits group_of_2(int i) { return (block_bits){planes(0, 4, 2, i)}; }
static block_bits group_of_4(int i) { return (block_bits){planes(0, 4, 4, i)}; }
static block_bits group_of_8(int i) { return (block_bits){byte(i)}; }

static const struct group {
  const char *name;
  int bits;
  bool has_offset;
  block_bits (*place)(int i);
} groups[] = {{"G2_0", 2, false, group_of_2}, {"G2_1", 2, true, group_of_2},
              {"G4_0", 4, false, group_of_4}, {"G4_1", 4, true, group_of_4},
              {"G8_0", 8, false, group_of_8}, {"G8_1", 8, true, group_of_8}};

ir_attrs block_group_attrs(int64_t bits, int64_t values, bool has_offset) {
  const struct group *group = groups;
  while (group->bits != bits || group->has_offset != has_offset) group++;
  return (ir_attrs){.name = group->name, .count = values};
}

static block_format group_format(const struct group *group, int values) {
  int codes = values * group->bits / 8;
  return (block_format){group->name,
                        .values = values,
                        .bytes = codes + (group->has_offset ? 8 : 4),
                        .part = values,
                        .code = {group->place, group->has_offset ? 0 : 1 << (group->bits - 1)},
                        .real = PLAN_F32,
                        .scale_at = codes,
                        .offset_at = group->has_offset ? codes + 4 : 0};
}

block_format block_format_of(const ir_attrs *attrs) {
  int64_t values = attrs->count;
  bool fits_group = values >= 16 && values <= BLOCK_MAX_VALUES && !(values & (values - 1));
  for (int i = 0; attrs->name && values == 0 && i < COUNT_OF(formats); i++)
    if (strcmp(attrs->name, formats[i].name) == 0) return block_format_numbered(formats[i].number);
  for (int i = 0; attrs->name && fits_group && i < COUNT_OF(groups); i++)
    if (strcmp(attrs->name, groups[i].name) == 0) return group_format(&groups[i], (int)values);
  return (block_format){0};
}
