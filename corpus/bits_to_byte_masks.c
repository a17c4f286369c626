// Each of eight bits becomes a byte of all ones or all zeros.
// After a report of a missed optimization:
// https://github.com/llvm/llvm-project/issues/78888
#include <stdint.h>

uint64_t bits_to_byte_masks(uint32_t bits) {
    uint64_t masks = 0;
    for (int i = 0; i < 8; i++) masks |= (uint64_t)(bits >> i & 1u) * 0xffu << 8 * i;
    return masks;
}
