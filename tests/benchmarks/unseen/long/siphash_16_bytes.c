/* s[0] = SipHash-2-4 (Aumasson and Bernstein, 2012) of the 16 bytes at in, with the key s[0..1]. */
#include <stdint.h>
static inline uint64_t rol(uint64_t x, int n) { return x << n | x >> (64 - n); }
#define ROUND \
    a += b, b = rol(b, 13) ^ a, a = rol(a, 32), c += d, d = rol(d, 16) ^ c, \
    a += d, d = rol(d, 21) ^ a, c += b, b = rol(b, 17) ^ c, c = rol(c, 32)
#define ABSORB(word) d ^= word, ROUND, ROUND, a ^= word

void siphash_16_bytes(uint64_t *restrict s, const uint64_t *restrict in) {
    uint64_t a = s[0] ^ 0x736f6d6570736575, b = s[1] ^ 0x646f72616e646f6d;
    uint64_t c = s[0] ^ 0x6c7967656e657261, d = s[1] ^ 0x7465646279746573;
    ABSORB(in[0]);
    ABSORB(in[1]);
    ABSORB((uint64_t)16 << 56);
    c ^= 0xff;
    ROUND; ROUND; ROUND; ROUND;
    s[0] = a ^ b ^ c ^ d;
}
