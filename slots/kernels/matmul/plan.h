// Sorts the rows of a product's output by the matrix that they need.
#pragma once

#include "../work.h"

namespace slotwise {

constexpr int chunk_tokens = 132;  // few enough that a slice of their inputs stays in the L2 cache

// One row of the output, and the row of the input that it comes from.
struct Token {
    int32_t input, output;
};

// Tokens that are multiplied by the same matrix.
struct Chunk {
    int64_t first_row;  // of that matrix, within the panels
    int32_t first, count;
};

class MatMulPlan {
public:
    MatMulPlan(const MatMul& op, Arena& arena);

    void build();  // on one thread, before a barrier

    int chunk_count() const { return summary_->chunks; }
    int largest_chunk() const { return summary_->largest; }
    const Chunk& chunk(int index) const { return chunks_[index]; }
    const Token* tokens(const Chunk& chunk) const { return tokens_ + chunk.first; }

private:
    struct Summary {
        int chunks, largest;
    };
    const MatMul& op_;
    Summary* summary_;
    Chunk* chunks_;
    Token* tokens_;
    int32_t* starts_;
};

}  // namespace slotwise
