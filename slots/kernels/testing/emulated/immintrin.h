// Stands in for the compiler's header, so that tests can run x86 kernels that this processor lacks.
// SIMDe has most of the intrinsics, and the rest are here.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace emulated {

// Converts each element of a vector.
template <class Result, class To, class From, class Vector, class Convert>
Result each(Vector vector, Convert convert) {
    From from[sizeof(Vector) / sizeof(From)];
    To to[sizeof(Result) / sizeof(To)];
    std::memcpy(from, &vector, sizeof from);
    std::transform(from, from + std::size(to), to, convert);
    Result result;
    std::memcpy(&result, to, sizeof result);
    return result;
}

inline float from_half(uint16_t half) {
    const int exponent = half >> 10 & 31, fraction = half & 1023;
    const float special = fraction ? NAN : INFINITY;
    const float size =
        exponent == 31 ? special : std::ldexp(fraction + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
    return half & 0x8000 ? -size : size;
}

template <class Combine>
float reduce(__m512 vector, Combine combine) {
    float values[16];
    std::memcpy(values, &vector, sizeof values);
    return std::accumulate(values + 1, values + 16, values[0], combine);
}

}  // namespace emulated

#undef _mm256_dpbusd_avx_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_epi32
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepi16_epi32
#undef _mm512_reduce_add_ps
#undef _mm512_reduce_max_ps
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm512_cvtph_ps(x) emulated::each<__m512, float, uint16_t>(x, emulated::from_half)
#define _mm512_cvtps_epi32(x) emulated::each<__m512i, int32_t, float>(x, [](float y) { return std::lrint(y); })
#define _mm512_cvtepi8_epi32(x) emulated::each<__m512i, int32_t, int8_t>(x, [](int y) { return y; })
#define _mm512_cvtepi16_epi32(x) emulated::each<__m512i, int32_t, int16_t>(x, [](int y) { return y; })
#define _mm512_reduce_add_ps(x) emulated::reduce(x, std::plus<float>())
#define _mm512_reduce_max_ps(x) emulated::reduce(x, [](float a, float b) { return std::max(a, b); })
