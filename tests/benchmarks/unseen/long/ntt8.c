/* Three layers of a number-theoretic transform of eight values, modulo the prime 8380417 of ML-DSA
   (FIPS 204), with signed Montgomery reduction. in[1..7] are the twiddle factors. */
#include <stdint.h>
static inline uint32_t times(int32_t x, int32_t y) {
    int64_t product = (int64_t)x * y;
    int32_t quotient = (uint32_t)product * 58728449u;
    return (product - (int64_t)quotient * 8380417) >> 32;
}
#define BUTTERFLY(a, b, k) t = times(s[b], in[k]), s[b] = s[a] - t, s[a] += t

void ntt8(uint32_t *restrict s, const int32_t *restrict in) {
    uint32_t t;
    BUTTERFLY(0, 4, 1); BUTTERFLY(1, 5, 1); BUTTERFLY(2, 6, 1); BUTTERFLY(3, 7, 1);
    BUTTERFLY(0, 2, 2); BUTTERFLY(1, 3, 2); BUTTERFLY(4, 6, 3); BUTTERFLY(5, 7, 3);
    BUTTERFLY(0, 1, 4); BUTTERFLY(2, 3, 5); BUTTERFLY(4, 5, 6); BUTTERFLY(6, 7, 7);
}
