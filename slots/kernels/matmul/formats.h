// How each type of weights is read from a panel. A block is taken in parts of 32 weights.
//
// A quantised weight is scale * (quant - zero) - minimum, with an unsigned quant. `quants` gives four weights of each
// row, one in each byte: `step` counts those fours within the part. `scale` is for one group within the part.
#pragma once

#include "arithmetic.h"
#include "panels.h"

INLINE Words nibbles(Words word, int high) { return (word >> 4 * high) & 0x0f0f0f0f; }
INLINE Words bits_at(Words word, int shift, uint32_t mask) { return (word >> shift) & mask; }

// The types with 32 weights to a block, and one half-precision scale.
template <int words>
struct SmallBlocks : Layout<32, words, uint16_t, 1> {
    static INLINE Floats scale(typename SmallBlocks::Block b, int, int) { return load_halves(b.field(0)); }
};

struct Q8_0 : SmallBlocks<8> {
    static constexpr Type type = Type::q8_0;
    using Arithmetic = Quantized<255, 128>;
    static uint32_t recode(int, uint32_t word) { return word ^ 0x80808080; }
    static INLINE Words quants(Block b, int, int step) { return b.word(step); }
};

struct Q4_0 : SmallBlocks<4> {
    static constexpr Type type = Type::q4_0;
    using Arithmetic = Quantized<15, 8>;
    static INLINE Words quants(Block b, int, int step) { return nibbles(b.word(step % 4), step / 4); }
};

struct Q5_0 : SmallBlocks<5> {
    static constexpr Type type = Type::q5_0;
    using Arithmetic = Quantized<31, 16>;

    // The first word holds the fifth bits, four neighbours for each step. This moves those four a byte apart.
    static uint32_t recode(int index, uint32_t word) {
        if (index != 0) return word;
        uint32_t moved = 0;
        UNROLL for (int bit = 0; bit < 32; bit++) moved |= (word >> bit & 1) << (bit % 4 * 8 + (bit & 4) + bit / 8);
        return moved;
    }

    static INLINE Words quants(Block b, int, int step) {
        const Words fifth = bits_at(b.word(0), step % 2 * 4 + step / 2, 0x01010101);
        return nibbles(b.word(1 + step % 4), step / 4) | fifth << 4;
    }
};

struct MXFP4 : Layout<32, 4, uint8_t, 1> {
    static constexpr Type type = Type::mxfp4;
    using Arithmetic = Quantized<24, 12>;
    // Twice each 4-bit float, plus the zero. The scale is halved to match.
    static constexpr uint8_t table[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

    static INLINE Words quants(Block b, int, int step) { return look_up(table, nibbles(b.word(step % 4), step / 4)); }
    static INLINE Floats scale(Block b, int, int) {
        const Words exponent = load_bytes(b.field(0)) & 0xff;
        return (Floats)(exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23);  // the first two are subnormal
    }
};

// Q4_K and Q5_K open with three words that hold a 6-bit scale and a 6-bit minimum for each part.
template <int words>
struct BlocksWithMinimum : Layout<256, words, uint16_t, 2> {
    using Block = typename BlocksWithMinimum::Layout::Block;

    static INLINE Floats factor(Block b, int part, int which) {
        const int byte = part % 4 * 8;
        const Words own = b.word(which);
        const Words number =
            part < 4 ? bits_at(own, byte, 63) : bits_at(b.word(2), byte + 4 * which, 15) | bits_at(own, byte + 2, 48);
        return to_floats(number) * load_halves(b.field(which));
    }
    static INLINE Floats scale(Block b, int part, int) { return factor(b, part, 0); }
    static INLINE Floats minimum(Block b, int part) { return factor(b, part, 1); }
};

struct Q4_K : BlocksWithMinimum<35> {
    static constexpr Type type = Type::q4_k;
    using Arithmetic = Quantized<15, 0, true>;
    static INLINE Words quants(Block b, int part, int step) {
        return nibbles(b.word(3 + part / 2 * 8 + step), part % 2);
    }
};

struct Q5_K : BlocksWithMinimum<43> {
    static constexpr Type type = Type::q5_k;
    using Arithmetic = Quantized<31, 0, true>;
    static INLINE Words quants(Block b, int part, int step) {
        const Words fifth = b.word(3 + step);
        const Words high = (part < 4 ? fifth << (4 - part) : fifth >> (part - 4)) & 0x10101010;
        return nibbles(b.word(11 + part / 2 * 8 + step), part % 2) | high;
    }
};

struct Q6_K : Layout<256, 52, uint16_t, 1, false> {
    static constexpr Type type = Type::q6_k;
    using Arithmetic = Quantized<63, 32, true, 2>;

    static INLINE Words quants(Block b, int part, int step) {
        const int half = part / 4, quarter = part % 4;
        const Words top = b.word(32 + 8 * half + step);
        const Words high = (quarter < 2 ? top << (4 - 2 * quarter) : top >> (2 * quarter - 4)) & 0x30303030;
        return nibbles(b.word(16 * half + quarter % 2 * 8 + step), quarter / 2) | high;
    }
    static INLINE Floats scale(Block b, int part, int group) {
        const Ints signed_byte = (Ints)(b.word(48 + part / 2) << (24 - 16 * (part % 2) - 8 * group)) >> 24;
        return to_floats((Words)signed_byte) * load_halves(b.field(0));
    }
};

struct IQ4_XS : Layout<256, 33, uint16_t, 2> {
    static constexpr Type type = Type::iq4_xs;
    using Arithmetic = Quantized<255, 128, true>;
    static constexpr uint8_t table[16] = {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241};

    static INLINE Words quants(Block b, int part, int step) {
        return look_up(table, nibbles(b.word(1 + 4 * part + step % 4), step / 4));
    }
    static INLINE Floats scale(Block b, int part, int) {
        const Words number = bits_at(b.word(0), 4 * part, 15) | bits_at(load_shorts(b.field(1)), 2 * part, 3) << 4;
        return to_floats(number - 32) * load_halves(b.field(0));
    }
};

struct F16 : Layout<32, 0, uint16_t, 32> {
    static constexpr Type type = Type::f16;
    using Arithmetic = Floating;
    static INLINE Floats weights(Block b, int index) { return load_halves(b.field(index)); }
};

struct BF16 : Layout<32, 16, uint16_t, 0> {
    static constexpr Type type = Type::bf16;
    using Arithmetic = Floating;
    static INLINE Floats weights(Block b, int index) {
        return (Floats)(index % 2 ? b.word(index / 2) & 0xffff0000 : b.word(index / 2) << 16);
    }
};
