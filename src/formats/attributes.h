/* Reading the attributes of a file's node, in any format. A format says how it finds numbers and
 * text by a key; defaults, counts and choices are dealt with here. As with the emitter, which keeps
 * the first failure, later calls do no harm. */
#ifndef HR_FORMATS_ATTRIBUTES_H
#define HR_FORMATS_ATTRIBUTES_H

#include "ops/emit.h"

enum { HR_LONGEST_LIST = 64 };

/* Stands for a gap in a list of integers, such as Python's None. */
#define HR_NONE INT64_MIN

/* Items past the count are zero. */
typedef struct hr_int_list {
    int count;
    int64_t at[HR_LONGEST_LIST];
} hr_int_list;

typedef struct hr_real_list {
    int count;
    double at[HR_LONGEST_LIST];
} hr_real_list;

/* One number is a list of one. What is not set is an empty list, or NULL. */
typedef struct hr_attribute_format {
    hr_int_list (*ints)(void *node, const char *key);
    hr_real_list (*reals)(void *node, const char *key);
    const char *(*text)(void *node, const char *key);
} hr_attribute_format;

typedef struct hr_attributes {
    hr_emitter *e;
    const hr_attribute_format *format;
    void *node;
} hr_attributes;

/* For attributes that are typed already, as ONNX's are. */
hr_attributes hr_typed_attributes(hr_emitter *e, hr_attrs *attrs);

/* Keeps the emitter's first failure and its message. Returns the placeholder. */
#define HR_REFUSE(e, code, ...)                                                                    \
    hr_emit_failure(e, (e)->status == HR_OK ? hr_fail(code, __VA_ARGS__) : HR_OK)

static inline hr_int_list hr_get_ints(hr_attributes from, const char *key) {
    return from.format->ints(from.node, key);
}

static inline hr_real_list hr_get_reals(hr_attributes from, const char *key) {
    return from.format->reals(from.node, key);
}

/* Exactly `count` integers. `fallback` fills any gaps, or an attribute that is not set. */
hr_int_list hr_get_sizes(hr_attributes from, const char *key, int count, int64_t fallback);
int64_t hr_get_int(hr_attributes from, const char *key, int64_t fallback);
/* From 1 to 2^20, so that sizes made from it cannot overflow. */
int64_t hr_get_count(hr_attributes from, const char *key, int64_t fallback);
double hr_get_real(hr_attributes from, const char *key, double fallback);
const char *hr_get_text(hr_attributes from, const char *key, const char *fallback);
bool hr_text_is(hr_attributes from, const char *key, const char *text);
/* The position of the text among `choices`, which have spaces between them. The first is the
 * default. */
int hr_get_choice(hr_attributes from, const char *key, const char *choices);

#endif
