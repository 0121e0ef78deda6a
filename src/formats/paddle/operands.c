/* Finding an operator's inputs, attributes and outputs by key. */
#include "formats/paddle/translation.h"

#include "graph/constant.h"

typedef struct word {
    const char *text;
    size_t length;
} word;

/* Moves to the next word of a key or of a rule's list. `current` starts as {text}. */
static bool next_word(word *current) {
    current->text += current->length;
    current->text += strspn(current->text, "| ");
    current->length = strcspn(current->text, "| ");
    return current->length > 0;
}

static bool word_is(word a, const char *text, size_t length) {
    return a.length == length && memcmp(a.text, text, length) == 0;
}

/* `order` names the slots that have no names of their own. */
static hr_pd_vars find_vars(hr_pd_slots slots, const char *order, word name) {
    word positional = {order};
    for (int i = 0; i < slots.count; i++) {
        const hr_pd_slot *slot = &slots.items[i];
        next_word(&positional);
        if (slot->name ? word_is(name, slot->name, strlen(slot->name))
                       : word_is(name, positional.text, positional.length))
            return slot->vars;
    }
    return (hr_pd_vars){0};
}

static hr_pd_vars find_first_vars(hr_pd_slots slots, const char *order, const char *key) {
    hr_pd_vars vars = {0};
    for (word name = {key}; !vars.count && next_word(&name);) vars = find_vars(slots, order, name);
    return vars;
}

hr_pd_vars hr_pd_input_vars(const hr_pd_translation *t, const char *key) {
    return find_first_vars(t->op->inputs, t->rule->inputs ? t->rule->inputs : "X", key);
}

hr_pd_vars hr_pd_output_vars(const hr_pd_translation *t, const char *key) {
    return find_first_vars(t->op->outputs, t->rule->outputs ? t->rule->outputs : "Out", key);
}

const hr_attr *hr_pd_attr(const hr_pd_translation *t, const char *key) {
    for (word name = {key}; next_word(&name);)
        for (int i = 0; i < t->op->attrs.count; i++) {
            const hr_attr *attr = &t->op->attrs.items[i];
            bool is_empty =
                (attr->type == HR_ATTR_INTS || attr->type == HR_ATTR_FLOATS) && !attr->count;
            if (!is_empty && word_is(name, attr->name, strlen(attr->name))) return attr;
        }
    return NULL;
}

hr_value *hr_pd_value_of(hr_pd_translation *t, hr_pd_var *var) {
    if (!var->value && var->is_weight) var->value = hr_emit_constant(t->e, var->name, &var->weight);
    if (var->value) return var->value;
    if (var->writer)
        return HR_REFUSE(t->e, HR_UNSUPPORTED, "'%s' is an output of %s that is not computed here",
                         var->name, var->writer->type);
    return HR_REFUSE(t->e, HR_BAD_FILE,
                     "'%s' is read, but is no feed or weight, and nothing has written it",
                     var->name);
}

hr_value *hr_pd_optional(hr_pd_translation *t, const char *key) {
    hr_pd_vars vars = hr_pd_input_vars(t, key);
    return vars.count ? hr_pd_value_of(t, vars.items[0]) : NULL;
}

static hr_value *require(hr_pd_translation *t, hr_value *value, const char *key) {
    return value ? value : HR_REFUSE(t->e, HR_BAD_FILE, "its operand %s is missing", key);
}

hr_value *hr_pd_input(hr_pd_translation *t, const char *key) {
    return require(t, hr_pd_optional(t, key), key);
}

hr_value **hr_pd_input_list(hr_pd_translation *t, const char *key, int *out_count) {
    hr_pd_vars vars = hr_pd_input_vars(t, key);
    hr_value **values = hr_pool_alloc(&t->program->pool, vars.count, sizeof(hr_value *));
    if (!values) hr_emit_failure(t->e, HR_NO_MEMORY);
    *out_count = values ? vars.count : 0;
    for (int i = 0; i < *out_count; i++) values[i] = hr_pd_value_of(t, vars.items[i]);
    return values;
}

/* Paddle computes sizes in i32, and the IR follows them only in i64. So where `x` was picked out of
 * a narrowed shape, the picking is done again on the shape itself. `budget` bounds that work. */
static hr_value *widen_sizes(hr_pd_translation *t, hr_value *x, int *budget) {
    const hr_node *node = x->producer;
    if (x->tensor.dtype != HR_I32 || x->is_constant || !node || --*budget < 0)
        return hr_emit_cast(t->e, x, HR_I64);
    if (hr_node_is(node, "Cast") && node->inputs[0]->tensor.dtype == HR_I64) return node->inputs[0];
    if (!(node->op->flags & HR_OP_MOVES_DATA) || node->output_count != 1 ||
        node->input_count > HR_MAX_RANK ||
        !(node->op->view || hr_node_is(node, "Concat") || hr_node_is(node, "Gather")))
        return hr_emit_cast(t->e, x, HR_I64);
    hr_value *inputs[HR_MAX_RANK];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = hr_op_moves_input(node->op, i) ? widen_sizes(t, node->inputs[i], budget)
                                                   : node->inputs[i];
    return hr_emit(t->e, node->op->name, (hr_values){inputs, node->input_count}, node->attrs);
}

static hr_value *convert(hr_pd_translation *t, hr_value *x, hr_dtype dtype) {
    int budget = 8 * HR_MAX_RANK;
    return dtype == HR_I64 ? widen_sizes(t, x, &budget) : hr_emit_cast(t->e, x, dtype);
}

static hr_value *vector_of_attr(hr_pd_translation *t, const hr_attr *attr, hr_dtype dtype) {
    bool is_list = attr->type == HR_ATTR_INTS || attr->type == HR_ATTR_FLOATS;
    if (attr->type == HR_ATTR_TEXT)
        return HR_REFUSE(t->e, HR_BAD_FILE, "attribute %s is text; expected numbers", attr->name);
    if (attr->type == HR_ATTR_FLOAT || attr->type == HR_ATTR_FLOATS)
        return vector_of(t->e, dtype, is_list ? attr->reals : &attr->real,
                         is_list ? attr->count : 1);
    return hr_emit_cast(
        t->e,
        hr_emit_ints(t->e, is_list ? attr->integers : &attr->integer, is_list ? attr->count : 1),
        dtype);
}

hr_value *hr_pd_vector(hr_pd_translation *t, const char *key, hr_dtype dtype) {
    int count;
    hr_value **parts = hr_pd_input_list(t, key, &count);
    for (int i = 0; i < count; i++) parts[i] = as_vector(t->e, convert(t, parts[i], dtype));
    if (count) return concat(t->e, 0, (hr_values){parts, count});
    const hr_attr *attr = hr_pd_attr(t, key);
    return attr ? vector_of_attr(t, attr, dtype) : NULL;
}

hr_value *hr_pd_sizes(hr_pd_translation *t, const char *key) {
    return require(t, hr_pd_vector(t, key, HR_I64), key);
}

hr_value *hr_pd_scalar(hr_pd_translation *t, const char *key, hr_dtype dtype, double fallback) {
    hr_value *vector = hr_pd_vector(t, key, dtype);
    if (dtype == HR_NO_DTYPE)
        return HR_REFUSE(t->e, HR_UNSUPPORTED, "the type of %s is not known", key);
    return vector ? squeeze(t->e, vector, 0) : hr_emit_scalar(t->e, dtype, fallback);
}

/* Fills `numbers`, which has room for HR_LONGEST_LIST of that type, and returns their count. */
static int read_numbers(hr_pd_translation *t, const char *key, hr_dtype dtype, void *numbers) {
    const hr_value *vector = hr_pd_vector(t, key, dtype);
    if (!vector || t->e->status != HR_OK) return 0;
    int64_t count = hr_shape_count(&vector->tensor.shape);
    if (!vector->is_constant || count > HR_LONGEST_LIST || (count && !vector->tensor.data)) {
        HR_REFUSE(t->e, HR_UNSUPPORTED, "%s must be a constant of at most %d numbers", key,
                  HR_LONGEST_LIST);
        return 0;
    }
    if (count) memcpy(numbers, vector->tensor.data, count * hr_dtype_size(dtype));
    return (int)count;
}

static hr_int_list find_ints(void *t, const char *key) {
    const hr_attr *attr = hr_pd_input_vars(t, key).count ? NULL : hr_pd_attr(t, key);
    if (attr && attr->type == HR_ATTR_INT) return (hr_int_list){1, {attr->integer}};
    hr_int_list list = {0};
    list.count = read_numbers(t, key, HR_I64, list.at);
    return list;
}

static hr_real_list find_reals(void *t, const char *key) {
    hr_real_list list = {0};
    list.count = read_numbers(t, key, HR_F64, list.at);
    return list;
}

static const char *find_text(void *t, const char *key) {
    const hr_attr *attr = hr_pd_attr(t, key);
    return attr && attr->type == HR_ATTR_TEXT ? attr->text : NULL;
}

const hr_attribute_format hr_pd_attribute_format = {find_ints, find_reals, find_text};

hr_dtype hr_pd_dtype(hr_pd_translation *t, const char *key, hr_dtype fallback) {
    const char *name = hr_get_text(t->attrs, key, NULL);
    int64_t code = name ? 0 : hr_get_int(t->attrs, key, -1);
    hr_dtype dtype = name ? hr_pd_dtype_of_name(name) : hr_pd_dtype_of_code(code);
    bool is_unset = code < 0 || (name && strncmp(name, "Undefined", strlen("Undefined")) == 0);
    if (is_unset) dtype = fallback;
    if (dtype != HR_NO_DTYPE) return dtype;
    HR_REFUSE(t->e, HR_UNSUPPORTED, "the element type in attribute %s is not supported", key);
    return HR_F32;
}

bool hr_pd_wants(const hr_pd_translation *t, const char *key) {
    hr_pd_vars vars = hr_pd_output_vars(t, key);
    for (int i = 0; i < vars.count; i++)
        if (vars.items[i]->is_needed) return true;
    return false;
}

void hr_pd_set_output(hr_pd_translation *t, const char *key, int index, hr_value *value) {
    hr_pd_vars vars = hr_pd_output_vars(t, key);
    if (index < 0 || index >= vars.count || t->e->status != HR_OK) return;
    hr_pd_var *var = vars.items[index];
    /* Before version 2.5 there were no tensors of rank 0. */
    if (value->tensor.shape.rank == 0 && var->shape.rank == 1) value = as_vector(t->e, value);
    if (!*value->name) hr_emit_name(t->e, value, var->name);
    bool keeps_rows = value->tensor.shape.rank > 0 &&
                      (value->tensor.shape.dims[0] == t->rows ||
                       (value->producer && (value->producer->op->flags & HR_OP_ELEMENTWISE)));
    var->value = value;
    var->lod = t->lod;
    var->lod_fits = t->sets_lod || (t->lod_fits && keeps_rows);
}
