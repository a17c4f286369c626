/* One block of Poly1305 (RFC 8439), in five limbs of 26 bits: s = (s + in[0..3] + 2^128) * in[4..8]. */
#include <stdint.h>
#define LIMB 0x3ffffff

void poly1305_block(uint32_t *restrict s, const uint32_t *restrict in) {
    uint32_t r0 = in[4] & LIMB, r1 = in[5] & LIMB, r2 = in[6] & LIMB, r3 = in[7] & LIMB, r4 = in[8] & LIMB;
    uint32_t f1 = 5 * r1, f2 = 5 * r2, f3 = 5 * r3, f4 = 5 * r4;
    uint64_t h0 = s[0] + (in[0] & LIMB);
    uint64_t h1 = s[1] + ((in[0] >> 26 | in[1] << 6) & LIMB);
    uint64_t h2 = s[2] + ((in[1] >> 20 | in[2] << 12) & LIMB);
    uint64_t h3 = s[3] + ((in[2] >> 14 | in[3] << 18) & LIMB);
    uint64_t h4 = s[4] + (in[3] >> 8 | 1 << 24);
    uint64_t d0 = h0 * r0 + h1 * f4 + h2 * f3 + h3 * f2 + h4 * f1;
    uint64_t d1 = h0 * r1 + h1 * r0 + h2 * f4 + h3 * f3 + h4 * f2 + (d0 >> 26);
    uint64_t d2 = h0 * r2 + h1 * r1 + h2 * r0 + h3 * f4 + h4 * f3 + (d1 >> 26);
    uint64_t d3 = h0 * r3 + h1 * r2 + h2 * r1 + h3 * r0 + h4 * f4 + (d2 >> 26);
    uint64_t d4 = h0 * r4 + h1 * r3 + h2 * r2 + h3 * r1 + h4 * r0 + (d3 >> 26);
    uint64_t wrapped = (d0 & LIMB) + 5 * (d4 >> 26);
    s[0] = wrapped & LIMB;
    s[1] = (d1 & LIMB) + (wrapped >> 26);
    s[2] = d2 & LIMB;
    s[3] = d3 & LIMB;
    s[4] = d4 & LIMB;
}
