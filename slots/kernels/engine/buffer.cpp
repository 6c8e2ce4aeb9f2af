// The memory that holds packed weights. The engine writes and reads it in the file's layout.
#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>
#include <deque>
#include <future>
#include <thread>

#include "hook.h"

namespace slotwise {
namespace {

struct Storage {
    void* memory = nullptr;
    std::deque<PackedWeight> weights;
};

Storage& storage_of(ggml_backend_buffer* buffer) { return *static_cast<Storage*>(buffer->context); }
int64_t rows_of(const ggml_tensor* tensor) { return tensor->ne[1] * tensor->ne[2] * tensor->ne[3]; }

// Huge pages miss the TLB less often, and take a third of the time to fault in.
void advise_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t huge = 2 << 20;
    const uintptr_t first = divide_up(uintptr_t(memory), huge) * huge, end = (uintptr_t(memory) + size) / huge * huge;
    if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

// Calls `fill(first, count)` on shares of the rows, each a multiple of `step`. Most of the time that it takes to fill
// new memory goes on page faults, which threads can share.
template <class Fill>
void fill_in_parallel(int64_t rows, int64_t row_bytes, int64_t step, Fill fill) {
    const int64_t most = std::clamp(std::thread::hardware_concurrency(), 1u, 8u);
    const int64_t threads = std::clamp<int64_t>(rows * row_bytes >> 20, 1, most);
    const int64_t share = divide_up(rows, threads * step) * step;
    std::vector<std::future<void>> shares;
    for (int64_t first = share; first < rows; first += share) {
        shares.push_back(std::async(fill, first, std::min(share, rows - first)));
    }
    fill(0, std::min(share, rows));
    for (std::future<void>& filling : shares) filling.get();
}

void clear(ggml_backend_buffer* buffer, uint8_t value) {
    char* base = static_cast<char*>(buffer->iface.get_base(buffer));
    fill_in_parallel(buffer->size, 1, 64,
                     [=](int64_t first, int64_t count) { std::memset(base + first, value, count); });
}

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
    fill_in_parallel(rows_of(tensor), tensor->nb[1], max_panel_rows, [&](int64_t first, int64_t count) {
        const size_t offset = first * tensor->nb[1];
        weight.kernels->pack(static_cast<const char*>(data) + offset, weight.panels + offset, tensor->ne[0], count);
    });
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
    advise_huge_pages(memory, size);
    if (selection.locks_memory && mlock(memory, size) != 0) {
        ggml_log_internal(GGML_LOG_LEVEL_WARN, "failed to mlock %zu bytes of weights: %s\n", size,
                          std::strerror(errno));
    }
    ggml_backend_buffer_i functions{};
    functions.get_base = [](ggml_backend_buffer* buffer) { return storage_of(buffer).memory; };
    functions.init_tensor = init_tensor;
    functions.set_tensor = set_tensor;
    functions.get_tensor = get_tensor;
    functions.clear = clear;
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

void use_huge_pages_in_engine() {
    static const auto engines = ggml_backend_cpu_buffer_type()->iface.alloc_buffer;
    ggml_backend_cpu_buffer_type()->iface.alloc_buffer = [](ggml_backend_buffer_type* type, size_t size) {
        ggml_backend_buffer* buffer = engines(type, size);
        if (!buffer) return buffer;
        advise_huge_pages(buffer->iface.get_base(buffer), size);
        buffer->iface.clear = clear;  // the KV cache is first touched here
        return buffer;
    };
}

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
