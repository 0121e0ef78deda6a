/* Copies a graph with its parameters as inputs. Where constants were computed from stored ones, the
 * stored ones are the parameters. Those that an exporter may have merged are untied. */
#include <math.h>
#include <stdio.h>

#include "train/names.h"
#include "train/tail.h"
#include "train/ties.h"
#include "train/trainee.h"

enum { DEEPEST_RECIPE = 16 };

/* What is known of a value of the source. */
typedef struct trace {
    bool follows_input, follows_parameter;
    bool is_taken;            /* stored, and some reader has it as a parameter */
    const char *doubted_name; /* set where a reader has left a constant that may have been learnt */
    const char *guessed_name; /* set where a parameter may have been a buffer */
    int reading_number;       /* of the latest one that met this constant */
    hr_value *lifted;         /* for that reading; NULL where it holds no parameter */
} trace;

typedef struct lifter {
    hr_emitter e;
    hr_trainee *trainee;
    const hr_train_settings *settings;
    hr_ties *ties;          /* kept between attempts */
    const hr_stage *stages; /* by the source's node ids; NULL unless the graph computes its loss */
    int attempt;
    /* By the source's value ids. */
    hr_value **copies;
    trace *traces;

    hr_map file_names;
    hr_reading reading;
    int reading_number;
    int untied_count;
    const char *first_untied;
    bool has_left_reader_behind; /* one kept as a constant what a later one showed to be learnt */
} lifter;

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

static hr_status add_path(hr_trainee *trainee, hr_parameter *parameter, const char *path) {
    if (!path || strcmp(path, parameter->name) == 0) return HR_OK;
    hr_path_list **end = &parameter->paths;
    for (; *end; end = &(*end)->next)
        if (strcmp(path, (*end)->path) == 0) return HR_OK;
    if (!(*end = hr_pool_alloc(&trainee->names, 1, sizeof **end))) return HR_NO_MEMORY;
    (*end)->path = path;
    return HR_OK;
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
    bool is_asked_for = hr_candidate_is_listed(l->settings, "unfreeze", c) &&
                        !hr_candidate_is_listed(l->settings, "freeze", c);
    return verdict == HR_DOUBTFUL && is_asked_for ? HR_LEARNT : verdict;
}

/* A copy of a merged tensor is named by its own path, where that is known. */
static const char *name_for(const lifter *l, const hr_candidate *c) {
    const hr_provenance *from = &c->provenance;
    if (from->is_merged || from->is_exponential) return from->path;
    bool is_copy = hr_map_get_text(&l->trainee->taken_names, c->name) != NULL;
    bool has_module = from->module && *from->module && !hr_role_is_statistic(c->role);
    return is_copy && has_module && hr_is_named_as_attribute(c->name) ? from->usual_path : c->name;
}

static hr_status fill_parameter(lifter *l, const hr_tie *tie, hr_parameter *parameter) {
    const hr_candidate *c = &tie->first;
    parameter->is_new = false;
    if (tie->twin && tie->twin->attempt == l->attempt && tie->twin->value)
        parameter->twin = l->trainee->parameters[tie->twin->parameter].name;
    if (!(parameter->file_name = hr_trainee_claim_name(l->trainee, &l->file_names, c->name)))
        return HR_NO_MEMORY;
    HR_TRY(add_path(l->trainee, parameter, c->provenance.path));
    if (!c->provenance.is_exponential) return take_values(parameter->tensor, &c->stored->tensor);
    HR_TRY(hr_tensor_resize(parameter->tensor, HR_F32, &c->stored->tensor.shape));
    hr_tensor_set_float(parameter->tensor, 0, log(hr_tensor_float(&c->stored->tensor, 0)));
    return HR_OK;
}

/* `role` is that in which a reader has found it learnt. */
static hr_value *emit_parameter(lifter *l, hr_tie *tie, hr_role role) {
    const hr_candidate *c = &tie->first;
    const hr_tensor *stored = &c->stored->tensor;
    trace *t = &l->traces[c->stored->id];
    if (t->is_taken && !c->provenance.is_certain && !l->untied_count++)
        l->first_untied = c->stored->name;
    t->is_taken = true;
    /* What weights are computed from, by a norm or a mask, must be drawn anew as weights are. */
    if (l->reading.role == HR_ROLE_WEIGHTS && is_matrix(&stored->shape)) role = HR_ROLE_WEIGHTS;
    tie->parameter = l->trainee->parameter_count;
    const char *name = name_for(l, c);
    hr_value *value = hr_trainee_add_parameter(l->trainee, &l->e, name ? name : c->name, role,
                                               l->reading.fan_in, &stored->shape);
    if (l->e.status == HR_OK)
        l->e.status = fill_parameter(l, tie, &l->trainee->parameters[tie->parameter]);
    if (c->provenance.is_exponential) value = hr_emit_unary(&l->e, "Exp", value);
    return hr_emit_cast(&l->e, value, stored->dtype);
}

/* A matrix that layers share belongs to each of their modules. */
static void note_reader(lifter *l, const hr_tie *tie, const hr_candidate *c) {
    if (l->e.status != HR_OK) return;
    hr_parameter *parameter = &l->trainee->parameters[tie->parameter];
    bool is_matrix_of_layer =
        l->reading.role == HR_ROLE_WEIGHTS || l->reading.role == HR_ROLE_TABLE;
    l->e.status = add_path(l->trainee, parameter, c->provenance.path);
    if (tie->reading.node == l->reading.node || !is_matrix_of_layer) return;
    if (l->e.status == HR_OK)
        l->e.status = add_path(l->trainee, parameter, tie->first.provenance.usual_path);
    if (l->e.status == HR_OK)
        l->e.status = add_path(l->trainee, parameter, c->provenance.usual_path);
}

/* All readers of a tie get one parameter, if any of them finds it learnt. */
static hr_value *lift_tied(lifter *l, const hr_candidate *c, bool is_learnt) {
    bool is_transposed;
    hr_tie *tie = hr_tie_of(l->ties, c, &is_transposed);
    if (!tie) return hr_emit_failure(&l->e, HR_NO_MEMORY);
    if (tie->attempt != l->attempt) {
        tie->attempt = l->attempt;
        tie->is_left = false;
        tie->value = NULL;
    }
    tie->is_learnt |= is_learnt;
    if (!tie->is_learnt) {
        tie->is_left = true;
        return NULL;
    }
    l->has_left_reader_behind |= tie->is_left;
    if (!tie->value) tie->value = emit_parameter(l, tie, c->role);
    note_reader(l, tie, c);
    return is_transposed ? hr_emit_unary(&l->e, "Transpose", tie->value) : tie->value;
}

/* `named` is the stored constant, or an Identity of it. */
static hr_value *lift_stored(lifter *l, const hr_value *stored, const hr_value *named,
                             hr_role role) {
    int64_t count = hr_shape_count(&stored->tensor.shape);
    if (count == 0) return NULL;
    hr_candidate c = {stored, named,       named->name,
                      role,   &l->reading, hr_is_uniform(&stored->tensor)};
    hr_trace_candidate(&l->trainee->paths, &c);
    hr_verdict verdict = verdict_with_options(l, &c);
    bool is_literal = verdict == HR_FIXED && count == 1 && hr_is_named_by_exporter(c.name);
    hr_value *parameter = is_literal ? NULL : lift_tied(l, &c, verdict == HR_LEARNT);
    if (!parameter && verdict == HR_DOUBTFUL) l->traces[named->id].doubted_name = c.name;
    if (parameter && hr_may_be_buffer(&c) && !hr_candidate_is_listed(l->settings, "freeze", &c) &&
        !hr_candidate_is_listed(l->settings, "unfreeze", &c))
        l->traces[named->id].guessed_name = c.name;
    return parameter;
}

static hr_value *lift(lifter *l, const hr_value *constant, hr_role role, int depth);

static hr_value *lift_computed(lifter *l, const hr_value *constant, hr_role role, int depth) {
    const hr_node *node = constant->producer;
    if (!node->op->gradient || hr_role_is_statistic(role) || depth == DEEPEST_RECIPE ||
        hr_node_is(node, "DequantizeLinear"))
        return NULL;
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
    /* Quantized weights stay so, however few. Other constants wait for their readers. */
    if (!made.follows_input && hr_node_is(node, "DequantizeLinear"))
        hr_emit_node_copy(&l->e, node, l->copies);
    if (!made.follows_input) return;
    hr_value **inputs = hr_alloc(node->input_count + node->output_count, sizeof(hr_value *));
    if (!inputs) {
        hr_emit_failure(&l->e, HR_NO_MEMORY);
        return;
    }
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        l->reading_number++;
        l->reading = hr_reading_of(node, i, made.follows_parameter);
        l->reading.is_in_loss = l->stages && l->stages[node->id] == HR_STAGE_LOSS;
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

/* Names the values that were trained on a guess, or else those that were left in doubt. */
static void notice_doubts(const lifter *l, const hr_graph *model, bool are_trained) {
    enum { MOST_NAMED = 5 };
    char names[320] = "";
    int count = 0;
    for (int id = 0; id < model->value_count; id++) {
        const char *name = are_trained ? l->traces[id].guessed_name : l->traces[id].doubted_name;
        if (!name || ++count > MOST_NAMED) continue;
        size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, "%s'%s'", length ? ", " : "", name);
    }
    if (count)
        hr_trainee_notice(l->trainee, "%d stored value%s %s: %s%s; the option %s", count,
                          count == 1 ? " is" : "s are",
                          are_trained
                              ? "trained, though the file does not tell parameters from buffers"
                              : "taken for constant and not trained",
                          names, count > MOST_NAMED ? " and more" : "",
                          are_trained ? "freeze keeps any that is a buffer"
                                      : "unfreeze trains any that was learnt");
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
    /* Adapters leave all of that frozen. */
    if (l->e.status == HR_OK && !l->has_left_reader_behind && !l->settings->has_lora) {
        notice_unties(l);
        notice_doubts(l, model, false);
        notice_doubts(l, model, true);
    }
    hr_free(l->copies);
    hr_free(l->traces);
    hr_map_free(&l->file_names);
    return l->e.status;
}

/* A reader that was left behind would go on seeing the old values of a parameter, so the copy is
 * then made again. Each attempt finds more ties learnt, which ends the loop. */
hr_status hr_lift_parameters(hr_trainee *trainee, const hr_graph *model,
                             const hr_train_settings *settings) {
    trainee->input_count = model->input_count;
    hr_ties ties = {settings};
    hr_stage *stages = NULL;
    if (settings->loss == HR_OUTPUT_LOSS && !(stages = hr_find_stages(model))) return HR_NO_MEMORY;
    hr_status status = hr_ties_survey(&ties, model);
    for (int number = 1, is_done = false; status == HR_OK && !is_done; number++) {
        lifter l = {.trainee = trainee, settings, &ties, stages, number};
        hr_trainee_drop_graph(trainee);
        status = attempt(&l, model);
        is_done = !l.has_left_reader_behind;
    }
    hr_free(stages);
    hr_ties_clear(&ties);
    return status == HR_OK ? trainee->paths.status : status;
}
