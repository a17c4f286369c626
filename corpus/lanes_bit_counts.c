// The number of ones in each 64-bit lane.
// After a report of a missed optimization:
// https://github.com/ispc/ispc/issues/3615
#include <stdint.h>
#include <immintrin.h>

__m128i lanes_bit_counts(__m128i in) {
    return _mm_set_epi64x(__builtin_popcountll(_mm_extract_epi64(in, 1)), __builtin_popcountll(_mm_cvtsi128_si64(in)));
}
