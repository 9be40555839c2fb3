// A cryptographic hash, for naming things by their content: BLAKE2b (RFC 7693), 256 bits long. It
// is written out here because a build may have no library but libc.
#ifndef IR_BASE_DIGEST_H
#define IR_BASE_DIGEST_H

#include <stddef.h>

typedef struct digest {
  unsigned char bytes[32];
} digest;

digest digest_of(const void *bytes, size_t size);

#endif
