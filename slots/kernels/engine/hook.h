// Plugs the kernels into the engine's CPU backend, as one of its "extra buffer types".
#pragma once

#include "../kernels.h"
#include "abi.h"

namespace slotwise {

// What the calling thread has asked for. Null leaves the work to the engine.
struct Selection {
    const Kernels* matrices = nullptr;   // for the models that it loads
    const Kernels* attention = nullptr;  // for the graphs that it runs
    bool locks_memory = false;
};
extern thread_local Selection selection;

// A weight in a panel buffer. Its tensor's `extra` points here.
struct PackedWeight {
    const MatrixKernels* kernels;
    char* panels;
    std::vector<char> plain;  // a copy in the file's layout, made only if an operation needs one
};

extern ggml_backend_buffer_type panel_buffer_type;

// Null unless the tensor is a packed weight, or a view of one.
inline PackedWeight* packed_weight(const ggml_tensor* tensor) {
    if (tensor->view_src) tensor = tensor->view_src;
    const bool ours = tensor->buffer && tensor->buffer->buft == &panel_buffer_type;
    return ours ? static_cast<PackedWeight*>(tensor->extra) : nullptr;
}

// Lets the engine's own kernels read a packed weight, or a view of one.
void point_at_plain_copy(ggml_tensor* tensor);

void install_hook();
void use_huge_pages_in_engine();  // for the KV cache, and whatever else it keeps in RAM

// Each returns what is wrong, or null.
const char* check_engine();
const char* check_results(const Kernels&);

}  // namespace slotwise
