#include "plan.h"

namespace slotwise {
namespace {

constexpr int items_a_thread = 4;
constexpr int reading_cost = 4;                     // of a cell, in queries that attend to it
constexpr uint16_t hidden = 0xfc00, sign = 0x8000;  // as half-precision floats: -infinity, and -0

// For up to 64 columns of a mask, adds `bit` to `all` or to those of `some` that are visible. False for any bias.
bool read_mask(const uint16_t* mask, int count, uint64_t bit, uint64_t& all, uint64_t* some, bool& any_partial) {
    if (count == block_cells) {  // most such runs are all hidden or all visible
        uint64_t in_any = 0, in_all = ~in_any, fours[block_cells / 4];
        std::memcpy(fours, mask, sizeof fours);
        for (uint64_t four : fours) in_any |= four, in_all &= four;
        constexpr uint64_t four_times = 0x0001000100010001;
        if (in_all == hidden * four_times && in_any == in_all) return true;
        if (!(in_any & ~(sign * four_times))) {
            all |= bit;
            return true;
        }
    }
    if (!std::exchange(any_partial, true)) std::fill_n(some, count, 0);
    bool plain = true;
    for (int i = 0; i < count; i++) {
        some[i] |= mask[i] == hidden ? 0 : bit;
        plain &= mask[i] == hidden || !(mask[i] & ~sign);
    }
    return plain;
}

int first_token(const Cell& cell) { return __builtin_ctzll(cell.tokens); }

// A stable counting sort, which brings each sequence's cells together.
void sort_by_first_token(const Cell* from, int count, Cell* to) {
    int starts[max_tile_tokens + 1] = {};
    const auto run_end = [&](int i) {
        const uint64_t tokens = from[i].tokens;
        while (++i < count && from[i].tokens == tokens) continue;
        return i;
    };
    for (int i = 0, end; i < count; i = end) starts[first_token(from[i]) + 1] += (end = run_end(i)) - i;
    for (int token = 1; token < max_tile_tokens; token++) starts[token] += starts[token - 1];
    for (int i = 0, end; i < count; i = end) {
        int& start = starts[first_token(from[i])];
        start = std::copy(from + i, from + (end = run_end(i)), to + start) - to;
    }
}

bool is_cache_type(const Tensor& cache) {
    const bool fits = cache.size[0] % 32 == 0 && cache.size[0] <= max_head_width && cache.size[3] == 1;
    return fits && (cache.type == Type::f16 || cache.type == Type::q8_0);
}

}  // namespace

bool covers(const Attention& op) {
    return op.queries.type == Type::f32 && op.queries.rows() > 0 && is_cache_type(op.keys) &&
           is_cache_type(op.values) && op.keys.size[2] == op.values.size[2] &&
           op.queries.size[2] <= item_queries * op.keys.size[2] &&
           (!op.mask || (op.mask.type == Type::f16 && op.mask.size[2] == 1));
}

size_t attention_workspace(const Attention& op, int threads) {
    Arena arena;
    AttentionPlan(op, arena, threads);
    return arena.size();
}

AttentionPlan::AttentionPlan(const Attention& op, Arena& arena, int threads)
    : group(op.queries.size[2] / op.keys.size[2]),
      queue(arena, threads),
      op_(op),
      tokens_(op.queries.size[1] * op.queries.size[3]),
      columns_(op.cells ? op.cells.size[0] : op.keys.size[1]),
      tile_tokens_(std::min(tokens_, std::clamp(item_queries / group, 1, max_tile_tokens))),
      tile_count_(divide_up(tokens_, tile_tokens_)),
      // A cell's heads lie side by side, so where there are few queries an item takes several.
      item_heads_(std::clamp<int>(item_queries / (tile_tokens_ * group), 1, op.keys.size[2])),
      wanted_items_(threads > 1 ? items_a_thread * threads : 1),
      head_ranges_(divide_up(op.keys.size[2], item_heads_)),
      splits_(divide_up(wanted_items_, tile_count_ * head_ranges_)) {
    const int64_t slices = std::min<int64_t>(op.queries.size[3], tile_tokens_),
                  planners = std::min(threads, tile_count_);
    tile_cells_ = slices > 1 ? std::min(slices * columns_, op.keys.size[1]) : columns_;
    tile_blocks_ = tile_cells_ / block_cells + tile_tokens_ + 1;
    tiles_ = arena.take<TokenTile>(tile_count_);
    cells_ = arena.take<Cell>(tile_count_ * tile_cells_);
    blocks_ = arena.take<CellBlock>(tile_count_ * tile_blocks_);
    unsorted_ = arena.take<Cell>(planners * tile_cells_);
    places_ = arena.take<int32_t>(slices > 1 ? planners * op.keys.size[1] : 0);
    Arena measure;
    take_scratch(measure);
    scratch_bytes_ = measure.size();
    scratch_ = arena.take<char>(threads * scratch_bytes_);
    const int64_t partials = splits_ > 1 ? splits_ * op.output.rows() : 0;
    partial_softmaxes_ = arena.take<Softmax>(partials);
    partial_outputs_ = arena.take<float>(partials * op.values.size[0]);
}

AttentionScratch AttentionPlan::take_scratch(Arena& arena) const {
    const int64_t queries = item_heads_ * tile_tokens_ * group, keys = op_.keys.size[0], values = op_.values.size[0];
    return {arena.take<float>(queries * keys), arena.take<float>(queries * values), arena.take<Softmax>(queries),
            arena.take<float>(tile_tokens_ * group * block_cells),
            arena.take<float>(block_cells * std::max(keys, values))};
}

AttentionScratch AttentionPlan::scratch(int thread) const {
    Arena arena(scratch_ + thread * scratch_bytes_);
    return take_scratch(arena);
}

bool AttentionPlan::build(const Team& team) {
    queue.reset(team);
    for (int tile = team.thread; tile < tile_count_; tile += team.size) build_tile(tile, team.thread);
    team.wait();
    int most_blocks = 1;
    for (int tile = 0; tile < tile_count_; tile++) {
        if (tiles_[tile].block_count < 0) return false;
        most_blocks = std::max(most_blocks, tiles_[tile].block_count);
    }
    // A short context is not worth splitting, so its heads are shared out instead.
    splits_ = std::clamp(most_blocks / 2, 1, splits_);
    head_ranges_ = std::clamp<int>(divide_up(wanted_items_, tile_count_ * splits_), head_ranges_, op_.keys.size[2]);
    return true;
}

// Lists, in this thread's `unsorted_`, the cells that any of the tokens sees. Returns how many, or -1 for a bias.
int AttentionPlan::list_cells(int first_token, int tokens, int thread) const {
    const int slice_tokens = op_.queries.size[1], end_token = first_token + tokens;
    const bool merges = first_token / slice_tokens != (end_token - 1) / slice_tokens;
    Cell* cells = unsorted_ + thread * tile_cells_;
    int32_t* places = places_ + thread * op_.keys.size[1];
    int count = 0;
    for (int slice = first_token / slice_tokens; slice * slice_tokens < end_token; slice++) {
        const int first = std::max(first_token, slice * slice_tokens),
                  end = std::min(end_token, (slice + 1) * slice_tokens);
        const int32_t* indices = op_.cells ? op_.cells.row<int32_t>(slice) : nullptr;
        for (int column = 0; column < columns_; column += block_cells) {
            const int width = std::min(block_cells, columns_ - column);
            uint64_t all = 0, some[block_cells];
            bool any_partial = false;
            for (int token = first; token < end; token++) {
                const uint64_t bit = uint64_t(1) << (token - first_token);
                if (!op_.mask) {
                    all |= bit;
                    continue;
                }
                const uint16_t* mask =
                    op_.mask.row<uint16_t>(token - slice * slice_tokens, 0, slice % op_.mask.size[3]);
                if (!read_mask(mask + column, width, bit, all, some, any_partial)) return -1;
            }
            if (!any_partial && !merges && !indices) {  // the same as below, but quicker
                for (int i = 0; all && i < width; i++) cells[count++] = {all, column + i};
                continue;
            }
            for (int i = 0; i < (all || any_partial ? width : 0); i++) {
                const Cell cell{any_partial ? all | some[i] : all, indices ? indices[column + i] : column + i};
                if (!cell.tokens || cell.index < 0) continue;
                if (merges) {
                    // A place is never cleared: it counts only if the list agrees with it.
                    int32_t& place = places[cell.index];
                    if (uint32_t(place) < uint32_t(count) && cells[place].index == cell.index) {
                        cells[place].tokens |= cell.tokens;
                        continue;
                    }
                    place = count;
                }
                cells[count++] = cell;
            }
        }
    }
    return count;
}

void AttentionPlan::build_tile(int index, int thread) {
    const int first = index * tile_tokens_, tokens = std::min(tile_tokens_, tokens_ - first);
    CellBlock* blocks = blocks_ + index * tile_blocks_;
    TokenTile tile{first, tokens, blocks, -1, 0};
    if (const int count = list_cells(first, tokens, thread); count >= 0) {
        Cell* cells = cells_ + index * tile_cells_;
        sort_by_first_token(unsorted_ + thread * tile_cells_, count, cells);
        tile.block_count = 0;
        for (int start = 0, end; start < count; start = end) {
            uint64_t any = cells[start].tokens, all = any;
            const int limit = std::min(count, start + block_cells);
            for (end = start + 1; end < limit && (cells[end].tokens & any); end++) {
                any |= cells[end].tokens, all &= cells[end].tokens;
            }
            blocks[tile.block_count++] = {cells + start, end - start, any == all, any, tile.cost};
            tile.cost += (end - start) * (reading_cost + group * __builtin_popcountll(any));
        }
    }
    tiles_[index] = tile;
}

AttentionPlan::Item AttentionPlan::item(int64_t index) const {
    // Later tiles of a prompt cost more, so tiles vary fastest: each thread's range of items has some of each.
    const TokenTile& tile = tiles_[tile_count_ - 1 - index % tile_count_];
    const int split = index / tile_count_ % splits_, range = index / tile_count_ / splits_, heads = op_.keys.size[2];
    const auto boundary = [&](int at) {
        return std::partition_point(tile.blocks, tile.blocks + tile.block_count, [&](const CellBlock& block) {
            return block.cost_before * splits_ < tile.cost * at;
        });
    };
    return {tile,
            heads * range / head_ranges_,
            heads * (range + 1) / head_ranges_,
            split,
            boundary(split),
            boundary(split + 1)};
}

}  // namespace slotwise
