/* Which nodes of a graph headrace takes. A refusal at compilation would fail the whole session, so
 * whatever is claimed has been opened on trial. */
#include <stdio.h>

#include "encode.h"

/* Each boundary costs a change of layout and, on both sides, fusions. A part makes up for that only
 * if it has at least one in so many of the model's layers. */
enum { LEAST_SHARE = 8 };

typedef struct node_facts {
    bool is_supported;
    size_t layers;
    /* The stages run in turn, ONNX Runtime's even ones and our odd ones. Each of ours is a part. */
    size_t stage;
    size_t first_reader_stage; /* SIZE_MAX where no node reads it */
} node_facts;

typedef struct survey {
    ep_scope *s;
    ep_provider *provider;
    const OrtGraph *graph;
    OrtEpGraphSupportInfo *claims;
    ep_nodes nodes;
    ep_opsets opsets;
    node_facts *by_id;
} survey;

static node_facts *facts_of(const survey *v, const OrtNode *node) {
    return &v->by_id[ep_node_id(v->s, node)];
}

static void note(const survey *v, const char *what, const char *detail) {
    char message[1200];
    snprintf(message, sizeof message, "%s%s", what, detail);
    ort->ReleaseStatus(ort->Logger_LogMessage(v->provider->logger, ORT_LOGGING_LEVEL_INFO, message,
                                              "headrace", __LINE__, __func__));
}

static bool opens(const survey *v, ep_nodes nodes, ep_values outputs) {
    if (v->s->status) return false;
    ep_scope trial = {0};
    ep_encoded encoded =
        ep_encode(&trial, v->provider, &(ep_selection){v->graph, nodes, {0}, outputs});
    hr_model *model = NULL;
    if (!trial.status)
        ep_keep(&trial, hr_model_open_with_weights(encoded.data, encoded.size, encoded.weights,
                                                   NULL, &model));
    hr_model_release(model);
    ep_encoded_clear(&encoded);
    OrtStatus *refusal = ep_scope_end(&trial);
    if (refusal) note(v, "left to ONNX Runtime: ", ort->GetErrorMessage(refusal));
    ort->ReleaseStatus(refusal);
    return !refusal;
}

/* The operators that take most of a network's time, whatever their prefixes and suffixes. */
static bool is_layer(const char *op) {
    static const char *const stems[] = {"Conv", "MatMul", "Gemm", "Einsum", "Attention",
                                        "LSTM", "GRU",    "RNN",  NULL};
    for (const char *const *stem = stems; *stem; stem++)
        if (strstr(op, *stem)) return true;
    return false;
}

/* Layers in other types would run on reference kernels, which are slower than ONNX Runtime's. */
static bool has_fast_type(const survey *v, const OrtNode *node) {
    ep_values inputs = ep_node_inputs(v->s, node);
    const OrtTensorTypeAndShapeInfo *info =
        inputs.count ? ep_value_type(v->s, inputs.items[0]) : NULL;
    ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    if (info) EP_ASK(v->s, GetTensorElementType, info, &type);
    return (hr_dtype)type == HR_F32 || hr_dtype_size((hr_dtype)type) <= 2;
}

/* Judges a node and its subgraphs by their operators alone, and adds up their layers. */
static bool is_known(const survey *v, const OrtNode *node, size_t *layers) {
    const char *domain = ep_node_domain(v->s, node), *op = ep_node_op(v->s, node);
    int64_t version = 0;
    for (size_t i = 0; i < v->opsets.count; i++)
        if (strcmp(v->opsets.domains[i], domain) == 0) version = v->opsets.versions[i];
    /* ONNX Runtime reads NCHWc tensors in its own CPU's block size, which a part may not show. */
    bool known = hr_library_reads_operator(domain, op, version) &&
                 strcmp(domain, "com.microsoft.nchwc") != 0;
    if (is_layer(op)) {
        known = known && has_fast_type(v, node);
        ++*layers;
    }
    if (!known) note(v, "left to ONNX Runtime: a node of the operator ", op);
    ep_subgraphs subgraphs = ep_node_subgraphs(v->s, node);
    for (size_t i = 0; i < subgraphs.count; i++) {
        ep_nodes inner = ep_graph_nodes(v->s, subgraphs.items[i]);
        for (size_t k = 0; k < inner.count; k++) known &= is_known(v, inner.items[k], layers);
    }
    return known;
}

static void claim(const survey *v, ep_nodes nodes) {
    const OrtNodeFusionOptions options = {EP_API_VERSION, .drop_constant_initializers = true};
    if (!v->s->status)
        v->s->status = ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(v->claims, nodes.items,
                                                                          nodes.count, &options);
    char counts[64];
    snprintf(counts, sizeof counts, "%zu of %zu nodes", nodes.count, v->nodes.count);
    note(v, "takes a part with ", counts);
}

typedef void edge_visitor(node_facts *producer, node_facts *reader);

static void visit_producers(const survey *v, const OrtNode *node, edge_visitor *visit) {
    const ep_values lists[] = {ep_node_inputs(v->s, node), ep_node_captures(v->s, node)};
    for (int list = 0; list < 2; list++)
        for (size_t i = 0; i < lists[list].count; i++) {
            const OrtNode *producer = NULL;
            if (lists[list].items[i])
                EP_ASK(v->s, ValueInfo_GetValueProducer, lists[list].items[i], &producer, NULL);
            if (producer) visit(facts_of(v, producer), facts_of(v, node));
        }
}

static void follow(node_facts *producer, node_facts *reader) {
    size_t earliest = producer->stage + (producer->is_supported != reader->is_supported);
    if (earliest > reader->stage) reader->stage = earliest;
}

static void note_reader(node_facts *producer, node_facts *reader) {
    if (reader->stage < producer->first_reader_stage) producer->first_reader_stage = reader->stage;
}

/* The earliest stages give the fewest parts. Our nodes then move to the latest, so that those which
 * prepare a weight or a mask join the layer that reads it. Returns the last stage. */
static size_t assign_stages(const survey *v) {
    size_t last = 0;
    for (size_t i = 0; i < v->nodes.count; i++) {
        node_facts *facts = facts_of(v, v->nodes.items[i]);
        facts->stage = facts->is_supported;
        facts->first_reader_stage = SIZE_MAX;
        visit_producers(v, v->nodes.items[i], follow);
        if (facts->stage > last) last = facts->stage;
    }
    for (size_t i = v->nodes.count; i-- > 0;) {
        node_facts *facts = facts_of(v, v->nodes.items[i]);
        size_t reader = facts->first_reader_stage;
        if (facts->is_supported && reader != SIZE_MAX) facts->stage = reader - (reader % 2 == 0);
        visit_producers(v, v->nodes.items[i], note_reader);
    }
    return last;
}

/* All that the nodes make, which includes whatever a part of them hands on. */
static ep_values results_of(const survey *v, ep_nodes nodes) {
    size_t count = 0;
    for (size_t i = 0; i < nodes.count; i++) count += ep_node_outputs(v->s, nodes.items[i]).count;
    ep_values all = {ep_alloc(v->s, count, sizeof(void *))};
    for (size_t i = 0; all.items && i < nodes.count; i++) {
        ep_values made = ep_node_outputs(v->s, nodes.items[i]);
        for (size_t k = 0; k < made.count; k++) all.items[all.count++] = made.items[k];
    }
    return all;
}

static void claim_stages(const survey *v, size_t all_layers) {
    size_t last = assign_stages(v), *layers = ep_alloc(v->s, last + 1, sizeof *layers);
    ep_nodes part = {ep_alloc(v->s, v->nodes.count, sizeof(void *))};
    if (!layers || !part.items) return;
    for (size_t i = 0; i < v->nodes.count; i++) {
        const node_facts *facts = facts_of(v, v->nodes.items[i]);
        layers[facts->stage] += facts->layers;
    }
    for (size_t stage = 1; stage <= last; stage += 2) {
        if (layers[stage] * LEAST_SHARE < all_layers) continue;
        part.count = 0;
        for (size_t i = 0; i < v->nodes.count; i++)
            if (facts_of(v, v->nodes.items[i])->stage == stage)
                part.items[part.count++] = v->nodes.items[i];
        if (opens(v, part, results_of(v, part))) claim(v, part);
    }
}

static void claim_graph(survey *v) {
    size_t id_count = 1, layers = 0;
    for (size_t i = 0; i < v->nodes.count; i++) {
        size_t id = ep_node_id(v->s, v->nodes.items[i]);
        if (id >= id_count) id_count = id + 1;
    }
    if (!(v->by_id = ep_alloc(v->s, id_count, sizeof *v->by_id))) return;
    bool is_whole = true;
    for (size_t i = 0; i < v->nodes.count; i++) {
        node_facts *facts = facts_of(v, v->nodes.items[i]);
        const char *owner = NULL; /* a provider that comes before this one */
        EP_ASK(v->s, Node_GetEpName, v->nodes.items[i], &owner);
        facts->is_supported = !(owner && *owner) && is_known(v, v->nodes.items[i], &facts->layers);
        is_whole &= facts->is_supported;
        layers += facts->layers;
    }
    if (is_whole && opens(v, v->nodes, ep_graph_outputs(v->s, v->graph))) {
        claim(v, v->nodes);
        return;
    }
    if (!layers) return;
    for (size_t i = 0; i < v->nodes.count; i++) {
        node_facts *facts = facts_of(v, v->nodes.items[i]);
        facts->is_supported =
            facts->is_supported &&
            opens(v, (ep_nodes){&v->nodes.items[i], 1}, ep_node_outputs(v->s, v->nodes.items[i]));
    }
    claim_stages(v, layers);
    v->provider->is_split = true;
}

OrtStatus *ep_claim_parts(OrtEp *provider, const OrtGraph *graph, OrtEpGraphSupportInfo *claims) {
    ep_scope s = {0};
    /* Subgraphs are offered before their node, which could not be taken once they had been. */
    const OrtNode *parent = NULL;
    EP_ASK(&s, Graph_GetParentNode, graph, &parent);
    if (parent) return ep_scope_end(&s);
    survey v = {&s,     (ep_provider *)provider,   graph,
                claims, ep_graph_nodes(&s, graph), ep_graph_opsets(&s, graph)};
    ep_values inputs = ep_graph_inputs(&s, graph);
    for (size_t i = 0; i < inputs.count; i++)
        ep_names_add(&s, &v.provider->model_inputs, ep_value_name(&s, inputs.items[i]));
    if (v.nodes.count) claim_graph(&v);
    return ep_scope_end(&s);
}
