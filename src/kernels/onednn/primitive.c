#include "kernels/onednn/primitive.h"

#include "base/counters.h"
#include "base/integer.h"
#include "base/parallel.h"

enum { LEAST_KILOBYTES = 32, HEADROOM = 48 << 20 };

const_dnnl_memory_desc_t hr_dnnl_argument(const hr_dnnl_request *request, int argument) {
    for (int i = 0; i < request->problem->operand_count; i++)
        if (request->problem->operands[i].argument == argument) return request->descriptors[i];
    return NULL;
}

const_dnnl_memory_desc_t hr_dnnl_either(const hr_dnnl_request *request, int argument,
                                        int gradient) {
    const_dnnl_memory_desc_t value = hr_dnnl_argument(request, argument);
    return value ? value : hr_dnnl_argument(request, gradient);
}

const_dnnl_memory_desc_t hr_dnnl_wanted(const hr_dnnl_primitive *primitive, int argument) {
    return hr_dnnl.primitive_desc_query_md(primitive->description, dnnl_query_exec_arg_md,
                                           argument);
}

/* The scratchpad is ours, as only that is safe on any thread; and f32 means f32. */
static hr_status start_request(hr_dnnl_request *request, int threads) {
    HR_TRY(hr_dnnl_load());
    /* oneDNN's code generator can crash when an allocation fails. */
    HR_TRY(hr_check_headroom(HEADROOM, "to create a oneDNN primitive"));
    request->engine = hr_dnnl_engine();
    request->callers_threads = hr_dnnl.runtime.plan_for_threads(threads);
    dnnl_status_t status = hr_dnnl.primitive_attr_create(&request->attributes);
    if (!status)
        status = hr_dnnl.primitive_attr_set_scratchpad_mode(request->attributes,
                                                            dnnl_scratchpad_mode_user);
    if (!status)
        status =
            hr_dnnl.primitive_attr_set_fpmath_mode(request->attributes, dnnl_fpmath_mode_strict);
    return hr_dnnl_check(status, "set attributes");
}

static void end_request(hr_dnnl_request *request) {
    for (int i = 0; i < HR_DNNL_OPERANDS && request->descriptors[i]; i++)
        hr_dnnl.memory_desc_destroy(request->descriptors[i]);
    if (request->hint) hr_dnnl.primitive_desc_destroy(request->hint);
    if (request->attributes) hr_dnnl.primitive_attr_destroy(request->attributes);
    if (request->callers_threads) hr_dnnl.runtime.plan_for_threads(request->callers_threads);
}

static dnnl_status_t set_post_ops(const hr_dnnl_request *request) {
    dnnl_post_ops_t chain = NULL;
    dnnl_status_t status = hr_dnnl.post_ops_create(&chain);
    for (int i = 0; !status && i < request->problem->post_op_count; i++) {
        const hr_dnnl_post_op *op = &request->problem->post_ops[i];
        const_dnnl_memory_desc_t operand = hr_dnnl_argument(request, hr_dnnl_post_argument(i));
        status = operand
                     ? hr_dnnl.post_ops_append_binary(chain, op->algorithm, operand)
                     : hr_dnnl.post_ops_append_eltwise(chain, op->algorithm, op->alpha, op->beta);
    }
    if (!status) status = hr_dnnl.primitive_attr_set_post_ops(request->attributes, chain);
    if (chain) hr_dnnl.post_ops_destroy(chain);
    return status;
}

static const char *implementation_of(const_dnnl_primitive_desc_t description) {
    const char *name = "";
    hr_dnnl.primitive_desc_query(description, dnnl_query_impl_info_str, 0, (void *)&name);
    return name;
}

static hr_status describe_problem(hr_dnnl_request *request,
                                  dnnl_primitive_desc_t *out_description) {
    const hr_dnnl_problem *problem = request->problem;
    HR_TRY(start_request(request, problem->threads));
    for (int i = 0; i < problem->operand_count; i++)
        HR_TRY(hr_dnnl_describe(&problem->operands[i].tensor, &request->descriptors[i]));
    dnnl_status_t status = problem->post_op_count ? set_post_ops(request) : dnnl_success;
    if (!status && problem->describe_hint) status = problem->describe_hint(request, &request->hint);
    if (!status) status = problem->describe(request, out_description);
    HR_TRY(hr_dnnl_check(status, "take this problem"));
    const char *name = implementation_of(*out_description);
    if (problem->allows_reference || !strstr(name, "ref")) return HR_OK;
    return hr_fail(HR_UNSUPPORTED, "oneDNN has only slow code for this problem (%s)", name);
}

static void destroy_primitive(void *payload) {
    hr_dnnl_primitive *primitive = payload;
    hr_fork_block();
    if (primitive->handle) hr_dnnl.primitive_destroy(primitive->handle);
    hr_fork_unblock();
    hr_free(primitive);
}

static hr_status create_primitive(const_dnnl_primitive_desc_t description, int threads,
                                  int kilobytes, hr_cache_item *out_item) {
    hr_dnnl_primitive *primitive = hr_alloc(1, sizeof *primitive);
    if (!primitive) return HR_NO_MEMORY;
    dnnl_status_t status = hr_dnnl.primitive_create(&primitive->handle, description);
    if (!status)
        status = hr_dnnl.primitive_get_primitive_desc(primitive->handle, &primitive->description);
    hr_status outcome = hr_dnnl_check(status, "create a primitive");
    if (outcome != HR_OK) {
        destroy_primitive(primitive);
        return outcome;
    }
    primitive->implementation = implementation_of(primitive->description);
    primitive->threads = threads;
    hr_counter_add(HR_COUNTER_PRIMITIVES_CREATED, 1);
    *out_item = (hr_cache_item){primitive, (size_t)hr_max(kilobytes, LEAST_KILOBYTES) * 1024,
                                destroy_primitive};
    return HR_OK;
}

static hr_status make_primitive(void *argument, hr_cache_item *out_item) {
    const hr_dnnl_problem *problem = argument;
    hr_dnnl_request request = {problem};
    dnnl_primitive_desc_t description = NULL;
    hr_fork_block();
    hr_status status = describe_problem(&request, &description);
    if (status == HR_OK)
        status = create_primitive(description, problem->threads, problem->kilobytes, out_item);
    if (description) hr_dnnl.primitive_desc_destroy(description);
    end_request(&request);
    hr_fork_unblock();
    return status;
}

hr_status hr_dnnl_share(hr_binding *binding, const hr_dnnl_problem *problem,
                        const hr_dnnl_primitive **out_primitive) {
    size_t key_size = offsetof(hr_dnnl_problem, operands) +
                      (size_t)problem->operand_count * sizeof problem->operands[0];
    void *shared = NULL;
    hr_status status =
        hr_binding_share(binding, problem, key_size, make_primitive, (void *)problem, &shared);
    *out_primitive = shared;
    return status;
}

typedef struct reorder {
    const_dnnl_memory_desc_t from, to;
} reorder;

static int reorder_threads(const reorder *r) {
    return hr_dnnl_threads_for((double)hr_dnnl.memory_desc_get_size(r->to) / sizeof(float));
}

static hr_status make_reorder(void *argument, hr_cache_item *out_item) {
    const reorder *r = argument;
    hr_dnnl_request request = {0};
    dnnl_primitive_desc_t description = NULL;
    int threads = reorder_threads(r);
    hr_fork_block();
    hr_status status = start_request(&request, threads);
    if (status == HR_OK)
        status = hr_dnnl_check(
            hr_dnnl.reorder_primitive_desc_create(&description, r->from, request.engine, r->to,
                                                  request.engine, request.attributes),
            "change a layout");
    if (status == HR_OK) status = create_primitive(description, threads, 0, out_item);
    if (description) hr_dnnl.primitive_desc_destroy(description);
    end_request(&request);
    hr_fork_unblock();
    return status;
}

hr_status hr_dnnl_share_reorder(hr_binding *binding, const_dnnl_memory_desc_t from,
                                const_dnnl_memory_desc_t to,
                                const hr_dnnl_primitive **out_primitive) {
    reorder r = {from, to};
    struct {
        hr_cache_maker *tag;
        int64_t threads;
        hr_dnnl_fingerprint from, to;
    } key = {make_reorder, reorder_threads(&r)};
    HR_TRY(hr_dnnl_fingerprint_of(from, &key.from));
    HR_TRY(hr_dnnl_fingerprint_of(to, &key.to));
    void *shared = NULL;
    hr_status status = hr_binding_share(binding, &key, sizeof key, make_reorder, &r, &shared);
    *out_primitive = shared;
    return status;
}

static dnnl_status_t execute_once(const hr_dnnl_primitive *primitive, void *const *data) {
    dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM}, {DNNL_ARG_TO}, {DNNL_ARG_SCRATCHPAD}};
    dnnl_stream_t stream = NULL;
    dnnl_status_t status = hr_dnnl.runtime.create_stream(&stream, hr_dnnl_engine());
    for (int i = 0; !status && i < HR_COUNT_OF(arguments); i++)
        status =
            hr_dnnl.memory_create(&arguments[i].memory, hr_dnnl_wanted(primitive, arguments[i].arg),
                                  hr_dnnl_engine(), data[i]);
    if (!status)
        status = hr_dnnl.runtime.execute(primitive->handle, primitive->threads, stream,
                                         HR_COUNT_OF(arguments), arguments);
    for (int i = 0; i < HR_COUNT_OF(arguments) && arguments[i].memory; i++)
        hr_dnnl.memory_destroy(arguments[i].memory);
    if (stream) hr_dnnl.stream_destroy(stream);
    return status;
}

hr_status hr_dnnl_reorder_once(const_dnnl_memory_desc_t from, const void *source,
                               const_dnnl_memory_desc_t to, void *target) {
    hr_cache_item item = {0};
    HR_TRY(make_reorder(&(reorder){from, to}, &item));
    void *scratch = hr_alloc_aligned(
        hr_dnnl.memory_desc_get_size(hr_dnnl_wanted(item.payload, DNNL_ARG_SCRATCHPAD)));
    hr_status status =
        scratch
            ? hr_dnnl_check(execute_once(item.payload, (void *[]){(void *)source, target, scratch}),
                            "pack weights")
            : HR_NO_MEMORY;
    hr_free(scratch);
    destroy_primitive(item.payload);
    return status;
}
