// Six if the width is six, and otherwise eight.
// After a report of a missed optimization:
// https://github.com/llvm/llvm-project/issues/60804
#include <stdint.h>

uint32_t six_or_eight(uint32_t width) {
    if (width != 6u) return 8u;
    return 6u;
}
