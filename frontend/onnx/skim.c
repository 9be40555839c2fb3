// Keeps a model's weights out of protobuf-c, which copies all that it parses. This follows only the
// framing of the fields, down to each large tensor, and puts the place of its data instead of the
// data. Whatever it cannot follow it passes on as it is, for the parser to judge.
#include "frontend/onnx/model.h"

#include <string.h>

// A field below this size is cheaper to copy than to look into.
#define LARGE_BYTES 4096
// The parser gives up before this.
#define MAX_DEPTH 200
// A length is always written this long, so that it can be filled in afterwards.
#define LENGTH_BYTES 5

enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };
enum { FIELD_FLOAT_DATA = 4, FIELD_RAW_DATA = 9, FIELD_DOUBLE_DATA = 10, FIELD_LOCATION = 14 };

typedef struct bytes {
  const unsigned char *at, *end;
} bytes;

typedef struct skimming {
  const unsigned char *file;
  unsigned char *out; // NULL while measuring
  size_t size;
} skimming;

static void put(skimming *s, const void *data, size_t size) {
  if (s->out) memcpy(s->out + s->size, data, size);
  s->size += size;
}

static bool take_varint(bytes *in, uint64_t *out_number) {
  *out_number = 0;
  for (int shift = 0; shift < 64 && in->at < in->end; shift += 7) {
    *out_number |= (uint64_t)(*in->at & 127) << shift;
    if (*in->at++ < 128) return true;
  }
  return false;
}

typedef struct field {
  uint64_t key;
  bytes content;
} field;

static bool take_field(bytes *in, field *out_field) {
  uint64_t size = 0, number;
  if (!take_varint(in, &out_field->key)) return false;
  switch (out_field->key & 7) {
  case WIRE_VARINT:
    if (!take_varint(in, &number)) return false;
    break;
  case WIRE_64_BITS: size = 8; break;
  case WIRE_32_BITS: size = 4; break;
  case WIRE_BYTES:
    if (!take_varint(in, &size)) return false;
    break;
  default: return false;
  }
  if (size > (uint64_t)(in->end - in->at)) return false;
  out_field->content = (bytes){in->at, in->at + size};
  in->at += size;
  return true;
}

static void skim(skimming *s, const ProtobufCMessageDescriptor *type, bytes in, int depth);

static void put_message(skimming *s, const field *f, const ProtobufCMessageDescriptor *type,
                        int depth) {
  uint64_t key = f->key;
  for (; key >= 128; key >>= 7) put(s, &(unsigned char){(key & 127) | 128}, 1);
  put(s, &(unsigned char){key}, 1);
  size_t start = s->size += LENGTH_BYTES;
  skim(s, type, f->content, depth + 1);
  for (int i = 0; s->out && i < LENGTH_BYTES; i++)
    s->out[start - LENGTH_BYTES + i] =
        ((s->size - start) >> 7 * i & 127) | (i < LENGTH_BYTES - 1 ? 128 : 0);
}

// A packed list of floats has the bytes of raw data.
static bool is_tensor_data(const ProtobufCMessageDescriptor *type, uint64_t number) {
  return type == &onnx__tensor_proto__descriptor &&
         (number == FIELD_RAW_DATA || number == FIELD_FLOAT_DATA || number == FIELD_DOUBLE_DATA);
}

static void skim(skimming *s, const ProtobufCMessageDescriptor *type, bytes in, int depth) {
  onnx_span lifted = {0};
  const unsigned char *start = in.at;
  for (field f; depth < MAX_DEPTH && take_field(&in, &f); start = in.at) {
    size_t size = (size_t)(f.content.end - f.content.at);
    const ProtobufCFieldDescriptor *known =
        size >= LARGE_BYTES && f.key <= UINT32_MAX
            ? protobuf_c_message_descriptor_get_field(type, (unsigned)(f.key >> 3))
            : NULL;
    if (known && known->type == PROTOBUF_C_TYPE_MESSAGE)
      put_message(s, &f, known->descriptor, depth);
    else if (known && !lifted.size && is_tensor_data(type, known->id))
      lifted = (onnx_span){(uint64_t)(f.content.at - s->file), size};
    else
      put(s, start, (size_t)(in.at - start));
  }
  if (lifted.size) {
    put(s, (unsigned char[]){FIELD_LOCATION << 3 | WIRE_VARINT, ONNX_LIFTED}, 2);
    put(s, (unsigned char[]){FIELD_RAW_DATA << 3 | WIRE_BYTES, sizeof lifted}, 2);
    put(s, &lifted, sizeof lifted);
  }
  put(s, start, (size_t)(in.end - start));
}

size_t onnx_skim(const file_view *file, unsigned char *out) {
  skimming s = {file->bytes};
  s.out = out;
  skim(&s, &onnx__model_proto__descriptor, (bytes){file->bytes, file->bytes + file->size}, 0);
  return s.size;
}
