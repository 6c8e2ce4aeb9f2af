#ifdef __x86_64__
#include <immintrin.h>

#include "target.h"

BEGIN_TARGET("avx2,fma,f16c,prfchw,avxvnni")
namespace slotwise {
namespace {

#include "x86_256.h"

constexpr int tile_tokens = 6, direct_tokens = 4;
#define HAS_BYTE_DOT 1

// Adds four products to each lane.
inline Words add_dot_bytes(Words sums, Words unsigned_bytes, Words signed_bytes) {
    return (Words)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)unsigned_bytes, (__m256i)signed_bytes);
}

#include "../attention/attend.h"
#include "../matmul/multiply.h"

}  // namespace

const Kernels avx_vnni{"avx-vnni", matrices, std::size(matrices), attend};

}  // namespace slotwise
END_TARGET
#endif
