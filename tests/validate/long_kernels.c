/* Long code of the kinds that people tune. Every loop is unrolled, and `s` is state and result. */
#include <stdint.h>
typedef unsigned __int128 u128;
typedef uint64_t u64;
typedef uint32_t u32;

#define FOR(i, from, to) _Pragma("GCC unroll 100") for (int i = from; i < to; i++)
#define INLINE static inline __attribute__((always_inline))
INLINE u32 rol32(u32 x, int n) { return x << n | x >> (32 - n); }
INLINE u64 rol64(u64 x, int n) { return x << n | x >> (64 - n); }

INLINE void subtract_if_above(u64 *s, const u64 *t, const u64 *p, int n) {
    u64 less[8], borrow = 0;
    FOR(j, 0, n) {
        u128 w = (u128)t[j] - p[j] - borrow;
        less[j] = w, borrow = (u64)(w >> 64) & 1;
    }
    u64 keep = ((u128)t[n] - borrow) >> 64;
    FOR(j, 0, n) s[j] = (t[j] & keep) | (less[j] & ~keep);
}

INLINE void montgomery(u64 *s, const u64 *a, const u64 *b, const u64 *p, u64 inverse, int n) {
    u64 t[10];
    FOR(j, 0, n + 1) t[j] = 0;
    FOR(i, 0, n) {
        u128 w = 0;
        FOR(j, 0, n) w = (u128)a[j] * b[i] + t[j] + (u64)(w >> 64), t[j] = w;
        w = (u128)t[n] + (u64)(w >> 64), t[n] = w;
        u64 top = w >> 64, m = t[0] * inverse;
        w = (u128)m * p[0] + t[0];
        FOR(j, 1, n) w = (u128)m * p[j] + t[j] + (u64)(w >> 64), t[j - 1] = w;
        w = (u128)t[n] + (u64)(w >> 64), t[n - 1] = w, t[n] = top + (u64)(w >> 64);
    }
    subtract_if_above(s, t, p, n);
}

static const u64 SECP256K1[] = {0xfffffffefffffc2f, -1, -1, -1};
static const u64 P224[] = {1, 0xffffffff00000000, -1, 0xffffffff};
static const u64 P384[] = {0xffffffff, 0xffffffff00000000, -2, -1, -1, -1};
static const u64 P434[] = {-1, -1, -1, 0xfdc1767ae2ffffff, 0x7bc65c783158aea3, 0x6cfc5fd681c52056, 0x2341f27177344};

void square_secp256k1(u64 *restrict s, const u64 *restrict in) { montgomery(s, in, in, SECP256K1, 0xd838091dd2253531, 4); }
void multiply_p224(u64 *restrict s, const u64 *restrict in) { montgomery(s, s, in, P224, -1, 4); }
void multiply_p384(u64 *restrict s, const u64 *restrict in) { montgomery(s, s, in, P384, 0x100000001, 6); }
void square_p434(u64 *restrict s, const u64 *restrict in) { montgomery(s, in, in, P434, 1, 7); }

void subtract_secp256k1(u64 *restrict s, const u64 *restrict in) {
    u64 t[4], borrow = 0;
    u128 w;
    FOR(j, 0, 4) w = (u128)s[j] - in[j] - borrow, t[j] = w, borrow = (u64)(w >> 64) & 1;
    w = 0;
    FOR(j, 0, 4) w = (u128)t[j] + (SECP256K1[j] & -borrow) + (u64)(w >> 64), s[j] = w;
}

/* Four full limbs modulo 2^255 - 19. */
void multiply_25519(u64 *restrict s, const u64 *restrict in) {
    u64 t[8];
    u128 w;
    FOR(j, 0, 4) t[j] = 0;
    FOR(i, 0, 4) {
        w = 0;
        FOR(j, 0, 4) w = (u128)s[j] * in[i] + t[i + j] + (u64)(w >> 64), t[i + j] = w;
        t[i + 4] = w >> 64;
    }
    w = 0;
    FOR(j, 0, 4) w = (u128)t[j + 4] * 38 + t[j] + (u64)(w >> 64), t[j] = w;
    w = (w >> 64) * 38 << 64;
    FOR(j, 0, 4) w = (u128)t[j] + (u64)(w >> 64), t[j] = w;
    t[0] += 38 * (u64)(w >> 64);
    FOR(j, 0, 4) s[j] = t[j];
}

/* Nine limbs of 58 bits modulo 2^521 - 1. */
void square_p521(u64 *restrict s, const u64 *restrict in) {
    u128 t[9];
    FOR(k, 0, 9) t[k] = 0;
    FOR(i, 0, 9) FOR(j, i, 9) t[(i + j) % 9] += (u128)in[i] * (in[j] << ((i < j) + (i + j > 8)));
    FOR(k, 0, 8) t[k + 1] += t[k] >> 58;
    u64 low58 = (1ull << 58) - 1;
    u128 first = (t[0] & low58) + (t[8] >> 57);
    s[0] = first & low58, s[1] = (t[1] & low58) + (u64)(first >> 58), s[8] = t[8] & low58 >> 1;
    FOR(k, 2, 8) s[k] = t[k] & low58;
}

void poly1305_blocks(u64 *restrict s, const u64 *restrict in) {
    u64 h0 = s[0], h1 = s[1], h2 = s[2], r0 = s[3], r1 = s[4], s1 = r1 + (r1 >> 2);
    FOR(i, 0, 3) {
        u128 d0 = (u128)h0 + in[2 * i], d1 = (u128)h1 + in[2 * i + 1] + (u64)(d0 >> 64);
        h0 = d0, h1 = d1, h2 += (u64)(d1 >> 64) + 1;
        d0 = (u128)h0 * r0 + (u128)h1 * s1;
        d1 = (u128)h0 * r1 + (u128)h1 * r0 + h2 * s1 + (u64)(d0 >> 64);
        h2 = h2 * r0 + (u64)(d1 >> 64);
        d0 = (u128)(u64)d0 + ((h2 >> 2) + (h2 & -4));
        d1 = (u128)(u64)d1 + (u64)(d0 >> 64);
        h0 = d0, h1 = d1, h2 = (h2 & 3) + (u64)(d1 >> 64);
    }
    s[0] = h0, s[1] = h1, s[2] = h2;
}

void sha1_block(u32 *restrict s, const u32 *restrict in) {
    u32 w[80], a = s[0], b = s[1], c = s[2], d = s[3], e = s[4];
    FOR(i, 0, 80) {
        w[i] = i < 16 ? __builtin_bswap32(in[i]) : rol32(w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16], 1);
        u32 f = i < 20   ? ((b & c) | (~b & d)) + 0x5a827999
                : i < 40 ? (b ^ c ^ d) + 0x6ed9eba1
                : i < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc
                         : (b ^ c ^ d) + 0xca62c1d6;
        f += rol32(a, 5) + e + w[i], e = d, d = c, c = rol32(b, 30), b = a, a = f;
    }
    s[0] += a, s[1] += b, s[2] += c, s[3] += d, s[4] += e;
}

/* The rounds of SHA-512 with their schedule, and made-up constants. */
void sha512_rounds(u64 *restrict s, const u64 *restrict in) {
    u64 w[24], v[8];
    FOR(j, 0, 8) v[j] = s[j];
    FOR(i, 0, 24) {
        w[i] = i < 16 ? in[i]
                      : w[i - 16] + (rol64(w[i - 15], 63) ^ rol64(w[i - 15], 56) ^ w[i - 15] >> 7) + w[i - 7] +
                            (rol64(w[i - 2], 45) ^ rol64(w[i - 2], 3) ^ w[i - 2] >> 6);
        u64 a = v[0], e = v[4], t = v[7] + w[i] + 0x9e3779b97f4a7c15 * (i + 1);
        t += (rol64(e, 50) ^ rol64(e, 46) ^ rol64(e, 23)) + ((e & v[5]) ^ (~e & v[6]));
        u64 u = (rol64(a, 36) ^ rol64(a, 30) ^ rol64(a, 25)) + ((a & v[1]) ^ (a & v[2]) ^ (v[1] & v[2]));
        FOR(j, 0, 7) v[7 - j] = v[6 - j];
        v[4] += t, v[0] = t + u;
    }
    FOR(j, 0, 8) s[j] = v[j];
}

void blake2b_rounds(u64 *restrict s, const u64 *restrict in) {
    u64 v[16];
    FOR(j, 0, 16) v[j] = s[j];
    FOR(round, 0, 3) FOR(i, 0, 8) {
        int a = i % 4, b = 4 + (i + i / 4) % 4, c = 8 + (i + i / 4 * 2) % 4, d = 12 + (i + i / 4 * 3) % 4;
        FOR(half, 0, 2) {
            v[a] += v[b] + in[(2 * i + half) * (2 * round + 1) % 16], v[d] = rol64(v[d] ^ v[a], half ? 48 : 32);
            v[c] += v[d], v[b] = rol64(v[b] ^ v[c], half ? 1 : 40);
        }
    }
    FOR(j, 0, 16) s[j] = v[j];
}

void siphash_words(u64 *restrict s, const u64 *restrict in) {
    u64 a = s[0], b = s[1], c = s[2], d = s[3];
    FOR(i, 0, 8) {
        d ^= in[i];
        FOR(round, 0, 2) {
            a += b, b = rol64(b, 13) ^ a, a = rol64(a, 32), c += d, d = rol64(d, 16) ^ c;
            a += d, d = rol64(d, 21) ^ a, c += b, b = rol64(b, 17) ^ c, c = rol64(c, 32);
        }
        a ^= in[i];
    }
    s[0] = a, s[1] = b, s[2] = c, s[3] = d;
}

/* Nothing but logic and rotations, round after round. */
void ascon_rounds(u64 *restrict s, const u64 *restrict in) {
    static const int FIRST[] = {45, 3, 63, 54, 57}, SECOND[] = {36, 25, 58, 47, 23};
    u64 x[5], t[5];
    FOR(j, 0, 5) x[j] = s[j];
    FOR(round, 0, 12) {
        x[2] ^= in[0] + round, x[0] ^= x[4], x[4] ^= x[3], x[2] ^= x[1];
        FOR(j, 0, 5) t[j] = x[j] ^ (~x[(j + 1) % 5] & x[(j + 2) % 5]);
        t[1] ^= t[0], t[0] ^= t[4], t[3] ^= t[2], t[2] = ~t[2];
        FOR(j, 0, 5) x[j] = t[j] ^ rol64(t[j], FIRST[j]) ^ rol64(t[j], SECOND[j]);
    }
    FOR(j, 0, 5) s[j] = x[j];
}

/* Butterflies with Montgomery's reduction, as lattice schemes have them. */
void ntt16(int32_t *restrict s, const int32_t *restrict in) {
    int32_t x[16];
    FOR(j, 0, 16) x[j] = s[j];
    FOR(level, 0, 3) FOR(j, 0, 16) {
        if (j & 8 >> level) continue;
        int64_t product = (int64_t)in[(1 << level) + (j >> (4 - level))] * x[j + (8 >> level)];
        int32_t t = (product - (int64_t)(int32_t)((u32)product * 58728449u) * 8380417) >> 32;
        x[j + (8 >> level)] = (u32)x[j] - t, x[j] = (u32)x[j] + t;
    }
    FOR(j, 0, 16) s[j] = x[j];
}

INLINE void order(int32_t *a, int32_t *b) {
    int32_t low = *a < *b ? *a : *b;
    *b = *a < *b ? *b : *a, *a = low;
}

void sort16(int32_t *restrict s, const int32_t *restrict in) {
    int32_t x[16];
    FOR(j, 0, 16) x[j] = in[j];
    FOR(size, 1, 5) FOR(step, 0, size) FOR(j, 0, 16) {
        int other = j ^ (step ? 1 << (size - 1 - step) : (1 << size) - 1);
        if (j < other) order(x + j, x + other);
    }
    FOR(j, 0, 16) s[j] = x[j];
}
