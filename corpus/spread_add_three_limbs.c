// Add one word to each of three limbs, with carries.
// After a report of a missed optimization:
// https://github.com/llvm/llvm-project/issues/169691
#include <stdint.h>

void spread_add_three_limbs(uint64_t *limb, uint64_t word, uint64_t carry_in) {
    unsigned __int128 sum = carry_in != 0;
    for (int i = 0; i < 3; i++) {
        sum += (unsigned __int128)limb[i] + word;
        limb[i] = (uint64_t)sum;
        sum >>= 64;
    }
}
