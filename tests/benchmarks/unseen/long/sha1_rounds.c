/* Rounds 0 to 29 of SHA-1 (FIPS 180-4), with their message schedule. */
#include <stdint.h>
static inline uint32_t rol(uint32_t x, int n) { return x << n | x >> (32 - n); }
#define WORD(t) (w[t] = t < 16 ? in[t] : rol(w[(t + 29) % 32] ^ w[(t + 24) % 32] ^ w[(t + 18) % 32] ^ w[(t + 16) % 32], 1))
#define ROUND(t, a, b, c, d, e) \
    e += rol(a, 5) + (t < 20 ? ((b & c) ^ (~b & d)) + 0x5a827999 : (b ^ c ^ d) + 0x6ed9eba1) + WORD(t), b = rol(b, 30)
#define FIVE(t) \
    ROUND(t, a, b, c, d, e); ROUND(t + 1, e, a, b, c, d); ROUND(t + 2, d, e, a, b, c); \
    ROUND(t + 3, c, d, e, a, b); ROUND(t + 4, b, c, d, e, a)

void sha1_rounds(uint32_t *restrict s, const uint32_t *restrict in) {
    uint32_t a = s[0], b = s[1], c = s[2], d = s[3], e = s[4], w[32];
    FIVE(0); FIVE(5); FIVE(10); FIVE(15); FIVE(20); FIVE(25);
    s[0] += a, s[1] += b, s[2] += c, s[3] += d, s[4] += e;
}
