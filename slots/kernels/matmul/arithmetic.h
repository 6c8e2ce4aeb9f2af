// Multiplies 32 weights of each row of a panel by 32 inputs of each of a few tokens.
//
// An arithmetic says how inputs are prepared, what weights look like once unpacked, and how the two are multiplied.
// Integer sums are exact and floats are added in one order, so a token's result is the same in any batch.
#pragma once

#include "panels.h"

constexpr int part_values = 32, part_steps = part_values / 4;

// Reads a part straight from its panel. With many tokens, it is copied into the arithmetic's `Unpacked` first.
template <class Format>
struct Packed {
    static constexpr bool unpacked = false;
    const char* block;
    int part;
    INLINE typename Format::Block rows(int v) const { return {block, v * lanes}; }
    INLINE Words quants(int step, int v) const { return Format::quants(rows(v), part, step); }
    INLINE Floats scale(int group, int v) const { return Format::scale(rows(v), part, group); }
    INLINE Floats minimum(int v) const { return Format::minimum(rows(v), part); }
    INLINE Floats weights(int index, int v) const { return Format::weights(rows(v), index); }
};

using Sums = Floats[panel_vectors];  // one token's outputs for a panel

// Stops GCC from reordering a long run of integer additions, which it does until the registers overflow.
INLINE void pin(Words& sum) {
#ifndef EMULATED_INTRINSICS
    asm("" : "+v"(sum));
#else
    (void)sum;
#endif
}

INLINE float largest_magnitude(const float* inputs, int count) {
    Floats peak{};
    UNROLL for (int i = 0; i < count; i += lanes) peak = larger(peak, (Floats)(load<Words>(inputs + i) & 0x7fffffff));
    return largest_of(peak);
}

// Rounds 32 inputs, none larger than `top`, to integers of at most `levels`. Returns the factor that restores them.
INLINE float quantize(const float* inputs, float top, float levels, Floats* scaled) {
    const float factor = top > 1e-30f ? levels / top : 0;
    UNROLL for (int i = 0; i < part_values / lanes; i++) {
        scaled[i] = to_floats(rounded(load<Floats>(inputs + i * lanes) * factor));
    }
    return top / levels;
}

// Quants up to `peak` times 8-bit inputs. With a `zero` of 0 the weights have a minimum instead.
// If `late`, a whole block's inputs have one scale, which the caller applies after adding up the block's parts.
template <int peak, int zero, int groups, bool late>
struct Bytes {
    static constexpr bool scales_late = late;
    static constexpr int group_steps = part_steps / groups;

    struct Input {
        int8_t quants[part_values];
        float scale;
        float offset[groups];  // what the zero, or a minimum of 1, adds to the product
    };

    struct Unpacked {
        static constexpr bool unpacked = true;
        Words words[part_steps][panel_vectors];
        Sums scales[groups], minimums;

        INLINE Words quants(int step, int v) const { return words[step][v]; }
        INLINE Floats scale(int group, int v) const { return scales[group][v]; }
        INLINE Floats minimum(int v) const { return minimums[v]; }

        template <class Weights>
        INLINE void fill(const Weights& from) {
            UNROLL for (int v = 0; v < panel_vectors; v++) {
                UNROLL for (int step = 0; step < part_steps; step++) words[step][v] = from.quants(step, v);
                UNROLL for (int group = 0; group < groups; group++) scales[group][v] = from.scale(group, v);
                if constexpr (zero == 0) minimums[v] = from.minimum(v);
            }
        }
    };

    static INLINE void prepare(const float* inputs, float top, Input& to) {
        constexpr int vectors = part_values / lanes;
        Floats scaled[vectors], sums[groups] = {};
        to.scale = quantize(inputs, top, 127, scaled);
        UNROLL for (int i = 0; i < vectors; i++) {
            store_bytes(to.quants + i * lanes, rounded(scaled[i]));
            sums[i * groups / vectors] += scaled[i];
        }
        UNROLL for (int group = 0; group < groups; group++) {
            to.offset[group] = -std::max(zero, 1) * sum_of(sums[group]) * (late ? 1 : to.scale);
        }
    }

    template <int tokens, class Weights>
    static INLINE void multiply(const Weights& weights, const Input* const* inputs, int64_t at, Sums* sums) {
        UNROLL for (int group = 0; group < groups; group++) {
            Words dots[tokens][panel_vectors];
            dot<tokens>(weights, inputs, at, group * group_steps, dots);
            Sums scales, minimums = {};
            UNROLL for (int v = 0; v < panel_vectors; v++) {
                scales[v] = weights.scale(group, v);
                if constexpr (zero == 0) minimums[v] = weights.minimum(v);
            }
            UNROLL for (int t = 0; t < tokens; t++) {
                const Floats scale = splat(inputs[t][at].scale), offset = splat(inputs[t][at].offset[group]);
                UNROLL for (int v = 0; v < panel_vectors; v++) {
                    const Floats product = to_floats(dots[t][v]), sum = sums[t][v];
                    if constexpr (zero == 0) {
                        static_assert(late);
                        sums[t][v] = multiply_add(product, scales[v], multiply_add(minimums[v], offset, sum));
                    } else {
                        const Floats centred = late ? product + offset : multiply_add(product, scale, offset);
                        sums[t][v] = multiply_add(centred, scales[v], sum);
                    }
                }
            }
        }
    }

    template <int tokens, class Weights>
    static INLINE void dot(const Weights& weights, const Input* const* inputs, int64_t at, int first,
                           Words (*dots)[panel_vectors]) {
#if HAS_BYTE_DOT
        UNROLL for (int step = 0; step < group_steps; step++) {
            Words quants[panel_vectors];
            UNROLL for (int v = 0; v < panel_vectors; v++) quants[v] = weights.quants(first + step, v);
            UNROLL for (int t = 0; t < tokens; t++) {
                const Words input = splat_word(inputs[t][at].quants + 4 * (first + step));
                UNROLL for (int v = 0; v < panel_vectors; v++) {
                    dots[t][v] = add_dot_bytes(step ? dots[t][v] : Words{}, quants[v], input);
                    pin(dots[t][v]);
                }
            }
        }
#else
        // Products are added as 16-bit numbers for as many steps as cannot overflow.
        constexpr int run = std::min(group_steps, peak < 16 ? 8 : peak < 32 ? 4 : 2);
        static_assert(run * 2 * peak * 127 <= INT16_MAX);
        Words shorts[tokens][panel_vectors];
        UNROLL for (int step = 0; step < group_steps; step++) {
            Words quants[panel_vectors];
            UNROLL for (int v = 0; v < panel_vectors; v++) quants[v] = weights.quants(first + step, v);
            UNROLL for (int t = 0; t < tokens; t++) {
                const Words input = splat_word(inputs[t][at].quants + 4 * (first + step));
                UNROLL for (int v = 0; v < panel_vectors; v++) {
                    const Words pairs = dot_byte_pairs(quants[v], input);
                    shorts[t][v] = step % run ? add_shorts(shorts[t][v], pairs) : pairs;
                    pin(shorts[t][v]);
                    if (step % run < run - 1) continue;
                    const Words widened = dot_shorts(shorts[t][v], 0x00010001 - Words{});
                    dots[t][v] = step < run ? widened : dots[t][v] + widened;
                }
            }
        }
#endif
    }
};

#if HAS_BYTE_DOT
template <int peak, int zero, bool large_blocks = false, int groups = 1>
using Quantized = Bytes<255, zero, groups, large_blocks>;
#else

// Quants of a whole byte would overflow AVX2's byte products, so they are widened, and inputs get 16 bits for free.
//
// Multipliers are scarcer than adders. Winograd's inner product needs half as many:
//     w0 x0 + w1 x1 = (w0 + x1)(w1 + x0) - w0 w1 - x0 x1
// and each of the last two terms is computed once, for all tokens or for all rows. Sums may wrap on the way.
template <int zero, int levels>
struct Shorts {
    static constexpr bool scales_late = false;

    struct Input {
        int16_t quants[part_steps][2][2];  // the even two of each four, then the odd two
        uint32_t cross;                    // the sum of x0 x1
        float scale, offset;
    };

    struct Unpacked {
        static constexpr bool unpacked = true;
        Words halves[part_steps][panel_vectors][2], cross[panel_vectors];
        Sums scales;

        INLINE Floats scale(int, int v) const { return scales[v]; }

        template <class Weights>
        INLINE void fill(const Weights& from) {
            UNROLL for (int v = 0; v < panel_vectors; v++) {
                Words sum{};
                UNROLL for (int step = 0; step < part_steps; step++) {
                    const Words even = half(from, step, v, 0), odd = half(from, step, v, 1);
                    halves[step][v][0] = even, halves[step][v][1] = odd;
                    sum += dot_shorts(even, odd);
                    pin(sum);
                }
                cross[v] = sum, scales[v] = from.scale(0, v);
            }
        }
    };

    template <class Weights>
    static INLINE Words half(const Weights& weights, int step, int v, int odd) {
        if constexpr (Weights::unpacked) {
            return weights.halves[step][v][odd];
        } else {
            return odd ? high_bytes(weights.quants(step, v)) : weights.quants(step, v) & 0x00ff00ff;
        }
    }

    static INLINE void prepare(const float* inputs, float top, Input& to) {
        Floats scaled[part_values / lanes], sum{};
        to.scale = quantize(inputs, top, levels, scaled);
        Words cross{};
        UNROLL for (int i = 0; i < part_values / lanes; i++) {
            const Words numbers = rounded(scaled[i]);
            store_even_then_odd(to.quants[i * lanes / 4], numbers);
            cross += dot_shorts(numbers & 0xffff, odd_lanes(numbers));
            sum += scaled[i];
        }
        to.cross = cross[0] + cross[2] + cross[4] + cross[6];
        to.offset = -zero * sum_of(sum) * to.scale;
    }

    template <int tokens, class Weights>
    static INLINE void multiply(const Weights& weights, const Input* const* inputs, int64_t at, Sums* sums) {
        constexpr bool winograd = Weights::unpacked || tokens > 1;  // one token cannot repay the weights' term
        Words dots[tokens][panel_vectors], cross[panel_vectors] = {};
        UNROLL for (int t = 0; t < tokens; t++) { UNROLL for (int v = 0; v < panel_vectors; v++) dots[t][v] = Words{}; }
        UNROLL for (int step = 0; step < part_steps; step++) {
            Words even[panel_vectors], odd[panel_vectors];
            UNROLL for (int v = 0; v < panel_vectors; v++) {
                even[v] = half(weights, step, v, 0), odd[v] = half(weights, step, v, 1);
                if constexpr (winograd && !Weights::unpacked) {
                    cross[v] += dot_shorts(even[v], odd[v]);
                    pin(cross[v]);
                }
            }
            UNROLL for (int t = 0; t < tokens; t++) {
                const Words x0 = splat_word(inputs[t][at].quants[step][0]),
                            x1 = splat_word(inputs[t][at].quants[step][1]);
                UNROLL for (int v = 0; v < panel_vectors; v++) {
                    dots[t][v] += winograd ? dot_shorts(add_shorts(even[v], x1), add_shorts(odd[v], x0))
                                           : dot_shorts(even[v], x0) + dot_shorts(odd[v], x1);
                    pin(dots[t][v]);
                }
            }
        }
        UNROLL for (int v = 0; v < panel_vectors; v++) {
            if constexpr (Weights::unpacked) cross[v] = weights.cross[v];
            const Floats scale = weights.scale(0, v);
            UNROLL for (int t = 0; t < tokens; t++) {
                const Input& input = inputs[t][at];
                const Floats product = to_floats(winograd ? dots[t][v] - cross[v] - input.cross : dots[t][v]);
                sums[t][v] =
                    multiply_add(multiply_add(product, splat(input.scale), splat(input.offset)), scale, sums[t][v]);
            }
        }
    }
};

// 32000 leaves room to add a quant. Large blocks keep the engine's coarser rounding, to stay close to its results.
template <int peak, int zero, bool large_blocks = false, int groups = 1>
using Quantized =
    std::conditional_t<(peak < 64), Bytes<peak, zero, groups, large_blocks>, Shorts<zero, large_blocks ? 127 : 32000> >;
#endif

// Half-precision weights times the inputs as they are.
struct Floating {
    static constexpr bool scales_late = false;

    struct Input {
        float values[part_values];
    };

    struct Unpacked {
        Sums values[part_values];
        INLINE Floats weights(int index, int v) const { return values[index][v]; }

        template <class Weights>
        INLINE void fill(const Weights& from) {
            UNROLL for (int index = 0; index < part_values; index++) {
                UNROLL for (int v = 0; v < panel_vectors; v++) values[index][v] = from.weights(index, v);
            }
        }
    };

    static INLINE void prepare(const float* inputs, float, Input& to) {
        std::memcpy(to.values, inputs, sizeof to.values);
    }

    template <int tokens, class Weights>
    static INLINE void multiply(const Weights& weights, const Input* const* inputs, int64_t at, Sums* sums) {
        Floats dots[tokens][panel_vectors] = {};
        UNROLL for (int index = 0; index < part_values; index++) {
            Floats row[panel_vectors];
            UNROLL for (int v = 0; v < panel_vectors; v++) row[v] = weights.weights(index, v);
            UNROLL for (int t = 0; t < tokens; t++) {
                const Floats input = splat(inputs[t][at].values[index]);
                UNROLL for (int v = 0; v < panel_vectors; v++) dots[t][v] = multiply_add(row[v], input, dots[t][v]);
            }
        }
        UNROLL for (int t = 0; t < tokens; t++) {
            UNROLL for (int v = 0; v < panel_vectors; v++) sums[t][v] += dots[t][v];
        }
    }
};
