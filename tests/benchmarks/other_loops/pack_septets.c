/* Joins the low seven bits of eight bytes, and keeps a running xor. */
#include <stddef.h>
#include <stdint.h>

uint64_t pack_septets(uint64_t *restrict out, const uint64_t *restrict in, size_t n) {
    uint64_t last = 0;
    for (size_t i = 0; i < n; i++) {
        uint64_t x = in[i] & 0x7F7F7F7F7F7F7F7F;
        x = (x & 0x007F007F007F007F) | (x & 0x7F007F007F007F00) >> 1;
        x = (x & 0x00003FFF00003FFF) | (x & 0x3FFF00003FFF0000) >> 2;
        x = (x & 0x000000000FFFFFFF) | (x & 0x0FFFFFFF00000000) >> 4;
        out[i] = last ^= x;
    }
    return last;
}
