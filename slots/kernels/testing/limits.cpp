// Measures what this machine can do at best, for benchmarks/kernels.py, which compiles it for one instruction set.
// Prints bytes read, float multiply-adds and 8-bit multiply-adds, each in a second, over the threads given.
#include <sys/mman.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#if defined(__AVX512VNNI__)
#define VECTOR_BYTES 64
#define BYTE_PRODUCT "vpdpbusd %1, %1, %0"
#elif defined(__AVXVNNI__)
#define VECTOR_BYTES 32
#define BYTE_PRODUCT "%{vex%} vpdpbusd %1, %1, %0"
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define BYTE_PRODUCT "vpmaddubsw %1, %1, %0"
#else
#define VECTOR_BYTES 16
#endif

#ifdef __aarch64__
#define REPEAT(text, sum, x) asm volatile("fmla %0.4s, %1.4s, %1.4s" : "+w"(sum) : "w"(x))  // no 8-bit kernels on Arm
#else
#define REPEAT(text, sum, x) asm volatile(text : "+x"(sum) : "x"(x))
#endif

typedef float Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef long Longs __attribute__((vector_size(VECTOR_BYTES)));
constexpr long rounds = 5'000'000, chains = 12, share = 256 << 20;

template <class Work>
double best_rate(int threads, double amount, Work work) {
    double best = 0;
    for (int trial = 0; trial < 10; trial++) {
        const auto start = std::chrono::steady_clock::now();
        std::vector<std::thread> team;
        for (int thread = 0; thread < threads; thread++) team.emplace_back(work, thread);
        for (std::thread& thread : team) thread.join();
        const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
        best = std::max(best, threads * amount / seconds.count());
    }
    return best;
}

template <bool bytes>
void multiply(int) {
    Vector sums[chains] = {}, x = {};
    for (long round = 0; round < rounds; round++) {
#pragma GCC unroll 12
        for (Vector& sum : sums) {
            if (bytes) REPEAT(BYTE_PRODUCT, sum, x);
            if (!bytes) REPEAT("vfmadd231ps %1, %1, %0", sum, x);
        }
    }
}

int main(int, char** arguments) {
    const int threads = std::atoi(arguments[1]);
    char* memory = (char*)mmap(nullptr, threads * share, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#ifdef MADV_HUGEPAGE
    madvise(memory, threads * share, MADV_HUGEPAGE);
#endif
    std::memset(memory, 1, threads * share);
    const auto read = [&](int thread) {
        Longs sum = {};
        for (const char *at = memory + thread * share, *end = at + share; at < end; at += 64) {
            __builtin_prefetch(at + 2048, 0, 2);
            sum += *(const Longs*)at;
        }
        asm volatile("" : : "m"(sum));
    };
    const double products = double(rounds) * chains * VECTOR_BYTES;
    std::printf("%g %g %g\n", best_rate(threads, share, read), best_rate(threads, products / 4, multiply<false>),
                best_rate(threads, products, multiply<true>));
}
