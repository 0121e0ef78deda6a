#include "kernels/onednn/sequence.h"

#include "base/counters.h"
#include "kernels/onednn/nan.h"
#include "tensor/copy.h"

enum { MEMORY_OBJECT_BYTES = 1024 };

typedef struct attachment {
    hr_dnnl_place place;
    void *data; /* what the memory object points to now */
} attachment;

struct hr_dnnl_launch {
    const hr_dnnl_primitive *primitive; /* NULL for a clip */
    bool is_gelu;
    hr_dnnl_place source; /* of a clip or a GELU */
    float low, high;      /* of a clip */
    int count;
    dnnl_exec_arg_t *arguments;
    attachment *attachments;
    hr_dnnl_launch *next;
};

hr_dnnl_place hr_dnnl_scratch(hr_binding *binding, size_t bytes) {
    hr_dnnl_place place = {HR_DNNL_SCRATCH, binding->scratch_bytes};
    binding->scratch_bytes += hr_align(bytes);
    return place;
}

static hr_status add_argument(hr_dnnl_launch *launch, const hr_dnnl_slot *slot) {
    dnnl_exec_arg_t *argument = &launch->arguments[launch->count];
    HR_TRY(hr_dnnl_check(hr_dnnl.memory_create(&argument->memory, slot->descriptor,
                                               hr_dnnl_engine(), DNNL_MEMORY_NONE),
                         "create a memory object"));
    argument->arg = slot->argument;
    launch->attachments[launch->count++].place = slot->place;
    return HR_OK;
}

static void link_launch(hr_dnnl_sequence *sequence, hr_dnnl_launch *launch) {
    *(sequence->last ? &sequence->last->next : &sequence->first) = launch;
    sequence->last = launch;
}

hr_status hr_dnnl_append_clip(hr_binding *binding, hr_dnnl_place source, float low, float high) {
    hr_dnnl_launch *launch = hr_pool_alloc(binding->pool, 1, sizeof *launch);
    if (!launch) return HR_NO_MEMORY;
    *launch = (hr_dnnl_launch){.source = source, .low = low, .high = high};
    link_launch(binding->state, launch);
    if (!binding->implementation) binding->implementation = "headrace:clip";
    return HR_OK;
}

void hr_dnnl_guard_gelu(hr_binding *binding, hr_dnnl_place source) {
    hr_dnnl_launch *launch = ((hr_dnnl_sequence *)binding->state)->last;
    launch->is_gelu = true;
    launch->source = source;
}

hr_status hr_dnnl_append(hr_binding *binding, const hr_dnnl_primitive *primitive,
                         const hr_dnnl_slot *slots, int count) {
    hr_dnnl_sequence *sequence = binding->state;
    if (!sequence->stream)
        HR_TRY(hr_dnnl_check(hr_dnnl.runtime.create_stream(&sequence->stream, hr_dnnl_engine()),
                             "create a stream"));
    hr_dnnl_launch *launch = hr_pool_alloc(binding->pool, 1, sizeof *launch);
    if (!launch) return HR_NO_MEMORY;
    launch->primitive = primitive;
    launch->arguments = hr_pool_alloc(binding->pool, count + 1, sizeof *launch->arguments);
    launch->attachments = hr_pool_alloc(binding->pool, count + 1, sizeof *launch->attachments);
    if (!launch->arguments || !launch->attachments) return HR_NO_MEMORY;
    link_launch(sequence, launch);
    binding->held_bytes += (size_t)(count + 1) * MEMORY_OBJECT_BYTES;

    for (int i = 0; i < count; i++) HR_TRY(add_argument(launch, &slots[i]));
    const_dnnl_memory_desc_t scratchpad = hr_dnnl_wanted(primitive, DNNL_ARG_SCRATCHPAD);
    size_t bytes = hr_dnnl.memory_desc_get_size(scratchpad);
    if (!bytes) return HR_OK;
    return add_argument(
        launch, &(hr_dnnl_slot){DNNL_ARG_SCRATCHPAD, hr_dnnl_scratch(binding, bytes), scratchpad});
}

static void *locate(const hr_binding *binding, const hr_dnnl_place *place) {
    switch (place->area) {
    case HR_DNNL_INPUT:
        return binding->in[place->index]->data;
    case HR_DNNL_OUTPUT:
        return binding->out[place->index]->data;
    case HR_DNNL_SCRATCH:
        return (char *)binding->scratch + place->index;
    default:
        return (void *)place->packed;
    }
}

static dnnl_status_t execute(const hr_binding *binding, dnnl_stream_t stream,
                             const hr_dnnl_launch *launch) {
    if (!launch->primitive) {
        hr_dnnl_clip(binding->out[0], locate(binding, &launch->source), launch->low, launch->high);
        return dnnl_success;
    }
    if (launch->is_gelu &&
        hr_dnnl_gelu_of_extremes(binding->out[0], locate(binding, &launch->source)))
        return dnnl_success;
    for (int i = 0; i < launch->count; i++) {
        attachment *attached = &launch->attachments[i];
        void *data = locate(binding, &attached->place);
        if (data == attached->data) continue;
        dnnl_status_t status = hr_dnnl.memory_set_data_handle(launch->arguments[i].memory, data);
        if (status) return status;
        attached->data = data;
    }
    return hr_dnnl.runtime.execute(launch->primitive->handle, launch->primitive->threads, stream,
                                   launch->count, launch->arguments);
}

hr_status hr_dnnl_run(const hr_binding *binding) {
    const hr_dnnl_sequence *sequence = binding->state;
    dnnl_status_t status = dnnl_success;
    for (const hr_dnnl_launch *launch = sequence->first; launch && !status; launch = launch->next)
        status = execute(binding, sequence->stream, launch);
    if (status)
        return hr_dnnl_check(status, "execute") == HR_NO_MEMORY ? HR_NO_MEMORY : HR_INTERNAL;
    if (sequence->activation_reorders)
        hr_counter_add(HR_COUNTER_REORDERS_RUN, sequence->activation_reorders);
    /* Kernels that see a blocked tensor as a vector compute on its padding too. */
    if (binding->out[0]->block) hr_tensor_zero_padding(binding->out[0]);
    return HR_OK;
}

void hr_dnnl_release(hr_binding *binding) {
    hr_dnnl_sequence *sequence = binding->state;
    for (const hr_dnnl_launch *launch = sequence->first; launch; launch = launch->next)
        for (int i = 0; i < launch->count; i++) hr_dnnl.memory_destroy(launch->arguments[i].memory);
    if (sequence->stream) hr_dnnl.stream_destroy(sequence->stream);
    *sequence = (hr_dnnl_sequence){0};
}
