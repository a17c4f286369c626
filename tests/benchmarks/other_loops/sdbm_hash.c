/* The string hash of the sdbm library. */
#include <stddef.h>
#include <stdint.h>

uint64_t sdbm_hash(uint8_t *restrict out, const uint8_t *restrict in, size_t n) {
    uint32_t h = 0;
    for (size_t i = 0; i < n; i++) h = in[i] + (h << 6) + (h << 16) - h;
    return h;
}
