/* Copies a graph with its parameters as inputs. Every reader gets a parameter of its own, because
 * exporters merge those that happen to be equal. Where constants were computed from stored ones,
 * the stored ones are the parameters. */
#include "base/map.h"
#include "train/trainee.h"

enum { DEEPEST_RECIPE = 16 };

/* What is known of a value of the source. */
typedef struct trace {
    bool follows_input, follows_parameter;
    bool is_taken;    /* stored, and some reader has it as a parameter */
    hr_value *shared; /* the parameter of all readers that stay tied */
    int reading;      /* the latest one that met this constant */
    hr_value *lifted; /* for that reading; NULL where it holds no parameter */
} trace;

typedef struct lifter {
    hr_emitter e;
    hr_trainee *trainee;
    const hr_train_settings *settings;
    hr_value **copies; /* by the source's value ids, like the traces */
    trace *traces;
    hr_map names;
    int reading;       /* counts the (node, input) pairs */
    hr_role role_read; /* of the constant that the reading started from */
    int64_t fan_in;
    int untied_count;
    const char *first_untied;
} lifter;

static const char *unused_name(lifter *l, const char *wanted) {
    hr_pool *pool = &l->trainee->names;
    if (!*wanted) wanted = "parameter";
    const char *name = hr_pool_format(pool, "%s", wanted);
    for (int n = 2; name && hr_map_get_text(&l->names, name); n++)
        name = hr_pool_format(pool, "%s.%d", wanted, n);
    return name && hr_map_put_text(&l->names, name, l) == HR_OK ? name : NULL;
}

/* Shares the memory of a file where it can. */
static hr_status take_values(hr_tensor *to, const hr_tensor *from) {
    if (from->dtype == HR_F32 && from->buffer) {
        *to = hr_tensor_borrow(from);
        atomic_init(&to->references, 1);
        to->buffer = hr_buffer_retain(from->buffer);
        return HR_OK;
    }
    HR_TRY(hr_tensor_resize(to, HR_F32, &from->shape));
    hr_convert(to->data, HR_F32, from->data, from->dtype, hr_shape_count(&from->shape));
    return HR_OK;
}

static hr_status add_parameter(lifter *l, const hr_value *stored, const char *name, hr_role role) {
    hr_trainee *trainee = l->trainee;
    HR_TRY(hr_reserve(&trainee->parameters, &trainee->parameter_capacity,
                      trainee->parameter_count + 1, sizeof(hr_parameter)));
    hr_parameter *parameter = &trainee->parameters[trainee->parameter_count];
    *parameter = (hr_parameter){unused_name(l, name), role, l->fan_in};
    if (!parameter->name) return HR_NO_MEMORY;
    HR_TRY(hr_tensor_new(&parameter->tensor));
    trainee->parameter_count++;
    return take_values(parameter->tensor, &stored->tensor);
}

static hr_value *emit_parameter(lifter *l, const hr_value *stored, const char *name, hr_role role) {
    hr_status status = l->e.status == HR_OK ? add_parameter(l, stored, name, role) : l->e.status;
    if (status != HR_OK) return hr_emit_failure(&l->e, status);
    hr_port port = hr_port_named(l->trainee->parameters[l->trainee->parameter_count - 1].name);
    port.dtype = HR_F32;
    port.shape = stored->tensor.shape;
    return hr_emit_cast(&l->e, hr_emit_input(&l->e, &port), stored->tensor.dtype);
}

/* No exporter made the tie between readers that each take a part of one tensor, nor that between an
 * embedding and an output layer. */
static bool has_real_tie(const hr_value *stored) {
    bool is_read_in_parts = true, is_looked_up = false, is_multiplied = false;
    for (const hr_use *use = stored->uses; use; use = use->next) {
        is_read_in_parts &= hr_node_is(use->node, "Slice") || hr_node_is(use->node, "Split");
        is_looked_up |= hr_node_is(use->node, "Gather") || hr_node_is(use->node, "Embedding");
        is_multiplied |= hr_is_layer(use->node) || hr_node_is(use->node, "Transpose");
    }
    return is_read_in_parts || (is_looked_up && is_multiplied);
}

static bool is_matrix(const hr_shape *shape) {
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] == hr_shape_count(shape)) return false;
    return shape->rank > 1;
}

/* `name` is the stored constant's own, or that of an Identity of it. */
static hr_value *lift_stored(lifter *l, const hr_value *stored, const char *name, hr_role role) {
    if (!hr_looks_learnt(stored, name, role)) return NULL;
    /* What weights are computed from, by a norm or a mask, must be drawn anew as weights are. */
    if (l->role_read == HR_ROLE_WEIGHTS && is_matrix(&stored->tensor.shape)) role = HR_ROLE_WEIGHTS;
    trace *t = &l->traces[stored->id];
    bool stays_tied =
        !hr_role_is_statistic(role) &&
        (has_real_tie(stored) || hr_train_list_matches(l->settings, "keep_tied", stored->name) ||
         hr_train_list_matches(l->settings, "keep_tied", name));
    if (stays_tied && t->shared) return t->shared;
    if (t->is_taken && !l->untied_count++) l->first_untied = stored->name;
    t->is_taken = true;
    hr_value *parameter = emit_parameter(l, stored, stays_tied ? stored->name : name, role);
    if (stays_tied) t->shared = parameter;
    return parameter;
}

static hr_value *lift(lifter *l, const hr_value *constant, hr_role role, int depth);

static hr_value *lift_computed(lifter *l, const hr_value *constant, hr_role role, int depth) {
    const hr_node *node = constant->producer;
    if (!node->op->gradient || hr_role_is_statistic(role) || depth == DEEPEST_RECIPE) return NULL;
    if (!(node->op->flags & HR_OP_MOVES_DATA) && !hr_node_is(node, "Cast"))
        role = hr_node_is(node, "Mul") ? HR_ROLE_FACTOR : HR_ROLE_TERM;
    hr_value **inputs = hr_alloc(node->input_count + node->output_count, sizeof(hr_value *)),
             *result = NULL;
    if (!inputs) return hr_emit_failure(&l->e, HR_NO_MEMORY);
    bool has_parameter = false;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            has_parameter |= (inputs[i] = lift(l, node->inputs[i], role, depth + 1)) != NULL;
    if (has_parameter) {
        for (int i = 0; i < node->input_count; i++)
            if (!inputs[i]) inputs[i] = hr_emit_copy_of(&l->e, node->inputs[i], l->copies);
        hr_emit_like(&l->e, node, inputs, inputs + node->input_count);
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i] == constant) result = inputs[node->input_count + i];
    }
    hr_free(inputs);
    return result;
}

/* NULL where the constant holds no parameter. */
static hr_value *lift(lifter *l, const hr_value *constant, hr_role role, int depth) {
    trace *t = &l->traces[constant->id];
    if (role == HR_ROLE_NONE || !hr_dtype_is_float(constant->tensor.dtype) || t->follows_input)
        return NULL;
    if (t->reading == l->reading) return t->lifted;
    const hr_value *origin = constant;
    while (hr_node_is(origin->producer, "Identity")) origin = origin->producer->inputs[0];
    t->reading = l->reading;
    return t->lifted = origin->producer ? lift_computed(l, origin, role, depth)
                                        : lift_stored(l, origin, constant->name, role);
}

/* Whatever mode the file was exported in, the trainee is that of inference. */
static void emit_for_inference(hr_emitter *e, const hr_node *node, hr_value *const *inputs,
                               hr_value **outputs) {
    e->name = node->name;
    if (hr_node_is(node, "BatchNormalization")) {
        outputs[0] = hr_emit(e, "BatchNormalization", (hr_values){inputs, node->input_count},
                             HR_ATTRS(hr_float("epsilon", hr_attr_float(node, "epsilon", 1e-5)),
                                      hr_float("momentum", hr_attr_float(node, "momentum", 0.9))));
        for (int i = 1; i < node->output_count; i++) outputs[i] = inputs[2 + i];
        hr_emit_name(e, outputs[0], node->outputs[0]->name);
    } else {
        hr_node copy = *node;
        if (hr_node_is(node, "Dropout") && copy.input_count == 3) copy.input_count = 2;
        hr_emit_like(e, &copy, inputs, outputs);
    }
}

static void copy_node(lifter *l, const hr_node *node) {
    trace made = {0};
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        made.follows_input |= l->traces[node->inputs[i]->id].follows_input;
        made.follows_parameter |= l->traces[node->inputs[i]->id].follows_parameter;
    }
    made.follows_input |= !node->outputs[0]->is_constant;
    if (!made.follows_input) return; /* its readers will ask for it */
    hr_value **inputs = hr_alloc(node->input_count + node->output_count, sizeof(hr_value *));
    if (!inputs) {
        hr_emit_failure(&l->e, HR_NO_MEMORY);
        return;
    }
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        l->reading++;
        l->fan_in = hr_fan_in(node, i);
        l->role_read = hr_role_of_input(node, i, made.follows_parameter);
        inputs[i] = lift(l, node->inputs[i], l->role_read, 0);
        made.follows_parameter |= inputs[i] != NULL;
        if (!inputs[i]) inputs[i] = hr_emit_copy_of(&l->e, node->inputs[i], l->copies);
    }
    emit_for_inference(&l->e, node, inputs, inputs + node->input_count);
    for (int i = 0; i < node->output_count; i++) {
        l->copies[node->outputs[i]->id] = inputs[node->input_count + i];
        l->traces[node->outputs[i]->id] = made;
    }
    hr_free(inputs);
}

static void copy_graph(lifter *l, const hr_graph *model) {
    for (int i = 0; i < model->input_count; i++) {
        l->copies[model->inputs[i]->value->id] = hr_emit_input(&l->e, model->inputs[i]);
        l->traces[model->inputs[i]->value->id].follows_input = true;
    }
    for (const hr_node *node = model->first; node && l->e.status == HR_OK; node = node->next)
        copy_node(l, node);
    for (int i = 0; i < model->output_count && l->e.status == HR_OK; i++)
        hr_emit_output_like(&l->e, model->outputs[i],
                            hr_emit_copy_of(&l->e, model->outputs[i]->value, l->copies));
}

hr_status hr_lift_parameters(hr_trainee *trainee, const hr_graph *model,
                             const hr_train_settings *settings) {
    HR_TRY(hr_graph_create(&trainee->graph));
    trainee->input_count = model->input_count;
    lifter l = {{trainee->graph},
                trainee,
                settings,
                hr_alloc(model->value_count, sizeof(hr_value *)),
                hr_alloc(model->value_count, sizeof(trace))};
    if (l.copies && l.traces)
        copy_graph(&l, model);
    else
        l.e.status = HR_NO_MEMORY;
    if (l.untied_count)
        hr_trainee_notice(trainee,
                          "%d shared parameter%s untied, starting with '%s'; the option keep_tied "
                          "keeps real ties",
                          l.untied_count, l.untied_count == 1 ? " was" : "s were", l.first_untied);
    hr_free(l.copies);
    hr_free(l.traces);
    hr_map_free(&l.names);
    return l.e.status;
}
