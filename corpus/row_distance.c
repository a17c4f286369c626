// The sum of the absolute differences of eight bytes.
// After a report of a missed optimization:
// https://github.com/llvm/llvm-project/issues/143456
#include <stdint.h>
#include <immintrin.h>

uint32_t row_distance(const uint8_t *a, const uint8_t *b) {
    uint32_t total = 0;
    for (int i = 0; i < 8; i++) {
        uint8_t big = a[i] > b[i] ? a[i] : b[i], small = a[i] > b[i] ? b[i] : a[i];
        total += (uint8_t)(big - small);
    }
    return total;
}
