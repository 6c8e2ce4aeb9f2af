// Decides which of a graph's operations are ours, and runs them on the engine's threads.
//
// The engine asks for an operation's `work_size` on the thread that runs the graph, just before its workers start.
#include "hook.h"

namespace slotwise {

thread_local Selection selection;

namespace {

Tensor describe(const ggml_tensor* from) {
    Tensor tensor{};
    if (!from) return tensor;
    tensor.data = static_cast<char*>(from->data), tensor.type = Type(from->type);
    std::copy_n(from->ne, 4, tensor.size), std::copy_n(from->nb, 4, tensor.stride);
    return tensor;
}

Team team_of(const ggml_compute_params* params) {
    const auto barrier = [](void* threads) { ggml_barrier(static_cast<ggml_threadpool*>(threads)); };
    return {params->ith, params->nth, params->wdata, barrier, params->threadpool};
}

bool has_dense_rows(const ggml_tensor* tensor) {
    return tensor->nb[0] == ggml_get_type_traits(tensor->type)->type_size;
}

// Whether a weight, or a view of it, is made of the rows that were packed.
bool has_whole_rows(const ggml_tensor* view) {
    const ggml_tensor* whole = view->view_src;
    return !whole || (view->ne[0] == whole->ne[0] && view->nb[0] == whole->nb[0] && view->nb[1] == whole->nb[1] &&
                      (view->view_offs % view->nb[1] | view->nb[2] % view->nb[1] | view->nb[3] % view->nb[1]) == 0);
}

bool is_product(const ggml_tensor* op) {
    return (op->op == GGML_OP_MUL_MAT || op->op == GGML_OP_MUL_MAT_ID) && has_whole_rows(op->src[0]) &&
           op->src[1]->type == GGML_TYPE_F32 && op->src[1]->nb[0] == sizeof(float);
}

bool is_row_lookup(const ggml_tensor* op) {
    return op->op == GGML_OP_GET_ROWS && !op->src[0]->view_src && op->src[1]->ne[1] * op->src[1]->ne[2] == 1;
}

struct Products : ggml::cpu::tensor_traits {
    static MatMul arguments(const ggml_tensor* op) {
        const ggml_tensor* weights = op->src[0];
        MatMul product{describe(weights), int64_t(weights->view_offs / weights->nb[1]), describe(op->src[1]),
                       describe(op->op == GGML_OP_MUL_MAT_ID ? op->src[2] : nullptr), describe(op)};
        product.weights.data = packed_weight(weights)->panels;
        return product;
    }
    bool work_size(int threads, const ggml_tensor* op, size_t& size) override {
        size = packed_weight(op->src[0])->kernels->workspace(arguments(op), threads);
        return true;
    }
    bool compute_forward(ggml_compute_params* params, ggml_tensor* op) override {
        packed_weight(op->src[0])->kernels->multiply(arguments(op), team_of(params));
        return true;
    }
} products;

// Many models use their token embeddings as the output matrix too. Reading rows from panels saves a second copy.
struct RowLookups : ggml::cpu::tensor_traits {
    static size_t padded_row(const ggml_tensor* op) { return divide_up(op->src[0]->nb[1], 64) * 64; }

    bool work_size(int threads, const ggml_tensor* op, size_t& size) override {
        size = threads * padded_row(op);
        return true;
    }
    bool compute_forward(ggml_compute_params* params, ggml_tensor* op) override {
        const ggml_tensor *table = op->src[0], *indices = op->src[1];
        const PackedWeight& weight = *packed_weight(table);
        const Team team = team_of(params);
        char* row = static_cast<char*>(team.workspace) + team.thread * padded_row(op);
        for (int64_t i = team.first_of(indices->ne[0]); i < team.end_of(indices->ne[0]); i++) {
            const int32_t index = *reinterpret_cast<int32_t*>(static_cast<char*>(indices->data) + i * indices->nb[0]);
            weight.kernels->read_row(weight.panels, row, table->ne[0], index);
            ggml_get_type_traits(table->type)->to_float(row, describe(op).row<float>(i), table->ne[0]);
        }
        return true;
    }
} row_lookups;

// Any other use of a packed weight is left to the engine, which gets the layout that it expects.
struct OtherUses : ggml::cpu::tensor_traits {
    bool work_size(int, const ggml_tensor* op, size_t&) override {
        for (ggml_tensor* source : op->src) {
            if (source && packed_weight(source)) point_at_plain_copy(source);
        }
        return false;
    }
    bool compute_forward(ggml_compute_params*, ggml_tensor*) override { return false; }
} other_uses;

struct Attentions : ggml::cpu::tensor_traits {
    struct Numbers {
        float scale, alibi_slope, soft_cap;
    };
    static Numbers numbers(const ggml_tensor* op) {
        Numbers numbers;
        std::memcpy(&numbers, op->op_params, sizeof numbers);
        return numbers;
    }
    static Attention arguments(const ggml_tensor* op) {
        const auto source = [&](int index) { return describe(op->src[index]); };
        return {source(0), source(1),    source(2),         source(3),           source(4),
                source(5), describe(op), numbers(op).scale, numbers(op).soft_cap};
    }

    bool work_size(int threads, const ggml_tensor* op, size_t& size) override {
        const Attention attention = arguments(op);
        const bool ours = selection.attention && numbers(op).alibi_slope == 0 && covers(attention) &&
                          std::all_of(op->src, op->src + 3, has_dense_rows);
        // The workers cannot see this thread's selection, so it travels with the operation.
        const_cast<ggml_tensor*>(op)->extra = const_cast<Kernels*>(ours ? selection.attention : nullptr);
        if (!ours) return false;
        // A mask may yet turn out to hold biases. This bounds what the engine's own kernel would then need.
        const int64_t width = op->src[1]->ne[0] + op->src[2]->ne[0], heads = op->src[0]->ne[2];
        const size_t fallback = sizeof(float) * threads * (128 * (width + 64) + heads * (width + 2));
        size = std::max(attention_workspace(attention, threads), fallback);
        return true;
    }
    bool compute_forward(ggml_compute_params* params, ggml_tensor* op) override {
        if (!op->extra) return false;
        if (static_cast<const Kernels*>(op->extra)->attend(arguments(op), team_of(params))) return true;
        ggml_barrier(params->threadpool);  // others may still be reading the plan, which the engine would overwrite
        return false;
    }
} attentions;

struct Hook : ggml::cpu::extra_buffer_type {
    // The loader asks this of each weight, with the operation that the weight is meant for.
    bool supports_op(ggml_backend_device*, const ggml_tensor* op) override {
        for (const ggml_tensor* source : op->src) {
            const ggml_backend_buffer* buffer = source ? source->buffer : nullptr;
            const bool loaded = buffer && buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
            if (loaded && buffer->buft == &panel_buffer_type) return true;
        }
        const ggml_tensor* weight = op->src[0];
        if (Type(weight->type) == Type::bf16 && ggml_cpu_has_avx512_bf16()) return false;  // the engine is quicker
        const bool wanted = is_product(op) || (is_row_lookup(op) && !std::strcmp(weight->name, "token_embd.weight"));
        return wanted && selection.matrices && selection.matrices->for_type(Type(weight->type)) &&
               weight->ne[0] % 32 == 0;
    }

    ggml::cpu::tensor_traits* get_tensor_traits(const ggml_tensor* op) override {
        if (op->op == GGML_OP_FLASH_ATTN_EXT) return &attentions;
        if (!op->src[0] || packed_weight(op)) return nullptr;  // a view computes nothing
        for (size_t i = 1; i < std::size(op->src) && op->src[i]; i++) {
            if (packed_weight(op->src[i])) return &other_uses;
        }
        if (!packed_weight(op->src[0])) return nullptr;
        if (is_product(op)) return &products;
        if (is_row_lookup(op)) return &row_lookups;
        return &other_uses;
    }
} hook;

}  // namespace

void install_hook() {
    panel_buffer_type.device = ggml_backend_dev_by_name("CPU");
    panel_buffer_type.context = &hook;
    // The first type that accepts a weight gets it. AMX comes before us, and the engine's own repacking after.
    auto& types = ggml_backend_cpu_get_extra_buffer_types();
    const auto is_repack = [](auto* type) { return !std::strcmp(ggml_backend_buft_name(type), "CPU_REPACK"); };
    types.insert(std::find_if(types.begin(), types.end(), is_repack), &panel_buffer_type);
}

}  // namespace slotwise
