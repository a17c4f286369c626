#include <cstdio>

extern "C" int catches(int x, int y);
extern "C" int fails(int x) { return x % 7 == 6 ? throw x : x; }

int main() {
    for (int x = 0; x < 20; x++) std::printf("%d\n", catches(x, 3));
}
