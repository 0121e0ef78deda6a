#include "runtime/placement.h"

#include "runtime/model.h"
#include "tensor/copy.h"

typedef struct placement {
    hr_output_allocator *allocate;
    void *user;
    const hr_graph *graph;
    hr_tensor **outputs;
} placement;

static _Thread_local const placement *current;

/* A row-major description of new memory of the caller's. */
static hr_status ask(const placement *p, int index, const hr_tensor *result, hr_tensor *out_room) {
    const char *name = p->graph->outputs[index]->name;
    if (result->kind != HR_DENSE)
        return hr_fail(HR_UNSUPPORTED, "output '%s' is %s; expected a dense tensor", name,
                       hr_kind_name(result->kind));
    *out_room = hr_tensor_describe(result->dtype, &result->shape, NULL);
    bool is_given = p->allocate(p->user, (size_t)index, result->dtype, result->shape.rank,
                                result->shape.dims, &out_room->data);
    if (!is_given || (!out_room->data && hr_tensor_bytes(out_room)))
        return hr_fail(HR_NO_MEMORY, "no memory was given for output '%s'", name);
    if (!hr_tensor_is_aligned(out_room))
        return hr_fail(HR_INVALID, "the memory given for output '%s' is not aligned", name);
    return HR_OK;
}

hr_status hr_place_output(hr_tensor *tensor, const hr_tensor *result) {
    if (!current || hr_tensor_is_callers(tensor) || !hr_tensor_is_row_major(result) ||
        !hr_tensor_bytes(result))
        return HR_OK;
    for (int i = 0; i < current->graph->output_count; i++) {
        if (current->outputs[i] != tensor) continue;
        hr_tensor room;
        HR_TRY(ask(current, i, result, &room));
        hr_tensor_clear(tensor);
        tensor->dtype = room.dtype;
        return hr_buffer_wrap(room.data, hr_tensor_bytes(&room), NULL, NULL, &tensor->buffer);
    }
    return HR_OK;
}

static hr_status run(hr_context *context, hr_tensor *const *inputs, const placement *p) {
    for (int i = 0; i < p->graph->output_count; i++) HR_TRY(hr_tensor_new(&p->outputs[i]));
    const placement *outer = current;
    current = p;
    bool grows_caches = context->runner->grows_caches;
    context->runner->grows_caches = false; /* a KV cache would be copied twice */
    hr_status status = hr_context_run_checked(context, inputs, p->outputs);
    context->runner->grows_caches = grows_caches;
    current = outer;
    HR_TRY(status);
    /* These were sized by their own kernels, as the results of a loop are. */
    for (int i = 0; i < p->graph->output_count; i++) {
        if (hr_tensor_is_callers(p->outputs[i])) continue;
        hr_tensor room;
        HR_TRY(ask(p, i, p->outputs[i], &room));
        if (hr_tensor_bytes(&room)) hr_tensor_copy(&room, p->outputs[i]);
    }
    return HR_OK;
}

hr_status hr_context_run_placed(hr_context *context, hr_tensor *const *inputs,
                                hr_output_allocator *allocate, void *user) {
    const hr_graph *graph = context->model->graph;
    placement p = {allocate, user, graph, hr_alloc(graph->output_count, sizeof(hr_tensor *))};
    if (!p.outputs) return HR_NO_MEMORY;
    hr_status status = run(context, inputs, &p);
    for (int i = 0; i < graph->output_count; i++) hr_tensor_release(p.outputs[i]);
    hr_free(p.outputs);
    return status;
}
