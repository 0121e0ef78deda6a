#include "train/ties.h"

#include "train/names.h"

typedef enum relation { APART, TIED, UNCLEAR } relation;

/* For "/left/block/fc/Add" and "/right/block/fc/Add", a hash of "/left" and "/right" in any order.
 */
static uint64_t parents_of(const hr_node *a, const hr_node *b) {
    size_t one = strlen(a->name), other = strlen(b->name);
    while (one && other && a->name[one - 1] == b->name[other - 1]) {
        one--;
        other--;
    }
    return hr_hash(0, a->name, one) + hr_hash(0, b->name, other);
}

/* Values that are not all the same show a real tie, and so a module with two parents. */
static hr_status note_shared_modules(hr_ties *ties, const hr_value *stored) {
    const hr_use *first = stored->uses;
    if (!stored->tensor.data || !first || !first->next || !first->node ||
        *first->node->name != '/' || hr_is_uniform(&stored->tensor))
        return HR_OK;
    for (const hr_use *use = first->next; use; use = use->next) {
        if (!use->node || use->node->op != first->node->op) continue;
        uint64_t key = parents_of(first->node, use->node);
        HR_TRY(hr_map_put(&ties->sharing_parents, &key, sizeof key, ties));
    }
    return HR_OK;
}

hr_status hr_ties_survey(hr_ties *ties, const hr_graph *graph) {
    for (const hr_node *node = graph->first; node; node = node->next) {
        if (!hr_node_is(node, "Identity") || !node->inputs[0]->tensor.data ||
            hr_is_named_by_exporter(node->outputs[0]->name))
            continue;
        ties->names_merged = true;
        ties->has_copies = ties->has_copies || !hr_is_uniform(&node->inputs[0]->tensor);
    }
    for (const hr_value *value = graph->newest_value; value; value = value->older)
        HR_TRY(note_shared_modules(ties, value));
    return HR_OK;
}

void hr_ties_clear(hr_ties *ties) {
    hr_map_free(&ties->by_fingerprint);
    hr_map_free(&ties->sharing_parents);
    hr_pool_free(&ties->pool);
}

/* ---- Values ---- */

static bool are_equal(const hr_tensor *a, const hr_tensor *b) {
    return a->dtype == b->dtype && hr_shape_equal(&a->shape, &b->shape) &&
           (a->data == b->data || memcmp(a->data, b->data, hr_tensor_bytes(a)) == 0);
}

/* In bands of rows, so that both sides are read through the cache. */
static bool are_transposes(const hr_tensor *a, const hr_tensor *b) {
    enum { BAND = 16 };
    int64_t rows = a->shape.dims[0], columns = a->shape.dims[1];
    if (a->shape.rank != 2 || !hr_shape_equal(&b->shape, &(hr_shape){2, {columns, rows}}))
        return false;
    int64_t size = (int64_t)hr_dtype_size(a->dtype);
    for (int64_t first = 0; first < rows; first += BAND)
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = first; row < first + BAND && row < rows; row++)
                if (memcmp((const char *)a->data + (row * columns + column) * size,
                           (const char *)b->data + (column * rows + row) * size, size) != 0)
                    return false;
    return true;
}

/* Equal for a matrix and its transpose. Uniform tensors are equal by chance, so each has its own.
 */
typedef struct fingerprint {
    int64_t dtype, count, uniform_id;
    double first, last;
} fingerprint;

static fingerprint fingerprint_of(const hr_candidate *c) {
    const hr_tensor *tensor = &c->stored->tensor;
    int64_t count = hr_shape_count(&tensor->shape);
    return (fingerprint){tensor->dtype, count, c->is_uniform ? c->stored->id : -1,
                         hr_tensor_float(tensor, 0), hr_tensor_float(tensor, count - 1)};
}

/* ---- Evidence ---- */

bool hr_candidate_is_listed(const hr_train_settings *settings, const char *list,
                            const hr_candidate *candidate) {
    return hr_train_list_matches(settings, list, candidate->name) ||
           hr_train_list_matches(settings, list, candidate->provenance.path);
}

/* No exporter made the tie between readers that each take a part of one tensor. */
static bool is_read_in_parts(const hr_value *stored) {
    for (const hr_use *use = stored->uses; use; use = use->next)
        if (!hr_node_is(use->node, "Slice") && !hr_node_is(use->node, "Split")) return false;
    return true;
}

static bool are_table_and_weights(const hr_candidate *a, const hr_candidate *b) {
    hr_role one = a->reading->role, other = b->reading->role;
    return (one == HR_ROLE_TABLE && other == HR_ROLE_WEIGHTS) ||
           (one == HR_ROLE_WEIGHTS && other == HR_ROLE_TABLE);
}

/* PyTorch's older exporter calls the later calls of the module "fc" "fc_1", "fc_2" and so on. */
static bool is_later_call(const char *first, const char *later) {
    if (!first || !later || !*first || !hr_name_starts_with(later, first)) return false;
    const char *rest = later + strlen(first);
    return rest[0] == '_' && rest[1] && !rest[1 + strspn(rest + 1, "0123456789")];
}

static bool are_in_one_module(const hr_candidate *a, const hr_candidate *b) {
    const char *one = a->provenance.module, *other = b->provenance.module;
    return one && other && strcmp(one, other) == 0;
}

/* Fresh biases, scales and slopes are equal by chance. So are the weights of layers that began as
 * copies of one, but PyTorch's older exporter gives each of those an Identity, and the newer, whose
 * nodes are called "node_...", merges only small tensors. */
static relation relate_under_one_name(const hr_ties *ties, const hr_candidate *a,
                                      const hr_candidate *b) {
    enum { LARGEST_MERGED = 1024 };
    int64_t count = hr_shape_count(&b->stored->tensor.shape);
    const char *reader = b->reading->node->name;
    if (are_in_one_module(a, b) && (!b->is_uniform || !hr_is_named_by_exporter(b->name)))
        return TIED;
    uint64_t parents = parents_of(a->reading->node, b->reading->node);
    if (*reader == '/' &&
        (ties->names_merged || hr_map_get(&ties->sharing_parents, &parents, sizeof parents)))
        return TIED;
    if (count <= LARGEST_MERGED && hr_name_starts_with(reader, "node_")) return APART;
    return b->is_uniform && (count > 1 || !hr_role_is_of_arithmetic(b->role)) ? APART : TIED;
}

/* A copy of a layer has a copy of its bias too, under a name of its own. */
static relation relate_by_biases(const hr_value *one, const hr_value *other) {
    if (!one && !other) return UNCLEAR;
    if (!one || !other || !are_equal(&one->tensor, &other->tensor)) return TIED;
    if (hr_is_uniform(&one->tensor) || hr_is_named_by_exporter(other->name)) return UNCLEAR;
    return one == other ? TIED : APART;
}

static relation relate_equal_values(const hr_ties *ties, const hr_candidate *a,
                                    const hr_candidate *b, bool is_transposed) {
    if (are_table_and_weights(a, b)) return TIED;
    if (!hr_is_named_by_exporter(a->name) && !hr_is_named_by_exporter(b->name)) return APART;
    if (a->reading->role != b->reading->role) return APART;
    if (are_in_one_module(a, b)) return TIED;
    if (b->reading->role != HR_ROLE_WEIGHTS) return APART;
    bool has_modules = a->provenance.module && b->provenance.module;
    if (!has_modules && !is_transposed) return APART;
    relation by_biases = relate_by_biases(a->provenance.bias, b->provenance.bias);
    if (by_biases != UNCLEAR) return by_biases;
    if (is_transposed) return TIED;
    return ties->has_copies ? APART : UNCLEAR;
}

/* `a` is the first reader of a tie. */
static relation relate(const hr_ties *ties, const hr_candidate *a, const hr_candidate *b,
                       bool *out_is_transposed) {
    *out_is_transposed = false;
    if (a->reading->node == b->reading->node && a->reading->index == b->reading->index &&
        a->named == b->named)
        return TIED;
    if (hr_role_is_statistic(a->role) || hr_role_is_statistic(b->role) ||
        hr_candidate_is_listed(ties->settings, "untie", a) ||
        hr_candidate_is_listed(ties->settings, "untie", b))
        return APART;
    const hr_tensor *one = &a->stored->tensor, *other = &b->stored->tensor;
    if (!are_equal(one, other) && !(*out_is_transposed = are_transposes(one, other))) return APART;
    if (hr_candidate_is_listed(ties->settings, "keep_tied", a) ||
        hr_candidate_is_listed(ties->settings, "keep_tied", b))
        return TIED;
    if (a->provenance.is_certain && b->provenance.is_certain)
        return strcmp(a->provenance.path, b->provenance.path) == 0 ? TIED : APART;
    if (a->stored == b->stored && (is_read_in_parts(a->stored) || are_table_and_weights(a, b)))
        return TIED;
    if (is_later_call(a->provenance.module, b->provenance.module) &&
        a->reading->role == b->reading->role &&
        (a->named == b->named ||
         (hr_is_named_by_exporter(b->name) &&
          relate_by_biases(a->provenance.bias, b->provenance.bias) != APART)))
        return TIED;
    if (a->named == b->named) return relate_under_one_name(ties, a, b);
    return b->is_uniform ? APART : relate_equal_values(ties, a, b, *out_is_transposed);
}

hr_tie *hr_tie_of(hr_ties *ties, const hr_candidate *candidate, bool *out_is_transposed) {
    fingerprint key = fingerprint_of(candidate);
    hr_tie *last = NULL, *twin = NULL;
    for (hr_tie *tie = hr_map_get(&ties->by_fingerprint, &key, sizeof key); tie; tie = tie->next) {
        relation found = relate(ties, &tie->first, candidate, out_is_transposed);
        if (found == TIED) return tie;
        if (found == UNCLEAR && !twin) twin = tie;
        last = tie;
    }
    *out_is_transposed = false;
    hr_tie *made = hr_pool_alloc(&ties->pool, 1, sizeof *made);
    if (!made) return NULL;
    *made = (hr_tie){*candidate, *candidate->reading, twin};
    made->first.reading = &made->reading;
    if (last) last->next = made;
    return last || hr_map_put(&ties->by_fingerprint, &key, sizeof key, made) == HR_OK ? made : NULL;
}
