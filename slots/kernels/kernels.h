// What the kernels take and offer. Nothing outside engine/ knows of llama.cpp, so tests can run them alone.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

namespace slotwise {

// Numbered as in GGUF files.
enum class Type {
    f32 = 0,
    f16 = 1,
    q4_0 = 2,
    q5_0 = 6,
    q8_0 = 8,
    q4_k = 12,
    q5_k = 13,
    q6_k = 14,
    iq4_xs = 23,
    i32 = 26,
    bf16 = 30,
    mxfp4 = 39,
};

// A strided array, innermost dimension first, as in ggml. An absent one has no dimensions.
struct Tensor {
    char* data;
    Type type;
    int64_t size[4];
    int64_t stride[4];  // in bytes

    explicit operator bool() const { return size[0] != 0; }
    int64_t rows() const { return size[1] * size[2] * size[3]; }

    template <class T>
    T* row(int64_t i1, int64_t i2 = 0, int64_t i3 = 0) const {
        return reinterpret_cast<T*>(data + i1 * stride[1] + i2 * stride[2] + i3 * stride[3]);
    }
};

// output = weights x input. With `experts`, each output row has the matrix that it names.
struct MatMul {
    Tensor weights;     // its data is the start of the panels, and its strides are those of the file's layout
    int64_t first_row;  // within the panels, which is not 0 for a view
    Tensor input, experts, output;
};

// Shapes are those of ggml's flash attention. A slice is a run of tokens with one list of KV cells.
struct Attention {
    Tensor queries;  // [width, tokens, heads, slices]
    Tensor keys;     // [width, cells, KV heads]
    Tensor values;
    Tensor mask;    // optional, [columns, tokens, 1, slices]
    Tensor sinks;   // optional, a logit for each head that takes a share of the softmax and has no value
    Tensor cells;   // optional, [columns, slices]: the cell that each column of the mask stands for
    Tensor output;  // [width, heads, tokens, slices]
    float scale, soft_cap;
};

// Every thread of a team calls a kernel with the same arguments, and its own number.
struct Team {
    int thread, size;
    void* workspace;  // shared, and as large as the kernel asked for
    void (*barrier)(void* context);
    void* context;

    void wait() const { barrier(context); }
    int64_t first_of(int64_t items) const { return items * thread / size; }
    int64_t end_of(int64_t items) const { return items * (thread + 1) / size; }
};

constexpr int max_panel_rows = 32;  // storage for packed weights is rounded up to this many rows

// The matrix kernels for one type of weights.
struct MatrixKernels {
    Type type;
    void (*pack)(const char* rows, char* panels, int64_t width, int64_t count);
    void (*read_row)(const char* panels, char* row, int64_t width, int64_t index);
    size_t (*workspace)(const MatMul&, int threads);
    void (*multiply)(const MatMul&, const Team&);
};

// The kernels for one instruction set.
struct Kernels {
    const char* name;
    const MatrixKernels* matrices;
    size_t matrix_types;
    // False, on every thread, if the mask does more than hide cells. Nothing has been written then.
    bool (*attend)(const Attention&, const Team&);

    const MatrixKernels* for_type(Type type) const {
        for (size_t i = 0; i < matrix_types; i++) {
            if (matrices[i].type == type) return &matrices[i];
        }
        return nullptr;
    }
};

extern const Kernels avx512_vnni, avx_vnni, avx2, neon;

// The instruction sets that this processor runs, quickest first. Null past the last.
const Kernels* usable_kernels(size_t index);

bool covers(const Attention&);
size_t attention_workspace(const Attention&, int threads);

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace slotwise
