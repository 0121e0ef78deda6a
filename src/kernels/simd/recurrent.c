/* LSTM and GRU with packed weights. The input's share of every step is one product, made first. */
#include "ops/signal/recurrent.h"

#include "base/parallel.h"
#include "kernels/simd/finish.h"
#include "kernels/simd/product.h"

typedef struct params {
    int ports[HR_RNN_PEEPHOLES]; /* by input, or HR_NO_PORT */
} params;

typedef struct state {
    const hr_simd *simd;
    const hr_binding *binding;
    hr_recurrent layer;
    int64_t width; /* of all gates */
    hr_blocking blocking;
    /* Per direction: the packed W, the packed R, and the biases to add to each of the two. */
    const float *weights;
    int64_t r_start, bias_start, weights_size;
    /* Per direction, in scratch: every step's sums, one step's sums from the state, h and c. */
    int64_t scratch_size;
} state;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    params *p = step->params;
    hr_recurrent layer;
    if (!hr_simd_takes_type(step) ||
        hr_recurrent_of(node, &node->inputs[0]->tensor.shape, &node->inputs[HR_RNN_R]->tensor.shape,
                        &layer) != HR_OK)
        return false;
    if (!layer.has_default_activations || layer.is_batch_major || layer.couples_input_forget ||
        __builtin_isfinite(layer.clip) || hr_node_input(node, HR_RNN_PEEPHOLES) ||
        (layer.cell == HR_CELL_GRU && !layer.linear_before_reset))
        return hr_step_decline(step, "it takes only the usual cell");
    for (int i = 0; i < HR_RNN_PEEPHOLES; i++) {
        hr_value *input = hr_node_input(node, i);
        bool is_weight = i == HR_RNN_W || i == HR_RNN_R || i == HR_RNN_BIAS;
        if (input && is_weight && !input->is_constant)
            return hr_step_decline(step, "the weights are not constant");
        p->ports[i] = input && !is_weight ? hr_step_add_input(step, input) : HR_NO_PORT;
    }
    return true;
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    const state *s = packing->argument;
    const int64_t inputs = s->layer.input_size, hidden = s->layer.hidden_size, width = s->width;
    for (int64_t d = 0; d < s->layer.directions; d++) {
        float *to = (float *)packed + d * s->weights_size, *bias = to + s->bias_start;
        hr_pack_matrix(s->simd, (const float *)sources[0]->data + d * width * inputs, inputs, 1,
                       width, inputs, to);
        hr_pack_matrix(s->simd, (const float *)sources[1]->data + d * width * hidden, hidden, 1,
                       width, hidden, to + s->r_start);
        for (int64_t i = 0; i < 2 * width; i++)
            bias[i] = sources[2] ? ((const float *)sources[2]->data)[2 * d * width + i] : 0;
    }
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_node *node = binding->step->nodes[0];
    hr_recurrent *layer = &s->layer;
    *s = (state){hr_simd_routines(), binding};
    HR_TRY(hr_recurrent_of(node, &binding->in[0]->shape, &node->inputs[HR_RNN_R]->tensor.shape,
                           layer));
    s->width = layer->gates * layer->hidden_size;
    s->blocking = hr_plan_blocks(s->simd, layer->steps * layer->batch, s->width, layer->input_size,
                                 layer->directions);
    s->r_start = hr_packed_size(s->simd, layer->input_size, s->width);
    s->bias_start = s->r_start + hr_packed_size(s->simd, layer->hidden_size, s->width);
    s->weights_size = s->bias_start + hr_round_up(2 * s->width, HR_WIDEST_PANEL);
    s->scratch_size = hr_round_up(
        layer->batch * ((layer->steps + 1) * s->width + 2 * layer->hidden_size), HR_WIDEST_PANEL);
    binding->scratch_bytes = (size_t)(layer->directions * s->scratch_size) * sizeof(float);
    hr_packing packing = {.name = "simd recurrent",
                          .sources = {node->inputs[HR_RNN_W], node->inputs[HR_RNN_R],
                                      hr_node_input(node, HR_RNN_BIAS)},
                          .bytes = (size_t)(layer->directions * s->weights_size) * sizeof(float),
                          .fill = pack,
                          .argument = s};
    return hr_binding_pack(binding, &packing, (const void **)&s->weights);
}

static const hr_tensor *input_of(const state *s, int index) {
    int port = ((const params *)s->binding->step->params)->ports[index];
    return port == HR_NO_PORT ? NULL : s->binding->in[port];
}

static float *scratch_of(const state *s, int64_t direction) {
    return (float *)s->binding->scratch + direction * s->scratch_size;
}

static void project_inputs(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    hr_product product =
        hr_plain_product(0, s->width, s->layer.input_size, hr_panel_width(s->simd));
    for (int64_t task = begin; task < end; task++) {
        int64_t direction = task / hr_task_count(&s->blocking);
        hr_block block = hr_block_of(&s->blocking, task % hr_task_count(&s->blocking));
        const float *weights = s->weights + direction * s->weights_size;
        hr_aim_at_block(s->simd, &s->blocking, block, weights, &product);
        product.a = (const float *)s->binding->in[0]->data + block.row * product.a_pitch;
        product.c = scratch_of(s, direction) + block.row * s->width + block.column;
        product.store.bias = weights + s->bias_start + block.column;
        hr_multiply(s->simd, &product);
    }
}

/* Copies, or zeroes where there is no source. */
static void set_floats(float *to, const float *from, int64_t count) {
    if (from)
        memcpy(to, from, (size_t)count * sizeof(float));
    else
        memset(to, 0, (size_t)count * sizeof(float));
}

static int64_t length_of(const state *s, int64_t sequence) {
    const hr_tensor *lengths = input_of(s, HR_RNN_LENGTHS);
    return lengths ? hr_tensor_int(lengths, sequence) : s->layer.steps;
}

/* Takes one sequence one step on. In reverse, a short sequence waits for its last element. */
static void advance(const state *s, int64_t direction, int64_t time, int64_t sequence) {
    const int64_t batch = s->layer.batch, size = s->layer.hidden_size;
    float *sums = scratch_of(s, direction),
          *from_state = sums + (s->layer.steps * batch + sequence) * s->width;
    float *hidden = sums + (s->layer.steps + 1) * batch * s->width + sequence * size;
    bool is_inside = time < length_of(s, sequence);
    if (is_inside && s->layer.cell == HR_CELL_LSTM)
        s->simd->lstm_cell(from_state, hidden + batch * size, hidden, size);
    else if (is_inside)
        s->simd->gru_cell(sums + (time * batch + sequence) * s->width, from_state, hidden, size);
    float *y = (float *)s->binding->out[0]->data +
               ((time * s->layer.directions + direction) * batch + sequence) * size;
    set_floats(y, is_inside ? hidden : NULL, size);
}

static void run_direction(const state *s, int64_t direction) {
    const hr_recurrent *layer = &s->layer;
    const int64_t batch = layer->batch, size = layer->hidden_size, states = batch * size;
    float *sums = scratch_of(s, direction), *hidden = sums + (layer->steps + 1) * batch * s->width;
    for (int i = 0; i < 2; i++) {
        const hr_tensor *initial = input_of(s, HR_RNN_INITIAL_H + i);
        set_floats(hidden + i * states,
                   initial ? (const float *)initial->data + direction * states : NULL, states);
    }
    hr_product product = hr_plain_product(batch, s->width, size, hr_panel_width(s->simd));
    product.a = hidden;
    product.b = s->weights + direction * s->weights_size + s->r_start;
    product.c = sums + layer->steps * batch * s->width;
    product.store.bias = s->weights + direction * s->weights_size + s->bias_start + s->width;
    for (int64_t i = 0; i < layer->steps; i++) {
        int64_t time = direction == 1 || layer->direction == HR_REVERSE ? layer->steps - 1 - i : i;
        if (layer->cell == HR_CELL_LSTM) product.store.residual = sums + time * batch * s->width;
        hr_multiply(s->simd, &product);
        for (int64_t sequence = 0; sequence < batch; sequence++)
            advance(s, direction, time, sequence);
    }
    for (int i = 1; i < s->binding->step->output_count; i++)
        for (int64_t sequence = 0; sequence < batch; sequence++)
            set_floats((float *)s->binding->out[i]->data + direction * states + sequence * size,
                       length_of(s, sequence) ? hidden + (i - 1) * states + sequence * size : NULL,
                       size);
}

static void run_directions(void *argument, int64_t begin, int64_t end, int thread) {
    for (int64_t direction = begin; direction < end; direction++)
        run_direction(argument, direction);
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const hr_recurrent *layer = &s->layer;
    HR_TRY(hr_recurrent_check_lengths(layer, input_of(s, HR_RNN_LENGTHS)));
    hr_parallel_for(layer->directions * hr_task_count(&s->blocking), s->blocking.task_cost,
                    project_inputs, s);
    hr_parallel_for(
        layer->directions,
        hr_cost_of_products(layer->steps * layer->batch * layer->hidden_size * s->width),
        run_directions, s);
    return HR_OK;
}

const hr_kernel hr_simd_recurrent_kernel = {
    .name = "simd_recurrent",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"LSTM", "GRU", NULL},
    .params_size = sizeof(params),
    .state_size = sizeof(state),
    .accepts = accepts,
    .reshape = reshape,
    .run = run,
};
