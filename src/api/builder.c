#include "api/arguments.h"
#include "passes/autodiff.h"
#include "runtime/eager/recipe.h"
#include "runtime/model.h"
#include "tensor/lod.h"

/* A value's LoD is the outer `levels` of that of an input. */
typedef struct lod_origin {
    hr_value *input;
    int levels;
} lod_origin;

/* A call that fails may leave nodes behind. No output needs them, so no model gets them. */
struct hr_builder {
    hr_graph *graph;
    struct handed_out {
        const hr_value *value;
        lod_origin lod;
    } * values; /* by id */
    size_t value_capacity;
};

hr_status hr_builder_create(hr_builder **out_builder) {
    HR_REQUIRE(out_builder);
    hr_builder *builder = hr_alloc(1, sizeof *builder);
    if (!builder) return HR_NO_MEMORY;
    hr_status status = hr_graph_create(&builder->graph);
    if (status == HR_OK)
        *out_builder = builder;
    else
        hr_builder_release(builder);
    return status;
}

void hr_builder_release(hr_builder *builder) {
    if (!builder) return;
    hr_graph_release(builder->graph);
    hr_free(builder->values);
    hr_free(builder);
}

static hr_status hand_out(hr_builder *builder, hr_value *value, lod_origin lod,
                          hr_value **out_value) {
    HR_TRY(hr_reserve(&builder->values, &builder->value_capacity, (size_t)value->id + 1,
                      sizeof *builder->values));
    if (!builder->values[value->id].value)
        builder->values[value->id] = (struct handed_out){value, lod};
    *out_value = value;
    return HR_OK;
}

/* Any may be NULL. */
static hr_status check_own(const hr_builder *builder, hr_value *const *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (values[i] && ((size_t)values[i]->id >= builder->value_capacity ||
                          builder->values[values[i]->id].value != values[i]))
            return hr_fail(HR_INVALID, "value %zu belongs to another builder", i);
    return HR_OK;
}

static lod_origin lod_of(const hr_builder *builder, const hr_value *value) {
    return value ? builder->values[value->id].lod : (lod_origin){0};
}

static hr_value *emit_offsets(hr_emitter *e, lod_origin lod, int level) {
    return hr_emit(e, "LodOffsets", HR_IN(lod.input), HR_ATTRS(hr_int("level", level)));
}

static hr_status check_new_name(const char *name, hr_port *const *ports, int count) {
    if (!*name) return hr_fail(HR_INVALID, "an input or output needs a name");
    for (int i = 0; i < count; i++)
        if (strcmp(ports[i]->name, name) == 0)
            return hr_fail(HR_INVALID, "the name '%s' is taken", name);
    return HR_OK;
}

hr_status hr_builder_add_input(hr_builder *builder, const char *name, hr_kind kind, hr_dtype dtype,
                               int rank, const int64_t *dims, int lod_levels,
                               hr_value **out_value) {
    HR_REQUIRE(builder && name && (dims || rank == 0) && out_value);
    HR_TRY(check_new_name(name, builder->graph->inputs, builder->graph->input_count));
    if ((unsigned)kind >= HR_ABSENT || !hr_dtype_size(dtype))
        return hr_fail(HR_INVALID, "input '%s' has kind %d and type %d; one of them is not valid",
                       name, (int)kind, (int)dtype);
    int lowest_rank = lod_levels > 0 || kind == HR_SPARSE_ROWS;
    if (rank < lowest_rank || rank > HR_MAX_RANK)
        return hr_fail(HR_INVALID, "input '%s' has rank %d; expected %d to %d", name, rank,
                       lowest_rank, HR_MAX_RANK);
    int most_levels = kind == HR_DENSE ? HR_MAX_LOD_LEVELS : 0;
    if (lod_levels < 0 || lod_levels > most_levels)
        return hr_fail(HR_INVALID, "input '%s' has %d levels of LoD; expected 0 to %d", name,
                       lod_levels, most_levels);
    hr_port port = {name, .kind = kind, .dtype = dtype, .shape.rank = rank,
                    .lod_levels = lod_levels};
    for (int i = 0; i < rank; i++) port.shape.dims[i] = dims[i];
    hr_value *value;
    HR_TRY(hr_graph_add_input(builder->graph, &port, &value));
    return hand_out(builder, value, (lod_origin){value, lod_levels}, out_value);
}

hr_status hr_builder_add_constant(hr_builder *builder, const char *name, const hr_tensor *tensor,
                                  hr_value **out_value) {
    HR_REQUIRE(builder && tensor && out_value);
    hr_tensor *copy;
    hr_value *value;
    HR_TRY(hr_tensor_convert(tensor, tensor->dtype, HR_ROW_MAJOR, &copy));
    hr_status status = hr_graph_add_constant(builder->graph, name, copy, &value);
    hr_tensor_release(copy);
    HR_TRY(status);
    return hand_out(builder, value, (lod_origin){0}, out_value);
}

static hr_value **take_values(hr_builder *builder, size_t count) {
    return hr_pool_alloc(&builder->graph->pool, count, sizeof(hr_value *));
}

static hr_status apply(hr_builder *builder, const hr_recipe *recipe, hr_values inputs,
                       hr_value **outputs, int output_count) {
    hr_emitter e = {builder->graph};
    hr_value **operands = take_values(builder, inputs.count + 1);
    hr_value **results = take_values(builder, output_count);
    if (!operands || !results) return HR_NO_MEMORY;
    for (int i = 0; i < inputs.count; i++) operands[i] = inputs.items[i];
    if (recipe->takes_offsets) {
        lod_origin lod = lod_of(builder, operands[0]);
        if (!lod.levels) return hr_fail(HR_INVALID, "input 0 has no LoD to cut it into sequences");
        operands[inputs.count] = emit_offsets(&e, lod, lod.levels - 1);
    }
    hr_recipe_emit(&e, recipe, (hr_values){operands, inputs.count + recipe->takes_offsets}, results,
                   output_count);
    HR_TRY(e.status);
    int source = hr_recipe_lod_source(recipe, inputs, results[0]);
    lod_origin lod = lod_of(builder, source < 0 ? NULL : operands[source]);
    lod.levels -= recipe->lod == HR_LOD_OUTER_LEVELS;
    for (int i = 0; i < output_count; i++)
        HR_TRY(hand_out(builder, results[i], i ? (lod_origin){0} : lod, &outputs[i]));
    return HR_OK;
}

hr_status hr_builder_add_operator(hr_builder *builder, const char *name, const char *attributes,
                                  hr_value *const *inputs, size_t input_count, hr_value **outputs,
                                  size_t output_count) {
    HR_REQUIRE(builder && name && (inputs || input_count == 0) && outputs);
    HR_TRY(hr_check_operand_counts(input_count, output_count));
    HR_TRY(check_own(builder, inputs, input_count));
    hr_recipe recipe;
    HR_TRY(hr_recipe_init(&recipe, &builder->graph->pool, name, attributes));
    hr_status status =
        apply(builder, &recipe, (hr_values){inputs, (int)input_count}, outputs, (int)output_count);
    return status == HR_OK ? HR_OK : hr_fail_in(status, "%s", name);
}

static hr_status check_floats(const hr_builder *builder, hr_value *const *values, size_t count) {
    HR_TRY(check_own(builder, values, count));
    for (size_t i = 0; i < count; i++)
        if (!values[i] || !hr_may_have_gradient(values[i]))
            return hr_fail(HR_INVALID, "value %zu is %s, which has no gradient", i,
                           values[i] ? hr_dtype_name(values[i]->tensor.dtype) : "NULL");
    return HR_OK;
}

hr_status hr_builder_add_gradients(hr_builder *builder, hr_value *const *outputs,
                                   hr_value *const *output_grads, size_t output_count,
                                   hr_value *const *inputs, hr_value **input_grads,
                                   size_t input_count) {
    HR_REQUIRE(builder && outputs && inputs && input_grads);
    HR_TRY(hr_check_operand_counts(input_count, output_count));
    HR_TRY(check_floats(builder, outputs, output_count));
    HR_TRY(check_floats(builder, inputs, input_count));
    if (output_grads) HR_TRY(check_floats(builder, output_grads, output_count));
    hr_emitter e = {builder->graph};
    hr_value **seeds = take_values(builder, output_count),
             **grads = take_values(builder, input_count);
    if (!seeds || !grads) return HR_NO_MEMORY;
    for (int i = 0; i < (int)output_count; i++) {
        seeds[i] = output_grads ? output_grads[i] : hr_emit_filled_like(&e, outputs[i], 1);
        HR_TRY(hr_expect_like(&seeds[i]->tensor, &outputs[i]->tensor, "the gradient of output", i));
    }
    hr_emit_gradients(&e, (hr_values){outputs, (int)output_count}, seeds,
                      (hr_values){inputs, (int)input_count}, grads);
    for (size_t i = 0; i < input_count; i++)
        if (!grads[i]) grads[i] = hr_emit_filled_like(&e, inputs[i], 0);
    HR_TRY(e.status);
    for (size_t i = 0; i < input_count; i++)
        HR_TRY(hand_out(builder, grads[i], lod_of(builder, inputs[i]), &input_grads[i]));
    return HR_OK;
}

hr_status hr_builder_add_output(hr_builder *builder, const char *name, hr_value *value) {
    HR_REQUIRE(builder && name && value);
    HR_TRY(check_own(builder, &value, 1));
    HR_TRY(check_new_name(name, builder->graph->outputs, builder->graph->output_count));
    const hr_tensor *known = &value->tensor;
    lod_origin lod = lod_of(builder, value);
    hr_port port = {name, .kind = known->kind, .dtype = known->dtype, .shape = known->shape,
                    .lod_levels = lod.levels};
    if (lod.levels) {
        hr_emitter e = {builder->graph};
        hr_value *operands[1 + HR_MAX_LOD_LEVELS] = {value};
        for (int i = 0; i < lod.levels; i++) operands[1 + i] = emit_offsets(&e, lod, i);
        value = hr_emit(&e, "LodAttach", (hr_values){operands, 1 + lod.levels}, HR_NO_ATTRS);
        HR_TRY(e.status);
    }
    return hr_graph_add_output(builder->graph, &port, value);
}

/* A model's graph never changes, and the builder's may go on growing. */
static hr_status copy_graph(hr_graph *to, const hr_graph *from) {
    hr_emitter e = {to};
    hr_value **inputs = hr_pool_alloc(&to->pool, from->input_count, sizeof(hr_value *));
    hr_value **outputs = hr_pool_alloc(&to->pool, from->output_count, sizeof(hr_value *));
    if (!inputs || !outputs) return HR_NO_MEMORY;
    for (int i = 0; i < from->input_count; i++)
        HR_TRY(hr_graph_add_input(to, from->inputs[i], &inputs[i]));
    hr_emit_graph(&e, from, inputs, outputs);
    HR_TRY(e.status);
    for (int i = 0; i < from->output_count; i++)
        HR_TRY(hr_graph_add_output(to, from->outputs[i], outputs[i]));
    return HR_OK;
}

hr_status hr_builder_build(const hr_builder *builder, const hr_options *options,
                           hr_model **out_model) {
    HR_REQUIRE(builder && out_model);
    if (!builder->graph->output_count) return hr_fail(HR_INVALID, "the graph has no output");
    hr_graph *graph;
    HR_TRY(hr_graph_create(&graph));
    hr_status status = copy_graph(graph, builder->graph);
    if (status == HR_OK) status = hr_model_create(graph, options, out_model);
    hr_graph_release(graph);
    return status;
}
