// Vector helpers that every instruction set shares. Its own file defines `lanes`, the types and a few operations.
#pragma once

#define INLINE inline __attribute__((always_inline))
#ifndef UNROLL  // tests define it as nothing, or their instrumented builds would take minutes
#define UNROLL _Pragma("GCC unroll 32")
#endif

template <class V>
INLINE V load(const void* address) {
    V value;
    std::memcpy(&value, address, sizeof value);
    return value;
}

template <class V>
INLINE void store(void* address, V value) {
    std::memcpy(address, &value, sizeof value);
}

INLINE Floats splat(float x) { return x - Floats{}; }  // subtracting zero, unlike adding it, compiles to nothing
INLINE Words splat_word(const void* address) { return load<uint32_t>(address) - Words{}; }
INLINE Floats to_floats(Words x) { return __builtin_convertvector((Ints)x, Floats); }

// Swaps blocks of `width` lanes between two vectors: one stage of a transposition.
template <int width, size_t... i>
INLINE void exchange(Floats& a, Floats& b, std::index_sequence<i...>) {
#ifdef __clang__
    const Floats low = __builtin_shufflevector(a, b, (i & width ? lanes + i - width : i)...);
    b = __builtin_shufflevector(a, b, (i & width ? lanes + i : i + width)...);
#else
    const Floats low = __builtin_shuffle(a, b, Ints{(i & width ? lanes + i - width : i)...});
    b = __builtin_shuffle(a, b, Ints{(i & width ? lanes + i : i + width)...});
#endif
    a = low;
}

using EveryLane = std::make_index_sequence<lanes>;

template <int width = lanes / 2>
INLINE void transpose(Floats* square) {
    UNROLL for (int i = 0; i < lanes; i++) {
        if (!(i & width)) exchange<width>(square[i], square[i + width], EveryLane{});
    }
    if constexpr (width > 1) transpose<width / 2>(square);
}

// Lane i of the result is the sum of square[i], which is overwritten.
template <int width = 1>
INLINE Floats sum_each(Floats* square) {
    UNROLL for (int i = 0; i < lanes; i += 2 * width) {
        exchange<width>(square[i], square[i + width], EveryLane{});
        square[i] += square[i + width];
    }
    if constexpr (2 * width < lanes) return sum_each<2 * width>(square);
    return square[0];
}

// Calls `body` with `count`, from 1 to `most`, as a compile-time constant.
template <int most, class Body>
INLINE void with_constant(int count, Body body) {
    if (count == most) {
        body(std::integral_constant<int, most>{});
    } else if constexpr (most > 1) {
        with_constant<most - 1>(count, body);
    }
}

// To within 3e-7 of the result. Below 2^-64 it gives exactly zero, so that no later product is subnormal, and slow.
INLINE Floats power_of_two(Floats x) {
    constexpr float rounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
    const Floats shifted = x + rounder, fraction = x - (shifted - rounder);
    Floats sum = splat(1.327647e-3f);
    sum = multiply_add(sum, fraction, splat(9.675541e-3f));
    sum = multiply_add(sum, fraction, splat(5.550713e-2f));
    sum = multiply_add(sum, fraction, splat(2.402212e-1f));
    sum = multiply_add(sum, fraction, splat(6.931470e-1f));
    sum = multiply_add(sum, fraction, splat(1.0f));
    const Floats result = sum * (Floats)(((Words)shifted + 127) << 23);
    return x < -64.0f ? Floats{} : result;
}

// Into the L2 cache. Fully unrolled it is slower, as each instruction then trains the processor's own prefetcher.
INLINE void prefetch(const char* address, int bytes) {
    _Pragma("GCC unroll 2") for (int i = 0; i < bytes; i += cache_line) __builtin_prefetch(address + i, 0, 2);
}
