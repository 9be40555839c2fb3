#include "ir/base/digest.h"

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define BLOCK_BYTES 128
#define ROUNDS 12

// The fractions of the square roots of the first eight primes.
static const uint64_t roots[8] = {0x6A09E667F3BCC908U, 0xBB67AE8584CAA73BU, 0x3C6EF372FE94F82BU,
                                  0xA54FF53A5F1D36F1U, 0x510E527FADE682D1U, 0x9B05688C2B3E6C1FU,
                                  0x1F83D9ABFB41BD6BU, 0x5BE0CD19137E2179U};

// The order in which each round takes a block's words: a hexadecimal digit each, from the left.
static const uint64_t word_orders[10] = {
    0x0123456789ABCDEFU, 0xEA489FD61C02B753U, 0xB8C052FDAE367194U, 0x7931DCBE265A40F8U,
    0x905724AFE1BC683DU, 0x2C6A0B834D75FE19U, 0xC51FED4A0763928BU, 0xDB7EC13950F4862AU,
    0x6FE9B308C2D714A5U, 0xA2847615FB9E3CD0U};

static inline uint64_t rotate_right(uint64_t x, int bits) { return x >> bits | x << (64 - bits); }

// Round `round` stirs a 4 x 4 matrix: each of its columns, and then each of its diagonals.
static inline __attribute__((always_inline)) void stir(uint64_t v[4][4], const uint64_t *words,
                                                       int round) {
#pragma GCC unroll 16
  for (int i = 0; i < 16; i++) {
    int column = i / 2, slant = i / 8;
    uint64_t *a = &v[0][column % 4], *b = &v[1][(column + slant) % 4];
    uint64_t *c = &v[2][(column + 2 * slant) % 4], *d = &v[3][(column + 3 * slant) % 4];
    *a += *b + words[word_orders[round % 10] >> (60 - 4 * i) & 15];
    *d = rotate_right(*d ^ *a, i % 2 ? 16 : 32);
    *c += *d;
    *b = rotate_right(*b ^ *c, i % 2 ? 63 : 24);
  }
}

// Takes in the bytes from `begin` to `end`, which are at most a block.
static void compress(uint64_t state[8], const char *bytes, size_t begin, size_t end, bool last) {
  uint64_t words[16] = {0}, v[4][4];
  if (end > begin) memcpy(words, bytes + begin, end - begin);
  for (int i = 0; i < 16; i++) words[i] = le64toh(words[i]);
  memcpy(v, state, sizeof roots);
  memcpy(v + 2, roots, sizeof roots);
  v[3][0] ^= end;
  if (last) v[3][2] = ~v[3][2];
#pragma GCC unroll 12
  for (int round = 0; round < ROUNDS; round++) stir(v, words, round);
#pragma GCC unroll 8
  for (int i = 0; i < 8; i++) state[i] ^= v[i / 4][i % 4] ^ v[2 + i / 4][i % 4];
}

digest digest_of(const void *bytes, size_t size) {
  uint64_t state[8];
  memcpy(state, roots, sizeof roots);
  state[0] ^= 0x01010000U | sizeof(digest); // sequential, with no key, and this long
  size_t at = 0;
  for (; size - at > BLOCK_BYTES; at += BLOCK_BYTES)
    compress(state, bytes, at, at + BLOCK_BYTES, false);
  compress(state, bytes, at, size, true);

  digest result;
  for (size_t i = 0; i < sizeof result; i++)
    result.bytes[i] = (unsigned char)(state[i / 8] >> (8 * (i % 8)));
  return result;
}
