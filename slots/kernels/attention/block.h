// The arithmetic on one block of KV cells, for one KV head: scores, softmax, and the weighted sum of values.
#pragma once

#include "../simd.h"

constexpr int direct_queries = 4;  // up to this many read the cache as it is; more repay converting it to floats
constexpr int block_vectors = block_cells / lanes;
constexpr int piece = 32, piece_vectors = piece / lanes;  // head widths are multiples of this

// How to read `lanes` numbers from a cell, from number `at` on.
struct HalfCache {
    static constexpr int bytes(int width) { return 2 * width; }
    static INLINE Floats read(const char* cell, int at) { return load_halves(cell + 2 * at); }
};

struct Q8Cache {
    static constexpr int bytes(int width) { return width / 32 * 34; }
    static INLINE Floats read(const char* cell, unsigned at) {
        const char* block = cell + at / 32 * 34;
        return to_floats(load_bytes(block + 2 + at % 32)) * half_to_float(load<uint16_t>(block));
    }
};

// One head of a block's cells, in a cache of keys or values.
template <class Cache>
struct CachedCells {
    const char* head;
    const int64_t* offsets;  // as many as a whole block has: the last cell is repeated
    int width;
    INLINE Floats read(int cell, int at) const { return Cache::read(head + offsets[cell], at); }
    INLINE void fetch(int cell) const { prefetch(head + offsets[cell], Cache::bytes(width)); }
};

struct FloatRows {
    const float* start;
    int stride;
    INLINE Floats read(int row, int at) const { return load<Floats>(start + row * stride + at); }
};

// out[i][at...] (+)= the sum over k of left[i][k] * right[k][at...], for `rows` rows and `vectors` vectors.
template <int rows, int vectors, bool adds, class Right>
INLINE void multiply_strip(float* const* out, const float* const* left, const Right& right, int depth, int at) {
    Floats sums[rows][vectors];
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = adds ? load<Floats>(out[i] + at + v * lanes) : Floats{};
    }
    _Pragma("GCC unroll 2") for (int k = 0; k < depth; k++) {
        Floats factors[vectors];
        UNROLL for (int v = 0; v < vectors; v++) factors[v] = right.read(k, at + v * lanes);
        UNROLL for (int i = 0; i < rows; i++) {
            const Floats x = splat(left[i][k]);
            UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = multiply_add(x, factors[v], sums[i][v]);
        }
    }
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int v = 0; v < vectors; v++) store(out[i] + at + v * lanes, sums[i][v]);
    }
}

// The same for any number of rows. A strip of `right` stays in the L1 cache while all the rows pass.
template <bool adds>
void multiply_rows(float* const* out, const float* const* left, int count, FloatRows right, int depth, int width) {
    constexpr int vectors = lanes == 4 ? 4 : 2, rows = lanes == 16 ? 8 : 6;
    for (int at = 0; at < width; at += vectors * lanes) {
        for (int first = 0; first < count; first += rows) {
            with_constant<rows>(std::min(rows, count - first), [&](auto n) {
                multiply_strip<n, vectors, adds>(out + first, left + first, right, depth, at);
            });
        }
    }
}

// For few queries: a dot product along each key. Meanwhile it prefetches the keys that come next.
template <int count, class Cache>
void score_directly(float* const* scores, const float* const* queries, CachedCells<Cache> keys, int cells,
                    CachedCells<Cache> next) {
    for (int first = 0; first < cells; first += lanes) {
        Floats dots[count][lanes];
        for (int cell = 0; cell < lanes; cell += 2) {  // two at a time, which halves the loads of the queries
            next.fetch(first + cell), next.fetch(first + cell + 1);
            Floats sums[count][2] = {};
            for (int start = 0; start < keys.width; start += piece) {
                UNROLL for (int v = 0; v < piece_vectors; v++) {
                    const int at = start + v * lanes;
                    const Floats a = keys.read(first + cell, at), b = keys.read(first + cell + 1, at);
                    UNROLL for (int i = 0; i < count; i++) {
                        const Floats query = load<Floats>(queries[i] + at);
                        sums[i][0] = multiply_add(a, query, sums[i][0]),
                        sums[i][1] = multiply_add(b, query, sums[i][1]);
                    }
                }
            }
            UNROLL for (int i = 0; i < count; i++) dots[i][cell] = sums[i][0], dots[i][cell + 1] = sums[i][1];
        }
        UNROLL for (int i = 0; i < count; i++) store(scores[i] + first, sum_each(dots[i]));
    }
}

template <int count, class Cache>
void add_values_directly(float* const* outputs, const float* const* weights, CachedCells<Cache> values, int cells,
                         CachedCells<Cache> next) {
    constexpr int vectors = count * piece_vectors + piece_vectors <= registers ? piece_vectors : piece_vectors / 2;
    const int strips = values.width / (vectors * lanes);
    for (int strip = 0; strip < strips; strip++) {
        for (int cell = strip; cell < block_cells; cell += strips) next.fetch(cell);
        multiply_strip<count, vectors, true>(outputs, weights, values, cells, strip * vectors * lanes);
    }
}

// to[number][cell], for a multiple of `lanes` cells.
template <class Cache>
void transpose_keys(CachedCells<Cache> keys, int cells, float* to, CachedCells<Cache> next) {
    for (int first = 0; first < cells; first += lanes) {
        for (int cell = 0; cell < lanes; cell++) next.fetch(first + cell);
        for (int at = 0; at < keys.width; at += lanes) {
            Floats square[lanes];
            UNROLL for (int i = 0; i < lanes; i++) square[i] = keys.read(first + i, at);
            transpose(square);
            UNROLL for (int i = 0; i < lanes; i++) store(to + (at + i) * block_cells + first, square[i]);
        }
    }
}

// A hidden cell's weight of zero would not cancel an infinite value, which may be another request's. So where any
// cell is hidden, values are made finite.
template <class Cache>
void convert_values(CachedCells<Cache> values, int cells, bool any_hidden, float* to, CachedCells<Cache> next) {
    for (int cell = 0; cell < cells; cell++) {
        next.fetch(cell);
        for (int at = 0; at < values.width; at += lanes, to += lanes) {
            const Floats value = values.read(cell, at);
            store(to, any_hidden ? (value - value == 0 ? value : Floats{}) : value);
        }
    }
}

INLINE Floats hyperbolic_tangent(Floats x) {
    const Words sign = (Words)x & 0x80000000;
    const Floats decay = power_of_two((Floats)((Words)x ^ sign) * -2.885390082f);  // e^(-2|x|)
    return (Floats)((Words)((1.0f - decay) / (1.0f + decay)) | sign);
}

// Turns one query's scores, which are logarithms to base 2, into weights, and updates its running softmax.
// `seen` has a word for each cell, in which `bit` says whether the query sees it. It is null if it sees them all.
INLINE void weigh(float* scores, int vectors, const uint32_t* seen, uint32_t bit, float cap, Softmax& softmax,
                  float* output, int width) {
    Floats peaks = splat(softmax.peak);
    for (int v = 0; v < vectors; v++) {
        Floats x = load<Floats>(scores + v * lanes);
        if (cap != 0) x = hyperbolic_tangent(x) * cap;
        if (seen) x = (load<Words>(seen + v * lanes) & bit) != 0 ? x : splat(-INFINITY);
        if (cap != 0 || seen) store(scores + v * lanes, x);
        peaks = larger(peaks, x);
    }
    const float peak = largest_of(peaks);
    if (peak > softmax.peak && softmax.total != 0) {
        const Floats shrink = power_of_two(splat(softmax.peak - peak));
        softmax.total *= shrink[0];
        for (int at = 0; at < width; at += lanes) store(output + at, load<Floats>(output + at) * shrink);
    }
    Floats totals{};
    for (int v = 0; v < vectors; v++) {
        const Floats weights = power_of_two(load<Floats>(scores + v * lanes) - peak);
        store(scores + v * lanes, weights);
        totals += weights;
    }
    softmax = {peak, softmax.total + sum_of(totals)};
}
