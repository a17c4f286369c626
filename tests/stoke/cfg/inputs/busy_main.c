#include <stdint.h>
#include <stdio.h>

unsigned keeps(unsigned, unsigned, unsigned, unsigned, unsigned);
int chooses(int, int), counts(const int16_t *, int, int16_t), guards(int, int);
uint64_t carries(const uint64_t *, uint64_t *, int);
double mixes(int, ...);
long shares(long);

int main(void) {
    uint64_t a[9], b[9], x = 1;
    int16_t values[70];
    for (int round = 0; round < 70; round++) {
        for (int i = 0; i < 9; i++) a[i] = x = x * 6364136223846793005 + 1, b[i] = ~x << i;
        for (int i = 0; i < 70; i++) values[i] = (int16_t)(a[i % 9] >> (i % 40));
        int small = (int)(x >> 50);
        printf("%u %d ", keeps(x, x >> 8, x >> 16, x >> 24, round), chooses(round % 9, small));
        printf("%lu ", carries(a, b, round % 10));
        printf("%lu %f ", b[0] ^ b[8], mixes(4, small, 0.5, round, 2.25));
        printf("%d %ld ", counts(values, round, (int16_t)small), shares(small));
        printf("%d\n", guards(small, round));
    }
}
