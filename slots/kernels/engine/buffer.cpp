// The memory that holds packed weights. The engine writes and reads it in the file's layout.
#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>
#include <deque>

#include "hook.h"

namespace slotwise {
namespace {

struct Storage {
    void* memory = nullptr;
    std::deque<PackedWeight> weights;
};

Storage& storage_of(ggml_backend_buffer* buffer) { return *static_cast<Storage*>(buffer->context); }
int64_t rows_of(const ggml_tensor* tensor) { return tensor->ne[1] * tensor->ne[2] * tensor->ne[3]; }

ggml_status init_tensor(ggml_backend_buffer* buffer, ggml_tensor* tensor) {
    if (!tensor->view_src) {
        const MatrixKernels* kernels = selection.matrices->for_type(Type(tensor->type));
        tensor->extra = &storage_of(buffer).weights.emplace_back(PackedWeight{kernels, (char*)tensor->data, {}});
    }
    return GGML_STATUS_SUCCESS;
}

// The loader always writes a whole tensor.
void set_tensor(ggml_backend_buffer*, ggml_tensor* tensor, const void* data, size_t, size_t) {
    const PackedWeight& weight = *packed_weight(tensor);
    weight.kernels->pack(static_cast<const char*>(data), weight.panels, tensor->ne[0], rows_of(tensor));
}

void get_tensor(ggml_backend_buffer*, const ggml_tensor* tensor, void* data, size_t offset, size_t size) {
    const PackedWeight& weight = *packed_weight(tensor);
    const ggml_tensor* whole = tensor->view_src ? tensor->view_src : tensor;
    std::vector<char> row(whole->nb[1]);
    for (size_t done = 0, count; done < size; done += count) {
        const size_t at = tensor->view_offs + offset + done;
        weight.kernels->read_row(weight.panels, row.data(), whole->ne[0], at / row.size());
        count = std::min(size - done, row.size() - at % row.size());
        std::memcpy(static_cast<char*>(data) + done, row.data() + at % row.size(), count);
    }
}

ggml_backend_buffer* allocate(ggml_backend_buffer_type* type, size_t size) {
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
    madvise(memory, size, MADV_HUGEPAGE);
#endif
    if (selection.locks_memory && mlock(memory, size) != 0) {
        ggml_log_internal(GGML_LOG_LEVEL_WARN, "failed to mlock %zu bytes of weights: %s\n", size,
                          std::strerror(errno));
    }
    ggml_backend_buffer_i functions{};
    functions.get_base = [](ggml_backend_buffer* buffer) { return storage_of(buffer).memory; };
    functions.init_tensor = init_tensor;
    functions.set_tensor = set_tensor;
    functions.get_tensor = get_tensor;
    functions.clear = [](ggml_backend_buffer* buffer, uint8_t value) {
        std::memset(storage_of(buffer).memory, value, buffer->size);
    };
    functions.free_buffer = [](ggml_backend_buffer* buffer) {
        munmap(storage_of(buffer).memory, buffer->size);
        delete &storage_of(buffer);
    };
    return ggml_backend_buffer_init(type, functions, new Storage{memory, {}}, size);
}

}  // namespace

ggml_backend_buffer_type panel_buffer_type = [] {
    ggml_backend_buffer_type type{};
    type.iface.get_name = [](ggml_backend_buffer_type*) { return "CPU_PANELS"; };
    type.iface.alloc_buffer = allocate;
    type.iface.get_alignment = [](ggml_backend_buffer_type*) { return size_t(64); };
    type.iface.get_alloc_size = [](ggml_backend_buffer_type*, const ggml_tensor* tensor) {
        return size_t(divide_up(rows_of(tensor), max_panel_rows) * max_panel_rows * tensor->nb[1]);
    };
    return type;
}();

void point_at_plain_copy(ggml_tensor* tensor) {
    PackedWeight& weight = *packed_weight(tensor);
    const ggml_tensor* whole = tensor->view_src ? tensor->view_src : tensor;
    if (weight.plain.empty()) {
        weight.plain.resize(rows_of(whole) * whole->nb[1]);
        get_tensor(nullptr, whole, weight.plain.data(), 0, weight.plain.size());
    }
    tensor->data = weight.plain.data() + tensor->view_offs;
}

}  // namespace slotwise
