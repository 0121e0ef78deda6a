/* Copies a graph with its parameters as inputs. Where constants were computed from stored ones, the
 * stored ones are the parameters. Those that an exporter may have merged are untied. */
#include <stdio.h>

#include "base/map.h"
#include "train/trainee.h"

enum { DEEPEST_RECIPE = 16 };

/* What is known of a value of the source. */
typedef struct trace {
    bool follows_input, follows_parameter;
    bool is_taken;            /* stored, and some reader has it as a parameter */
    bool is_left;             /* a tied reader has left it a constant */
    const char *doubted_name; /* set where a reader has left a constant that may have been learnt */
    hr_value *shared;         /* the parameter of all readers that stay tied */
    int reading_number;       /* of the latest one that met this constant */
    hr_value *lifted;         /* for that reading; NULL where it holds no parameter */
} trace;

typedef struct lifter {
    hr_emitter e;
    hr_trainee *trainee;
    const hr_train_settings *settings;
    /* By the source's value ids. */
    hr_value **copies;
    trace *traces;
    bool *is_shared; /* whether tied readers have a parameter of it; kept between attempts */

    hr_map names;
    hr_reading reading;
    int reading_number;
    int untied_count;
    const char *first_untied;
    bool has_left_reader_behind; /* one kept as a constant what a later one showed to be learnt */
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
    *parameter = (hr_parameter){unused_name(l, name), role, l->reading.fan_in};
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

static bool is_matrix(const hr_shape *shape) {
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] == hr_shape_count(shape)) return false;
    return shape->rank > 1;
}

/* The full name in `unfreeze` makes a parameter of anything. A pattern settles doubts, unless it is
 * there as an exception to `freeze`. */
static hr_verdict verdict_with_options(const lifter *l, const hr_candidate *c) {
    if (hr_train_list_has(l->settings, "unfreeze", c->name)) return HR_LEARNT;
    hr_verdict verdict = hr_judge_candidate(c);
    bool is_asked_for = hr_train_list_matches(l->settings, "unfreeze", c->name) &&
                        !hr_train_list_matches(l->settings, "freeze", c->name);
    return verdict == HR_DOUBTFUL && is_asked_for ? HR_LEARNT : verdict;
}

static hr_value *take_parameter(lifter *l, const hr_candidate *c, const char *name) {
    trace *t = &l->traces[c->stored->id];
    if (t->is_taken && !l->untied_count++) l->first_untied = c->stored->name;
    t->is_taken = true;
    /* What weights are computed from, by a norm or a mask, must be drawn anew as weights are. */
    bool makes_weights = l->reading.role == HR_ROLE_WEIGHTS && is_matrix(&c->stored->tensor.shape);
    return emit_parameter(l, c->stored, name, makes_weights ? HR_ROLE_WEIGHTS : c->role);
}

/* All readers of `tie` get one parameter, if any of them finds it learnt. */
static hr_value *lift_tied(lifter *l, const hr_candidate *c, const hr_value *tie, bool is_learnt) {
    trace *t = &l->traces[tie->id];
    l->is_shared[tie->id] |= is_learnt;
    if (!l->is_shared[tie->id]) {
        t->is_left = true;
        return NULL;
    }
    l->has_left_reader_behind |= t->is_left;
    if (!t->shared) t->shared = take_parameter(l, c, tie->name);
    return t->shared;
}

static bool is_tied_under_any_name(const lifter *l, const hr_candidate *c) {
    return hr_has_real_tie(c->stored) ||
           hr_train_list_matches(l->settings, "keep_tied", c->stored->name) ||
           hr_train_list_matches(l->settings, "keep_tied", c->name);
}

/* `named` is the stored constant, or an Identity of it. */
static hr_value *lift_stored(lifter *l, const hr_value *stored, const hr_value *named,
                             hr_role role) {
    if (hr_shape_count(&stored->tensor.shape) == 0) return NULL;
    const hr_candidate c = {stored, named->name, role, &l->reading};
    hr_verdict verdict = verdict_with_options(l, &c);
    bool is_learnt = verdict == HR_LEARNT, may_tie = !hr_role_is_statistic(role);
    hr_value *parameter = NULL;
    if (may_tie && is_tied_under_any_name(l, &c))
        parameter = lift_tied(l, &c, stored, is_learnt);
    else if (may_tie && !hr_may_be_merged(&c))
        parameter = lift_tied(l, &c, named, is_learnt);
    else if (is_learnt)
        parameter = take_parameter(l, &c, c.name);
    if (!parameter && verdict == HR_DOUBTFUL) l->traces[named->id].doubted_name = c.name;
    return parameter;
}

static hr_value *lift(lifter *l, const hr_value *constant, hr_role role, int depth);

static hr_value *lift_computed(lifter *l, const hr_value *constant, hr_role role, int depth) {
    const hr_node *node = constant->producer;
    if (!node->op->gradient || hr_role_is_statistic(role) || depth == DEEPEST_RECIPE) return NULL;
    hr_value **inputs = hr_alloc(node->input_count + node->output_count, sizeof(hr_value *)),
             *result = NULL;
    if (!inputs) return hr_emit_failure(&l->e, HR_NO_MEMORY);
    bool has_parameter = false;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        inputs[i] = lift(l, node->inputs[i], hr_role_in_recipe(node, i, role), depth + 1);
        has_parameter |= inputs[i] != NULL;
    }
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
    if (t->reading_number == l->reading_number) return t->lifted;
    const hr_value *origin = constant;
    while (hr_node_is(origin->producer, "Identity")) origin = origin->producer->inputs[0];
    t->reading_number = l->reading_number;
    return t->lifted = origin->producer ? lift_computed(l, origin, role, depth)
                                        : lift_stored(l, origin, constant, role);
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
        l->reading_number++;
        l->reading = hr_reading_of(node, i, made.follows_parameter);
        inputs[i] = lift(l, node->inputs[i], l->reading.role, 0);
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

static void notice_doubts(const lifter *l, const hr_graph *model) {
    enum { MOST_NAMED = 5 };
    char names[320] = "";
    int count = 0;
    for (int id = 0; id < model->value_count; id++) {
        const char *name = l->traces[id].doubted_name;
        if (!name || ++count > MOST_NAMED) continue;
        size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, "%s'%s'", length ? ", " : "", name);
    }
    if (count)
        hr_trainee_notice(l->trainee,
                          "%d stored value%s taken for constant and not trained: %s%s; the option "
                          "unfreeze trains any that was learnt",
                          count, count == 1 ? " is" : "s are", names,
                          count > MOST_NAMED ? " and more" : "");
}

static void notice_unties(const lifter *l) {
    if (l->untied_count)
        hr_trainee_notice(l->trainee,
                          "%d shared parameter%s untied, starting with '%s'; the option keep_tied "
                          "keeps real ties",
                          l->untied_count, l->untied_count == 1 ? " was" : "s were",
                          l->first_untied);
}

static hr_status attempt(lifter *l, const hr_graph *model) {
    HR_TRY(hr_graph_create(&l->trainee->graph));
    l->e.graph = l->trainee->graph;
    l->copies = hr_alloc(model->value_count, sizeof(hr_value *));
    l->traces = hr_alloc(model->value_count, sizeof(trace));
    if (l->copies && l->traces)
        copy_graph(l, model);
    else
        l->e.status = HR_NO_MEMORY;
    if (l->e.status == HR_OK && !l->has_left_reader_behind) {
        notice_unties(l);
        notice_doubts(l, model);
    }
    hr_free(l->copies);
    hr_free(l->traces);
    hr_map_free(&l->names);
    return l->e.status;
}

/* A reader that was left behind would go on seeing the old values of a parameter, so the copy is
 * then made again. Each attempt adds to `is_shared`, which ends the loop. */
hr_status hr_lift_parameters(hr_trainee *trainee, const hr_graph *model,
                             const hr_train_settings *settings) {
    trainee->input_count = model->input_count;
    bool *is_shared = hr_alloc(model->value_count, sizeof(bool));
    hr_status status = is_shared ? HR_OK : HR_NO_MEMORY;
    for (bool is_done = false; status == HR_OK && !is_done;) {
        lifter l = {.trainee = trainee, .settings = settings, .is_shared = is_shared};
        hr_trainee_drop_graph(trainee);
        status = attempt(&l, model);
        is_done = !l.has_left_reader_behind;
    }
    hr_free(is_shared);
    return status;
}
