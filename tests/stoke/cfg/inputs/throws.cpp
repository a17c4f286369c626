#include <cstdio>

extern "C" int fails(int x);
struct Noisy {
    int value;
    ~Noisy() { std::printf("left with %d\n", value); }
};

extern "C" __attribute__((noinline)) int passes(int x, int y) {
    int sum = 0;
    for (int i = 0; i < y; i++) sum += fails(x + i) * y + x;
    return sum;
}

extern "C" __attribute__((noinline)) int catches(int x, int y) {
    int kept = x * 7 + y;
    try {
        Noisy noisy{kept ^ 5};
        return passes(x, y) + kept;
    } catch (int thrown) {
        return thrown * 3 - kept;
    }
}
