// Works out, from the mask, which KV cells each token attends to, and groups them so that each is read once.
//
// Tokens are taken in tiles of up to 64, across sequences. A tile's cells are listed once each, with a bit for every
// token that sees them, and cut into blocks that the same tokens see. So streams behind one prefix share its blocks,
// and the cells of other sequences, or outside a sliding window, cost nothing.
#pragma once

#include "../work.h"

namespace slotwise {

constexpr int block_cells = 64;
constexpr int max_tile_tokens = 64;
constexpr int max_head_width = 256;
constexpr int item_queries = 256;  // the most that a thread has in hand: their state fits in the L2 cache

struct __attribute__((packed, aligned(4))) Cell {
    uint64_t tokens;  // bit i: token i of the tile sees it
    int32_t index;
};

struct CellBlock {
    const Cell* cells;
    int count;
    bool uniform;     // each of its tokens sees all of its cells
    uint64_t tokens;  // those that see any
    int64_t cost_before;
};

struct TokenTile {
    int first, count;
    const CellBlock* blocks;
    int block_count;  // -1 if the mask holds anything but 0 and -infinity
    int64_t cost;
};

// The running softmax of one query, over the cells so far. Its weighted sum of values is kept beside it.
struct Softmax {
    float peak, total;
};

// One thread's memory.
struct AttentionScratch {
    float *queries, *outputs;  // for each query of a work item
    Softmax* softmaxes;
    float *scores, *converted;  // for one block
};

class AttentionPlan {
public:
    AttentionPlan(const Attention& op, Arena& arena, int threads);

    bool build(const Team& team);  // has a barrier; false if the mask does more than hide cells

    // A work item is a tile, a range of KV heads, and one split: a share of the tile's blocks.
    struct Item {
        const TokenTile& tile;
        int first_head, end_head, split;
        const CellBlock *first_block, *end_block;
    };
    int64_t item_count() const { return int64_t(tile_count_) * head_ranges_ * splits_; }
    Item item(int64_t index) const;
    int splits() const { return splits_; }

    AttentionScratch scratch(int thread) const;

    // What a split found for one row of the output.
    Softmax& partial_softmax(int64_t row, int split) const {
        return partial_softmaxes_[split * op_.output.rows() + row];
    }
    float* partial_output(int64_t row, int split) const {
        return partial_outputs_ + (split * op_.output.rows() + row) * op_.values.size[0];
    }

    const int group;  // query heads for each KV head
    WorkQueue queue;

private:
    AttentionScratch take_scratch(Arena& arena) const;
    int list_cells(int first_token, int tokens, int thread) const;
    void build_tile(int index, int thread);

    const Attention& op_;
    const int tokens_, columns_, tile_tokens_, tile_count_, item_heads_;
    const int wanted_items_;
    int head_ranges_, splits_;
    int64_t tile_cells_, tile_blocks_;  // room for so many
    size_t scratch_bytes_;
    TokenTile* tiles_;
    Cell *cells_, *unsorted_;
    CellBlock* blocks_;
    int32_t* places_;
    char* scratch_;
    Softmax* partial_softmaxes_;
    float* partial_outputs_;
};

}  // namespace slotwise
