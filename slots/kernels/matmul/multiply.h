// A matrix product: prepares the inputs, shares out the panels, and keeps what each needs in the caches.
#pragma once

#include "formats.h"

// The instruction set's file gives `tile_tokens` and `direct_tokens`: how many tokens one pass over the weights
// serves, when those have been unpacked first, and when they are read straight from their panel.
constexpr int streaming_tokens = 16;   // up to this many, waiting for weights matters more than reusing inputs
constexpr int band_panels = 8;         // the most that share one pass over the inputs
constexpr int unpacked_bytes = 90000;  // well within any L2 cache
constexpr int large_block_parts = 8;
constexpr int prefetch_distance = 2048;

// Adds the products of the parts from `at` to `at + parts` to `sums`. `weights_of` gives the weights of each in turn.
template <class Arithmetic, int tokens, class WeightsOf>
INLINE void accumulate(WeightsOf weights_of, int parts, const typename Arithmetic::Input* const* inputs, int64_t at,
                       Sums* sums) {
    constexpr bool late = Arithmetic::scales_late;
    for (int first = 0, end; first < parts; first = end) {
        end = late ? first + large_block_parts : parts;
        Sums local[tokens];  // which the compiler keeps in registers
        UNROLL for (int t = 0; t < tokens; t++) {
            UNROLL for (int v = 0; v < panel_vectors; v++) local[t][v] = late ? Floats{} : sums[t][v];
        }
        for (int part = first; part < end; part++) {
            Arithmetic::template multiply<tokens>(weights_of(part), inputs, at + part, local);
        }
        UNROLL for (int t = 0; t < tokens; t++) {
            UNROLL for (int v = 0; v < panel_vectors; v++) {
                if constexpr (late)
                    local[t][v] = multiply_add(local[t][v], splat(inputs[t][at + first].scale), sums[t][v]);
                sums[t][v] = local[t][v];
            }
        }
    }
}

template <class Arithmetic, int tokens>
__attribute__((noinline)) void multiply_tile(const typename Arithmetic::Unpacked* weights, int parts,
                                             const typename Arithmetic::Input* const* inputs, int64_t at, Sums* sums,
                                             const char* next, int ahead) {
    const auto weights_of = [&](int part) -> const auto& {
        prefetch(next + part * ahead, ahead);
        return weights[part];
    };
    accumulate<Arithmetic, tokens>(weights_of, parts, inputs, at, sums);
}

template <class Format>
class Product {
    using Arithmetic = typename Format::Arithmetic;
    using Input = typename Arithmetic::Input;
    using Unpacked = typename Arithmetic::Unpacked;
    static constexpr int block_parts = Format::values / part_values;
    static constexpr int block_bytes = panel_rows * Format::bytes, part_bytes = block_bytes / block_parts;
    static constexpr int direct_passes = Format::type != Type::q8_0 ? 1 : HAS_BYTE_DOT ? 5 : 2;  // more repay unpacking
    static constexpr int slice_blocks = std::max<int>(1, unpacked_bytes / (block_parts * sizeof(Unpacked)));

    // Each thread has its own.
    struct Scratch {
        Unpacked slice[slice_blocks * block_parts];
        Sums sums[band_panels * chunk_tokens];
        const Input* inputs[chunk_tokens];
        float* outputs[chunk_tokens];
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

    // As in the engine, inputs are rounded in blocks as long as the weights'.
    void prepare_inputs(const Team& team) {
        const Tensor& input = op_.input;
        const int64_t end = team.end_of(input.rows() * blocks_);
        for (int64_t at = team.first_of(input.rows() * blocks_); at < end;) {
            const int64_t row = at / blocks_, outer = row / input.size[1];
            const float* start = input.row<float>(row % input.size[1], outer % input.size[2], outer / input.size[2]);
            for (int64_t block = at % blocks_; block < blocks_ && at < end; block++, at++) {
                const float* values = start + block * Format::values;
                const float top = largest_magnitude(values, Format::values);
                for (int part = 0; part < block_parts; part++) {
                    Arithmetic::prepare(values + part * part_values, top, inputs_[at * block_parts + part]);
                }
            }
        }
    }

    void multiply_band(const Chunk& chunk, int64_t first_panel, int panels, Scratch& scratch) const {
        const Token* tokens = plan_.tokens(chunk);
        const int count = chunk.count;
        for (int t = 0; t < count; t++) {
            scratch.inputs[t] = inputs_ + tokens[t].input * parts_;
            scratch.outputs[t] = op_.output.row<float>(tokens[t].output);
        }
        const bool direct = count <= direct_passes * direct_tokens;
        for (int64_t block = 0, blocks; block < blocks_; block += blocks) {
            blocks = direct ? blocks_ : std::min<int64_t>(slice_blocks, blocks_ - block);
            const bool last = block + blocks == blocks_;
            for (int p = 0; p < panels; p++) {
                const int64_t row = (first_panel + p) * panel_rows - chunk.first_row;
                const char* slice = panel(first_panel + p) + block * block_bytes;
                Sums* sums = scratch.sums + (blocks < blocks_ ? p * count : 0);
                if (block == 0) std::memset(sums, 0, count * sizeof(Sums));
                // Another core often holds the output's cache lines, and is asked for them ahead of time.
                for (int t = 0; last && t < count; t++) {
                    for (int v = 0; v < panel_vectors; v++) __builtin_prefetch(scratch.outputs[t] + row + v * lanes, 1);
                }
                if (direct) {
                    multiply_directly(slice, scratch.inputs, count, sums);
                } else {
                    const char* next = p + 1 < panels ? slice + blocks_ * block_bytes
                                       : last         ? panel(first_panel + panels)
                                                      : panel(first_panel) + (block + blocks) * block_bytes;
                    unpack(slice, blocks, scratch.slice);
                    multiply_slice(scratch, block * block_parts, blocks * block_parts, count, sums, next);
                }
                if (last) write(sums, scratch.outputs, count, row);
            }
        }
    }

    // A panel at either end of a matrix has rows that are not its own.
    INLINE void write(const Sums* sums, float* const* outputs, int count, int64_t row) const {
        const int64_t first = std::max<int64_t>(row, 0), end = std::min(row + panel_rows, op_.output.size[0]);
        for (int t = 0; t < count; t++) {
            if (end - first == panel_rows) {
                UNROLL for (int v = 0; v < panel_vectors; v++) store(outputs[t] + row + v * lanes, sums[t][v]);
            } else {
                const float* from = reinterpret_cast<const float*>(sums[t]) + (first - row);
                std::memcpy(outputs[t] + first, from, (end - first) * sizeof(float));
            }
        }
    }

    INLINE void multiply_directly(const char* panel, const Input* const* inputs, int count, Sums* sums) const {
        const int share = count <= direct_tokens ? count : divide_up(count, divide_up(count, direct_tokens));
        for (int first = 0; first < count; first += share) {
            with_constant<direct_tokens>(std::min(share, count - first), [&](auto tokens) {
                multiply_packed<tokens>(panel, blocks_, inputs + first, sums + first);
            });
        }
    }

    template <int tokens>
    __attribute__((noinline)) static void multiply_packed(const char* block, int64_t blocks, const Input* const* inputs,
                                                          Sums* sums) {
        // Small blocks are read in order, and for one token the processor's own prefetcher is then mostly ahead.
        constexpr int distance =
            tokens == 1 && block_parts == 1 && lanes == 16 ? prefetch_distance : block_bytes + 3 * prefetch_distance;
        const auto weights_of = [&](unsigned index) {
            prefetch(block + distance + size_t(index) * part_bytes, part_bytes);
            return Packed<Format>{block + size_t(index / block_parts) * block_bytes, int(index % block_parts)};
        };
        accumulate<Arithmetic, tokens>(weights_of, blocks * block_parts, inputs, 0, sums);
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
