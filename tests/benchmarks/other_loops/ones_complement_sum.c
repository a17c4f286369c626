/* A checksum with an end-around carry. */
#include <stddef.h>
#include <stdint.h>

uint64_t ones_complement_sum(uint32_t *restrict out, const uint32_t *restrict in, size_t n) {
    uint32_t sum = 0;
    for (size_t i = 0; i < n; i++) {
        uint64_t wide = (uint64_t)sum + in[i];
        sum = (wide & 0xFFFFFFFF) + (wide >> 32);
    }
    return sum;
}
