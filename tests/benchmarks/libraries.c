/* Sets a library to work on standard input.      usage: libraries {z,zstd,md} OLD.so [NEW.so]
   With two builds it checks that their outputs are the same, and times them in turns. Each line
   has the old time over the new: the median of the rounds, their quartiles, and the best rounds. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ROOM = 1 << 22, ROUNDS = 61, CHECKS = 200, SMALL = 1 << 15 };
typedef size_t Work(void *library, const char *name, int level, char *out, const char *in, size_t n);
static char data[ROOM], packed[ROOM], outputs[2][ROOM];

#define CALL(type, name, ...) ((type (*)())dlsym(library, name))(__VA_ARGS__)

static size_t z(void *library, const char *name, int level, char *out, const char *in, size_t n) {
    size_t size = ROOM;
    if (CALL(int, level < 0 ? "uncompress" : "compress2", out, &size, in, n, level)) exit(1);
    return size;
}

static size_t sum(void *library, const char *name, int level, char *out, const char *in, size_t n) {
    return sprintf(out, "%lx", CALL(long, name, 1L, in, n));
}

static size_t zstd(void *library, const char *name, int level, char *out, const char *in, size_t n) {
    size_t size = CALL(size_t, level < 0 ? "ZSTD_decompress" : "ZSTD_compress", out, (size_t)ROOM,
                       in, n, level);
    return size > ROOM ? exit(1), 0 : size;
}

static size_t md(void *library, const char *name, int level, char *out, const char *in, size_t n) {
    return strlen(CALL(char *, name, in, n, out));
}

/* A negative level unpacks what that level packed. */
static const struct { const char *library, *name; Work *work; int level; } WORKLOADS[] = {
    {"z", "deflate 1", z, 1}, {"z", "deflate 6", z, 6}, {"z", "inflate", z, -6},
    {"z", "crc32", sum}, {"z", "adler32", sum},
    {"zstd", "compress 1", zstd, 1}, {"zstd", "compress 3", zstd, 3},
    {"zstd", "compress 7", zstd, 7}, {"zstd", "decompress", zstd, -3},
    {"md", "MD4Data", md}, {"md", "MD5Data", md}, {"md", "RMD160Data", md},
    {"md", "SHA1Data", md}, {"md", "SHA256Data", md}, {"md", "SHA512Data", md},
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

int main(int argc, char **argv) {
    size_t size = fread(data, 1, ROOM / 2, stdin), lengths[2];
    void *builds[2] = {dlopen(argv[2], RTLD_NOW | RTLD_DEEPBIND),
                       dlopen(argv[argc - 1], RTLD_NOW | RTLD_DEEPBIND)};
    if (!builds[0] || !builds[1]) return puts(dlerror()), 2;
    for (size_t index = 0; index < sizeof WORKLOADS / sizeof *WORKLOADS; index++) {
        __typeof__(WORKLOADS[0]) w = WORKLOADS[index];
        if (strcmp(w.library, argv[1])) continue;
        const char *in = data;
        size_t n = size;
        for (int check = argc > 3 ? CHECKS : 0; check >= 0; check--) {  /* the last is of it all */
            n = check ? rand() % (SMALL >> check % 12) : size;
            in = data + rand() % (size - n + 1);
            if (w.level < 0) n = w.work(builds[0], w.name, -w.level, packed, in, n), in = packed;
            for (int b = 0; b < 2; b++) lengths[b] = w.work(builds[b], w.name, w.level, outputs[b], in, n);
            if (lengths[0] != lengths[1] || memcmp(outputs[0], outputs[1], lengths[0]))
                return printf("%s DIFFERS\n", w.name), 1;
        }
        if (argc == 3) {  /* each gets the same time in a profile */
            for (double end = now() + 0.3; now() < end;) w.work(builds[0], w.name, w.level, outputs[0], in, n);
            continue;
        }
        double ratios[ROUNDS], best[2] = {1e9, 1e9}, took[2];
        for (int round = 0; round < ROUNDS; round++) {
            for (int turn = 0; turn < 2; turn++) {
                int b = (round + turn) % 2;
                double start = now();
                w.work(builds[b], w.name, w.level, outputs[0], in, n);
                if ((took[b] = now() - start) < best[b]) best[b] = took[b];
            }
            ratios[round] = took[0] / took[1];
        }
        qsort(ratios, ROUNDS, sizeof *ratios, ascending);
        printf("%-11s same output; %.3fx (%.3f to %.3f), best %.3fx\n", w.name, ratios[ROUNDS / 2],
               ratios[ROUNDS / 4], ratios[3 * ROUNDS / 4], best[0] / best[1]);
    }
}
