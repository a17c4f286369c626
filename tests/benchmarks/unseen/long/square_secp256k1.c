/* s = (s ^ in)^2 modulo 2^256 - 2^32 - 977, the prime of secp256k1 (SEC 2), reduced to 256 bits. */
#include <stdint.h>
typedef unsigned __int128 u128;
#define FOLD 0x1000003d1u
#define NEXT(sum) (w = (u128)(uint64_t)(w >> 64) + sum, (uint64_t)w)

void square_secp256k1(uint64_t *restrict s, const uint64_t *restrict in) {
    uint64_t a0 = s[0] ^ in[0], a1 = s[1] ^ in[1], a2 = s[2] ^ in[2], a3 = s[3] ^ in[3];
    u128 w = 0;
    uint64_t c1 = NEXT((u128)a0 * a1), c2 = NEXT((u128)a0 * a2), c3 = NEXT((u128)a0 * a3), c4 = w >> 64;
    w = 0;
    c3 = NEXT((u128)a1 * a2 + c3);
    c4 = NEXT((u128)a1 * a3 + c4);
    uint64_t c5 = NEXT((u128)a2 * a3), c6 = w >> 64;

    w = (u128)a0 * a0;
    uint64_t t0 = w, t1 = NEXT((c1 << 1));
    uint64_t t2 = NEXT((u128)a1 * a1 + (c2 << 1 | c1 >> 63)), t3 = NEXT((c3 << 1 | c2 >> 63));
    uint64_t t4 = NEXT((u128)a2 * a2 + (c4 << 1 | c3 >> 63)), t5 = NEXT((c5 << 1 | c4 >> 63));
    uint64_t t6 = NEXT((u128)a3 * a3 + (c6 << 1 | c5 >> 63)), t7 = NEXT((c6 >> 63));

    w = 0;
    t0 = NEXT((u128)t4 * FOLD + t0);
    t1 = NEXT((u128)t5 * FOLD + t1);
    t2 = NEXT((u128)t6 * FOLD + t2);
    t3 = NEXT((u128)t7 * FOLD + t3);
    w = (u128)(uint64_t)(w >> 64) * FOLD + t0;
    t0 = w;
    t1 = NEXT(t1);
    t2 = NEXT(t2);
    t3 = NEXT(t3);
    w = (u128)t0 + (-(uint64_t)(w >> 64) & FOLD);
    s[0] = w;
    s[1] = t1 + (uint64_t)(w >> 64);
    s[2] = t2;
    s[3] = t3;
}
