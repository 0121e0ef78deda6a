/* The operators of eager calls and of the graph builder, each as the IR nodes that it stands
 * for. */
#ifndef HR_RUNTIME_EAGER_RECIPE_H
#define HR_RUNTIME_EAGER_RECIPE_H

#include "runtime/eager/promotion.h"

/* How the LoD of the inputs reaches output 0. */
typedef enum hr_lod_rule {
    HR_LOD_OF_FIRST,     /* that of input 0, if the output has as many rows */
    HR_LOD_OF_BROADCAST, /* likewise, if it has the same rank too */
    HR_LOD_OF_SECOND,
    HR_LOD_OUTER_LEVELS, /* of input 0, without its last */
    HR_LOD_DROPPED
} hr_lod_rule;

typedef struct hr_recipe hr_recipe;

/* Emits the one output. The inputs have been counted and promoted, and their ranks are known. */
typedef hr_value *hr_composition(hr_emitter *e, const hr_recipe *recipe, hr_values inputs);

struct hr_recipe {
    const char *name;
    const char *op; /* the IR operator, or the chief one of a composition */
    hr_promotion promotion;
    hr_lod_rule lod;
    /* Without a composition, the call is one node of `op`, whose record gives the rest. */
    hr_composition *compose;
    const char *attributes; /* NULL for those of `op` */
    int min_inputs, max_inputs;
    bool takes_offsets; /* the last level of input 0's LoD follows the caller's inputs */

    /* Set by hr_recipe_init. */
    hr_attrs attrs;
    uint32_t shape_operands;
};

/* A row of the table, or NULL. */
const hr_recipe *hr_recipe_find(const char *name);

/* For a name of the table or of the IR. The attributes are read into `pool`. */
hr_status hr_recipe_init(hr_recipe *recipe, hr_pool *pool, const char *name,
                         const char *attributes);

void hr_recipe_emit(hr_emitter *e, const hr_recipe *recipe, hr_values inputs, hr_value **outputs,
                    int output_count);

/* The input whose LoD passes to `output`, which is output 0; or -1. */
int hr_recipe_lod_source(const hr_recipe *recipe, hr_values inputs, const hr_value *output);

/* Whether a tensor has the type and shape of `expected`, as far as those are known. The message
 * calls it "`what` `index`". Sparse rows count as the dense tensor that they stand for. */
hr_status hr_expect_like(const hr_tensor *found, const hr_tensor *expected, const char *what,
                         int index);

#endif
