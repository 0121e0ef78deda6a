/* A symbol file of any age, as checked nodes. */
#ifndef HR_FORMATS_MXNET_SYMBOL_H
#define HR_FORMATS_MXNET_SYMBOL_H

#include <jansson.h>

#include "formats/attributes.h"

typedef struct hr_mx_node hr_mx_node;

/* One output of a node. */
typedef struct hr_mx_entry {
    hr_mx_node *node;
    int index;
} hr_mx_entry;

struct hr_mx_node {
    const char *op; /* NULL for a variable */
    const char *name;
    const json_t *source; /* holds the attributes; may be NULL */
    hr_mx_entry *inputs;
    int input_count;

    /* Filled in by the translation. */
    const struct hr_mx_rule *rule;
    bool is_needed;
    const hr_mx_node *first_consumer; /* of the needed nodes that have it as input 0 or a state */
    hr_value **outputs;
    int output_count;
};

/* Starts as {0}, and is to be cleared even after a failure. */
typedef struct hr_mx_symbol {
    hr_pool pool;
    json_t *root;
    int64_t version;    /* major * 10000 + minor * 100 + patch; 0 before 0.9 */
    hr_mx_node **nodes; /* producers first */
    int node_count;
    hr_mx_entry *heads;
    int head_count;
} hr_mx_symbol;

bool hr_mx_is_symbol(const hr_buffer *file);
hr_status hr_mx_read_symbol(const hr_buffer *file, hr_mx_symbol *symbol);
void hr_mx_symbol_clear(hr_mx_symbol *symbol);

/* NULL where it is not set, or is None. */
const char *hr_mx_attr(const hr_mx_node *node, const char *key);
bool hr_mx_is_none(const hr_mx_node *node, const char *key);

/* Reads "True", "1e-05", "(3, 3)", "[128L, None]" and the like. None is NaN, and NULL gives no
 * items. */
bool hr_mx_parse_tuple(const char *text, hr_real_list *out_tuple);

#endif
