/* out -= in, over n limbs; returns the borrow. */
#include <stddef.h>
#include <stdint.h>

uint64_t subtract_limbs(uint64_t *restrict out, const uint64_t *restrict in, size_t n) {
    uint64_t borrow = 0;
    for (size_t i = 0; i < n; i++) {
        uint64_t a = out[i], b = in[i];
        out[i] = a - b - borrow;
        borrow = a < b || (a == b && borrow);
    }
    return borrow;
}
