/* A running parity of words, folded in an inner loop. */
#include <stddef.h>
#include <stdint.h>

uint64_t parity_chain(uint8_t *restrict out, const uint64_t *restrict in, size_t n) {
    uint64_t parity = 0;
    for (size_t i = 0; i < n; i++) {
        uint64_t x = in[i] ^ parity;
        for (int shift = 32; shift; shift >>= 1) x ^= x >> shift;
        out[i] = parity = x & 1;
    }
    return parity;
}
