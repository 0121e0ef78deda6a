/* Low-rank adapters (LoRA): x W becomes x W + scale (x A^T) B^T, where A is [rank, inputs] and B,
 * which starts as zeros, is [outputs, rank]. */
#include "base/parse.h"
#include "ops/common/gradient.h"
#include "train/names.h"
#include "train/trainee.h"

/* A node that multiplies its input 0 by a stored matrix. */
typedef struct site {
    hr_node *node;
    const hr_value *stored;
    int64_t inputs, outputs;
    bool has_row_per_output, is_rounded; /* the latter if the node does not read f32 as stored */
    const char *module;                  /* or NULL */
    size_t adapter;
} site;

typedef struct adapting {
    hr_trainee *trainee;
    const hr_train_settings *settings;
    site *sites;
    size_t site_count, site_capacity;
} adapting;

static bool only_turns(const hr_node *node) {
    return hr_node_is(node, "Transpose") || hr_node_is(node, "Identity");
}

static bool swaps_axes(const hr_node *node) {
    const int64_t *order;
    return hr_node_is(node, "Transpose") && (!hr_attr_ints(node, "perm", &order) || order[0] == 1);
}

static bool find_site(const hr_trainee *trainee, hr_node *node, site *out) {
    if (node->input_count < 2 || node->outputs[0]->is_constant) return false;
    const hr_value *weights = node->inputs[1];
    *out = (site){node, weights, hr_attr_int(node, "K", 0), hr_attr_int(node, "N", 0),
                  .is_rounded = true};
    if (hr_node_is(node, "MatMulNBits")) return true;
    if (!(node->op->flags & HR_OP_MATMUL) || hr_attr_int(node, "transA", 0) ||
        weights->tensor.shape.rank != 2)
        return false;
    bool is_turned = hr_attr_int(node, "transB", 0);
    *out = (site){node, weights, weights->tensor.shape.dims[is_turned],
                  weights->tensor.shape.dims[!is_turned], is_turned};
    for (const hr_node *step;
         (step = out->stored->producer) &&
         (only_turns(step) || hr_node_is(step, "Cast") || hr_node_is(step, "DequantizeLinear"));
         out->stored = step->inputs[0]) {
        out->has_row_per_output ^= swaps_axes(step);
        out->is_rounded |= !only_turns(step);
    }
    const hr_parameter *parameter = hr_trainee_parameter(trainee, out->stored);
    return parameter ? !parameter->is_new : weights->is_constant;
}

/* The path of the weights, without a last part that only says what they are. */
static const char *find_module(hr_trainee *trainee, const site *s) {
    const hr_parameter *parameter = hr_trainee_parameter(trainee, s->stored);
    const char *module = hr_module_of(&trainee->paths, s->node);
    const char *path = parameter ? hr_parameter_path(parameter) : s->stored->name;
    bool is_table = parameter && parameter->role == HR_ROLE_TABLE;
    if (module && *module && (!parameter || is_table)) return module;
    const char *last = hr_name_last_part(path);
    size_t length = last > path && hr_name_starts_with(last, "weight") ? (size_t)(last - path) - 1
                                                                       : strlen(path);
    return hr_pool_text(&trainee->names, path, length);
}

static bool site_matches(hr_trainee *trainee, const site *s, const char *pattern) {
    const hr_parameter *parameter = hr_trainee_parameter(trainee, s->stored);
    const char *path = hr_pool_format(&trainee->names, "%s.weight", s->module);
    return hr_pattern_matches(pattern, s->module) || hr_pattern_matches(pattern, s->node->name) ||
           hr_pattern_matches(pattern, parameter ? parameter->name : s->stored->name) ||
           (path && hr_pattern_matches(pattern, path));
}

/* Keeps the sites that a pattern matches. */
static hr_status choose_sites(adapting *a) {
    if (!a->site_count)
        return hr_fail(HR_INVALID, "option lora: the model multiplies by no stored matrix");
    const char *pattern;
    for (size_t at = 0; (pattern = hr_train_list_next(a->settings, "lora", &at));) {
        bool matches = false;
        for (site *s = a->sites; s < a->sites + a->site_count; s++)
            if (site_matches(a->trainee, s, pattern)) s->adapter = matches = true;
        if (!matches)
            return hr_fail(HR_INVALID,
                           "option lora: '%s' matches no matrix multiplication; their names run "
                           "from '%s' to '%s', and * stands for any text",
                           pattern, a->sites[0].module, a->sites[a->site_count - 1].module);
    }
    size_t kept = 0;
    for (size_t i = 0; i < a->site_count; i++)
        if (a->sites[i].adapter) a->sites[kept++] = a->sites[i];
    a->site_count = kept;
    return HR_OK;
}

static hr_status find_sites(adapting *a) {
    for (hr_node *node = a->trainee->graph->first; node; node = node->next) {
        site s;
        if (!find_site(a->trainee, node, &s)) continue;
        if (!(s.module = find_module(a->trainee, &s))) return HR_NO_MEMORY;
        HR_TRY(hr_reserve(&a->sites, &a->site_capacity, a->site_count + 1, sizeof s));
        a->sites[a->site_count++] = s;
    }
    return choose_sites(a);
}

static int count_readers(const hr_value *value) {
    int count = 0;
    for (const hr_use *use = value->uses; use; use = use->next)
        count += only_turns(use->node) ? count_readers(use->node->outputs[0]) : 1;
    return count;
}

static bool share_adapter(const site *a, const site *b) {
    return a->stored == b->stored && a->has_row_per_output == b->has_row_per_output;
}

/* Merging is exact where the weights are f32, and all that read them have this adapter. */
static bool can_be_merged(const adapting *a, const site *s) {
    int adapted = 0;
    for (const site *other = a->sites; other < a->sites + a->site_count; other++)
        adapted += share_adapter(s, other) && !other->is_rounded;
    return hr_trainee_parameter(a->trainee, s->stored) && adapted == count_readers(s->stored);
}

static hr_status add_adapter(adapting *a, site *s) {
    hr_trainee *trainee = a->trainee;
    int64_t rank = a->settings->lora_rank;
    hr_adapter made = {trainee->parameter_count, a->settings->lora_alpha / (double)rank,
                       s->has_row_per_output, can_be_merged(a, s)};
    if (made.is_merged)
        made.weights = (size_t)(hr_trainee_parameter(trainee, s->stored) - trainee->parameters);
    const char *down = hr_pool_format(&trainee->names, "%s.lora_A.weight", s->module),
               *up = hr_pool_format(&trainee->names, "%s.lora_B.weight", s->module);
    if (!down || !up) return HR_NO_MEMORY;
    hr_emitter e = {trainee->graph};
    hr_trainee_add_parameter(trainee, &e, down, HR_ROLE_WEIGHTS, s->inputs,
                             &(hr_shape){2, {rank, s->inputs}});
    hr_trainee_add_parameter(trainee, &e, up, HR_ROLE_BIAS, rank,
                             &(hr_shape){2, {s->outputs, rank}});
    HR_TRY(e.status);
    HR_TRY(hr_reserve(&trainee->adapters, &trainee->adapter_capacity, trainee->adapter_count + 1,
                      sizeof made));
    trainee->adapters[s->adapter = trainee->adapter_count++] = made;
    return HR_OK;
}

static hr_value *emit_factor(hr_emitter *e, const hr_trainee *trainee, hr_value *x, size_t index) {
    hr_value *matrix = e->graph->inputs[trainee->input_count + index]->value;
    hr_value *turned = hr_emit_unary(e, "Transpose", matrix);
    const char *name = hr_pool_format(&e->graph->pool, "%s.T", matrix->name);
    if (!name) return hr_emit_failure(e, HR_NO_MEMORY);
    hr_emit_name(e, turned, name);
    return hr_emit_binary(e, "MatMul", x, turned);
}

static hr_status emit_adapters(const adapting *a, bool are_merged) {
    const hr_trainee *trainee = a->trainee;
    for (const site *s = a->sites; s < a->sites + a->site_count; s++) {
        const hr_adapter *adapter = &trainee->adapters[s->adapter];
        if (adapter->is_merged != are_merged) continue;
        hr_emitter e = {trainee->graph, s->node->next,
                        trainee->parameters[adapter->first_factor].name};
        hr_value *y = s->node->outputs[0], *x = hr_emit_cast(&e, s->node->inputs[0], HR_F32);
        hr_value *low = emit_factor(&e, trainee, x, adapter->first_factor);
        double scale = adapter->scale * hr_attr_float(s->node, "alpha", 1);
        if (scale != 1) low = hr_emit_with_scalar(&e, "Mul", low, scale);
        hr_value *change = emit_factor(&e, trainee, low, adapter->first_factor + 1);
        hr_value *sum = hr_emit_binary(&e, "Add", y, hr_emit_cast(&e, change, y->tensor.dtype));
        HR_TRY(e.status);
        hr_graph_replace_uses(e.graph, y, sum);
        hr_node_set_input(sum->producer, 0, y);
        sum->name = y->name;
        y->name = "";
    }
    return HR_OK;
}

static hr_status adapt(adapting *a) {
    hr_trainee *trainee = a->trainee;
    HR_TRY(find_sites(a));
    for (site *s = a->sites; s < a->sites + a->site_count; s++) {
        const site *earlier = a->sites;
        while (!share_adapter(earlier, s)) earlier++;
        s->adapter = earlier->adapter;
        if (earlier == s) HR_TRY(add_adapter(a, s));
    }
    HR_TRY(emit_adapters(a, false));
    HR_TRY(hr_copy_graph(trainee->graph, &trainee->merged_graph));
    return emit_adapters(a, true);
}

hr_status hr_add_adapters(hr_trainee *trainee, const hr_train_settings *settings) {
    adapting a = {trainee, settings};
    hr_status status = adapt(&a);
    hr_free(a.sites);
    return status;
}

void hr_merge_adapter(const hr_adapter *adapter, const hr_tensor *down, const hr_tensor *up,
                      float *weights) {
    int64_t rank = down->shape.dims[0], inputs = down->shape.dims[1], outputs = up->shape.dims[0];
    int64_t output_stride = adapter->has_row_per_output ? inputs : 1,
            input_stride = adapter->has_row_per_output ? 1 : outputs;
    const float *a = down->data, *b = up->data;
    for (int64_t n = 0; n < outputs; n++)
        for (int64_t k = 0; k < inputs; k++) {
            double change = 0;
            for (int64_t r = 0; r < rank; r++)
                change += (double)b[n * rank + r] * a[r * inputs + k];
            weights[n * output_stride + k * input_stride] += (float)(adapter->scale * change);
        }
}
