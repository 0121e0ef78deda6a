#include "formats/mxnet/symbol.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>

#include "base/integer.h"
#include "formats/files.h"
#include "formats/limits.h"

static const char *const attribute_keys[] = {"attrs", "attr", "param"};

bool hr_mx_is_symbol(const hr_buffer *file) {
    return hr_json_has_member(file, "nodes", '[') &&
           (hr_json_has_member(file, "op", '"') || hr_json_has_member(file, "heads", '['));
}

void hr_mx_symbol_clear(hr_mx_symbol *symbol) {
    json_decref(symbol->root);
    hr_pool_free(&symbol->pool);
}

static const char *attr_text(const hr_mx_node *node, const char *key) {
    for (int i = 0; i < HR_COUNT_OF(attribute_keys); i++) {
        const char *text = json_string_value(
            json_object_get(json_object_get(node->source, attribute_keys[i]), key));
        if (text) return text;
    }
    return NULL;
}

bool hr_mx_is_none(const hr_mx_node *node, const char *key) {
    const char *text = attr_text(node, key);
    return text && strcmp(text, "None") == 0;
}

const char *hr_mx_attr(const hr_mx_node *node, const char *key) {
    return hr_mx_is_none(node, key) ? NULL : attr_text(node, key);
}

/* Returns what follows the item, which is `text` itself where there is none. */
static const char *parse_item(const char *text, locale_t plain, double *out_item) {
    static const struct {
        const char *word;
        double value;
    } words[] = {{"None", NAN}, {"True", 1}, {"true", 1}, {"False", 0}, {"false", 0}};
    for (int i = 0; i < HR_COUNT_OF(words); i++) {
        size_t length = strlen(words[i].word);
        *out_item = words[i].value;
        if (strncmp(text, words[i].word, length) == 0) return text + length;
    }
    char *end;
    *out_item = strtod_l(text, &end, plain);
    return end + (end != text && *end == 'L');
}

bool hr_mx_parse_tuple(const char *text, hr_real_list *out_tuple) {
    static const char punctuation[] = "()[], \t";
    *out_tuple = (hr_real_list){0};
    if (!text) return true;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain) return false;
    while (*(text += strspn(text, punctuation)) && out_tuple->count < HR_LONGEST_LIST) {
        const char *end = parse_item(text, plain, &out_tuple->at[out_tuple->count++]);
        if (end == text || !strchr(punctuation, *end)) break;
        text = end;
    }
    freelocale(plain);
    return !*text;
}

/* `listed` has the `count` nodes that an entry may refer to. Leaves room for two more entries. */
static hr_status read_entries(hr_pool *pool, const json_t *list, hr_mx_node *listed, size_t count,
                              hr_mx_entry **out_entries, int *out_count) {
    size_t size = json_array_size(list);
    if (!json_is_array(list) || size > HR_MOST_NODES)
        return hr_fail(HR_BAD_FILE, "expected a list of [node, output] pairs");
    if (!(*out_entries = hr_pool_alloc(pool, size + 2, sizeof(hr_mx_entry)))) return HR_NO_MEMORY;
    for (size_t i = 0; i < size; i++) {
        const json_t *node = json_array_get(json_array_get(list, i), 0),
                     *index = json_array_get(json_array_get(list, i), 1);
        if (!json_is_integer(node) || !json_is_integer(index) ||
            (uint64_t)json_integer_value(node) >= count ||
            (uint64_t)json_integer_value(index) > HR_MOST_NODES)
            return hr_fail(HR_BAD_FILE, "entry %zu is no [node, output] with a node below %zu", i,
                           count);
        (*out_entries)[i] =
            (hr_mx_entry){&listed[json_integer_value(node)], (int)json_integer_value(index)};
    }
    *out_count = (int)size;
    return HR_OK;
}

/* Before 0.9, a BatchNorm's statistics were not among its inputs. */
static hr_status add_statistics(hr_mx_symbol *symbol, hr_mx_node *node) {
    static const char *const suffixes[] = {"moving_mean", "moving_var"};
    for (int i = 0; i < HR_COUNT_OF(suffixes); i++) {
        hr_mx_node *variable = hr_pool_alloc(&symbol->pool, 1, sizeof *variable);
        if (!variable ||
            !(variable->name = hr_pool_format(&symbol->pool, "%s_%s", node->name, suffixes[i])))
            return HR_NO_MEMORY;
        symbol->nodes[symbol->node_count++] = variable;
        node->inputs[node->input_count++] = (hr_mx_entry){variable};
    }
    return HR_OK;
}

static hr_status check_attributes(const json_t *source) {
    for (int i = 0; i < HR_COUNT_OF(attribute_keys); i++) {
        const char *key;
        const json_t *value;
        json_object_foreach(json_object_get(source, attribute_keys[i]), key, value) {
            if (!json_is_string(value))
                return hr_fail(HR_BAD_FILE, "attribute '%s' is not a string", key);
        }
    }
    return HR_OK;
}

static hr_status read_node(hr_mx_symbol *symbol, const json_t *source, hr_mx_node *listed,
                           size_t position) {
    hr_mx_node *node = &listed[position];
    const char *op = json_string_value(json_object_get(source, "op"));
    node->name = json_string_value(json_object_get(source, "name"));
    node->source = source;
    if (!op || !node->name) return hr_fail(HR_BAD_FILE, "expected the strings 'op' and 'name'");
    HR_TRY(check_attributes(source));
    if (strcmp(op, "null") != 0) {
        node->op = op;
        HR_TRY(read_entries(&symbol->pool, json_object_get(source, "inputs"), listed, position,
                            &node->inputs, &node->input_count));
        if (strstr(op, "BatchNorm") && node->input_count == 3) HR_TRY(add_statistics(symbol, node));
    }
    symbol->nodes[symbol->node_count++] = node;
    return HR_OK;
}

hr_status hr_mx_read_symbol(const hr_buffer *file, hr_mx_symbol *symbol) {
    HR_TRY(hr_json_parse(file, "op", &symbol->root));
    const json_t *nodes = json_object_get(symbol->root, "nodes");
    size_t count = json_array_size(nodes);
    if (!count) return hr_fail(HR_BAD_FILE, "'nodes' lists no node");
    HR_TRY(hr_check_node_count(count));
    symbol->version = json_integer_value(json_array_get(
        json_object_get(json_object_get(symbol->root, "attrs"), "mxnet_version"), 1));
    hr_mx_node *listed = hr_pool_alloc(&symbol->pool, count, sizeof *listed);
    symbol->nodes = hr_pool_alloc(&symbol->pool, 3 * count, sizeof(hr_mx_node *));
    if (!listed || !symbol->nodes) return HR_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        hr_status status = read_node(symbol, json_array_get(nodes, i), listed, i);
        if (status != HR_OK) return hr_fail_in(status, "node %zu", i);
    }
    hr_status status = read_entries(&symbol->pool, json_object_get(symbol->root, "heads"), listed,
                                    count, &symbol->heads, &symbol->head_count);
    if (status != HR_OK) return hr_fail_in(status, "'heads'");
    return symbol->head_count ? HR_OK : hr_fail(HR_BAD_FILE, "'heads' lists no output");
}
