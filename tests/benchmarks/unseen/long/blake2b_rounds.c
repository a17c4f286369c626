/* The first two rounds of BLAKE2b (RFC 7693), on its sixteen working words. */
#include <stdint.h>
static inline uint64_t ror(uint64_t x, int n) { return x >> n | x << (64 - n); }
#define MIX(a, b, c, d, x, y) \
    v[a] += v[b] + in[x], v[d] = ror(v[d] ^ v[a], 32), v[c] += v[d], v[b] = ror(v[b] ^ v[c], 24), \
    v[a] += v[b] + in[y], v[d] = ror(v[d] ^ v[a], 16), v[c] += v[d], v[b] = ror(v[b] ^ v[c], 63)

void blake2b_rounds(uint64_t *restrict v, const uint64_t *restrict in) {
    MIX(0, 4, 8, 12, 0, 1); MIX(1, 5, 9, 13, 2, 3); MIX(2, 6, 10, 14, 4, 5); MIX(3, 7, 11, 15, 6, 7);
    MIX(0, 5, 10, 15, 8, 9); MIX(1, 6, 11, 12, 10, 11); MIX(2, 7, 8, 13, 12, 13); MIX(3, 4, 9, 14, 14, 15);
    MIX(0, 4, 8, 12, 14, 10); MIX(1, 5, 9, 13, 4, 8); MIX(2, 6, 10, 14, 9, 15); MIX(3, 7, 11, 15, 13, 6);
    MIX(0, 5, 10, 15, 1, 12); MIX(1, 6, 11, 12, 0, 2); MIX(2, 7, 8, 13, 11, 7); MIX(3, 4, 9, 14, 5, 3);
}
