#include "formats/onnx/model.h"

#include "base/json.h"
#include "formats/onnx/external.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/modules.h"
#include "formats/operators.h"

typedef struct parser {
    onnx_model *model;
    hr_pool *pool;
    hr_import *import;
    int depth;
} parser;

static hr_status parse_graph(parser *p, hr_bytes message, onnx_graph *graph);

/* Zeroed room for one element per occurrence of a field. */
static hr_status room_for(parser *p, hr_bytes message, uint32_t field, size_t size,
                          void *array_pointer, int *out_count) {
    HR_TRY(hr_pb_count(message, field, out_count));
    if (*out_count > HR_MOST_NODES)
        return hr_fail(HR_UNSUPPORTED, "a list has %d entries; at most %d are supported",
                       *out_count, HR_MOST_NODES);
    void *array = hr_pool_alloc(p->pool, *out_count, size);
    memcpy(array_pointer, (const void *)&array, sizeof array);
    return array ? HR_OK : HR_NO_MEMORY;
}

static const char *domain_of(parser *p, hr_pb *fields) {
    const char *domain = hr_pb_text(fields, p->pool);
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

/* The oldest files do not state an attribute's kind. */
static int kind_of_field(uint32_t field) {
    return field >= ATTRIBUTE_FLOAT && field <= ATTRIBUTE_TEXTS
               ? (int)field - ATTRIBUTE_FLOAT + KIND_FLOAT
               : 0;
}

static hr_status parse_attr_value(parser *p, hr_bytes message, const hr_attr *scalars,
                                  onnx_attr *attr) {
    hr_attr *plain = &attr->plain;
    switch (attr->kind) {
    case KIND_FLOAT:
    case KIND_INT:
    case KIND_TEXT: {
        const char *name = plain->name;
        *plain = scalars[attr->kind - KIND_FLOAT];
        plain->name = name;
        return HR_OK;
    }
    case KIND_FLOATS:
        plain->type = HR_ATTR_FLOATS;
        return hr_pb_read_reals(message, ATTRIBUTE_FLOATS, HR_PB_FIXED32, p->pool, &plain->reals,
                                &plain->count);
    case KIND_INTS:
        plain->type = HR_ATTR_INTS;
        return hr_pb_read_ints(message, ATTRIBUTE_INTS, p->pool, &plain->integers, &plain->count);
    case KIND_TEXTS:
        plain->type = HR_ATTR_TEXTS;
        return hr_pb_read_texts(message, ATTRIBUTE_TEXTS, p->pool, (const char ***)&plain->texts,
                                &plain->count);
    case KIND_GRAPH:
        if (!(attr->graph = hr_pool_alloc(p->pool, 1, sizeof(onnx_graph)))) return HR_NO_MEMORY;
        return parse_graph(p, attr->message, attr->graph);
    default:
        return HR_OK;
    }
}

static hr_status parse_attr(parser *p, hr_bytes message, onnx_attr *attr) {
    hr_attr scalars[] = {hr_float("", 0), hr_int("", 0), hr_text("", "")};
    attr->plain.name = "";
    hr_pb fields = hr_pb_open(message);
    while (hr_pb_next(&fields)) {
        uint32_t field = fields.field;
        if (!attr->kind) attr->kind = kind_of_field(field);
        if (field == ATTRIBUTE_KIND && hr_pb_int(&fields)) attr->kind = (int)fields.number;
        if (field == ATTRIBUTE_NAME) attr->plain.name = hr_pb_text(&fields, p->pool);
        if (field == ATTRIBUTE_REFERENCE && hr_pb_bytes(&fields).size)
            attr->reference = hr_pb_text(&fields, p->pool);
        if (field == ATTRIBUTE_FLOAT) scalars[0].real = hr_pb_float(&fields);
        if (field == ATTRIBUTE_INT) scalars[1].integer = hr_pb_int(&fields);
        if (field == ATTRIBUTE_TEXT) scalars[2].text = hr_pb_text(&fields, p->pool);
        if (field == ATTRIBUTE_TENSOR || field == ATTRIBUTE_GRAPH ||
            field == ATTRIBUTE_SPARSE_TENSOR || field == ATTRIBUTE_TYPE_PROTO)
            attr->message = hr_pb_bytes(&fields);
    }
    HR_TRY(fields.status);
    return attr->reference ? HR_OK : parse_attr_value(p, message, scalars, attr);
}

static hr_status parse_attrs(parser *p, hr_bytes message, uint32_t field, onnx_attr **out_attrs,
                             int *out_count) {
    enum { MOST_ATTRIBUTES = 1000 }; /* they are searched by name */
    HR_TRY(room_for(p, message, field, sizeof(onnx_attr), (void *)out_attrs, out_count));
    if (*out_count > MOST_ATTRIBUTES)
        return hr_fail(HR_UNSUPPORTED, "a node has %d attributes; at most %d are supported",
                       *out_count, MOST_ATTRIBUTES);
    hr_pb fields = hr_pb_open(message);
    for (onnx_attr *attr = *out_attrs; hr_pb_seek(&fields, field); attr++)
        HR_TRY(parse_attr(p, hr_pb_bytes(&fields), attr));
    return fields.status;
}

/* Sets a member whose key comes from the file. Takes over `value`. */
static hr_status set_member(json_t *object, const char *key, json_t *value) {
    json_t *clean = hr_json_text(key);
    int failed = json_object_set_new(object, json_string_value(clean), value);
    json_decref(clean);
    return failed ? hr_fail(HR_NO_MEMORY, "out of memory") : HR_OK;
}

static const char *function_key(parser *p, const char *domain, const char *name,
                                const char *overload) {
    return hr_pool_format(p->pool, "%s\n%s\n%s", domain, name, overload);
}

static hr_status parse_node(parser *p, hr_bytes message, onnx_node *node) {
    *node = (onnx_node){.name = "", .op = "", .overload = "", .domain = ""};
    hr_pb fields = hr_pb_open(message);
    while (hr_pb_next(&fields)) {
        if (fields.field == NODE_NAME) node->name = hr_pb_text(&fields, p->pool);
        if (fields.field == NODE_OP) node->op = hr_pb_text(&fields, p->pool);
        if (fields.field == NODE_DOMAIN) node->domain = domain_of(p, &fields);
        if (fields.field == NODE_OVERLOAD) node->overload = hr_pb_text(&fields, p->pool);
    }
    HR_TRY(fields.status);
    HR_TRY(hr_pb_read_texts(message, NODE_INPUT, p->pool, &node->inputs, &node->input_count));
    HR_TRY(hr_pb_read_texts(message, NODE_OUTPUT, p->pool, &node->outputs, &node->output_count));
    for (int i = 0; !*node->name && i < node->output_count; i++) node->name = node->outputs[i];
    if (p->model->functions.count) {
        const char *key = function_key(p, node->domain, node->op, node->overload);
        if (!key) return HR_NO_MEMORY;
        node->function = hr_map_get_text(&p->model->functions, key);
    }
    node->kind =
        *node->domain ? hr_pool_format(p->pool, "%s.%s", node->domain, node->op) : node->op;
    HR_TRY(node->kind ? hr_count_operator(p->import->operators, node->kind) : HR_NO_MEMORY);
    return parse_attrs(p, message, NODE_ATTRIBUTE, &node->attrs, &node->attr_count);
}

static hr_status parse_nodes(parser *p, hr_bytes message, uint32_t field, onnx_graph *graph) {
    HR_TRY(hr_pb_count(message, field, &graph->node_count));
    HR_TRY(hr_check_node_count(p->model->node_count += graph->node_count));
    HR_TRY(
        room_for(p, message, field, sizeof(onnx_node), (void *)&graph->nodes, &graph->node_count));

    hr_pb fields = hr_pb_open(message);
    for (onnx_node *node = graph->nodes; hr_pb_seek(&fields, field); node++)
        HR_TRY(parse_node(p, hr_pb_bytes(&fields), node));
    return fields.status;
}

/* The last occurrence of a string or message. A failure is kept in `outer`. */
static hr_bytes member(hr_pb *outer, hr_bytes message, uint32_t field) {
    hr_bytes found = {(const uint8_t *)"", 0};
    hr_pb fields = hr_pb_open(message);
    while (hr_pb_seek(&fields, field)) found = hr_pb_bytes(&fields);
    hr_pb_keep(outer, fields.status);
    return found;
}

static const char *text_member(parser *p, hr_pb *outer, hr_bytes message, uint32_t field) {
    hr_pb text = {.wire = HR_PB_BYTES, .payload = member(outer, message, field)};
    const char *copy = hr_pb_text(&text, p->pool);
    hr_pb_keep(outer, text.status);
    return copy;
}

static hr_status parse_ports(parser *p, hr_bytes message, uint32_t field, onnx_names *ports) {
    HR_TRY(room_for(p, message, field, sizeof(onnx_named), (void *)&ports->items, &ports->count));
    hr_pb fields = hr_pb_open(message);
    for (onnx_named *port = ports->items; hr_pb_seek(&fields, field); port++) {
        hr_bytes info = hr_pb_bytes(&fields);
        port->name = text_member(p, &fields, info, VALUE_INFO_NAME);
        port->message = member(&fields, info, VALUE_INFO_TYPE);
    }
    return fields.status;
}

static hr_status parse_initializers(parser *p, hr_bytes message, onnx_names *all) {
    int dense, sparse;
    HR_TRY(hr_pb_count(message, GRAPH_INITIALIZER, &dense));
    HR_TRY(hr_pb_count(message, GRAPH_SPARSE_INITIALIZER, &sparse));
    if (!(all->items = hr_pool_alloc(p->pool, dense + sparse, sizeof(onnx_named))))
        return HR_NO_MEMORY;
    hr_pb fields = hr_pb_open(message);
    while (hr_pb_next(&fields)) {
        bool is_sparse = fields.field == GRAPH_SPARSE_INITIALIZER;
        if (!is_sparse && fields.field != GRAPH_INITIALIZER) continue;
        hr_bytes tensor = hr_pb_bytes(&fields),
                 values = is_sparse ? member(&fields, tensor, SPARSE_VALUES) : tensor;
        all->items[all->count++] =
            (onnx_named){text_member(p, &fields, values, TENSOR_NAME), tensor, is_sparse};
    }
    return fields.status;
}

static hr_status parse_graph(parser *p, hr_bytes message, onnx_graph *graph) {
    if (++p->depth > ONNX_DEEPEST_NESTING)
        return hr_fail(HR_UNSUPPORTED, "graphs are nested more than %d deep", ONNX_DEEPEST_NESTING);
    HR_TRY(parse_ports(p, message, GRAPH_INPUT, &graph->inputs));
    HR_TRY(parse_ports(p, message, GRAPH_OUTPUT, &graph->outputs));
    HR_TRY(parse_initializers(p, message, &graph->initializers));
    HR_TRY(parse_nodes(p, message, GRAPH_NODE, graph));
    p->depth--;
    return HR_OK;
}

static hr_status parse_opsets(parser *p, hr_bytes message, uint32_t field, onnx_opsets *opsets) {
    hr_pb entries = hr_pb_open(message);
    while (hr_pb_seek(&entries, field)) {
        const char *domain = "";
        int64_t version = 0;
        hr_pb fields = hr_pb_open(hr_pb_bytes(&entries));
        while (hr_pb_next(&fields)) {
            if (fields.field == OPSET_DOMAIN) domain = domain_of(p, &fields);
            if (fields.field == OPSET_VERSION) version = hr_pb_int(&fields);
        }
        HR_TRY(fields.status);
        if (!*domain) opsets->standard = version;
        if (strcmp(domain, "com.microsoft") == 0) opsets->microsoft = version;
    }
    return entries.status;
}

static hr_status parse_parameters(parser *p, hr_bytes message, uint32_t field, onnx_names *names) {
    HR_TRY(room_for(p, message, field, sizeof(onnx_named), (void *)&names->items, &names->count));
    hr_pb fields = hr_pb_open(message);
    for (onnx_named *each = names->items; hr_pb_seek(&fields, field); each++)
        each->name = hr_pb_text(&fields, p->pool);
    return fields.status;
}

static hr_status parse_function(parser *p, hr_bytes message, onnx_function *function) {
    function->opsets = p->model->opsets;
    HR_TRY(parse_opsets(p, message, FUNCTION_OPSET, &function->opsets));
    HR_TRY(parse_parameters(p, message, FUNCTION_INPUT, &function->graph.inputs));
    HR_TRY(parse_parameters(p, message, FUNCTION_OUTPUT, &function->graph.outputs));
    HR_TRY(
        parse_attrs(p, message, FUNCTION_DEFAULT, &function->defaults, &function->default_count));
    return parse_nodes(p, message, FUNCTION_NODE, &function->graph);
}

/* All are named before any is read, since they call each other in any order. */
static hr_status parse_functions(parser *p, hr_bytes file) {
    onnx_function *functions;
    int count;
    HR_TRY(room_for(p, file, MODEL_FUNCTION, sizeof *functions, (void *)&functions, &count));
    hr_pb fields = hr_pb_open(file);
    for (onnx_function *function = functions; hr_pb_seek(&fields, MODEL_FUNCTION); function++) {
        hr_bytes message = hr_pb_bytes(&fields);
        const char *domain = text_member(p, &fields, message, FUNCTION_DOMAIN);
        const char *key = function_key(p, strcmp(domain, "ai.onnx") == 0 ? "" : domain,
                                       text_member(p, &fields, message, FUNCTION_NAME),
                                       text_member(p, &fields, message, FUNCTION_OVERLOAD));
        HR_TRY(key ? hr_map_put_text(&p->model->functions, key, function) : HR_NO_MEMORY);
    }
    HR_TRY(fields.status);
    fields = hr_pb_open(file);
    for (onnx_function *function = functions; hr_pb_seek(&fields, MODEL_FUNCTION); function++)
        HR_TRY(parse_function(p, hr_pb_bytes(&fields), function));
    return HR_OK;
}

static hr_status set_text(parser *p, const char *property, const char *text) {
    return *text ? set_member(p->import->properties, property, hr_json_text(text)) : HR_OK;
}

static hr_status parse_facts(parser *p, hr_bytes file, hr_bytes graph) {
    static const char *const texts[] = {[MODEL_PRODUCER] = "producer",
                                        [MODEL_PRODUCER_VERSION] = "producer_version",
                                        [MODEL_DOMAIN] = "domain",
                                        [MODEL_DOC] = "description"};
    json_t *properties = p->import->properties;
    hr_pb fields = hr_pb_open(file);
    while (hr_pb_next(&fields)) {
        uint32_t field = fields.field;
        if (field == MODEL_IR_VERSION || field == MODEL_VERSION) {
            HR_TRY(set_member(properties, field == MODEL_VERSION ? "model_version" : "ir_version",
                              json_integer(hr_pb_int(&fields))));
        } else if (field <= MODEL_DOC) {
            HR_TRY(set_text(p, texts[field], hr_pb_text(&fields, p->pool)));
        } else if (field == MODEL_METADATA) {
            const char *key, *value;
            HR_TRY(hr_onnx_read_entry(hr_pb_bytes(&fields), p->pool, &key, &value));
            HR_TRY(set_member(p->import->metadata, key, hr_json_text(value)));
        }
    }
    HR_TRY(set_text(p, "graph_name", text_member(p, &fields, graph, GRAPH_NAME)));
    HR_TRY(set_text(p, "graph_description", text_member(p, &fields, graph, GRAPH_DOC)));
    HR_TRY(fields.status);
    return set_member(properties, "opset", json_integer(p->model->opsets.standard));
}

hr_status hr_onnx_parse(hr_bytes file, onnx_model *model, hr_import *import) {
    parser p = {model, &model->pool, import};
    hr_pb outcome = {0};
    hr_bytes graph = member(&outcome, file, MODEL_GRAPH);
    HR_TRY(outcome.status);
    if (!graph.size)
        return hr_fail(HR_BAD_FILE,
                       "the file holds no graph: it is truncated, or not an ONNX model");
    HR_TRY(parse_opsets(&p, file, MODEL_OPSET, &model->opsets));
    HR_TRY(parse_facts(&p, file, graph));
    HR_TRY(hr_onnx_read_modules(graph, import));
    /* Opsets came with IR version 3. */
    json_int_t ir_version = json_integer_value(json_object_get(import->properties, "ir_version"));
    if (!model->opsets.standard && (ir_version == 1 || ir_version == 2)) model->opsets.standard = 1;
    HR_TRY(parse_functions(&p, file));
    return parse_graph(&p, graph, &model->graph);
}

void hr_onnx_model_clear(onnx_model *model) {
    hr_map_free(&model->functions);
    hr_pool_free(&model->pool);
}
