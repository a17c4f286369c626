// Functions on which no part of the search was tuned. Use them to report, and for nothing else.
#include <stdint.h>

uint32_t hex_digit(uint32_t n) { return (n & 15) < 10 ? '0' + (n & 15) : 'a' + (n & 15) - 10; }

uint32_t utf8_length(uint32_t c) { return c < 0x80 ? 1 : c < 0x800 ? 2 : c < 0x10000 ? 3 : 4; }

uint8_t is_surrogate_pair(uint16_t first, uint16_t second) {
    return first >= 0xd800 && first <= 0xdbff && second >= 0xdc00 && second <= 0xdfff;
}

uint32_t trailing_zeros(uint32_t x) {
    uint32_t low = x & -x;
    return !low + !(low & 0xffff) * 16 + !(low & 0xff00ff) * 8 + !(low & 0xf0f0f0f) * 4 +
           !(low & 0x33333333) * 2 + !(low & 0x55555555);
}

uint8_t scale_channel(uint8_t value, uint8_t alpha) { return (value * alpha + 127) / 255; }

uint8_t from_bcd(uint8_t packed) { return (packed >> 4) * 10 + (packed & 15); }

uint8_t double_in_gf256(uint8_t x) { return x & 0x80 ? x << 1 ^ 0x1b : x << 1; }

int32_t extend_21_bits(uint32_t w) { return w & 0x100000 ? w | 0xffe00000 : w & 0x1fffff; }

uint64_t zigzag(int64_t n) { return n < 0 ? 2 * ~(uint64_t)n + 1 : 2 * (uint64_t)n; }

uint8_t saturating_byte_sum(uint8_t a, uint8_t b) { return a + b > 255 ? 255 : a + b; }

int32_t negate_if(int32_t x, uint32_t flag) { return flag & 1 ? -x : x; }

uint32_t even_bits(uint64_t x) {
    x &= 0x5555555555555555;
    x = (x | x >> 1) & 0x3333333333333333;
    x = (x | x >> 2) & 0x0f0f0f0f0f0f0f0f;
    x = (x | x >> 4) & 0x00ff00ff00ff00ff;
    x = (x | x >> 8) & 0x0000ffff0000ffff;
    return x | x >> 16;
}

uint32_t widen_rgb555(uint32_t p) { return (p & 0x7c00) << 9 | (p & 0x3e0) << 6 | (p & 0x1f) << 3; }

uint32_t swap_within_halves(uint32_t x) { return (x & 0xff00ff) << 8 | (x >> 8 & 0xff00ff); }

uint32_t branch_offset(uint32_t w) {
    return (w >> 7 & 0x1e) | (w >> 20 & 0x7e0) | (w << 4 & 0x800) | (w >> 19 & 0x1000);
}

uint8_t is_blank(uint8_t c) { return c == ' ' || c == '\t' || c == '\n' || c == '\r'; }

uint8_t fits_in_12_bits(int64_t x) { return x >= -2048 && x <= 2047; }

uint8_t spans_overlap(uint32_t a, uint32_t a_end, uint32_t b, uint32_t b_end) {
    return (a > b ? a : b) < (a_end < b_end ? a_end : b_end);
}

uint8_t sum_overflows(int32_t a, int32_t b) {
    int32_t sum = (uint32_t)a + (uint32_t)b;
    return (a >= 0) == (b >= 0) && (sum >= 0) != (a >= 0);
}

uint32_t tab_stop(uint32_t column) { return column + (8 - column % 8); }

uint32_t seconds_to_days(uint32_t s) { return s / 60 / 60 / 24; }

uint32_t next_slot(uint32_t i, uint32_t n) { return i + 1 == n ? 0 : i + 1; }

uint32_t checksum_fold(uint32_t sum) {
    sum = (sum & 0xffff) + (sum >> 16);
    return (sum & 0xffff) + (sum >> 16);
}

uint64_t heap_sibling(uint64_t i) { return i % 2 ? i + 1 : i - 1; }

unsigned __int128 negate_two_limbs(uint64_t low, uint64_t high) {
    return (unsigned __int128)(~high + (low == 0)) << 64 | (~low + 1);
}

void count_up_96(uint32_t *limbs) {
    uint32_t a = limbs[0] + 1, b = limbs[1] + (a == 0), c = limbs[2] + (a == 0 && b == 0);
    limbs[0] = a; limbs[1] = b; limbs[2] = c;
}

uint64_t load_48_bits(const uint8_t *p) {
    uint64_t value = 0;
    for (int i = 0; i < 6; i++) value |= (uint64_t)p[i] << 8 * i;
    return value;
}

void assign_bit(uint64_t *word, uint32_t bit, uint32_t on) {
    uint64_t mask = 1ull << (bit & 63);
    *word = on & 1 ? *word | mask : *word & ~mask;
}
