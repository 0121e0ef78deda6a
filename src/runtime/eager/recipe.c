#include "runtime/eager/recipe.h"

#include "ops/list.h"
#include "runtime/eager/attributes.h"

static hr_recipe recipe_of(const hr_op *op) {
    return (hr_recipe){op->name, op->name,
                       .lod = op->flags & HR_OP_ELEMENTWISE  ? HR_LOD_OF_BROADCAST
                              : op->flags & HR_OP_KEEPS_ROWS ? HR_LOD_OF_FIRST
                                                             : HR_LOD_DROPPED};
}

hr_status hr_recipe_init(hr_recipe *recipe, hr_pool *pool, const char *name,
                         const char *attributes) {
    const hr_recipe *row = hr_recipe_find(name);
    const hr_op *op = hr_op_find(row ? row->op : name);
    if (!op) return hr_fail(HR_UNSUPPORTED, "unknown operator '%s'", name);
    *recipe = row ? *row : recipe_of(op);
    if (!recipe->attributes) recipe->attributes = op->attributes;
    if (!recipe->compose) {
        recipe->min_inputs = op->min_inputs;
        recipe->max_inputs = op->max_inputs;
        recipe->shape_operands = op->shape_operands;
    }
    hr_status status = hr_attrs_parse(pool, attributes, recipe->attributes, &recipe->attrs);
    return status == HR_OK ? HR_OK : hr_fail_in(status, "%s", name);
}

static hr_status check_operands(const hr_recipe *recipe, hr_values inputs, int output_count) {
    int count = inputs.count - recipe->takes_offsets;
    if (count < recipe->min_inputs)
        return hr_fail(HR_INVALID, "%d inputs; expected at least %d", count, recipe->min_inputs);
    if (count > recipe->max_inputs)
        return hr_fail(HR_INVALID, "%d inputs; expected at most %d", count, recipe->max_inputs);
    if (!recipe->compose) return HR_OK;
    if (output_count != 1) return hr_fail(HR_INVALID, "%d outputs; expected 1", output_count);
    for (int i = 0; i < count; i++) {
        if (!inputs.items[i]) return hr_fail(HR_INVALID, "input %d is missing", i);
        if (!hr_tensor_is_typed(&inputs.items[i]->tensor))
            return hr_fail(HR_UNSUPPORTED, "the rank of input %d is not known before a run", i);
    }
    return HR_OK;
}

static void emit_checked(hr_emitter *e, const hr_recipe *recipe, hr_values inputs,
                         hr_value **outputs, int output_count) {
    hr_value **promoted =
        hr_pool_copy(&e->graph->pool, inputs.items, inputs.count, sizeof(hr_value *));
    if (!promoted) {
        hr_emit_failure(e, HR_NO_MEMORY);
        return;
    }
    hr_emit_promotion(e, recipe->promotion, promoted, inputs.count - recipe->takes_offsets);
    inputs.items = promoted;
    if (e->status != HR_OK) return;
    if (recipe->compose)
        outputs[0] = recipe->compose(e, recipe, inputs);
    else
        hr_emit_many(e, recipe->op, inputs, recipe->attrs, outputs, output_count);
}

void hr_recipe_emit(hr_emitter *e, const hr_recipe *recipe, hr_values inputs, hr_value **outputs,
                    int output_count) {
    if (e->status == HR_OK) e->status = check_operands(recipe, inputs, output_count);
    if (e->status == HR_OK) emit_checked(e, recipe, inputs, outputs, output_count);
    for (int i = 0; e->status != HR_OK && i < output_count; i++)
        outputs[i] = hr_emit_failure(e, e->status);
}

int hr_recipe_lod_source(const hr_recipe *recipe, hr_values inputs, const hr_value *output) {
    int source = recipe->lod == HR_LOD_OF_SECOND ? 1 : 0;
    if (recipe->lod == HR_LOD_DROPPED || source >= inputs.count || !inputs.items[source]) return -1;
    if (recipe->lod == HR_LOD_OUTER_LEVELS) return source;
    const hr_shape *from = &inputs.items[source]->tensor.shape, *to = &output->tensor.shape;
    if (output->tensor.kind != HR_DENSE || from->rank < 1 || to->rank < 1) return -1;
    if (recipe->lod == HR_LOD_OF_BROADCAST && from->rank != to->rank) return -1;
    return hr_dim_may_equal(from->dims[0], to->dims[0]) ? source : -1;
}

hr_status hr_expect_like(const hr_tensor *found, const hr_tensor *expected, const char *what,
                         int index) {
    if ((found->kind == HR_ARRAY) != (expected->kind == HR_ARRAY) || found->kind == HR_ABSENT)
        return hr_fail(HR_INVALID, "%s %d is %s; expected %s", what, index,
                       hr_kind_name(found->kind), hr_kind_name(expected->kind));
    bool has_type = found->dtype == expected->dtype || !found->dtype || !expected->dtype;
    if (has_type &&
        (found->kind == HR_ARRAY || hr_shape_may_equal(&found->shape, &expected->shape)))
        return HR_OK;
    return hr_fail(HR_INVALID, "%s %d is %s%s; expected %s%s", what, index,
                   hr_dtype_name(found->dtype), hr_shape_show(&found->shape).text,
                   hr_dtype_name(expected->dtype), hr_shape_show(&expected->shape).text);
}
