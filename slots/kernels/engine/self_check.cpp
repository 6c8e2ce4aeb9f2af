// Makes sure, before any model depends on it, that the loaded engine is the one that abi.h describes.
#include <memory>

#include "hook.h"

namespace slotwise {
namespace {

using Context = std::unique_ptr<ggml_context, decltype(&ggml_free)>;
using Buffer = std::unique_ptr<ggml_backend_buffer, decltype(&ggml_backend_buffer_free)>;

Context new_context(bool allocates) { return {ggml_init({4 << 20, nullptr, !allocates}), ggml_free}; }

ggml_tensor* sample(ggml_context* context, ggml_type type, int width, int rows) {
    std::vector<float> values(width * rows);
    for (size_t i = 0; i < values.size(); i++) values[i] = std::sin(float(i * i % 1009 + rows));
    ggml_tensor* tensor = ggml_new_tensor_2d(context, type, width, rows);
    ggml_quantize_chunk(type, values.data(), tensor->data, 0, rows, width, nullptr);
    return tensor;
}

std::vector<float> compute(ggml_context* context, ggml_tensor* op) {
    ggml_cgraph* graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, op);
    ggml_graph_compute_with_ctx(context, graph, 1);
    const float* values = static_cast<float*>(op->data);
    return {values, values + op->ne[0] * op->ne[1] * op->ne[2]};
}

bool agree(const std::vector<float>& ours, const std::vector<float>& engines) {
    float difference = 0, magnitude = 0;
    for (size_t i = 0; i < ours.size(); i++)
        difference += std::abs(ours[i] - engines[i]), magnitude += std::abs(ours[i]);
    return difference < 0.03f * magnitude;
}

}  // namespace

const char* check_engine() {
    if (std::strcmp(ggml_version(), "1.0.0") != 0) return "it was written for another version of the engine";
    const std::pair<ggml_op, const char*> names[] = {{GGML_OP_MUL_MAT, "MUL_MAT"},
                                                     {GGML_OP_MUL_MAT_ID, "MUL_MAT_ID"},
                                                     {GGML_OP_GET_ROWS, "GET_ROWS"},
                                                     {GGML_OP_FLASH_ATTN_EXT, "FLASH_ATTN_EXT"}};
    for (const auto& [op, name] : names) {
        if (std::strcmp(ggml_op_name(op), name) != 0) return "the engine numbers its operations differently";
    }
    const Context context = new_context(true);
    ggml_tensor* whole = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, 8, 3);
    const ggml_tensor* view = ggml_view_1d(context.get(), whole, 5, 12);
    const bool same = whole->ne[1] == 3 && whole->nb[1] == 32 && view->src[0] == whole && view->view_src == whole &&
                      view->view_offs == 12 && whole->data == whole + 1 && ggml_get_name(view) == view->name;
    return same ? nullptr : "the engine lays out its tensors differently";
}

const char* check_results(const Kernels& kernels) {
    const Context owner = new_context(true), weights_owner = new_context(false);
    ggml_context* context = owner.get();
    ggml_tensor *input = sample(context, GGML_TYPE_F32, 64, 5), *cache = sample(context, GGML_TYPE_F16, 64, 40);
    ggml_tensor* plain = sample(context, GGML_TYPE_Q8_0, 64, 40);
    const auto attention = [&] {
        return compute(context, ggml_flash_attn_ext(context, input, cache, cache, nullptr, 0.125f, 0, 0));
    };
    const std::vector<float> engines = attention();

    selection = {&kernels, &kernels};
    bool same = agree(attention(), engines);
    if (kernels.matrix_types) {
        ggml_tensor* packed = ggml_new_tensor_2d(weights_owner.get(), plain->type, plain->ne[0], plain->ne[1]);
        const Buffer buffer(ggml_backend_alloc_ctx_tensors_from_buft(weights_owner.get(), &panel_buffer_type),
                            ggml_backend_buffer_free);
        ggml_backend_tensor_set(packed, plain->data, 0, plain->nb[2]);
        same &= agree(compute(context, ggml_mul_mat(context, packed, input)),
                      compute(context, ggml_mul_mat(context, plain, input)));
    }
    selection = {};
    return same ? nullptr : "its results differ from the engine's";
}

}  // namespace slotwise
