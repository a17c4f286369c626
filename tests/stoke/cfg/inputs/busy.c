/* Functions with loops, calls, tables, cold parts and instructions that stoke leaves alone. */
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define APART __attribute__((noinline))

long total;
static const uint8_t steps[8] = {3, 1, 4, 1, 5, 9, 2, 6};

static APART unsigned small(unsigned x) {
    unsigned sum = 1;
    for (unsigned i = 0; i < (x & 127); i++) sum = sum * 5 + steps[i & 7];
    return sum;
}

/* gcc keeps its values in registers that `small` does not touch. */
APART unsigned keeps(unsigned a, unsigned b, unsigned c, unsigned d, unsigned e) {
    unsigned first = small(a);
    return (first ^ b) + small(first + c) * d - e + a;
}

APART int chooses(int kind, int x) {
    switch (kind) {
    case 0: x += 7; /* falls through */
    case 1: x *= 3; /* falls through */
    case 2: x ^= 0x55; break;
    case 3: x = (int)strlen(x & 1 ? "odd" : "even") - x; /* falls through */
    case 4: x >>= 1; break;
    case 5: x = x / 3 + (int)total; break;
    case 6: x = -x; break;
    }
    return x + kind;
}

APART uint64_t carries(const uint64_t *a, uint64_t *b, int count) {
    unsigned __int128 sum = 0;
    for (int i = 0; i < count; i++) {
        sum += (unsigned __int128)a[i] * 77 + b[i];
        b[i] = (uint64_t)sum;
        sum >>= 64;
    }
    return (uint64_t)sum;
}

APART double mixes(int count, ...) {
    va_list list;
    double sum = 0;
    va_start(list, count);
    while (count--) sum = sum * 1.5 + (count & 1 ? va_arg(list, int) : va_arg(list, double));
    va_end(list);
    return sum;
}

APART int counts(const int16_t *values, int count, int16_t limit) {
    int found = 0;
    for (int i = 0; i < count; i++) found += values[i] > limit ? values[i] : 1;
    return found;
}

APART long shares(long x) {
    long before = __atomic_fetch_add(&total, x * 3 + 1, __ATOMIC_SEQ_CST);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    return (long)((long double)before * 2.5L) + x;
}

APART __attribute__((cold)) void complains(int x) { printf("rare %d\n", x); }

APART int guards(int x, int size) {
    char buffer[size + 40];
    memset(buffer, x, sizeof buffer);
    if (x % 11 == 3) {
        complains(x + size);
        x = x * 9 + 1;
    }
    return buffer[size] + x * size;
}
