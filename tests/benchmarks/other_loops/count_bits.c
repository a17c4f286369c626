/* The bits that are set in these words, counted one by one. */
#include <stddef.h>
#include <stdint.h>

uint64_t count_bits(uint32_t *restrict out, const uint32_t *restrict in, size_t n) {
    uint64_t total = 0;
    for (size_t i = 0; i < n; i++)
        for (uint32_t x = in[i]; x; x >>= 1) total += x & 1;
    return total;
}
