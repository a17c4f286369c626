/* The greatest sum of neighbouring samples, by Kadane's method. */
#include <stddef.h>
#include <stdint.h>

uint64_t best_run(int32_t *restrict out, const int16_t *restrict in, size_t n) {
    int64_t best = 0, run = 0;
    for (size_t i = 0; i < n; i++) {
        run += in[i];
        if (run < 0) run = 0;
        if (run > best) best = run;
    }
    return best;
}
