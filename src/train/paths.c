#include "train/paths.h"

#include "train/names.h"

typedef struct unread_tensors {
    int parameters, buffers;
    const char *parameter; /* the first */
    const char *number;    /* the first parameter that is not named as a layer's are */
} unread_tensors;

static void *kept(hr_paths *paths, void *made) {
    if (!made && paths->status == HR_OK) paths->status = HR_NO_MEMORY;
    return made;
}

static void put(hr_paths *paths, hr_map *map, const char *key, size_t length, void *value) {
    if (paths->status == HR_OK) paths->status = hr_map_put(map, key, length, value);
}

/* The length of "a.b" in "a.b.weight". */
static size_t owner_length(const char *path) {
    size_t length = (size_t)(hr_name_last_part(path) - path);
    return length ? length - 1 : 0;
}

static const char *joined(hr_paths *paths, const char *module, const char *name) {
    return kept(paths, hr_pool_format(&paths->pool, "%s%s%s", module, *module ? "." : "", name));
}

/* ---- Scopes ---- */

/* "/encoder/layer.0/ffn/ffn.1/MatMul" gives "encoder.layer.0.ffn.1": the members of a sequence
 * repeat its name. */
static const char *scope_of(hr_paths *paths, const char *node_name) {
    char *scope = kept(paths, hr_pool_alloc(&paths->pool, strlen(node_name) + 1, 1));
    size_t length = 0, previous = 0;
    for (const char *part = node_name + 1, *end; scope && (end = strchr(part, '/'));
         part = end + 1) {
        size_t size = (size_t)(end - part);
        bool repeats = previous && size > previous && part[previous] == '.' &&
                       memcmp(part, scope + length - previous, previous) == 0;
        if (repeats)
            length -= previous;
        else if (length)
            scope[length++] = '.';
        memcpy(scope + length, part, size);
        length += previous = size;
    }
    return scope;
}

static size_t start_of_last_part(const char *path, size_t length) {
    while (length && path[length - 1] != '.') length--;
    return length;
}

/* A module that is reached through a container that is never called has a scope without that. The
 * names of its tensors show the whole path, for it and for the modules round it. */
static void learn_scope(hr_paths *paths, const char *scope, const char *tensor) {
    size_t length = strlen(scope), owner = owner_length(tensor);
    while (length && owner > length) {
        size_t part = start_of_last_part(scope, length), other = start_of_last_part(tensor, owner);
        if (length - part != owner - other ||
            memcmp(scope + part, tensor + other, length - part) != 0)
            return;
        if (!hr_map_get(&paths->true_modules, scope, length))
            put(paths, &paths->true_modules, scope, length,
                kept(paths, hr_pool_text(&paths->pool, tensor, owner)));
        length = part ? part - 1 : 0;
        owner = other ? other - 1 : 0;
    }
}

static bool has_one_reader(const hr_value *value) {
    int count = 0;
    for (const hr_use *use = value->uses; use && count < 2; use = use->next)
        count += !hr_node_is(use->node, "Identity");
    return count == 1;
}

static void learn_scopes(hr_paths *paths, const hr_graph *graph) {
    for (const hr_node *node = graph->first; node; node = node->next)
        for (int i = 0; *node->name == '/' && i < node->input_count; i++) {
            const hr_value *input = node->inputs[i];
            if (!input || !input->is_constant || !hr_is_named_as_attribute(input->name) ||
                !has_one_reader(input))
                continue;
            const char *scope = scope_of(paths, node->name);
            if (scope) learn_scope(paths, scope, input->name);
        }
}

const char *hr_module_of(hr_paths *paths, const hr_node *node) {
    const char *declared =
        json_string_value(json_array_get(json_object_get(paths->nodes, node->name), 0));
    if (declared || *node->name != '/') return declared;
    const char *scope = scope_of(paths, node->name);
    for (size_t length = scope ? strlen(scope) : 0; length; length--) {
        if (scope[length] && scope[length] != '.') continue;
        const char *module = hr_map_get(&paths->true_modules, scope, length);
        if (module)
            return kept(paths, hr_pool_format(&paths->pool, "%s%s", module, scope + length));
    }
    return scope;
}

/* ---- Declarations ---- */

static void note_unread(hr_paths *paths, const char *path, bool is_parameter) {
    unread_tensors *unread = hr_map_get(&paths->unread, path, owner_length(path));
    if (!unread && (unread = kept(paths, hr_pool_alloc(&paths->pool, 1, sizeof *unread))))
        put(paths, &paths->unread, path, owner_length(path), unread);
    if (!unread) return;
    unread->buffers += !is_parameter;
    if (is_parameter && !unread->parameters++) unread->parameter = path;
    if (is_parameter && !unread->number &&
        !hr_name_mentions(hr_name_last_part(path), HR_WORDS("weight", "bias", "token", "embed")))
        unread->number = path;
}

static void find_unread(hr_paths *paths, const hr_graph *graph) {
    hr_map read = {0};
    for (const hr_node *node = graph->first; node; node = node->next) {
        const json_t *list = json_object_get(paths->nodes, node->name);
        for (size_t i = 1; i < json_array_size(list); i++) {
            const char *path = json_string_value(json_array_get(list, i));
            if (path) put(paths, &read, path, strlen(path), paths);
        }
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && node->inputs[i]->is_constant)
                put(paths, &read, node->inputs[i]->name, strlen(node->inputs[i]->name), paths);
    }
    for (void *entry = json_object_iter(paths->tensors); entry;
         entry = json_object_iter_next(paths->tensors, entry))
        if (!hr_map_get_text(&read, json_object_iter_key(entry)))
            note_unread(paths, json_object_iter_key(entry),
                        json_is_true(json_object_iter_value(entry)));
    hr_map_free(&read);
}

hr_status hr_paths_init(hr_paths *paths, const hr_graph *graph, json_t *modules) {
    paths->tensors = json_object_get(modules, "tensors");
    paths->nodes = json_object_get(modules, "nodes");
    learn_scopes(paths, graph);
    if (paths->tensors) find_unread(paths, graph);
    return paths->status;
}

void hr_paths_clear(hr_paths *paths) {
    hr_map_free(&paths->unread);
    hr_map_free(&paths->true_modules);
    hr_pool_free(&paths->pool);
}

static bool is_added(hr_role role) {
    return role == HR_ROLE_BIAS || role == HR_ROLE_TERM;
}

static bool suits_role(const char *path, hr_role role) {
    const char *last = hr_name_last_part(path);
    if (hr_role_is_statistic(role)) return strstr(last, role == HR_ROLE_MEAN ? "mean" : "var");
    return is_added(role) == hr_name_mentions(last, HR_WORDS("bias", "beta"));
}

/* Which of the tensors that the reader's call named this one is. */
static const char *pick(const json_t *list, const hr_candidate *c) {
    const char *suited = NULL, *last = NULL;
    for (size_t i = 1; i < json_array_size(list); i++) {
        if (!(last = json_string_value(json_array_get(list, i)))) continue;
        if (strcmp(last, c->name) == 0) return last;
        if (!suited && suits_role(last, c->reading->role)) suited = last;
    }
    return suited ? suited : last;
}

/* An exporter has computed this from tensors of the module, and named it after the last step. */
static void trace_folded(hr_paths *paths, hr_candidate *c) {
    hr_provenance *from = &c->provenance;
    const unread_tensors *unread = hr_map_get_text(&paths->unread, from->module);
    if (!unread || hr_is_named_as_literal(c->name) || hr_is_named_as_attribute(c->name)) return;
    bool is_single = hr_shape_count(&c->stored->tensor.shape) == 1;
    bool is_exponential = strcmp(c->name, "exp") == 0 || hr_name_starts_with(c->name, "exp_");
    if (!unread->parameters) {
        if (unread->buffers) from->kind = HR_DECLARED_BUFFER;
    } else if (!is_single) {
        if (unread->parameters == 1) from->path = unread->parameter;
    } else if (unread->number && !hr_is_named_by_exporter(c->name) &&
               (is_exponential || hr_is_named_as_learnt_by_loss(unread->number) ||
                hr_name_mentions(c->name, HR_WORDS("sigmoid", "softplus", "clamp", "tanh")))) {
        from->kind = HR_DECLARED_PARAMETER;
        from->path = unread->number;
        from->is_exponential = is_exponential && hr_tensor_float(&c->stored->tensor, 0) > 0;
    }
}

static void trace_declared(hr_paths *paths, hr_candidate *c) {
    enum { MOST_PLAIN = 4 }; /* a recurrent layer names more, and they cannot be told apart */
    hr_provenance *from = &c->provenance;
    const json_t *list = json_object_get(paths->nodes, c->reading->node->name);
    bool has_own_name = json_object_get(paths->tensors, c->name) != NULL;
    const char *named = pick(list, c);
    from->path = has_own_name && (!named || has_one_reader(c->stored)) ? c->name : named;
    if (!has_own_name && !named) {
        if (from->module) trace_folded(paths, c);
        return;
    }
    from->is_certain = named && json_array_size(list) <= 1 + MOST_PLAIN;
    from->is_merged = has_own_name && strcmp(from->path, c->name) != 0;
    /* A nameless operand may be a literal of the call's translation. */
    if (json_is_false(json_object_get(paths->tensors, from->path)))
        from->kind = HR_DECLARED_BUFFER;
    else if (has_own_name && (named || has_one_reader(c->stored)))
        from->kind = HR_DECLARED_PARAMETER;
}

/* ---- Paths ---- */

/* The stored bias of the layer that reads these weights, or NULL. */
static const hr_value *bias_beside(const hr_candidate *c) {
    const hr_node *layer = c->reading->node, *sum = hr_value_sole_user(layer->outputs[0]);
    if (c->reading->role != HR_ROLE_WEIGHTS || !hr_is_layer(layer)) return NULL;
    const hr_value *bias = hr_node_input(layer, 2);
    if (!bias && hr_node_is(sum, "Add")) bias = sum->inputs[sum->inputs[0] == layer->outputs[0]];
    return bias && bias->tensor.data && bias->tensor.shape.rank == 1 ? bias : NULL;
}

static const char *path_by_bias(hr_paths *paths, const hr_value *bias) {
    const size_t ending = strlen("bias");
    size_t length = bias ? strlen(bias->name) : 0;
    if (length < ending || strcmp(bias->name + length - ending, "bias") != 0 ||
        !has_one_reader(bias) || hr_is_named_by_exporter(bias->name))
        return NULL;
    return kept(paths,
                hr_pool_format(&paths->pool, "%.*sweight", (int)(length - ending), bias->name));
}

void hr_trace_candidate(hr_paths *paths, hr_candidate *c) {
    hr_provenance *from = &c->provenance;
    *from = (hr_provenance){hr_module_of(paths, c->reading->node), .bias = bias_beside(c)};
    if (paths->tensors) trace_declared(paths, c);
    bool is_renamed = hr_is_named_by_exporter(c->name) ||
                      (paths->tensors && from->module && !strchr(c->name, '.') &&
                       !json_object_get(paths->tensors, c->name));
    if (!from->path && is_renamed) from->path = path_by_bias(paths, from->bias);
    if (from->module && (*from->module || is_renamed))
        from->usual_path =
            joined(paths, from->module, is_added(c->reading->role) ? "bias" : "weight");
    if (!from->path && is_renamed && !hr_is_named_as_literal(c->name))
        from->path = from->usual_path;
}
