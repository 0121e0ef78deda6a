/* Adds pooling and a linear layer to a model that ends in features. */
#include "ops/common/gradient.h"
#include "train/loss.h"
#include "train/trainee.h"

static hr_value *reduce(hr_emitter *e, const char *op, hr_value *x, hr_value *axes) {
    return hr_emit(e, op, HR_IN(x, axes), HR_ATTRS(hr_int("keepdims", 0)));
}

/* [samples, tokens, features] to [samples, features], over the tokens that the mask leaves in. */
static hr_value *emit_mean(hr_emitter *e, const hr_trainee *trainee, hr_value *x) {
    int index = hr_trainee_mask_input(trainee);
    if (index < 0) return reduce(e, "ReduceMean", x, HR_INTS(e, 1));
    hr_value *mask = hr_emit_binary(
        e, "Unsqueeze", hr_emit_cast(e, e->graph->inputs[index]->value, HR_F32), HR_INTS(e, 2));
    hr_value *count = hr_emit_with_scalar(e, "Max", reduce(e, "ReduceSum", mask, HR_INTS(e, 1)), 1);
    return hr_emit_binary(
        e, "Div", reduce(e, "ReduceSum", hr_emit_binary(e, "Mul", x, mask), HR_INTS(e, 1)), count);
}

static hr_value *emit_spatial_mean(hr_emitter *e, hr_value *x, int features) {
    int64_t axes[HR_MAX_RANK];
    int count = 0;
    for (int axis = 1; axis < x->tensor.shape.rank; axis++)
        if (axis != features) axes[count++] = axis;
    return reduce(e, "ReduceMean", x, hr_emit_ints(e, axes, count));
}

static hr_value *emit_linear(hr_emitter *e, hr_trainee *trainee, hr_value *x, int64_t classes) {
    int64_t width = x->tensor.shape.dims[x->tensor.shape.rank - 1];
    if (e->status != HR_OK) return x;
    if (width < 1)
        return hr_emit_failure(e, hr_fail(HR_UNSUPPORTED, "its number of features is not known"));
    hr_value *weights = hr_trainee_add_parameter(trainee, e, "head.weight", HR_ROLE_WEIGHTS, width,
                                                 &(hr_shape){2, {classes, width}});
    hr_value *bias = hr_trainee_add_parameter(trainee, e, "head.bias", HR_ROLE_BIAS, width,
                                              &(hr_shape){1, {classes}});
    if (x->tensor.shape.rank == 2)
        return hr_emit(e, "Gemm", HR_IN(x, weights, bias), HR_ATTRS(hr_int("transB", 1)));
    return hr_emit_binary(
        e, "Add", hr_emit_binary(e, "MatMul", x, hr_emit_unary(e, "Transpose", weights)), bias);
}

static hr_value *emit_pooled(hr_emitter *e, const hr_trainee *trainee, hr_value *x, int head) {
    int rank = x->tensor.shape.rank, features = hr_feature_axis(x);
    bool takes_tokens = head == HR_FIRST_TOKEN_HEAD || head == HR_MEAN_HEAD;
    if (x->tensor.kind != HR_DENSE || !hr_dtype_is_float(x->tensor.dtype) || rank < 2 ||
        (takes_tokens && rank > 3) || (head == HR_LINEAR_HEAD && features != rank - 1))
        return hr_emit_failure(
            e, hr_fail(HR_INVALID, "it is %s%s; expected floats of the shape [samples, %s]",
                       hr_dtype_name(x->tensor.dtype), hr_shape_show(&x->tensor.shape).text,
                       head == HR_SPATIAL_HEAD ? "channels, ..." : "tokens, features"));
    x = hr_emit_cast(e, x, HR_F32);
    if (rank == 2 || head == HR_LINEAR_HEAD) return x;
    if (head == HR_SPATIAL_HEAD) return emit_spatial_mean(e, x, features);
    if (head == HR_MEAN_HEAD) return emit_mean(e, trainee, x);
    return hr_emit(e, "Gather", HR_IN(x, hr_emit_int(e, 0)), HR_ATTRS(hr_int("axis", 1)));
}

static const char *output_name(const hr_graph *graph, const char *wanted) {
    for (int i = 0; i < graph->output_count; i++)
        if (strcmp(graph->outputs[i]->name, wanted) == 0) return "head_output";
    return wanted;
}

hr_status hr_add_head(hr_trainee *trainee, int head, int64_t classes) {
    hr_emitter e = {trainee->graph, .name = "head"};
    hr_port *port = e.graph->outputs[trainee->loss_output];
    const char *old_name = port->name;
    hr_value *y = emit_pooled(&e, trainee, port->value, head);
    if (classes) y = emit_linear(&e, trainee, y, classes);
    if (e.status != HR_OK) return hr_fail_in(e.status, "option head: output '%s'", old_name);
    if (y == port->value) return HR_OK;
    port->name = y->name = output_name(e.graph, classes ? "logits" : "embedding");
    port->dtype = HR_F32;
    port->shape = y->tensor.shape;
    for (int i = 0; i < HR_MAX_RANK; i++) {
        if (port->shape.dims[i] < 0) port->shape.dims[i] = HR_UNKNOWN;
        if (i >= port->shape.rank - 1) port->dim_names[i] = NULL;
    }
    hr_graph_set_output(e.graph, trainee->loss_output, y);
    hr_trainee_notice(trainee, "the output '%s' was replaced with '%s', that of the head %s",
                      old_name, port->name, hr_head_names[head]);
    return HR_OK;
}
