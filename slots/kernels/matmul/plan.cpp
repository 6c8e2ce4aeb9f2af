#include "plan.h"

namespace slotwise {
namespace {

int64_t matrix_count(const MatMul& op) { return op.weights.size[2] * op.weights.size[3]; }

// Calls visit(matrix, token) for each row of the output.
template <class Visit>
void for_each_token(const MatMul& op, Visit visit) {
    const int64_t *out = op.output.size, *in = op.input.size, *weights = op.weights.size;
    int32_t row = 0;
    for (int64_t i3 = 0; i3 < out[3]; i3++) {
        for (int64_t i2 = 0; i2 < out[2]; i2++) {
            if (op.experts) {  // a token's experts may all have the same input
                for (int64_t i1 = 0; i1 < out[1]; i1++, row++) {
                    visit(op.experts.row<int32_t>(i2)[i1], Token{int32_t(i2 * in[1] + i1 % in[1]), row});
                }
            } else {
                const int64_t matrix = i3 / (out[3] / weights[3]) * weights[2] + i2 / (out[2] / weights[2]);
                for (int64_t i1 = 0; i1 < out[1]; i1++, row++) visit(matrix, Token{row, row});
            }
        }
    }
}

}  // namespace

MatMulPlan::MatMulPlan(const MatMul& op, Arena& arena)
    : op_(op),
      summary_(arena.take<Summary>(1)),
      chunks_(arena.take<Chunk>(matrix_count(op) + op.output.rows() / chunk_tokens)),
      tokens_(arena.take<Token>(op.output.rows())),
      starts_(arena.take<int32_t>(matrix_count(op))) {}

void MatMulPlan::build() {
    const Tensor& weights = op_.weights;
    const int64_t matrices = matrix_count(op_);
    std::fill_n(starts_, matrices, 0);
    for_each_token(op_, [&](int64_t matrix, Token) {
        if (0 <= matrix && matrix < matrices) starts_[matrix]++;
    });
    Summary summary{};
    for (int32_t matrix = 0, start = 0; matrix < matrices; matrix++) {
        const int32_t count = std::exchange(starts_[matrix], start);
        if (!count) continue;
        const int64_t offset =
            matrix % weights.size[2] * weights.stride[2] + matrix / weights.size[2] * weights.stride[3];
        for (int32_t done = 0; done < count; done += chunk_tokens) {
            const int32_t taken = std::min(chunk_tokens, count - done);
            chunks_[summary.chunks++] = {op_.first_row + offset / weights.stride[1], start + done, taken};
            summary.largest = std::max(summary.largest, taken);
        }
        start += count;
    }
    *summary_ = summary;
    for_each_token(op_, [&](int64_t matrix, Token token) {
        if (0 <= matrix && matrix < matrices) {
            tokens_[starts_[matrix]++] = token;
        } else {  // no expert
            std::fill_n(op_.output.row<float>(token.output), op_.output.size[0], 0.0f);
        }
    });
}

}  // namespace slotwise
