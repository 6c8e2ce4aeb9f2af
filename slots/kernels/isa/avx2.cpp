#ifdef __x86_64__
#include <immintrin.h>

#include "target.h"

BEGIN_TARGET("avx2,fma,f16c,prfchw")
namespace slotwise {
namespace {

#include "x86_256.h"

constexpr int tile_tokens = 4, direct_tokens = 4;
#define HAS_BYTE_DOT 0

inline Words add_shorts(Words a, Words b) { return (Words)_mm256_add_epi16((__m256i)a, (__m256i)b); }
inline Words high_bytes(Words x) { return (Words)_mm256_srli_epi16((__m256i)x, 8); }  // of each 16 bits
inline Words odd_lanes(Words x) { return (Words)_mm256_srli_epi64((__m256i)x, 32); }  // moved into the even ones

// Each of these multiplies element by element, and adds neighbouring products into an element twice as wide.
inline Words dot_shorts(Words a, Words b) { return (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
inline Words dot_byte_pairs(Words unsigned_bytes, Words signed_bytes) {
    return (Words)_mm256_maddubs_epi16((__m256i)unsigned_bytes, (__m256i)signed_bytes);
}

// Stores each four values in the order 0, 2, 1, 3.
inline void store_even_then_odd(void* to, Words x) {
    const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15);
    _mm_storeu_si128((__m128i*)to, _mm_shuffle_epi8(narrowed(x), order));
}

#include "../attention/attend.h"
#include "../matmul/multiply.h"

}  // namespace

const Kernels avx2{"avx2", matrices, std::size(matrices), attend};

}  // namespace slotwise
END_TARGET
#endif
