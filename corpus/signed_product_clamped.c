// A signed product that saturates.
// After a report of a missed optimization:
// https://github.com/rust-lang/rust/pull/38034
#include <stdint.h>

uint32_t signed_product_clamped(uint32_t a, uint32_t b) {
    int32_t product;
    if (!__builtin_mul_overflow((int32_t)a, (int32_t)b, &product)) return (uint32_t)product;
    return ((int32_t)a < 0) == ((int32_t)b < 0) ? 0x7fffffffu : 0x80000000u;
}
