#include "graph/kernel.h"

#include "base/counters.h"
#include "base/map.h"
#include "graph/constant.h"

bool hr_step_decline(hr_step *step, const char *reason) {
    step->refusal = reason;
    return false;
}

int hr_step_add_input(hr_step *step, hr_value *value) {
    step->inputs[step->input_count] = (hr_step_port){.value = value};
    return step->input_count++;
}

bool hr_step_may_join(const hr_step *step, const hr_node *node) {
    if (!node || !step->may_join || !step->may_join[node->id] || step->node_count == HR_STEP_NODES)
        return false;
    return step->input_count + node->input_count <= HR_STEP_EXTRA_INPUTS;
}

hr_node *hr_step_follower(const hr_step *step) {
    const hr_node *last = step->nodes[step->node_count - 1];
    for (int i = 1; i < last->output_count; i++)
        if (last->outputs[i]->uses) return NULL;
    hr_node *user = hr_value_sole_user(last->outputs[0]);
    return hr_step_may_join(step, user) ? user : NULL;
}

void hr_step_add_node(hr_step *step, hr_node *node) {
    step->nodes[step->node_count++] = node;
}

static hr_status hold(hr_binding *binding, const void *key, size_t key_size, hr_cache_maker *make,
                      void *argument) {
    hr_held *held = hr_pool_alloc(binding->pool, 1, sizeof *held);
    if (!held) return HR_NO_MEMORY;
    HR_TRY(hr_cache_acquire(binding->store, key, key_size, make, argument, &held->item));
    held->next = binding->held;
    binding->held = held;
    return HR_OK;
}

hr_status hr_binding_share(hr_binding *binding, const void *key, size_t key_size,
                           hr_cache_maker *make, void *argument, void **out_payload) {
    HR_TRY(hold(binding, key, key_size, make, argument));

    *out_payload = binding->held->item->payload;
    return HR_OK;
}

static hr_status make_packed(void *argument, hr_cache_item *out_item) {
    const hr_packing *packing = argument;
    hr_tensor tensors[HR_PACKING_SOURCES] = {0};
    const hr_tensor *sources[HR_PACKING_SOURCES] = {0};
    void *packed = hr_alloc_aligned(packing->bytes);
    hr_status status = packed ? HR_OK : HR_NO_MEMORY;
    for (int i = 0; status == HR_OK && i < HR_PACKING_SOURCES; i++) {
        if (!packing->sources[i]) continue;
        status = hr_constant_load(packing->sources[i], !packing->takes_unaligned, &tensors[i]);
        sources[i] = &tensors[i];
    }
    if (status == HR_OK) status = packing->fill(packing, sources, packed);
    for (int i = 0; i < HR_PACKING_SOURCES; i++) {
        hr_tensor_clear(&tensors[i]);
        if (sources[i]) hr_constant_drop_pages(packing->sources[i]);
    }
    if (status != HR_OK) {
        hr_free(packed);
        return status;
    }
    hr_counter_add(HR_COUNTER_WEIGHTS_PACKED, 1);
    *out_item = (hr_cache_item){packed, packing->bytes, hr_free, .is_lasting = true};
    return HR_OK;
}

hr_status hr_binding_pack(hr_binding *binding, const hr_packing *packing, const void **out_packed) {
    struct {
        uint64_t name, bytes, sources[HR_PACKING_SOURCES];
        char detail[HR_PACKING_DETAIL];
    } key;
    if (packing->detail_size > sizeof key.detail)
        return hr_fail(HR_INTERNAL, "the key of packing %s is too long", packing->name);
    key.name = hr_hash(0, packing->name, strlen(packing->name));
    key.bytes = packing->bytes;
    for (int i = 0; i < HR_PACKING_SOURCES; i++)
        key.sources[i] = packing->sources[i] ? packing->sources[i]->constant_id : 0;
    if (packing->detail_size) memcpy(key.detail, packing->detail, packing->detail_size);
    HR_TRY(hold(binding, &key, sizeof key - sizeof key.detail + packing->detail_size, make_packed,
                (void *)packing));
    *out_packed = binding->held->item->payload;
    return HR_OK;
}

void hr_binding_release(hr_binding *binding) {
    if (binding->kernel && binding->kernel->release && binding->state)
        binding->kernel->release(binding);
    for (; binding->held; binding->held = binding->held->next)
        hr_cache_release(binding->held->item);
    binding->held_bytes = 0;
    binding->state = NULL;
}
