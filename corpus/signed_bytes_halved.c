// Shift signed bytes right by one.
// After a report of a missed optimization:
// https://github.com/llvm/llvm-project/issues/198061
#include <stdint.h>
#include <immintrin.h>

__m128i signed_bytes_halved(__m128i in) {
    typedef int8_t lanes __attribute__((vector_size(16)));
    return (__m128i)((lanes)in >> 1);
}
