// Flash attention: runs the plan's work items, and merges the splits of a long context.
#pragma once

#include "block.h"

constexpr float log2_e = 1.442695041f;
constexpr Softmax empty_softmax{-3e38f, 0};  // finite, so that hidden cells weigh zero and not NaN

template <class Keys, class Values>
class Attender {
public:
    Attender(const Attention& op, AttentionPlan& plan, int thread)
        : op_(op),
          plan_(plan),
          scratch_(plan.scratch(thread)),
          key_width_(op.keys.size[0]),
          value_width_(op.values.size[0]),
          heads_(op.queries.size[2]) {}

    void run(const Team& team) {
        for (int64_t index; (index = plan_.queue.take(team, plan_.item_count())) >= 0;) {
            const AttentionPlan::Item item = plan_.item(index);
            uint64_t tokens = 0;
            for (const CellBlock* block = item.first_block; block < item.end_block; block++) tokens |= block->tokens;
            begin(item, tokens);
            attend_blocks(item);
            end(item);
        }
        if (plan_.splits() == 1) return;
        team.wait();
        for (int64_t row = team.first_of(op_.output.rows()); row < team.end_of(op_.output.rows()); row++) merge(row);
    }

private:
    // Where a block's cells are, within a head.
    struct Offsets {
        int64_t keys[block_cells], values[block_cells];
    };

    // Calls visit(query, token, head), where `query` numbers the item's queries, KV head by KV head.
    template <class Visit>
    INLINE void for_each_query(const AttentionPlan::Item& item, Visit visit) const {
        for (int kv_head = item.first_head, query = 0; kv_head < item.end_head; kv_head++) {
            for (int token = 0; token < item.tile.count; token++) {
                for (int i = 0; i < plan_.group; i++) visit(query++, token, kv_head * plan_.group + i);
            }
        }
    }

    void begin(const AttentionPlan::Item& item, uint64_t tokens) {
        const float scale = op_.soft_cap != 0 ? op_.scale / op_.soft_cap : op_.scale * log2_e;
        for_each_query(item, [&](int query, int token, int head) {
            scratch_.softmaxes[query] = empty_softmax;
            if (!(tokens >> token & 1)) return;
            const int number = item.tile.first + token, slice_tokens = op_.queries.size[1];
            const float* from = op_.queries.row<float>(number % slice_tokens, head, number / slice_tokens);
            for (int at = 0; at < key_width_; at += lanes) {
                store(scratch_.queries + query * key_width_ + at, load<Floats>(from + at) * scale);
            }
            std::memset(scratch_.outputs + query * value_width_, 0, value_width_ * sizeof(float));
        });
    }

    void locate(const CellBlock& block, Offsets& to) const {
        for (int i = 0; i < block_cells; i++) {
            const int64_t cell = block.cells[std::min(i, block.count - 1)].index;
            to.keys[i] = cell * op_.keys.stride[1], to.values[i] = cell * op_.values.stride[1];
        }
    }

    void attend_blocks(const AttentionPlan::Item& item) {
        Offsets offsets[2];
        if (item.first_block < item.end_block) locate(*item.first_block, offsets[0]);
        for (int index = 0; index < item.end_block - item.first_block; index++) {
            const CellBlock* block = item.first_block + index;
            const Offsets& current = offsets[index % 2];
            Offsets& following = offsets[1 - index % 2];
            locate(*std::min(block + 1, item.end_block - 1), following);
            for (int i = 0; i < block_cells && (!block->uniform || block->count < block_cells); i++) {
                const uint64_t tokens = i < block->count ? block->cells[i].tokens : 0;
                seen_[0][i] = uint32_t(tokens), seen_[1][i] = uint32_t(tokens >> 32);
            }
            for (int head = item.first_head; head < item.end_head; head++) {
                const bool last = head + 1 == item.end_head;
                const int first_query = (head - item.first_head) * item.tile.count * plan_.group;
                attend_block(*block, first_query, head, current, last ? item.first_head : head + 1,
                             last ? following : current);
            }
        }
    }

    void attend_block(const CellBlock& block, int first_query, int head, const Offsets& offsets, int next_head,
                      const Offsets& next) {
        const CachedCells<Keys> keys{op_.keys.row<char>(0, head), offsets.keys, key_width_};
        const CachedCells<Keys> next_keys{op_.keys.row<char>(0, next_head), next.keys, key_width_};
        const CachedCells<Values> values{op_.values.row<char>(0, head), offsets.values, value_width_};
        const CachedCells<Values> next_values{op_.values.row<char>(0, next_head), next.values, value_width_};

        const float* queries[item_queries];
        float *scores[item_queries], *outputs[item_queries];
        int count = 0;
        for (uint64_t left = block.tokens; left; left &= left - 1) {
            for (int i = 0; i < plan_.group; i++, count++) {
                const int query = first_query + __builtin_ctzll(left) * plan_.group + i;
                queries[count] = scratch_.queries + query * key_width_;
                outputs[count] = scratch_.outputs + query * value_width_;
                scores[count] = scratch_.scores + count * block_cells;
            }
        }

        const bool direct = count <= direct_queries;
        if (direct) {
            with_constant<direct_queries>(
                count, [&](auto n) { score_directly<n>(scores, queries, keys, block.count, next_keys); });
        } else {
            const int cells = divide_up(block.count, piece) * piece;
            transpose_keys(keys, cells, scratch_.converted, next_keys);
            multiply_rows<false>(scores, queries, count, {scratch_.converted, block_cells}, key_width_, cells);
        }

        const bool masked = !block.uniform || block.count < block_cells;
        int row = 0;
        for (uint64_t left = block.tokens; left; left &= left - 1) {
            const int token = __builtin_ctzll(left);
            for (int i = 0; i < plan_.group; i++, row++) {
                weigh(scores[row], divide_up(block.count, lanes), masked ? seen_[token / 32] : nullptr,
                      1u << token % 32, op_.soft_cap * log2_e,
                      scratch_.softmaxes[first_query + token * plan_.group + i], outputs[row], value_width_);
            }
        }

        if (direct && block.uniform) {
            with_constant<direct_queries>(
                count, [&](auto n) { add_values_directly<n>(outputs, scores, values, block.count, next_values); });
        } else {
            convert_values(values, block.count, !block.uniform, scratch_.converted, next_values);
            multiply_rows<true>(outputs, scores, count, {scratch_.converted, value_width_}, block.count, value_width_);
        }
    }

    void end(const AttentionPlan::Item& item) const {
        for_each_query(item, [&](int query, int token, int head) {
            const int64_t row = int64_t(item.tile.first + token) * heads_ + head;
            const Softmax softmax = scratch_.softmaxes[query];
            const float* sums = scratch_.outputs + query * value_width_;
            if (plan_.splits() == 1) return finish(row, softmax, sums);
            plan_.partial_softmax(row, item.split) = softmax;
            if (softmax.total != 0)
                std::memcpy(plan_.partial_output(row, item.split), sums, value_width_ * sizeof(float));
        });
    }

    void merge(int64_t row) const {
        Softmax whole = empty_softmax;
        for (int split = 0; split < plan_.splits(); split++)
            whole.peak = std::max(whole.peak, plan_.partial_softmax(row, split).peak);
        float* sums = scratch_.outputs;
        std::memset(sums, 0, value_width_ * sizeof(float));
        for (int split = 0; split < plan_.splits(); split++) {
            const Softmax part = plan_.partial_softmax(row, split);
            if (part.total == 0) continue;
            const Floats share = power_of_two(splat(part.peak - whole.peak));
            whole.total += part.total * share[0];
            const float* from = plan_.partial_output(row, split);
            for (int at = 0; at < value_width_; at += lanes) {
                store(sums + at, multiply_add(load<Floats>(from + at), share, load<Floats>(sums + at)));
            }
        }
        finish(row, whole, sums);
    }

    // A query that sees nothing gets zeros.
    void finish(int64_t row, Softmax softmax, const float* sums) const {
        float* output = op_.output.row<float>(row);
        if (softmax.total == 0) {
            std::memset(output, 0, value_width_ * sizeof(float));
            return;
        }
        const float sink = op_.sinks ? std::exp2(op_.sinks.row<float>(0)[row % heads_] * log2_e - softmax.peak) : 0;
        const float factor = 1 / (softmax.total + sink);
        for (int at = 0; at < value_width_; at += lanes) store(output + at, load<Floats>(sums + at) * factor);
    }

    const Attention& op_;
    AttentionPlan& plan_;
    const AttentionScratch scratch_;
    const int key_width_, value_width_, heads_;
    uint32_t seen_[2][block_cells];  // for each cell of the current block: tokens 0 to 31, then 32 to 63
};

template <class Keys>
void attend_with_keys(const Attention& op, AttentionPlan& plan, const Team& team) {
    if (op.values.type == Type::f16) return Attender<Keys, HalfCache>(op, plan, team.thread).run(team);
    Attender<Keys, Q8Cache>(op, plan, team.thread).run(team);
}

bool attend(const Attention& op, const Team& team) {
    Arena arena(team.workspace);
    AttentionPlan plan(op, arena, team.size);
    if (!plan.build(team)) return false;
    (op.keys.type == Type::f16 ? attend_with_keys<HalfCache> : attend_with_keys<Q8Cache>)(op, plan, team);
    return true;
}
