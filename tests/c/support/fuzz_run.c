/* Running a graph of any origin on made-up inputs. */
#include <math.h>
#include <signal.h>
#include <sys/time.h>

#include "base/integer.h"
#include "fuzz_targets.h"
#include "runtime/model.h"

enum { MOST_PORTS = 32, LARGEST_INPUT = 1 << 14, MICROSECONDS_PER_RUN = 100000 };
enum { LARGEST_CHECKED_WEIGHT = 1000 };

/* What all inputs of one run have in common. */
typedef struct recipe {
    int64_t batch, free_size; /* of the first axis and of the others, where they are free */
    bool has_extreme_floats;  /* not in check mode: fast kernels may overflow, or lose a NaN */
} recipe;

static hr_context *volatile running;

int64_t fuzz_integer(uint64_t *state) {
    static const int edges[] = {4, 5, 6, 7, 8, 16, 30, 31, 32, 42, 61, 62, 63, 63};
    if (fuzz_below(state, 2)) return (int64_t)fuzz_below(state, 13) - 4;
    uint64_t edge = (uint64_t)1 << edges[fuzz_below(state, HR_COUNT_OF(edges))];
    edge = edge + fuzz_below(state, 3) - 1;
    return (int64_t)(fuzz_below(state, 3) ? edge : -edge);
}

double fuzz_real(uint64_t *state) {
    static const double edges[] = {NAN, INFINITY, -INFINITY, 3e38, -3e38, 1e-38, 1e-9, 0.5, -0.5};
    return fuzz_below(state, 2) ? (double)fuzz_integer(state)
                                : edges[fuzz_below(state, HR_COUNT_OF(edges))];
}

/* Most integers are good indices, so that the few bad ones are not the first to be checked. */
static void fill(hr_tensor *tensor, recipe how, uint64_t *state) {
    int64_t count = hr_tensor_count(tensor), odd_values = count ? fuzz_below(state, 4) / 2 * 2 : 0;
    bool is_float = hr_dtype_is_float(tensor->dtype);
    if (is_float && !how.has_extreme_floats) odd_values = 0;
    uint32_t range = 2 + fuzz_below(state, 3);
    for (int64_t i = 0; i < count; i++)
        hr_tensor_set_float(tensor, i,
                            is_float ? fuzz_below(state, 16 * range) / 16.0 - 0.5
                                     : fuzz_below(state, range));
    while (odd_values--) {
        /* One draw to a statement, so that every compiler makes them in the same order. */
        double value = is_float ? fuzz_real(state) : (double)fuzz_integer(state);
        hr_tensor_set_float(tensor, fuzz_below(state, count), value);
    }
}

static hr_status cut_into_sequences(hr_tensor *tensor, int levels, uint64_t *state) {
    int64_t rows = tensor->shape.rank ? tensor->shape.dims[0] : 0;
    const int64_t outer[] = {0, 1, 2}, inner[] = {0, fuzz_below(state, rows + 1), rows};
    const int64_t *offsets[] = {outer, inner};
    int count = (int)hr_min(levels, 2);
    return hr_tensor_set_lod(tensor, count, offsets + 2 - count, (size_t[]){3, 3});
}

static hr_status make_dense(const hr_port *port, recipe how, uint64_t *state,
                            hr_tensor **out_tensor) {
    hr_shape shape = port->shape;
    if (shape.rank < 0) {
        shape.rank = (int)hr_min(fuzz_below(state, 7), 4);
        for (int i = 0; i < shape.rank; i++) shape.dims[i] = HR_UNKNOWN;
    }
    for (int i = 0; i < shape.rank; i++)
        if (shape.dims[i] < 0)
            shape.dims[i] = port->dim_hints[i] > 0 ? port->dim_hints[i]
                            : i                    ? how.free_size
                                                   : how.batch;
    if (!hr_shape_fits(&shape) || hr_shape_count(&shape) > LARGEST_INPUT)
        return hr_fail(HR_UNSUPPORTED, "input '%s' is too large to make up", port->name);
    HR_TRY(
        hr_tensor_create(port->dtype ? port->dtype : HR_F32, shape.rank, shape.dims, out_tensor));
    fill(*out_tensor, how, state);
    return port->lod_levels > 0 ? cut_into_sequences(*out_tensor, port->lod_levels, state) : HR_OK;
}

static hr_status make_input(const hr_port *port, recipe how, uint64_t *state,
                            hr_tensor **out_tensor) {
    if (port->is_optional && fuzz_below(state, 2)) return hr_tensor_create_absent(out_tensor);
    if (port->kind != HR_ARRAY) return make_dense(port, how, state, out_tensor);
    hr_tensor *item = NULL;
    hr_status status = make_dense(port, how, state, &item);
    if (status == HR_OK)
        status = hr_tensor_create_array((hr_tensor *[]){item, item, item}, fuzz_below(state, 4),
                                        out_tensor);
    hr_tensor_release(item);
    return status;
}

static void cancel(int signal) {
    hr_context_cancel(running); /* NOLINT(bugprone-signal-handler): it is made for handlers */
}

/* A Loop may be endless. The clock is the process's own, so that a busy machine changes nothing. */
static void cancel_later(hr_context *context) {
    struct timeval interval = {.tv_usec = context ? MICROSECONDS_PER_RUN : 0};
    running = context;
    sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = cancel, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){interval, interval}, NULL);
}

static hr_status run_once(hr_context *context, uint64_t *state) {
    static const int64_t sizes[] = {0, 1, 2, 3, 4, 4, 4, 6, 8, 9};
    const hr_graph *graph = context->model->graph;
    recipe how = {sizes[fuzz_below(state, 6)],
                  .has_extreme_floats = !context->model->options.check};
    how.free_size = sizes[fuzz_below(state, HR_COUNT_OF(sizes))];
    hr_tensor *inputs[MOST_PORTS] = {0}, *outputs[MOST_PORTS] = {0};
    hr_status status = HR_OK;
    for (int i = 0; i < graph->input_count && status == HR_OK; i++)
        status = make_input(graph->inputs[i], how, state, &inputs[i]);
    cancel_later(context);
    if (status == HR_OK)
        status = hr_context_run(context, inputs, graph->input_count, outputs, graph->output_count);
    cancel_later(NULL);
    for (int i = 0; i < MOST_PORTS; i++) {
        hr_tensor_release(inputs[i]);
        hr_tensor_release(outputs[i]);
    }
    return status;
}

/* A huge weight magnifies last bits until no two implementations agree. */
static bool has_huge_weight(const hr_graph *graph) {
    for (const hr_value *value = graph->newest_value; value; value = value->older) {
        const hr_tensor *weight = &value->tensor;
        if (!weight->data || !hr_dtype_is_float(weight->dtype)) continue;
        for (int64_t i = 0; i < hr_shape_count(&weight->shape); i++)
            if (fabs(hr_tensor_float(weight, i)) > LARGEST_CHECKED_WEIGHT) return true;
    }
    return false;
}

static hr_status create_model(hr_graph *graph, uint64_t *state, hr_model **out_model) {
    /* oneDNN's kernels come up less often, because making their code is slow. */
    static const char *const settings[][4] = {
        {"kernels", "simd", "check", "off"},  {"kernels", "simd", "check", "off"},
        {"kernels", "simd", "check", "on"},   {"kernels", "simd", "passes", "off"},
        {"kernels", "simd", "fusion", "off"}, {"kernels", "plain", "check", "off"},
        {"kernels", "all", "check", "off"},   {"kernels", "onednn", "layout", "nChw8c"}};
    const char *const *setting = settings[fuzz_below(state, HR_COUNT_OF(settings))];
    hr_options *options;
    HR_TRY(hr_options_create(&options));
    options->threads = 1;
    options->run_bytes = 4 << 20;
    hr_status status = hr_options_set(options, setting[0], setting[1]);
    if (status == HR_OK) status = hr_options_set(options, setting[2], setting[3]);
    options->check &= !has_huge_weight(graph);
    if (status == HR_OK) status = hr_model_create(graph, options, out_model);
    hr_options_release(options);
    return status;
}

hr_status fuzz_run_graph(hr_graph *graph, uint64_t seed) {
    if (graph->input_count > MOST_PORTS || graph->output_count > MOST_PORTS)
        return hr_fail(HR_UNSUPPORTED, "the graph has too many inputs or outputs");
    hr_model *model;
    hr_context *context = NULL;
    HR_TRY(create_model(graph, &seed, &model));
    hr_status status = hr_context_create(model, &context);
    if (status == HR_OK) status = run_once(context, &seed);
    /* A context must stay usable after a refusal too. */
    if (status == HR_OK || status == HR_INVALID) status = run_once(context, &seed);
    hr_context_release(context);
    hr_model_release(model);
    return status;
}
