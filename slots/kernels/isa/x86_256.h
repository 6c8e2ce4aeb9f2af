// The operations that AVX2 and AVX-VNNI have in common.
#pragma once

VECTOR_TYPES(8)
constexpr int registers = 16;

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Words rounded(Floats x) { return (Words)_mm256_cvtps_epi32(x); }
inline float half_to_float(uint16_t x) { return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(x))); }

inline float sum_of(Floats x) {
    __m128 y = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    y = _mm_add_ps(y, _mm_movehl_ps(y, y));
    return _mm_cvtss_f32(_mm_add_ss(y, _mm_movehdup_ps(y)));
}

inline float largest_of(Floats x) {
    __m128 y = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    y = _mm_max_ps(y, _mm_movehl_ps(y, y));
    return _mm_cvtss_f32(_mm_max_ss(y, _mm_movehdup_ps(y)));
}

inline Floats load_halves(const void* from) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from)); }
inline Words load_shorts(const void* from) {
    return (Words)_mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i*)from));
}
inline Words load_bytes(const void* from) { return (Words)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i*)from)); }

inline __m128i narrowed(Words x) {
    return _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
}

inline void store_bytes(void* to, Words x) {
    _mm_storel_epi64((__m128i*)to, _mm_packs_epi16(narrowed(x), narrowed(x)));
}

// Replaces each byte, which is below 16, by that entry of the table.
inline Words look_up(const uint8_t* table, Words indices) {
    const __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i*)table));
    return (Words)_mm256_shuffle_epi8(twice, (__m256i)indices);
}
