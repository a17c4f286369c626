// The bitwise majority of three vectors.
// After a report of a missed optimization:
// https://github.com/llvm/llvm-project/issues/204103
#include <stdint.h>
#include <immintrin.h>

__m128i lanes_majority(__m128i p, __m128i q, __m128i r) {
    return (r & (p ^ q)) | (p & q);
}
