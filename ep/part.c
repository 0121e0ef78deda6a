/* A part that has been claimed: opening it, and running it from any number of threads. */
#include <pthread.h>
#include <time.h>

#include "encode.h"
#include "park.h"

/* Waking parked workers takes tens of microseconds, which a shorter run would notice. */
static const double LEAST_PARKED_SECONDS = 1e-3;

/* What one run needs. */
typedef struct slot {
    struct slot *next;
    hr_context *context;
    double latest_seconds;
    hr_tensor *inputs[];
} slot;

typedef struct part {
    OrtNodeComputeInfo base;
    hr_model *model;
    bool parks, has_run;
    pthread_mutex_t lock;
    slot *idle;
} part;

typedef struct run {
    ep_scope s;
    const part *part;
    slot *slot;
    OrtKernelContext *kernel;
} run;

static slot *take_slot(ep_scope *s, part *p) {
    pthread_mutex_lock(&p->lock);
    slot *taken = p->idle;
    if (taken) p->idle = taken->next;
    /* ONNX Runtime has freed its weights by now. This returns their pages before ours are packed.
     */
    if (!p->has_run) hr_model_trim(p->model);
    p->has_run = true;
    pthread_mutex_unlock(&p->lock);
    if (taken) return taken;
    taken = calloc(1, sizeof *taken + hr_model_input_count(p->model) * sizeof(hr_tensor *));
    if (!taken) {
        ep_fail(s, ORT_FAIL, "out of memory");
        return NULL;
    }
    ep_keep(s, hr_context_create(p->model, &taken->context));
    if (!s->status) return taken;
    free(taken);
    return NULL;
}

static void return_slot(part *p, slot *used) {
    pthread_mutex_lock(&p->lock);
    used->next = p->idle;
    p->idle = used;
    pthread_mutex_unlock(&p->lock);
}

static void wrap_input(run *r, size_t index) {
    const OrtValue *value = NULL;
    const void *data = NULL;
    EP_ASK(&r->s, KernelContext_GetInput, r->kernel, index, &value);
    if (!value)
        ep_fail(&r->s, ORT_INVALID_ARGUMENT, "input '%s' is missing",
                hr_port_name(hr_model_input(r->part->model, index)));
    ep_shape shape = ep_tensor_shape(&r->s, value);
    EP_ASK(&r->s, GetTensorData, value, &data);
    if (!r->s.status)
        ep_keep(&r->s, hr_tensor_wrap((hr_dtype)shape.type, (int)shape.rank, shape.dims,
                                      (void *)data, &r->slot->inputs[index]));
}

static bool allocate_output(void *user, size_t index, hr_dtype dtype, int rank, const int64_t *dims,
                            void **out_data) {
    run *r = user;
    const hr_port *port = hr_model_output(r->part->model, index);
    if (dtype != hr_port_dtype(port))
        ep_fail(&r->s, ORT_FAIL, "headrace: output '%s' is %s; expected %s", hr_port_name(port),
                hr_dtype_name(dtype), hr_dtype_name(hr_port_dtype(port)));
    OrtValue *value = NULL;
    EP_ASK(&r->s, KernelContext_GetOutput, r->kernel, index, dims, (size_t)rank, &value);
    if (!value) ep_fail(&r->s, ORT_FAIL, "there is no place for output '%s'", hr_port_name(port));
    EP_ASK(&r->s, GetTensorMutableData, value, out_data);
    return !r->s.status;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void run_model(void *state) {
    run *r = state;
    size_t count = hr_model_input_count(r->part->model);
    double start = seconds();
    for (size_t i = 0; i < count; i++) wrap_input(r, i);
    if (!r->s.status)
        ep_keep(&r->s,
                hr_context_run_into(r->slot->context, r->slot->inputs, count, allocate_output, r));
    for (size_t i = 0; i < count; i++) {
        hr_tensor_release(r->slot->inputs[i]);
        r->slot->inputs[i] = NULL;
    }
    r->slot->latest_seconds = seconds() - start;
}

static OrtStatus *compute(OrtNodeComputeInfo *self, void *state, OrtKernelContext *kernel) {
    part *p = (part *)self;
    run r = {.part = p, .kernel = kernel};
    if (!(r.slot = take_slot(&r.s, p))) return ep_scope_end(&r.s);
    OrtStatus *parking = NULL;
    if (p->parks && r.slot->latest_seconds > LEAST_PARKED_SECONDS)
        parking = ep_run_alone(kernel, run_model, &r);
    else
        run_model(&r);
    return_slot(p, r.slot);
    if (!parking) return ep_scope_end(&r.s);
    ort->ReleaseStatus(ep_scope_end(&r.s));
    return parking;
}

static OrtStatus *create_state(OrtNodeComputeInfo *self, OrtNodeComputeContext *context,
                               void **out_state) {
    *out_state = self;
    return NULL;
}

static void release_state(OrtNodeComputeInfo *self, void *state) {}

/* ONNX Runtime frees its copy of the weights once the session is ready. Ours are mapped from the
 * model's file where it has them, and so take no memory once they have been packed. */
static hr_model *open_part(ep_scope *s, const ep_provider *provider, const OrtGraph *graph,
                           const OrtNode *fused) {
    const ep_selection all = {graph, ep_graph_nodes(s, graph), ep_node_inputs(s, fused),
                              ep_node_outputs(s, fused)};
    ep_encoded encoded = ep_encode(s, provider, &all);
    const char *path = "";
    hr_bundle *weights = NULL;
    hr_model *model = NULL;
    EP_ASK(s, Graph_GetModelPath, graph, &path);
    if (!s->status) ep_keep(s, hr_bundle_detach(encoded.weights, *path ? path : NULL, &weights));
    if (!s->status)
        ep_keep(s, hr_model_open_with_weights(encoded.data, encoded.size, weights,
                                              provider->options, &model));
    hr_bundle_release(weights);
    ep_encoded_clear(&encoded);
    if (model && hr_model_input_count(model) != all.inputs.count)
        ep_fail(s, ORT_FAIL, "a part needs %zu inputs; ONNX Runtime gives it %zu",
                hr_model_input_count(model), all.inputs.count);
    return model;
}

void ep_release_parts(OrtEp *provider, OrtNodeComputeInfo **parts, size_t count) {
    for (size_t i = 0; i < count; i++) {
        part *p = (part *)parts[i];
        if (!p) continue;
        while (p->idle) {
            slot *next = p->idle->next;
            hr_context_release(p->idle->context);
            free(p->idle);
            p->idle = next;
        }
        hr_model_release(p->model);
        pthread_mutex_destroy(&p->lock);
        free(p);
        parts[i] = NULL;
    }
}

OrtStatus *ep_compile_parts(OrtEp *self, const OrtGraph **graphs, const OrtNode **fused_nodes,
                            size_t count, OrtNodeComputeInfo **parts, OrtNode **context_nodes) {
    const ep_provider *provider = (const ep_provider *)self;
    ep_scope s = {0};
    size_t made = 0;
    for (; made < count && !s.status; made++) {
        part *p = malloc(sizeof *p);
        parts[made] = (OrtNodeComputeInfo *)p;
        if (p)
            *p = (part){{EP_API_VERSION, create_state, compute, release_state},
                        open_part(&s, provider, graphs[made], fused_nodes[made]),
                        provider->may_contend && provider->is_split,
                        .lock = PTHREAD_MUTEX_INITIALIZER};
        else
            ep_fail(&s, ORT_FAIL, "out of memory");
    }
    if (s.status) ep_release_parts(self, parts, made);
    return ep_scope_end(&s);
}
