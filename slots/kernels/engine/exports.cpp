// All that Python calls: the choice of kernels, and C entry points for the engine's C++-only functions.
#include <dlfcn.h>

#include <string_view>
#include <typeinfo>

#include "hook.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

using namespace slotwise;

namespace {

const Kernels* kernels_named(const char* name) {
    for (int i = 0; name && usable_kernels(i); i++) {
        if (!std::strcmp(usable_kernels(i)->name, name)) return usable_kernels(i);
    }
    return nullptr;
}

// The image library is loaded only for a projector, so its function is looked up late.
mtmd_memory_usage measure(void* image_library, const char* path, const mtmd_context_params& params) {
    using Measure = mtmd_memory_usage (*)(const char*, mtmd_context_params);
    const auto function = Measure(dlsym(image_library, "_Z21mtmd_get_memory_usagePKc19mtmd_context_params"));
    return function ? function(path, params) : mtmd_memory_usage{};
}

template <typename Kind>
const Kind* as(const llama_memory_i* memory) {
    return reinterpret_cast<const Kind*>(memory);
}

}  // namespace

// Must come before the first model loads. Returns what is wrong, or null.
EXPORT const char* slotwise_install() {
    static const char* const problem = [] {
        const char* found = check_engine();
        if (!found) install_hook();
        for (int i = 0; !found && usable_kernels(i); i++) found = check_results(*usable_kernels(i));
        if (!found) use_huge_pages_in_engine();
        return found;
    }();
    return problem;
}

// Those that this processor runs, quickest first. Null past the last.
EXPORT const char* slotwise_instruction_set(int index) {
    return usable_kernels(index) ? usable_kernels(index)->name : nullptr;
}

EXPORT bool slotwise_has_matrices(const char* name) { return kernels_named(name) && kernels_named(name)->matrix_types; }

// For the calling thread. Each name is an instruction set, or null for the engine's kernels.
EXPORT void slotwise_select(const char* matrices, const char* attention, bool locks_memory) {
    selection = {kernels_named(matrices), kernels_named(attention), locks_memory};
}

EXPORT void slotwise_context_memory(const llama_context* context, void (*report)(void*, size_t, size_t, size_t)) {
    for (const auto& [buffer_type, bytes] : llama_get_memory_breakdown(context)) {
        report(buffer_type, bytes.model, bytes.context, bytes.compute);
    }
}

// The parts of a context's memory that keep a KV cell for every token, and in which sequences can share cells.
EXPORT void slotwise_shared_caches(const llama_memory_i* memory, void (*report)(const void*)) {
    std::string_view kind = typeid(*memory).name();
    kind.remove_prefix(kind.find("llama_"));
    if (kind == "llama_kv_cache_iswa") {
        report(as<llama_kv_cache_iswa>(memory)->get_base());
    } else if (kind == "llama_kv_cache_dsa_iswa") {
        report(as<llama_kv_cache_dsa_iswa>(memory)->get_dsa());
    } else if (kind == "llama_memory_hybrid_iswa") {
        report(as<llama_memory_hybrid_iswa>(memory)->get_mem_attn()->get_base());
    } else if (kind == "llama_memory_hybrid") {
        report(as<llama_memory_hybrid>(memory)->get_mem_attn());
    } else if (kind == "llama_memory_hybrid_idx") {
        report(as<llama_memory_hybrid>(memory)->get_mem_attn());
        if (const auto* indexer = as<llama_memory_hybrid_idx>(memory)->get_mem_idx()) report(indexer);
    } else if (kind != "llama_memory_recurrent" && kind != "llama_kv_cache_dsv4" && kind != "llama_kv_cache_msa") {
        report(memory);
    }
}

EXPORT void slotwise_projector_memory(void* image_library, const char* path, const mtmd_context_params* params,
                                      void (*report)(void*, size_t)) {
    for (const auto& [device, bytes] : measure(image_library, path, *params).backend_mem_usage) report(device, bytes);
}

EXPORT int32_t slotwise_most_image_tokens(void* image_library, const char* path, const mtmd_context_params* params) {
    return measure(image_library, path, *params).image_max_tokens;
}

EXPORT bool slotwise_set_decision_order(llama_batch_ext* batch, int32_t index, int32_t order) {
    return llama_batch_ext_set_decision_order(batch, index, llama_decision_order(order));
}

EXPORT bool slotwise_set_decision_group(llama_batch_ext* batch, int32_t index, int32_t group) {
    return llama_batch_ext_set_decision_group(batch, index, group);
}

EXPORT const char* slotwise_decision_label(const llama_model* model, uint32_t index) {
    return llama_model_decision_label(model, index);
}
