#include "kernels/onednn/job.h"

void hr_dnnl_start(hr_dnnl_job *job, hr_binding *binding, hr_dnnl_describer *describe,
                   double cost) {
    memset(job, 0, offsetof(hr_dnnl_job, operands));
    memset(&job->problem, 0, offsetof(hr_dnnl_problem, operands));
    job->binding = binding;
    job->stand_in = HR_CHANNELS_LAST;
    job->problem.describe = describe;
    job->problem.threads = hr_dnnl_threads_for(cost);
    job->problem.propagation = dnnl_forward_inference;
}

hr_dnnl_operand *hr_dnnl_add(hr_dnnl_job *job, int argument, unsigned roles, hr_dnnl_place place,
                             hr_dnnl_tensor tensor) {
    hr_dnnl_operand *operand = &job->operands[job->operand_count++];
    *operand = (hr_dnnl_operand){argument, roles, place, tensor};
    return operand;
}

/* oneDNN infers a layout by comparing strides, and those of axes of size 1 can mislead it. So an
 * order that differs from a usual one only in such axes is stated as that. */
static hr_format usual_equivalent(hr_format format, const hr_shape *shape) {
    const hr_format channels_last = hr_format_of_layout(HR_CHANNELS_LAST, shape->rank);
    if (!format.is_permuted || hr_format_equal(format, channels_last)) return format;
    if (hr_format_equivalent(format, HR_ROW_MAJOR_FORMAT, shape)) return HR_ROW_MAJOR_FORMAT;
    return hr_format_equivalent(format, channels_last, shape) ? channels_last : format;
}

hr_dnnl_operand *hr_dnnl_add_port(hr_dnnl_job *job, int argument, hr_dnnl_place port) {
    const hr_binding *binding = job->binding;
    bool is_output = port.area == HR_DNNL_OUTPUT;
    const hr_tensor *tensor = (is_output ? binding->out : binding->in)[port.index];
    hr_format format =
        (is_output ? binding->step->outputs : binding->step->inputs)[port.index].format;
    return hr_dnnl_add(
        job, argument, HR_DNNL_ACTIVATION | (is_output ? HR_DNNL_WRITTEN : 0), port,
        hr_dnnl_tensor_of(tensor->dtype, &tensor->shape, usual_equivalent(format, &tensor->shape)));
}

/* Returns whether the stand-in layout changed anything. */
static bool state_problem(hr_dnnl_job *job, bool uses_stand_in) {
    bool is_changed = false;
    job->problem.operand_count = job->operand_count;
    for (int i = 0; i < job->operand_count; i++) {
        const hr_dnnl_operand *operand = &job->operands[i];
        hr_dnnl_tensor wanted = operand->tensor;
        if (uses_stand_in && (operand->roles & HR_DNNL_ACTIVATION)) {
            wanted = hr_dnnl_relaid(&wanted, job->stand_in);
            is_changed |= memcmp(&wanted, &operand->tensor, sizeof wanted) != 0;
        }
        wanted.is_any = (operand->roles & HR_DNNL_WEIGHTS) != 0;
        if (operand->roles & HR_DNNL_AS_F32) wanted.type = dnnl_f32;
        job->problem.operands[i].argument = operand->argument;
        job->problem.operands[i].scale = operand->scale;
        job->problem.operands[i].tensor = wanted;
    }
    return is_changed;
}

static hr_status find_primitive(hr_dnnl_job *job, const hr_dnnl_primitive **out_primitive) {
    state_problem(job, job->needs_stand_in);
    hr_status status = hr_dnnl_share(job->binding, &job->problem, out_primitive);
    if (status == HR_UNSUPPORTED && !job->needs_stand_in && state_problem(job, true))
        status = hr_dnnl_share(job->binding, &job->problem, out_primitive);
    if (status != HR_UNSUPPORTED || !job->takes_reference_at_last) return status;
    state_problem(job, job->needs_stand_in);
    job->problem.allows_reference = true;
    return hr_dnnl_share(job->binding, &job->problem, out_primitive);
}

static hr_status fill_packed(const hr_packing *packing, const hr_tensor *const *sources,
                             void *packed) {
    const const_dnnl_memory_desc_t *layouts = packing->argument;
    memset(packed, 0,
           packing->bytes); /* kernels read the padding, which not every reorder writes */
    return hr_dnnl_reorder_once(layouts[0], sources[0]->data, layouts[1], packed);
}

static hr_status pack(hr_binding *binding, const hr_dnnl_operand *operand,
                      const_dnnl_memory_desc_t own, hr_dnnl_slot *slot) {
    struct {
        hr_dnnl_tensor from;
        hr_dnnl_fingerprint to;
    } detail = {operand->tensor};
    HR_TRY(hr_dnnl_fingerprint_of(slot->descriptor, &detail.to));
    hr_packing packing = {.name = "onednn",
                          .sources = {operand->constant},
                          .detail = &detail,
                          .detail_size = sizeof detail,
                          .bytes = (size_t)detail.to.bytes,
                          .fill = fill_packed,
                          .argument = (const_dnnl_memory_desc_t[]){own, slot->descriptor}};
    slot->place.area = HR_DNNL_PACKED;
    return hr_binding_pack(binding, &packing, &slot->place.packed);
}

/* Copies between an operand's own memory and the slot in which the primitive has it. */
static hr_status append_reorder(hr_binding *binding, const hr_dnnl_operand *operand,
                                const_dnnl_memory_desc_t own, const hr_dnnl_slot *slot) {
    int outer = operand->roles & HR_DNNL_WRITTEN ? 1 : 0;
    hr_dnnl_slot ends[2];
    ends[outer] = (hr_dnnl_slot){.place = operand->place, .descriptor = own};
    ends[!outer] = *slot;
    ends[0].argument = DNNL_ARG_FROM;
    ends[1].argument = DNNL_ARG_TO;
    const hr_dnnl_primitive *reorder;
    HR_TRY(hr_dnnl_share_reorder(binding, ends[0].descriptor, ends[1].descriptor, &reorder));
    if (operand->roles & HR_DNNL_ACTIVATION)
        ((hr_dnnl_sequence *)binding->state)->activation_reorders++;
    return hr_dnnl_append(binding, reorder, ends, 2);
}

static hr_status add_workspace(hr_dnnl_job *job, const_dnnl_memory_desc_t wanted,
                               hr_dnnl_slot *slot) {
    if (!job->workspace.descriptor)
        job->workspace = (hr_dnnl_slot){
            DNNL_ARG_WORKSPACE, hr_dnnl_scratch(job->binding, hr_dnnl.memory_desc_get_size(wanted)),
            wanted};
    *slot = job->workspace;
    if (hr_dnnl.memory_desc_equal(slot->descriptor, wanted)) return HR_OK;
    return hr_fail(HR_UNSUPPORTED,
                   "oneDNN's forward and backward primitives differ in their workspace");
}

/* `own` receives the operands' descriptors, for the caller to destroy. */
static hr_status append_all(hr_dnnl_job *job, const hr_dnnl_primitive *primitive,
                            dnnl_memory_desc_t *own) {
    hr_binding *binding = job->binding;
    hr_dnnl_slot slots[HR_DNNL_OPERANDS + 1];
    bool is_copied_back[HR_DNNL_OPERANDS] = {0};
    int count = job->operand_count;
    for (int i = 0; i < count; i++) {
        const hr_dnnl_operand *operand = &job->operands[i];
        HR_TRY(hr_dnnl_describe(&operand->tensor, &own[i]));
        bool is_as_asked =
            !memcmp(&operand->tensor, &job->problem.operands[i].tensor, sizeof operand->tensor);
        slots[i] =
            (hr_dnnl_slot){operand->argument, operand->place,
                           is_as_asked ? own[i] : hr_dnnl_wanted(primitive, operand->argument)};
        if (operand->constant) {
            HR_TRY(pack(binding, operand, own[i], &slots[i]));
        } else if (!hr_dnnl.memory_desc_equal(own[i], slots[i].descriptor)) {
            slots[i].place =
                hr_dnnl_scratch(binding, hr_dnnl.memory_desc_get_size(slots[i].descriptor));
            is_copied_back[i] = operand->roles & HR_DNNL_WRITTEN;
            if (!is_copied_back[i]) HR_TRY(append_reorder(binding, operand, own[i], &slots[i]));
        }
    }
    const_dnnl_memory_desc_t workspace = hr_dnnl_wanted(primitive, DNNL_ARG_WORKSPACE);
    if (workspace && hr_dnnl.memory_desc_get_size(workspace))
        HR_TRY(add_workspace(job, workspace, &slots[count++]));
    HR_TRY(hr_dnnl_append(binding, primitive, slots, count));
    for (int i = 0; i < job->operand_count; i++)
        if (is_copied_back[i])
            HR_TRY(append_reorder(binding, &job->operands[i], own[i], &slots[i]));
    return HR_OK;
}

hr_status hr_dnnl_submit(hr_dnnl_job *job) {
    const hr_dnnl_primitive *primitive;
    HR_TRY(find_primitive(job, &primitive));
    if (!job->binding->implementation) job->binding->implementation = primitive->implementation;
    dnnl_memory_desc_t own[HR_DNNL_OPERANDS] = {0};
    hr_status status = append_all(job, primitive, own);
    for (int i = 0; i < job->operand_count && own[i]; i++) hr_dnnl.memory_desc_destroy(own[i]);
    return status;
}
