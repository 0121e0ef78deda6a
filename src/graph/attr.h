/* Attributes: the named constants of a node. */
#ifndef HR_GRAPH_ATTR_H
#define HR_GRAPH_ATTR_H

#include "base/pool.h"

typedef struct hr_graph hr_graph;
typedef struct hr_node hr_node;

/* The letters are those of an operator's attribute list. */
typedef enum hr_attr_type {
    HR_ATTR_INT = 'i',
    HR_ATTR_FLOAT = 'f',
    HR_ATTR_TEXT = 's',
    HR_ATTR_INTS = 'I',
    HR_ATTR_FLOATS = 'F',
    HR_ATTR_TEXTS = 'S',
    HR_ATTR_GRAPH = 'g'
} hr_attr_type;

typedef struct hr_attr {
    const char *name;
    hr_attr_type type;
    int count; /* of a list */
    union {
        int64_t integer;
        double real;
        const char *text;
        const int64_t *integers;
        const double *reals;
        const char *const *texts;
        hr_graph *graph;
    };
} hr_attr;

typedef struct hr_attrs {
    const hr_attr *items;
    int count;
} hr_attrs;

/* HR_ATTRS(hr_int("axis", 1), hr_ints("pads", pads, 4)). A node copies what it is given. */
#define HR_ATTRS(...)                                                                              \
    ((hr_attrs){(const hr_attr[]){__VA_ARGS__}, sizeof((hr_attr[]){__VA_ARGS__}) / sizeof(hr_attr)})
#define HR_NO_ATTRS ((hr_attrs){0})

static inline hr_attr hr_int(const char *name, int64_t value) {
    return (hr_attr){name, HR_ATTR_INT, .integer = value};
}
static inline hr_attr hr_float(const char *name, double value) {
    return (hr_attr){name, HR_ATTR_FLOAT, .real = value};
}
static inline hr_attr hr_text(const char *name, const char *value) {
    return (hr_attr){name, HR_ATTR_TEXT, .text = value};
}
static inline hr_attr hr_ints(const char *name, const int64_t *values, int count) {
    return (hr_attr){name, HR_ATTR_INTS, count, .integers = values};
}
static inline hr_attr hr_floats(const char *name, const double *values, int count) {
    return (hr_attr){name, HR_ATTR_FLOATS, count, .reals = values};
}
static inline hr_attr hr_texts(const char *name, const char *const *values, int count) {
    return (hr_attr){name, HR_ATTR_TEXTS, count, .texts = values};
}
static inline hr_attr hr_body(const char *name, hr_graph *graph) {
    return (hr_attr){name, HR_ATTR_GRAPH, .graph = graph};
}

/* NULL where it is not set. */
const hr_attr *hr_attrs_find(hr_attrs attrs, const char *name);

/* Checks names, types and presence against an operator's attribute list. */
hr_status hr_attrs_check(hr_attrs attrs, const char *declared);
/* The type that the list gives `name`, or 0. */
hr_attr_type hr_attrs_declared_type(const char *declared, const char *name);

/* A deep copy, except for graphs, which are neither copied nor retained. */
hr_status hr_attrs_copy(hr_pool *pool, hr_attrs attrs, hr_attrs *out_copy);
uint64_t hr_attrs_hash(uint64_t seed, hr_attrs attrs);
bool hr_attrs_equal(hr_attrs a, hr_attrs b);

#endif
