// Twice an absolute value, widened.
// After a report of a missed optimization:
// https://github.com/rust-lang/rust/issues/150690
#include <stdint.h>

uint64_t doubled_magnitude(uint32_t v) {
    int64_t m = (int32_t)((int32_t)v < 0 ? 0u - v : v);
    return (uint64_t)(m + m);
}
