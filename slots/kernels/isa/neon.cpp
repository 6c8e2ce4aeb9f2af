// Attention only: on Arm the engine already packs its matrices for the dot-product instructions.
#ifdef __aarch64__
#include <arm_neon.h>

#include "target.h"

namespace slotwise {
namespace {

VECTOR_TYPES(4)
constexpr int registers = 32;

inline Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Floats larger(Floats a, Floats b) { return vmaxnmq_f32(a, b); }
inline float sum_of(Floats x) { return vaddvq_f32(x); }
inline float largest_of(Floats x) { return vmaxvq_f32(x); }
inline float half_to_float(uint16_t x) { return vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(x)))[0]; }

inline Floats load_halves(const void* from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(static_cast<const uint16_t*>(from))));
}

inline Words load_bytes(const void* from) {
    uint32_t bytes;
    std::memcpy(&bytes, from, sizeof bytes);
    return (Words)vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(bytes))));
}

#include "../attention/attend.h"

}  // namespace

const Kernels neon{"neon", nullptr, 0, attend};

}  // namespace slotwise
#endif
