// The layout of packed weights.
//
// A panel is a few rows, stored block by block. Within a block the rows' bytes are interleaved four at a time, so one
// vector load gives the same four bytes of `lanes` rows. A lane then stands for an output, and no sum crosses lanes.
// A block's bytes are the file's own, so packing loses nothing and takes no more room.
#pragma once

#include "../simd.h"

constexpr int panel_vectors = 2;
constexpr int panel_rows = panel_vectors * lanes;
static_assert(max_panel_rows % panel_rows == 0);

// A block in the file: `values` weights, held in 32-bit words and in shorter fields (the scales, mostly).
template <int values_, int words_, class Field_, int fields_, bool fields_first = true>
struct Layout {
    using Field = Field_;
    static constexpr int values = values_, words = words_, fields = fields_;
    static constexpr int bytes = 4 * words + fields * sizeof(Field);
    static constexpr int words_at = fields_first ? bytes - 4 * words : 0, fields_at = fields_first ? 0 : 4 * words;

    // A format may recode a word so that it is quicker to unpack. Doing so twice must restore it.
    static uint32_t recode(int, uint32_t word) { return word; }

    // In a panel's block, for the rows from `row` on.
    static constexpr int word_offset(int word, int row) { return 4 * (word * panel_rows + row); }
    static constexpr int field_offset(int field, int row) {
        return word_offset(words, 0) + sizeof(Field) * (field * panel_rows + row);
    }

    // One block of the `lanes` rows from `row` on.
    struct Block {
        const char* start;
        int row;
        INLINE Words word(int index) const { return load<Words>(start + word_offset(index, row)); }
        INLINE const char* field(int index) const { return start + field_offset(index, row); }
    };
};

template <class Format>
void pack(const char* rows, char* panels, int64_t width, int64_t count) {
    using Field = typename Format::Field;
    const int64_t blocks = width / Format::values;
    for (int64_t first = 0; first < count; first += panel_rows) {
        const int filled = std::min<int64_t>(panel_rows, count - first);
        for (int64_t block = 0; block < blocks; block++, panels += panel_rows * Format::bytes) {
            if (filled < panel_rows) std::memset(panels, 0, panel_rows * Format::bytes);
            for (int row = 0; row < filled; row++) {
                const char* from = rows + ((first + row) * blocks + block) * Format::bytes;
                UNROLL for (int i = 0; i < Format::words; i++) {
                    const uint32_t word = load<uint32_t>(from + Format::words_at + 4 * i);
                    store(panels + Format::word_offset(i, row), Format::recode(i, word));
                }
                UNROLL for (int i = 0; i < Format::fields; i++) {
                    const Field field = load<Field>(from + Format::fields_at + sizeof(Field) * i);
                    store(panels + Format::field_offset(i, row), field);
                }
            }
        }
    }
}

// One row, as the file has it.
template <class Format>
void read_row(const char* panels, char* to, int64_t width, int64_t index) {
    using Field = typename Format::Field;
    const int64_t blocks = width / Format::values;
    const int row = index % panel_rows;
    panels += (index - row) * blocks * Format::bytes;
    for (int64_t block = 0; block < blocks; block++, panels += panel_rows * Format::bytes, to += Format::bytes) {
        for (int i = 0; i < Format::words; i++) {
            const uint32_t word = load<uint32_t>(panels + Format::word_offset(i, row));
            store(to + Format::words_at + 4 * i, Format::recode(i, word));
        }
        for (int i = 0; i < Format::fields; i++) {
            store(to + Format::fields_at + sizeof(Field) * i, load<Field>(panels + Format::field_offset(i, row)));
        }
    }
}
