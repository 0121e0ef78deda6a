/* libheadrace_onednn.so: the only code that links to oneDNN. libheadrace opens it on first use, and
 * calls oneDNN through its table. It also holds the glue for oneDNN's threading runtime. */
#ifndef HR_KERNELS_ONEDNN_MODULE_MODULE_H
#define HR_KERNELS_ONEDNN_MODULE_MODULE_H

#include <dnnl.h>
#include <dnnl_debug.h>
#include <pthread.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The functions of oneDNN that we call, without their prefix. */
#define HR_DNNL_FUNCTIONS(F)                                                                       \
    F(batch_normalization_backward_primitive_desc_create)                                          \
    F(batch_normalization_forward_primitive_desc_create)                                           \
    F(binary_primitive_desc_create)                                                                \
    F(concat_primitive_desc_create)                                                                \
    F(convolution_backward_data_primitive_desc_create)                                             \
    F(convolution_backward_weights_primitive_desc_create)                                          \
    F(convolution_forward_primitive_desc_create)                                                   \
    F(deconvolution_backward_data_primitive_desc_create)                                           \
    F(deconvolution_backward_weights_primitive_desc_create)                                        \
    F(deconvolution_forward_primitive_desc_create)                                                 \
    F(eltwise_backward_primitive_desc_create)                                                      \
    F(eltwise_forward_primitive_desc_create)                                                       \
    F(engine_create)                                                                               \
    F(get_effective_cpu_isa)                                                                       \
    F(inner_product_forward_primitive_desc_create)                                                 \
    F(layer_normalization_backward_primitive_desc_create)                                          \
    F(layer_normalization_forward_primitive_desc_create)                                           \
    F(matmul_primitive_desc_create)                                                                \
    F(memory_create)                                                                               \
    F(memory_desc_create_with_strides)                                                             \
    F(memory_desc_create_with_tag)                                                                 \
    F(memory_desc_destroy)                                                                         \
    F(memory_desc_equal)                                                                           \
    F(memory_desc_get_size)                                                                        \
    F(memory_desc_query)                                                                           \
    F(memory_destroy)                                                                              \
    F(memory_set_data_handle)                                                                      \
    F(pooling_backward_primitive_desc_create)                                                      \
    F(pooling_forward_primitive_desc_create)                                                       \
    F(post_ops_append_binary)                                                                      \
    F(post_ops_append_eltwise)                                                                     \
    F(post_ops_create)                                                                             \
    F(post_ops_destroy)                                                                            \
    F(primitive_attr_create)                                                                       \
    F(primitive_attr_destroy)                                                                      \
    F(primitive_attr_set_fpmath_mode)                                                              \
    F(primitive_attr_set_post_ops)                                                                 \
    F(primitive_attr_set_scales_mask)                                                              \
    F(primitive_attr_set_scratchpad_mode)                                                          \
    F(primitive_attr_set_zero_points_mask)                                                         \
    F(primitive_create)                                                                            \
    F(primitive_desc_destroy)                                                                      \
    F(primitive_desc_query)                                                                        \
    F(primitive_desc_query_md)                                                                     \
    F(primitive_destroy)                                                                           \
    F(primitive_get_primitive_desc)                                                                \
    F(reorder_primitive_desc_create)                                                               \
    F(set_max_cpu_isa)                                                                             \
    F(set_primitive_cache_capacity)                                                                \
    F(set_verbose)                                                                                 \
    F(softmax_backward_primitive_desc_create)                                                      \
    F(softmax_forward_primitive_desc_create)                                                       \
    F(status2str)                                                                                  \
    F(stream_destroy)                                                                              \
    F(sum_primitive_desc_create)

/* What the module needs of libheadrace, which exports none of it. */
typedef struct hr_dnnl_host {
    void (*parallel_for)(int64_t count, int64_t cost_per_item,
                         void (*function)(void *argument, int64_t begin, int64_t end, int thread),
                         void *argument);
    void (*rest_thread_pool)(bool at_once);
    bool (*start_thread)(pthread_t *out_thread, void *(*function)(void *), void *argument);
    bool (*has_room_for_threads)(int count);
} hr_dnnl_host;

/* threadpool.cpp or openmp.c, as oneDNN was built. */
typedef struct hr_dnnl_runtime {
    /* Sets the thread count for which this thread creates primitives. Returns the count before,
     * which may be the host's, and is to be set again afterwards. */
    int (*plan_for_threads)(int threads);
    dnnl_status_t (*create_stream)(dnnl_stream_t *out_stream, dnnl_engine_t engine);
    /* `threads` is the count for which the primitive was created. Returns when it is done. */
    dnnl_status_t (*execute)(const_dnnl_primitive_t primitive, int threads, dnnl_stream_t stream,
                             int count, const dnnl_exec_arg_t *arguments);
} hr_dnnl_runtime;

typedef struct hr_dnnl_module {
#define HR_DNNL_FIELD(name)                                                                        \
    __typeof__(dnnl_##name) *name; /* NOLINT(bugprone-macro-parentheses)                           \
                                    */
    HR_DNNL_FUNCTIONS(HR_DNNL_FIELD)
#undef HR_DNNL_FIELD
    hr_dnnl_runtime runtime;
} hr_dnnl_module;

/* The module's one exported function. `host` must last as long as the process. */
typedef void hr_dnnl_module_opener(const hr_dnnl_host *host, hr_dnnl_module *out_module);
__attribute__((visibility("default"))) hr_dnnl_module_opener hr_dnnl_open_module;

hr_dnnl_runtime hr_dnnl_start_runtime(const hr_dnnl_host *services);

#ifdef __cplusplus
}
#endif

#endif
