// Compiles the rest of a file for one instruction set. Shared headers come first, so that their inline functions
// stay portable: the linker keeps only one copy of each.
#pragma once

#include "../attention/plan.h"
#include "../matmul/plan.h"

#define PRAGMA(text) _Pragma(#text)

#if defined(EMULATED_INTRINSICS)  // tests build every instruction set for the machine that they run on
#define BEGIN_TARGET(features)
#define END_TARGET
#elif defined(__clang__)
#define BEGIN_TARGET(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

#define VECTOR_TYPES(count)                                       \
    constexpr int lanes = count;                                  \
    typedef float Floats __attribute__((vector_size(4 * count))); \
    typedef int32_t Ints __attribute__((vector_size(4 * count))); \
    typedef uint32_t Words __attribute__((vector_size(4 * count)));
