#include "formats/mxnet/variables.h"

#include "formats/mxnet/params.h"
#include "formats/mxnet/translation.h"

/* Some checkpoints were saved with their last batch. */
static const hr_tensor *stored_array(const hr_mx_model *model, const hr_mx_node *node) {
    if (node->op || strcmp(node->name, "data") == 0) return NULL;
    return hr_map_get_text(&model->arrays.by_name, node->name);
}

/* From the annotation, in which 0 and -1 are unknown sizes. */
static hr_shape annotated_shape(const hr_mx_node *variable) {
    hr_real_list sizes;
    if (!hr_mx_parse_tuple(hr_mx_attr(variable, "__shape__"), &sizes) || !sizes.count ||
        sizes.count > HR_MAX_RANK)
        return (hr_shape){HR_UNKNOWN};
    hr_shape shape = {sizes.count};
    for (int i = 0; i < sizes.count; i++)
        shape.dims[i] =
            sizes.at[i] >= 1 && sizes.at[i] <= INT32_MAX ? (int64_t)sizes.at[i] : HR_UNKNOWN;
    return shape;
}

/* The one number of an attribute, if that is from 0 to 2^16. */
static int64_t small_number(const hr_mx_node *node, const char *key, int64_t fallback) {
    hr_real_list tuple;
    bool is_small = hr_mx_parse_tuple(hr_mx_attr(node, key), &tuple) && tuple.count == 1 &&
                    tuple.at[0] >= 0 && tuple.at[0] <= UINT16_MAX;
    return is_small ? (int64_t)tuple.at[0] : fallback;
}

static hr_dtype annotated_dtype(const hr_mx_node *variable) {
    return hr_mx_dtype_of_code(small_number(variable, "__dtype__", -1));
}

static int rank_required_by(const hr_mx_node *node) {
    hr_real_list kernel;
    if (node->rule->traits & HR_MX_IMAGE) return 4;
    if (node->rule->traits & HR_MX_RECURRENT) return 3;
    bool slides = node->rule->traits & HR_MX_WINDOW && !small_number(node, "global_pool", 0) &&
                  hr_mx_parse_tuple(hr_mx_attr(node, "kernel"), &kernel);
    return slides && kernel.count >= 1 && kernel.count <= 3 ? kernel.count + 2 : HR_UNKNOWN;
}

/* 0 unless the node is a convolution with the channels first. */
static int64_t channels_required_by(const hr_mx_node *node, const hr_tensor *weight) {
    const char *layout = hr_mx_attr(node, "layout");
    if (strcmp(node->rule->variant, "Conv") != 0 || weight->shape.rank < 2 ||
        (layout && strncmp(layout, "NC", 2) != 0))
        return 0;
    return weight->shape.dims[1] * small_number(node, "num_group", 1);
}

/* Follows input 0 of one consumer after another, for as long as that tells of `value`. A
 * convolution gives the rank, the type and a hint of the channels. */
static void follow_consumers(const hr_mx_model *model, const hr_mx_node *value, hr_port *port) {
    unsigned kept = HR_MX_KEEPS_ALL;
    for (const hr_mx_node *node = value->first_consumer; node && kept;
         node = node->first_consumer) {
        unsigned traits = node->rule->traits;
        bool has_filters =
            traits & HR_MX_WINDOW && traits & HR_MX_WEIGHTED && node->input_count > 1;
        const hr_tensor *weight = has_filters ? stored_array(model, node->inputs[1].node) : NULL;
        if (kept & HR_MX_KEEPS_TYPE && weight && !port->dtype) port->dtype = weight->dtype;
        if (kept & HR_MX_KEEPS_CHANNELS && weight)
            port->dim_hints[1] = channels_required_by(node, weight);
        if (kept & HR_MX_KEEPS_RANK && port->shape.rank < 0)
            port->shape.rank = rank_required_by(node);
        kept &= traits;
    }
}

static hr_status add_input(const hr_mx_model *model, const hr_mx_node *variable, hr_graph *graph,
                           hr_value **out_value) {
    hr_shape hints = annotated_shape(variable);
    hr_port port = hr_port_named(variable->name);
    port.dtype = annotated_dtype(variable);
    port.shape.rank = hints.rank;
    follow_consumers(model, variable, &port);
    for (int i = 0; i < port.shape.rank; i++) {
        port.shape.dims[i] = HR_UNKNOWN;
        if (i < hints.rank && hints.dims[i] > 0) port.dim_hints[i] = hints.dims[i];
    }
    return hr_graph_add_input(graph, &port, out_value);
}

static hr_status fail_missing(const hr_mx_model *model, const hr_mx_node *variable) {
    if (model->params_path)
        return hr_fail(HR_BAD_FILE, "weight '%s' is missing from %s", variable->name,
                       model->params_path);
    return hr_fail(HR_BAD_FILE, "weight '%s' is missing: no .params file is beside the symbol",
                   variable->name);
}

static hr_status add_variable(const hr_mx_model *model, const hr_mx_node *variable, hr_graph *graph,
                              hr_value **out_value) {
    const hr_tensor *array = stored_array(model, variable);
    /* Gluon gives every parameter a learning rate. */
    if (!array && hr_mx_attr(variable, "__lr_mult__")) return fail_missing(model, variable);
    if (!array) return add_input(model, variable, graph, out_value);
    hr_shape declared = annotated_shape(variable);
    if (declared.rank >= 0 && !hr_shape_may_equal(&declared, &array->shape))
        return hr_fail(HR_BAD_FILE, "weight '%s' has shape %s in %s; expected %s", variable->name,
                       hr_shape_show(&array->shape).text, model->params_path,
                       hr_shape_show(&declared).text);
    return hr_graph_add_constant(graph, variable->name, array, out_value);
}

static hr_status check_weights(const hr_mx_model *model, const hr_mx_node *node) {
    for (int i = 1; node->rule->traits & HR_MX_WEIGHTED && i < node->input_count; i++) {
        const hr_mx_node *source = node->inputs[i].node;
        if (!source->op && !stored_array(model, source)) return fail_missing(model, source);
    }
    return HR_OK;
}

/* Variables of one name are one value; `values` holds those that have been added. */
static hr_status add_all(hr_mx_model *model, hr_graph *graph, hr_map *values) {
    for (int i = 0; i < model->symbol.node_count; i++) {
        hr_mx_node *node = model->symbol.nodes[i];
        if (!node->is_needed) continue;
        if (node->op) {
            HR_TRY(check_weights(model, node));
            continue;
        }
        hr_value *value = hr_map_get_text(values, node->name);
        if (!value) HR_TRY(add_variable(model, node, graph, &value));
        HR_TRY(hr_map_put_text(values, node->name, value));
        node->outputs = hr_pool_copy(&model->symbol.pool, &value, 1, sizeof(hr_value *));
        node->output_count = 1;
        if (!node->outputs) return HR_NO_MEMORY;
    }
    return HR_OK;
}

hr_status hr_mx_add_variables(hr_mx_model *model, hr_graph *graph) {
    hr_map values = {0};
    hr_status status = add_all(model, graph, &values);
    hr_map_free(&values);
    return status;
}
