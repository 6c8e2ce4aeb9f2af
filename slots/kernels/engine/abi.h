// The parts of llama.cpp that this library touches, declared here because an installed engine has no private headers.
// The dynamic linker finds the functions in the loaded engine. A test compares all this with the real headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

struct ggml_backend;
struct ggml_backend_buffer;
struct ggml_backend_device;
struct ggml_cgraph;
struct ggml_context;
struct ggml_threadpool;

enum ggml_type : unsigned { GGML_TYPE_F32 = 0, GGML_TYPE_F16 = 1, GGML_TYPE_Q8_0 = 8 };
enum ggml_op : unsigned {
    GGML_OP_MUL_MAT = 28,
    GGML_OP_MUL_MAT_ID = 29,
    GGML_OP_GET_ROWS = 39,
    GGML_OP_FLASH_ATTN_EXT = 71,
};
enum ggml_status : int { GGML_STATUS_SUCCESS = 0 };
enum ggml_log_level : unsigned { GGML_LOG_LEVEL_WARN = 3 };
enum ggml_backend_buffer_usage : unsigned { GGML_BACKEND_BUFFER_USAGE_WEIGHTS = 1 };

struct ggml_tensor {
    ggml_type type;
    ggml_backend_buffer* buffer;
    int64_t ne[4];
    size_t nb[4];
    ggml_op op;
    int32_t op_params[16];
    int32_t flags;
    ggml_tensor* src[10];
    ggml_tensor* view_src;
    size_t view_offs;
    void* data;
    char name[64];
    void* extra;
    char padding[8];
};

struct ggml_compute_params {
    int ith, nth;
    size_t wsize;
    void* wdata;
    ggml_threadpool* threadpool;
    bool use_ref;
};

struct ggml_init_params {
    size_t mem_size;
    void* mem_buffer;
    bool no_alloc;
};

struct ggml_type_traits {
    const char* type_name;
    int64_t blck_size, blck_size_interleave;
    size_t type_size;
    bool is_quantized;
    void (*to_float)(const void*, float*, int64_t);
    void* from_float_ref;
};

// In these two tables of functions, those that this library leaves empty are unnamed.
struct ggml_backend_buffer_type {
    struct {
        const char* (*get_name)(ggml_backend_buffer_type*);
        ggml_backend_buffer* (*alloc_buffer)(ggml_backend_buffer_type*, size_t);
        void* unused_1;
        size_t (*get_alignment)(ggml_backend_buffer_type*);
        void* unused_2;
        size_t (*get_alloc_size)(ggml_backend_buffer_type*, const ggml_tensor*);
        void* unused_3[2];
    } iface;
    ggml_backend_device* device;
    void* context;
};

struct ggml_backend_buffer_i {
    void (*free_buffer)(ggml_backend_buffer*);
    void* (*get_base)(ggml_backend_buffer*);
    ggml_status (*init_tensor)(ggml_backend_buffer*, ggml_tensor*);
    void* unused_1;
    void (*set_tensor)(ggml_backend_buffer*, ggml_tensor*, const void*, size_t, size_t);
    void (*get_tensor)(ggml_backend_buffer*, const ggml_tensor*, void*, size_t, size_t);
    void* unused_2[3];
    void (*clear)(ggml_backend_buffer*, uint8_t);
    void* unused_3[4];
};

struct ggml_backend_buffer {
    ggml_backend_buffer_i iface;
    ggml_backend_buffer_type* buft;
    void* context;
    size_t size;
    ggml_backend_buffer_usage usage;
};

namespace ggml::cpu {

class tensor_traits {
public:
    virtual ~tensor_traits();
    virtual bool work_size(int threads, const ggml_tensor* op, size_t& size) = 0;
    virtual bool compute_forward(ggml_compute_params* params, ggml_tensor* op) = 0;
};

class extra_buffer_type {
public:
    virtual ~extra_buffer_type();
    virtual bool supports_op(ggml_backend_device* device, const ggml_tensor* op) = 0;
    virtual tensor_traits* get_tensor_traits(const ggml_tensor* op) = 0;
};

}  // namespace ggml::cpu

std::vector<ggml_backend_buffer_type*>& ggml_backend_cpu_get_extra_buffer_types();

extern "C" {
const char* ggml_version();
const char* ggml_op_name(ggml_op);
size_t ggml_tensor_overhead();
void ggml_log_internal(ggml_log_level, const char* format, ...);
int ggml_cpu_has_avx512_bf16();
void ggml_barrier(ggml_threadpool*);
const ggml_type_traits* ggml_get_type_traits(ggml_type);
size_t ggml_quantize_chunk(ggml_type, const float*, void*, int64_t start, int64_t rows, int64_t width, const float*);

ggml_context* ggml_init(ggml_init_params);
void ggml_free(ggml_context*);
ggml_tensor* ggml_new_tensor_2d(ggml_context*, ggml_type, int64_t, int64_t);
ggml_tensor* ggml_view_1d(ggml_context*, ggml_tensor*, int64_t, size_t offset);
ggml_tensor* ggml_mul_mat(ggml_context*, ggml_tensor*, ggml_tensor*);
ggml_tensor* ggml_flash_attn_ext(ggml_context*, ggml_tensor*, ggml_tensor*, ggml_tensor*, ggml_tensor*, float, float,
                                 float);
const char* ggml_get_name(const ggml_tensor*);
ggml_cgraph* ggml_new_graph(ggml_context*);
void ggml_build_forward_expand(ggml_cgraph*, ggml_tensor*);
ggml_status ggml_graph_compute_with_ctx(ggml_context*, ggml_cgraph*, int threads);

ggml_backend_device* ggml_backend_dev_by_name(const char*);
ggml_backend_buffer_type* ggml_backend_cpu_buffer_type();
const char* ggml_backend_buft_name(ggml_backend_buffer_type*);
ggml_backend_buffer* ggml_backend_buffer_init(ggml_backend_buffer_type*, ggml_backend_buffer_i, void*, size_t);
ggml_backend_buffer* ggml_backend_alloc_ctx_tensors_from_buft(ggml_context*, ggml_backend_buffer_type*);
void ggml_backend_buffer_free(ggml_backend_buffer*);
void ggml_backend_tensor_set(ggml_tensor*, const void*, size_t offset, size_t size);
}

struct llama_batch_ext;
struct llama_context;
struct llama_model;

// Each cache and each of its parts is a llama_memory_i. Only their getters are called, so no field is declared.
struct llama_memory_i {
    virtual ~llama_memory_i();
};
struct llama_kv_cache_iswa {
    llama_memory_i* get_base() const;
};
struct llama_kv_cache_dsa_iswa {
    llama_memory_i* get_dsa() const;
};
struct llama_memory_hybrid {
    llama_memory_i* get_mem_attn() const;
};
struct llama_memory_hybrid_idx {
    llama_memory_i* get_mem_idx() const;
};
struct llama_memory_hybrid_iswa {
    llama_kv_cache_iswa* get_mem_attn() const;
};

enum llama_decision_order : unsigned {};

struct llama_memory_breakdown_data {
    size_t model, context, compute;
};

std::map<ggml_backend_buffer_type*, llama_memory_breakdown_data> llama_get_memory_breakdown(const llama_context*);
bool llama_batch_ext_set_decision_order(llama_batch_ext*, int32_t index, llama_decision_order);
bool llama_batch_ext_set_decision_group(llama_batch_ext*, int32_t index, int32_t group);
const char* llama_model_decision_label(const llama_model*, uint32_t index);

struct mtmd_context_params {
    uint64_t filled_in_by_the_binding[12];
};

struct mtmd_memory_usage {
    std::map<ggml_backend_device*, size_t> backend_mem_usage;
    int image_max_tokens;
    bool use_non_causal;
};
