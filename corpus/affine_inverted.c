// The complement of an affine map of each byte.
// After a report of a missed optimization:
// https://github.com/llvm/llvm-project/issues/178795
#include <stdint.h>
#include <immintrin.h>

#ifndef __GFNI__
#error "needs --march x86-64-v3+gfni"
#endif

__m128i affine_inverted(__m128i bytes, __m128i matrix) {
    return ~_mm_gf2p8affine_epi64_epi8(bytes, matrix, 0x21);
}
