/* Encrypts with a linear-feedback shift register. */
#include <stddef.h>
#include <stdint.h>

uint64_t galois_stream(uint32_t *restrict out, const uint32_t *restrict in, size_t n) {
    uint32_t state = in[0] | 1;
    for (size_t i = 0; i < n; i++) {
        if (state & 1) state = state >> 1 ^ 0xA3000000;
        else state >>= 1;
        state ^= in[i] & 0xFF00;
        out[i] = in[i] ^ state;
    }
    return state;
}
