#include "train/graphs.h"

#include "ops/common/gradient.h"
#include "passes/autodiff.h"
#include "passes/rewrite.h"

typedef struct maker {
    hr_emitter e;
    const hr_trainee *trainee;
    const hr_train_settings *settings;
    hr_task_graph *task;
    hr_value **copies; /* by the trainee's value ids */
    hr_value *key;
    int dropout_count;
    bool reports_norms;
} maker;

static void add_output(hr_emitter *e, const char *name, hr_value *value) {
    hr_port port = hr_port_named(name);
    if (e->status == HR_OK) e->status = hr_graph_add_output(e->graph, &port, value);
}

/* Each of these two returns NULL where the node stays as in inference. */
static hr_value *emit_training_norm(maker *m, const hr_node *node) {
    hr_emitter *e = &m->e;
    hr_task_graph *task = m->task;
    hr_running_norm norm = {hr_trainee_parameter(m->trainee, node->inputs[3]),
                            hr_trainee_parameter(m->trainee, node->inputs[4]),
                            hr_attr_float(node, "momentum", 0.9)};
    if (!norm.mean || !norm.mean->changes) return NULL;
    hr_status status =
        hr_reserve(&task->norms, &task->norm_capacity, task->norm_count + 1, sizeof norm);
    if (status != HR_OK) return hr_emit_failure(e, status);
    task->norms[task->norm_count++] = norm;
    hr_value *in[3], *moments[2];
    for (int i = 0; i < 3; i++) in[i] = hr_emit_copy_of(e, node->inputs[i], m->copies);
    hr_emit_many(e, "BatchMoments", HR_IN(in[0]), HR_NO_ATTRS, moments, 2);
    if (m->reports_norms) {
        add_output(e, norm.mean->name, hr_emit_cast(e, moments[0], HR_F32));
        add_output(e, norm.variance->name, hr_emit_cast(e, moments[1], HR_F32));
        add_output(e, "count", hr_emit_unary(e, "Size", in[0]));
    }
    return hr_emit(e, "BatchNormalization", HR_IN(in[0], in[1], in[2], moments[0], moments[1]),
                   HR_ATTRS(hr_float("epsilon", hr_attr_float(node, "epsilon", 1e-5)),
                            hr_int("batch_moments", 1)));
}

static hr_value *emit_training_dropout(maker *m, const hr_node *node) {
    double ratio = 0.5;
    if (!m->settings->drops_out || (node->output_count > 1 && node->outputs[1]->uses)) return NULL;
    if ((hr_node_input(node, 1) && !hr_value_scalar(node->inputs[1], &ratio)) || ratio == 0)
        return NULL;
    hr_value *x = hr_emit_copy_of(&m->e, node->inputs[0], m->copies);
    hr_value *y = hr_emit(&m->e, "KeyedDropout", HR_IN(hr_emit_cast(&m->e, x, HR_F32), m->key),
                          HR_ATTRS(hr_float("ratio", ratio), hr_int("stream", m->dropout_count)));
    m->dropout_count++;
    return hr_emit_cast(&m->e, y, x->tensor.dtype);
}

static void emit_inputs(maker *m) {
    const hr_trainee *trainee = m->trainee;
    for (int i = 0; i < trainee->graph->input_count; i++) {
        const hr_port *port = trainee->graph->inputs[i];
        const hr_parameter *parameter =
            i < trainee->input_count ? NULL : &trainee->parameters[i - trainee->input_count];
        m->copies[port->value->id] =
            parameter && !parameter->changes
                ? hr_emit_constant(&m->e, parameter->name, parameter->tensor)
                : hr_emit_input(&m->e, port);
    }
    hr_port key = hr_port_named("key");
    key.dtype = HR_I64;
    key.shape.rank = 0;
    m->key = hr_emit_input(&m->e, &key);
}

/* The first outputs are the model's, for now. */
static void emit_forward(maker *m, bool trains) {
    hr_emitter *e = &m->e;
    const hr_graph *graph = m->trainee->graph;
    emit_inputs(m);
    m->task->first_target = e->graph->input_count;
    for (int i = 0; i < graph->output_count; i++)
        m->task->heard_count += hr_trainee_is_trained_on(m->trainee, m->settings, i);
    m->task->first_norm_output = m->task->heard_count > 2 ? m->task->heard_count : 2;
    for (int i = 0; i < m->task->first_norm_output; i++) add_output(e, "loss", m->key);
    for (const hr_node *node = graph->first; node && e->status == HR_OK; node = node->next) {
        hr_value *result = NULL;
        e->name = node->name;
        if (trains && hr_node_is(node, "BatchNormalization")) result = emit_training_norm(m, node);
        if (trains && hr_node_is(node, "Dropout")) result = emit_training_dropout(m, node);
        if (result)
            hr_emit_name(e, m->copies[node->outputs[0]->id] = result, node->outputs[0]->name);
        else
            hr_emit_node_copy(e, node, m->copies);
    }
    for (int i = 0, place = 0; i < graph->output_count; i++) {
        if (!hr_trainee_is_trained_on(m->trainee, m->settings, i)) continue;
        hr_value *output = hr_emit_copy_of(e, graph->outputs[i]->value, m->copies);
        if (e->status == HR_OK) hr_graph_set_output(e->graph, place++, output);
    }
}

/* Parameters are not constants here, so nothing is folded into them. */
static hr_status run_passes(const hr_graph *forward, bool optimises, hr_graph **out_graph) {
    hr_known_input *inputs = hr_alloc(forward->input_count, sizeof *inputs);
    if (!inputs) return HR_NO_MEMORY;
    for (int i = 0; i < forward->input_count; i++) inputs[i].port = *forward->inputs[i];
    hr_status status = hr_run_passes(
        forward, inputs,
        &(hr_pass_settings){.optimises = optimises, .widens_f16 = true, .widens_bf16 = true},
        out_graph);
    hr_free(inputs);
    return status;
}

static hr_status make_forward(const hr_trainee *trainee, const hr_train_settings *settings,
                              bool optimises, hr_task_kind kind, hr_task_graph *task) {
    maker m = {.trainee = trainee,
               .settings = settings,
               .task = task,
               .reports_norms = kind == HR_TASK_TRAIN};
    HR_TRY(hr_graph_create(&m.e.graph));
    if ((m.copies = hr_alloc(trainee->graph->value_count, sizeof(hr_value *))))
        emit_forward(&m, kind != HR_TASK_EVALUATE);
    if (m.copies && optimises) hr_find_activations(&m.e);
    hr_status status = m.copies ? m.e.status : HR_NO_MEMORY;
    if (status == HR_OK) status = run_passes(m.e.graph, optimises, &task->graph);
    hr_free(m.copies);
    hr_graph_release(m.e.graph);
    return status;
}

static void emit_backward(hr_emitter *e, const hr_trainee *trainee, hr_values starts,
                          hr_value *const *seeds) {
    hr_value **wanted = hr_alloc(2 * trainee->parameter_count, sizeof(hr_value *));
    if (!wanted) {
        hr_emit_failure(e, HR_NO_MEMORY);
        return;
    }
    hr_value **gradients = wanted + trainee->parameter_count;
    int count = 0, input = trainee->input_count;
    for (size_t i = 0; i < trainee->parameter_count; i++) {
        if (hr_parameter_is_trained(&trainee->parameters[i]))
            wanted[count++] = e->graph->inputs[input]->value;
        input += trainee->parameters[i].changes;
    }
    hr_emit_gradients(e, starts, seeds, (hr_values){wanted, count}, gradients);
    if (e->status == HR_UNSUPPORTED)
        hr_prefix_message("cannot train the parameters before this node; freeze them");
    for (int i = 0; i < count; i++)
        add_output(e, wanted[i]->name,
                   gradients[i] ? gradients[i] : hr_emit_filled_like(e, wanted[i], 0));
    hr_free(wanted);
}

static hr_status check_output(const hr_tensor *known, const char *name) {
    if (!hr_tensor_is_typed(known))
        return hr_fail(HR_UNSUPPORTED,
                       "output '%s' cannot be trained on: its type or rank is not known before a "
                       "run, as when it follows a branch or a loop",
                       name);
    if (known->kind != HR_DENSE || !hr_dtype_is_float(known->dtype))
        return hr_fail(
            HR_UNSUPPORTED,
            "output '%s' is not a tensor of floats; name another with the option loss_output",
            name);
    return HR_OK;
}

/* The caller's gradients are the seeds, and the summary is that of one term, which is not known. */
static void emit_custom_backward(hr_emitter *e, const hr_trainee *trainee, hr_task_graph *task) {
    hr_value **starts = hr_alloc(2 * (size_t)task->heard_count, sizeof(hr_value *));
    if (!starts) {
        hr_emit_failure(e, HR_NO_MEMORY);
        return;
    }
    hr_value **seeds = starts + task->heard_count;
    for (int i = 0; i < task->heard_count; i++) {
        hr_value *given = hr_emit_target(e, HR_F32, 1),
                 *y = starts[i] = e->graph->outputs[i]->value;
        if (y->tensor.kind == HR_DENSE && hr_may_have_gradient(y))
            seeds[i] = hr_emit_binary(e, "CastLike", hr_emit_reshape_as(e, given, y), y);
    }
    emit_backward(e, trainee, (hr_values){starts, task->heard_count}, seeds);
    task->loss.summary = hr_emit_cast(e, HR_INTS(e, 0, 1, 0, 1), HR_F64);
    hr_free(starts);
}

static void report_loss(hr_emitter *e, const hr_task_graph *task) {
    hr_value *nothing = hr_emit_int(e, 0);
    hr_value *shape = task->loss.shaped ? hr_emit_unary(e, "Shape", task->loss.shaped) : nothing;
    for (int i = 0; i < task->first_norm_output && e->status == HR_OK; i++)
        hr_graph_set_output(e->graph, i,
                            i == HR_SUMMARY_OUTPUT       ? task->loss.summary
                            : i == HR_LABEL_SHAPE_OUTPUT ? shape
                                                         : nothing);
}

hr_status hr_make_task_graph(const hr_trainee *trainee, const hr_train_settings *settings,
                             bool optimises, hr_task_kind kind, hr_task_graph *out_task) {
    bool trains = kind == HR_TASK_TRAIN, is_custom = settings->loss == HR_CUSTOM_LOSS;
    HR_TRY(make_forward(trainee, settings, optimises, kind, out_task));
    if (is_custom && !trains) return HR_OK;
    hr_emitter e = {out_task->graph};
    if (trains) hr_prepare_for_gradients(&e, trainee->input_count, optimises);
    hr_value *output = e.graph->outputs[0]->value;
    if (out_task->heard_count == 1)
        HR_TRY(check_output(&output->tensor, trainee->graph->outputs[trainee->loss_output]->name));
    hr_loss_end *end = &out_task->loss;
    if (is_custom)
        emit_custom_backward(&e, trainee, out_task);
    else
        *end = hr_emit_loss(&e, output, settings, trains);
    HR_TRY(e.status);
    if (trains && !is_custom)
        emit_backward(&e, trainee, (hr_values){end->starts, end->start_count}, end->seeds);
    report_loss(&e, out_task);
    return e.status;
}

void hr_task_graph_clear(hr_task_graph *task) {
    hr_graph_release(task->graph);
    hr_free(task->norms);
}
