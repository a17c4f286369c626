/* An exponential moving average in fixed point. */
#include <stddef.h>
#include <stdint.h>

uint64_t moving_average(int32_t *restrict out, const int16_t *restrict in, size_t n) {
    int32_t level = 0;
    for (size_t i = 0; i < n; i++) out[i] = level += (in[i] * 16 - level) >> 4;
    return (uint32_t)level;
}
