#include "../kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace slotwise {

namespace {

using List = std::array<const Kernels*, 4>;  // it ends with a null

List detect() {
    List usable{};
#if defined(__x86_64__)
    // The compiler's test also asks whether the system saves the wide registers, but not all compilers know every name.
    unsigned a = 0, b = 0, c = 0, d = 0;
    const bool has_f16c = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
    const bool has_avx2 = has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool has_vnni = has_avx2 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI);
    const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    int count = 0;
    if (has_avx512) usable[count++] = &avx512_vnni;
    if (has_vnni) usable[count++] = &avx_vnni;
    if (has_avx2) usable[count++] = &avx2;
#elif defined(__aarch64__)
    usable[0] = &neon;
#endif
    return usable;
}

}  // namespace

const Kernels* usable_kernels(size_t index) {
    static const List usable = detect();
    return index < usable.size() ? usable[index] : nullptr;
}

}  // namespace slotwise
