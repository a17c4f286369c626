// Rotate each byte left by three.
// After a report of a missed optimization:
// https://github.com/llvm/llvm-project/pull/89115
#include <stdint.h>
#include <immintrin.h>

__m128i bytes_rotate_three(__m128i in) {
    typedef uint8_t lanes __attribute__((vector_size(16)));
    lanes v = (lanes)in;
    return (__m128i)(v << 3 | v >> 5);
}
