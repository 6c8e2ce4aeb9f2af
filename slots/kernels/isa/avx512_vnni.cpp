#ifdef __x86_64__
// GCC 12 takes the deliberately undefined operands in its own AVX-512 header for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "target.h"

BEGIN_TARGET("avx2,fma,f16c,prfchw,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
namespace slotwise {
namespace {

VECTOR_TYPES(16)
constexpr int registers = 32;
constexpr int tile_tokens = 6, direct_tokens = 8;
#define HAS_BYTE_DOT 1

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
inline Words rounded(Floats x) { return (Words)_mm512_cvtps_epi32(x); }
inline float half_to_float(uint16_t x) { return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(x))); }
inline float sum_of(Floats x) { return _mm512_reduce_add_ps(x); }
inline float largest_of(Floats x) { return _mm512_reduce_max_ps(x); }

inline Floats load_halves(const void* from) { return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i*)from)); }
inline Words load_bytes(const void* from) { return (Words)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i*)from)); }
inline Words load_shorts(const void* from) {
    return (Words)_mm512_cvtepi16_epi32(_mm256_loadu_si256((const __m256i*)from));
}
inline void store_bytes(void* to, Words x) { _mm_storeu_si128((__m128i*)to, _mm512_cvtsepi32_epi8((__m512i)x)); }

// Replaces each byte, which is below 16, by that entry of the table.
inline Words look_up(const uint8_t* table, Words indices) {
    const __m512i repeated = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i*)table));
    return (Words)_mm512_shuffle_epi8(repeated, (__m512i)indices);
}

// Adds four products to each lane.
inline Words add_dot_bytes(Words sums, Words unsigned_bytes, Words signed_bytes) {
    return (Words)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)unsigned_bytes, (__m512i)signed_bytes);
}

#include "../attention/attend.h"
#include "../matmul/multiply.h"

}  // namespace

const Kernels avx512_vnni{"avx512-vnni", matrices, std::size(matrices), attend};

}  // namespace slotwise
END_TARGET
#endif
