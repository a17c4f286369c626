/* The low nibble of each byte as a digit, and a checksum of the letters. */
#include <stddef.h>
#include <stdint.h>

uint64_t hex_digits(uint8_t *restrict out, const uint8_t *restrict in, size_t n) {
    uint64_t letters = 0;
    for (size_t i = 0; i < n; i++) {
        unsigned digit = in[i] & 15;
        if (digit > 9) {
            letters = letters * 3 + digit;
            out[i] = digit - 10 + 'a';
        } else {
            out[i] = digit + '0';
        }
    }
    return letters;
}
