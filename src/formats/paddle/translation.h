/* What the translation of one Paddle operator works with.
 *
 * A key names an input or an attribute, or several to be tried in turn: "ShapeTensor|Shape|shape".
 * That hides most differences between the generations, which rename attributes and turn them into
 * inputs. As with the emitter, the first failure is kept and later calls do no harm. */
#ifndef HR_FORMATS_PADDLE_TRANSLATION_H
#define HR_FORMATS_PADDLE_TRANSLATION_H

#include <inttypes.h>

#include "base/integer.h"
#include "formats/attributes.h"
#include "formats/paddle/program.h"
#include "formats/recipes.h"
#include "tensor/lod.h"

typedef struct hr_pd_translation hr_pd_translation;

typedef struct hr_pd_rule {
    /* The operator's names in a ProgramDesc and in PIR, apart by spaces. A few names mean another
     * operator in each. */
    const char *names, *pir_names;
    /* The names of its inputs and outputs, in PIR's order. If the first input starts with a capital
     * it is required, and is given to `translate` as `x`. NULL stands for "X" and "Out". */
    const char *inputs, *outputs;
    /* Returns the first output, or NULL after giving that to hr_pd_set_output. */
    hr_value *(*translate)(hr_pd_translation *t, hr_value *x);
    const char *variant; /* for functions that several rules share; mostly an operator of the IR */
} hr_pd_rule;

/* Each ends in {0}. */
extern const hr_pd_rule hr_pd_elementwise_rules[], hr_pd_reduction_rules[], hr_pd_layer_rules[],
    hr_pd_window_rules[], hr_pd_image_rules[], hr_pd_shape_rules[], hr_pd_index_rules[],
    hr_pd_fill_rules[], hr_pd_recurrent_rules[], hr_pd_sequence_rules[], hr_pd_box_rules[],
    hr_pd_suppression_rules[], hr_pd_quantization_rules[];

/* The offsets that cut a variable's rows. Those of a feed are emitted when first asked for. */
typedef struct hr_pd_lod {
    hr_port *feed;
    int levels;
    hr_value *offsets[HR_MAX_LOD_LEVELS]; /* innermost first */
} hr_pd_lod;

struct hr_pd_translation {
    hr_emitter *e;
    hr_attributes attrs;
    hr_pd_program *program;
    const hr_pd_op *op;
    const hr_pd_rule *rule;
    /* What outputs are given: that of the first input, unless the translation sets another. */
    hr_pd_lod *lod;
    bool lod_fits;
    int64_t rows; /* of the tensor that `lod` came from */
    bool sets_lod;
};

/* ---- Operands and results (operands.c) ---- */

/* The variables of the first of these inputs or outputs that has any. */
hr_pd_vars hr_pd_input_vars(const hr_pd_translation *t, const char *key);
hr_pd_vars hr_pd_output_vars(const hr_pd_translation *t, const char *key);
hr_value *hr_pd_value_of(hr_pd_translation *t, hr_pd_var *var);

hr_value *hr_pd_input(hr_pd_translation *t, const char *key);
/* NULL where it is left out. */
hr_value *hr_pd_optional(hr_pd_translation *t, const char *key);
/* The caller may replace the `*out_count` items. */
hr_value **hr_pd_input_list(hr_pd_translation *t, const char *key, int *out_count);

/* NULL where none is set. An empty list counts as not set. */
const hr_attr *hr_pd_attr(const hr_pd_translation *t, const char *key);
/* For t->attrs. A key may also name an input that is constant. */
extern const hr_attribute_format hr_pd_attribute_format;
hr_dtype hr_pd_dtype(hr_pd_translation *t, const char *key, hr_dtype fallback);

/* These take an attribute, or an input that may be computed. */
hr_value *hr_pd_scalar(hr_pd_translation *t, const char *key, hr_dtype dtype, double fallback);
/* A vector, joined from a list of inputs where there is one; NULL where nothing is given. */
hr_value *hr_pd_vector(hr_pd_translation *t, const char *key, hr_dtype dtype);
/* An i64 vector that is required. */
hr_value *hr_pd_sizes(hr_pd_translation *t, const char *key);

/* Whether anything reads this output. */
bool hr_pd_wants(const hr_pd_translation *t, const char *key);
/* Does nothing where the operator lacks that output. */
void hr_pd_set_output(hr_pd_translation *t, const char *key, int index, hr_value *value);

/* ---- LoD (lod.c) ---- */

/* Makes outputs take the LoD of this input. */
void hr_pd_inherit_lod(hr_pd_translation *t, const char *key);
/* Gives the outputs that follow this LoD, which certainly fits them, or none. */
void hr_pd_set_lod(hr_pd_translation *t, hr_pd_lod *lod);
/* A LoD of one level. */
hr_pd_lod *hr_pd_new_lod(hr_pd_translation *t, hr_value *offsets);
/* Depth 0 is the innermost level. */
hr_value *hr_pd_offsets(hr_pd_translation *t, hr_pd_lod *lod, int depth);

/* The sequence that each row of `x` belongs to, and the length of each sequence. */
hr_value *hr_pd_row_owners(hr_pd_translation *t, hr_value *x, hr_value *offsets);
hr_value *hr_pd_lengths(hr_pd_translation *t, hr_value *offsets);
hr_value *hr_pd_offsets_of_lengths(hr_pd_translation *t, hr_value *lengths);

/* ---- Axes (axes.c) ---- */

/* Both fail, and return 0, where they cannot tell. */
int hr_pd_rank(hr_pd_translation *t, const hr_value *x);
int hr_pd_axis(hr_pd_translation *t, int64_t axis, int rank);

/* Adds dimensions of 1 at the end. */
hr_value *hr_pd_extend(hr_pd_translation *t, hr_value *x, int rank);
hr_value *hr_pd_move_axis(hr_pd_translation *t, hr_value *x, int from, int to);

/* Whether the operator's data format is NHWC or alike; and if so, into the IR's order and back. */
bool hr_pd_is_channels_last(const hr_pd_translation *t);
hr_value *hr_pd_channels_first(hr_pd_translation *t, hr_value *x);
hr_value *hr_pd_channels_back(hr_pd_translation *t, hr_value *y);

#endif
