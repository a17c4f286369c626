// The carry out of a sum of two limbs.
// After a report of a missed optimization:
// https://github.com/golang/go/issues/80400
#include <stdint.h>

uint8_t carry_out_of_two_limbs(const uint64_t *limb, uint64_t low, uint64_t high) {
    uint64_t t;
    uint64_t first = __builtin_add_overflow(low, limb[0], &t);
    uint8_t second = __builtin_add_overflow(high, limb[1], &t);
    return second | __builtin_add_overflow(t, first, &t);
}
