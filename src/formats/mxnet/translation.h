/* What the translation of one MXNet operator works with. Types and ranks may be unknown, since the
 * files declare none. As with the emitter, the first failure is kept and later calls do no harm. */
#ifndef HR_FORMATS_MXNET_TRANSLATION_H
#define HR_FORMATS_MXNET_TRANSLATION_H

#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "formats/mxnet/symbol.h"
#include "formats/recipes.h"

typedef struct hr_mx_translation {
    hr_emitter *e;
    hr_mx_symbol *symbol;
    hr_mx_node *node;
    const char *variant; /* the rule's */
    hr_attributes attrs;
} hr_mx_translation;

enum hr_mx_trait {
    HR_MX_NO_INPUT = 1 << 0,
    /* Inputs after the first are labels, which inference does not read. */
    HR_MX_LOSS = 1 << 1,
    /* Variables among the inputs after the first must have stored arrays. */
    HR_MX_WEIGHTED = 1 << 2,
    /* What output 0 shares with input 0, so that a later consumer tells it of a graph's input. */
    HR_MX_KEEPS_RANK = 1 << 3,
    HR_MX_KEEPS_TYPE = 1 << 4,
    HR_MX_KEEPS_BOTH = HR_MX_KEEPS_RANK | HR_MX_KEEPS_TYPE,
    HR_MX_KEEPS_CHANNELS = 1 << 5,
    HR_MX_KEEPS_ALL = HR_MX_KEEPS_BOTH | HR_MX_KEEPS_CHANNELS,
    /* Input 0 has two axes more than the attribute "kernel", or has four. */
    HR_MX_WINDOW = 1 << 6,
    HR_MX_IMAGE = 1 << 7,
    /* All inputs but input 1 have three axes. */
    HR_MX_RECURRENT = 1 << 8
};

typedef struct hr_mx_rule {
    const char *names; /* apart by spaces */
    /* `x` is input 0. Returns the one output, or NULL after filling hr_mx_outputs. */
    hr_value *(*translate)(hr_mx_translation *t, hr_value *x);
    const char *variant; /* for functions that several rules share; mostly an operator of the IR */
    unsigned traits;
} hr_mx_rule;

/* Each ends in {0}. */
extern const hr_mx_rule hr_mx_elementwise_rules[], hr_mx_window_rules[], hr_mx_layer_rules[],
    hr_mx_shape_rules[], hr_mx_index_rules[], hr_mx_reduction_rules[], hr_mx_image_rules[],
    hr_mx_detection_rules[], hr_mx_recurrent_rules[];

hr_value *hr_mx_input(hr_mx_translation *t, int index);
/* All the inputs, which the caller may replace; NULL after a failure. */
hr_value **hr_mx_inputs(hr_mx_translation *t);
/* An input that, if it is stored, must fit `shape`, where negative sizes are free. */
hr_value *hr_mx_weight(hr_mx_translation *t, int index, const hr_shape *shape);
/* Room for the outputs, to be filled; NULL after a failure. */
hr_value **hr_mx_outputs(hr_mx_translation *t, int64_t count);

/* For t->attrs. */
extern const hr_attribute_format hr_mx_attribute_format;
int64_t hr_mx_required(hr_mx_translation *t, const char *key);
hr_dtype hr_mx_dtype(hr_mx_translation *t, const char *key, hr_dtype fallback);

/* A vector, shaped so that it broadcasts along `axis` of `x`. */
hr_value *hr_mx_along(hr_emitter *e, hr_value *vector, hr_value *x, int64_t axis);
hr_value *hr_mx_flatten(hr_emitter *e, hr_value *x);
/* The classic operators have no scalars: they give a vector of one element. */
hr_value *hr_mx_at_least_vector(hr_mx_translation *t, hr_value *x);
/* Makes `dtype` of integers and truths. Where the type is left to a run, that refuses them. */
hr_value *hr_mx_as_floats(hr_emitter *e, hr_value *x, hr_dtype dtype);
/* Whether the node is one of the operators that follow NumPy's rules. */
bool hr_mx_is_numpy(const hr_mx_translation *t);

#endif
