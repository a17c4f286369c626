// Pick between bytes by an unsigned comparison with a constant.
// After a report of a missed optimization:
// https://github.com/llvm/llvm-project/issues/181455
#include <stdint.h>
#include <immintrin.h>

__m128i bytes_pick_above_limit(__m128i low, __m128i high, __m128i key) {
    typedef uint8_t lanes __attribute__((vector_size(16)));
    lanes above = (lanes)((lanes)key > 40);
    return _mm_blendv_epi8(low, high, (__m128i)above);
}
