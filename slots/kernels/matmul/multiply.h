// A matrix product: prepares the inputs, shares out the panels, and keeps what each needs in the caches.
#pragma once

#include "formats.h"

constexpr int direct_tokens = 4;       // up to this many read the panels as they are; more repay unpacking them
constexpr int streaming_tokens = 16;   // up to this many, waiting for weights matters more than reusing inputs
constexpr int band_panels = 8;         // the most that share one pass over the inputs
constexpr int unpacked_bytes = 18000;  // about half of the L1 cache
constexpr int prefetch_distance = 2048;

template <class Arithmetic, int tokens>
__attribute__((noinline)) void multiply_tile(const typename Arithmetic::Unpacked* weights, int parts,
                                             const typename Arithmetic::Input* const* inputs, int64_t at,
                                             Sums* __restrict sums, const char* next, int ahead) {
    for (int part = 0; part < parts; part++) {
        prefetch(next + part * ahead, ahead);
        Arithmetic::template multiply<tokens>(weights[part], inputs, at + part, sums);
    }
}

template <class Format>
class Product {
    using Arithmetic = typename Format::Arithmetic;
    using Input = typename Arithmetic::Input;
    using Unpacked = typename Arithmetic::Unpacked;
    static constexpr int block_parts = Format::values / part_values;
    static constexpr int block_bytes = panel_rows * Format::bytes, part_bytes = block_bytes / block_parts;
    static constexpr int slice_blocks = std::max<int>(1, unpacked_bytes / (block_parts * sizeof(Unpacked)));

    // Each thread has its own.
    struct Scratch {
        Unpacked slice[slice_blocks * block_parts];
        Sums sums[band_panels * chunk_tokens];
        const Input* inputs[chunk_tokens];
    };

public:
    Product(const MatMul& op, Arena& arena, int threads)
        : op_(op),
          blocks_(op.weights.size[0] / Format::values),
          parts_(blocks_ * block_parts),
          queue_(arena, threads),
          plan_(op, arena),
          inputs_(arena.take<Input>(op.input.rows() * parts_)),
          scratch_(arena.take<Scratch>(threads)) {}

    void run(const Team& team) {
        // A matrix that starts within a panel reaches into one more.
        const int64_t height = op_.weights.size[1];
        const auto on_boundary = [&](int axis) {
            return op_.weights.size[axis] == 1 || op_.weights.stride[axis] % (panel_rows * op_.weights.stride[1]) == 0;
        };
        const bool aligned = op_.first_row % panel_rows == 0 && on_boundary(2) && on_boundary(3);
        const int64_t panels = divide_up(height, panel_rows) + !aligned;
        if (!op_.experts) prefetch(panel(op_.first_row / panel_rows + team.first_of(panels)), prefetch_distance);
        queue_.reset(team);
        if (team.thread == 0) plan_.build();
        prepare_inputs(team);
        team.wait();

        const int64_t chunks = plan_.chunk_count();
        const bool streams = plan_.largest_chunk() <= streaming_tokens;
        const int64_t band = streams ? 1 : std::clamp<int64_t>(panels * chunks / (16 * team.size), 1, band_panels);
        const int64_t bands = divide_up(panels, band);
        for (int64_t item; (item = queue_.take(team, bands * chunks)) >= 0;) {
            // Streaming reads each matrix in order. Otherwise every thread gets a share of each chunk, large or small.
            const Chunk& chunk = plan_.chunk(streams ? item / bands : item % chunks);
            const int64_t first = chunk.first_row / panel_rows + (streams ? item % bands : item / chunks) * band;
            const int64_t end = std::min(first + band, divide_up(chunk.first_row + height, panel_rows));
            if (first < end) multiply_band(chunk, first, end - first, scratch_[team.thread]);
        }
    }

private:
    const char* panel(int64_t index) const { return op_.weights.data + index * blocks_ * block_bytes; }

    void prepare_inputs(const Team& team) {
        const Tensor& input = op_.input;
        const int64_t end = team.end_of(input.rows() * parts_);
        for (int64_t at = team.first_of(input.rows() * parts_); at < end;) {
            const int64_t row = at / parts_, outer = row / input.size[1];
            const float* values = input.row<float>(row % input.size[1], outer % input.size[2], outer / input.size[2]);
            for (int64_t part = at % parts_; part < parts_ && at < end; part++, at++) {
                Arithmetic::prepare(values + part * part_values, inputs_[at]);
            }
        }
    }

    void multiply_band(const Chunk& chunk, int64_t first_panel, int panels, Scratch& scratch) const {
        const Token* tokens = plan_.tokens(chunk);
        const int count = chunk.count;
        for (int t = 0; t < count; t++) scratch.inputs[t] = inputs_ + tokens[t].input * parts_;
        for (int i = 0; i < panels * count; i++) scratch.sums[i][0] = scratch.sums[i][1] = Floats{};
        if (count <= direct_tokens) {
            for (int p = 0; p < panels; p++) {
                with_constant<direct_tokens>(count, [&](auto n) {
                    multiply_packed<n>(panel(first_panel + p), blocks_, scratch.inputs, scratch.sums + p * count);
                });
            }
        } else {
            for (int64_t block = 0; block < blocks_; block += slice_blocks) {
                const int64_t blocks = std::min<int64_t>(slice_blocks, blocks_ - block);
                for (int p = 0; p < panels; p++) {
                    const char* slice = panel(first_panel + p) + block * block_bytes;
                    const char* next = p + 1 < panels             ? slice + blocks_ * block_bytes
                                       : block + blocks < blocks_ ? panel(first_panel) + (block + blocks) * block_bytes
                                                                  : panel(first_panel + panels);
                    unpack(slice, blocks, scratch.slice);
                    multiply_slice(scratch, block * block_parts, blocks * block_parts, count, scratch.sums + p * count,
                                   next);
                }
            }
        }
        for (int t = 0; t < count; t++) {
            float* output = op_.output.row<float>(tokens[t].output);
            for (int p = 0; p < panels; p++) {
                write(scratch.sums[p * count + t], output, (first_panel + p) * panel_rows - chunk.first_row);
            }
        }
    }

    // A panel at either end of a matrix has rows that are not its own.
    INLINE void write(const Sums& sums, float* output, int64_t row) const {
        const int64_t first = std::max<int64_t>(row, 0), end = std::min(row + panel_rows, op_.output.size[0]);
        if (end - first == panel_rows) {
            UNROLL for (int v = 0; v < panel_vectors; v++) store(output + row + v * lanes, sums[v]);
        } else {
            std::memcpy(output + first, reinterpret_cast<const float*>(sums) + (first - row),
                        (end - first) * sizeof(float));
        }
    }

    template <int tokens>
    __attribute__((noinline)) static void multiply_packed(const char* block, int64_t blocks, const Input* const* inputs,
                                                          Sums* __restrict sums) {
        for (int64_t at = 0; at < blocks * block_parts; at += block_parts, block += block_bytes) {
            UNROLL for (int part = 0; part < block_parts; part++) {
                prefetch(block + prefetch_distance + part * part_bytes, part_bytes);
                Arithmetic::template multiply<tokens>(Packed<Format>{block, part}, inputs, at + part, sums);
            }
        }
    }

    static void unpack(const char* block, int64_t blocks, Unpacked* __restrict to) {
        for (int64_t i = 0; i < blocks; i++, block += block_bytes) {
            UNROLL for (int part = 0; part < block_parts; part++)(to++)->fill(Packed<Format>{block, part});
        }
    }

    // The tiles are as equal as can be, and between them they prefetch the weights that come `next`.
    static void multiply_slice(const Scratch& scratch, int64_t at, int parts, int count, Sums* sums, const char* next) {
        const int tiles = divide_up(count, tile_tokens), ahead = divide_up(part_bytes, tiles);
        for (int tile = 0, first = 0; tile < tiles; tile++, next += parts * ahead) {
            const int tokens = count - first >= 2 * tile_tokens ? tile_tokens : divide_up(count - first, tiles - tile);
            with_constant<tile_tokens>(tokens, [&](auto n) {
                multiply_tile<Arithmetic, n>(scratch.slice, parts, scratch.inputs + first, at, sums + first, next,
                                             ahead);
            });
            first += tokens;
        }
    }

    const MatMul& op_;
    const int64_t blocks_, parts_;  // in a row
    WorkQueue queue_;
    MatMulPlan plan_;
    Input* inputs_;
    Scratch* scratch_;
};

template <class Format>
size_t workspace(const MatMul& op, int threads) {
    Arena arena;
    Product<Format>(op, arena, threads);
    return arena.size();
}

template <class Format>
void multiply(const MatMul& op, const Team& team) {
    Arena arena(team.workspace);
    Product<Format>(op, arena, team.size).run(team);
}

template <class Format>
constexpr MatrixKernels kernels_of{Format::type, pack<Format>, read_row<Format>, workspace<Format>, multiply<Format>};

constexpr MatrixKernels matrices[] = {
    kernels_of<Q8_0>, kernels_of<Q4_K>,  kernels_of<Q6_K>,   kernels_of<Q5_K>, kernels_of<Q4_0>,
    kernels_of<Q5_0>, kernels_of<MXFP4>, kernels_of<IQ4_XS>, kernels_of<F16>,  kernels_of<BF16>,
};
