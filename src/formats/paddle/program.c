#include "formats/paddle/program.h"

#include <stdlib.h>

#include "base/integer.h"

static const struct {
    hr_dtype dtype;
    int code;
    const char *name, *type_name;
} element_types[] = {{HR_BOOL, 0, "bool", "0.t_bool"},  {HR_I16, 1, "int16", "0.t_i16"},
                     {HR_I32, 2, "int32", "0.t_i32"},   {HR_I64, 3, "int64", "0.t_i64"},
                     {HR_F16, 4, "float16", "0.t_f16"}, {HR_F32, 5, "float32", "0.t_f32"},
                     {HR_F64, 6, "float64", "0.t_f64"}, {HR_U8, 20, "uint8", "0.t_ui8"},
                     {HR_I8, 21, "int8", "0.t_i8"},     {HR_BF16, 22, "bfloat16", "0.t_bf16"}};

hr_dtype hr_pd_dtype_of_code(int64_t code) {
    for (int i = 0; i < HR_COUNT_OF(element_types); i++)
        if (element_types[i].code == code) return element_types[i].dtype;
    return HR_NO_DTYPE;
}

hr_dtype hr_pd_dtype_of_name(const char *name) {
    for (int i = 0; i < HR_COUNT_OF(element_types); i++)
        if (strcmp(element_types[i].name, name) == 0 ||
            strcmp(element_types[i].type_name, name) == 0)
            return element_types[i].dtype;
    return HR_NO_DTYPE;
}

hr_status hr_pd_add_var(hr_pd_program *program, const char *name, hr_pd_var **out_var) {
    hr_pd_var *var = name ? hr_pool_alloc(&program->pool, 1, sizeof *var) : NULL;
    if (!var) return HR_NO_MEMORY;
    var->name = name;
    var->shape.rank = HR_UNKNOWN;
    *out_var = var;
    return hr_map_put_text(&program->vars, name, var);
}

hr_status hr_pd_add_port(hr_pd_ports *ports, const char *name, hr_pd_var *var, int64_t column) {
    HR_TRY(hr_reserve(&ports->items, &ports->capacity, ports->count + 1, sizeof(hr_pd_port)));
    ports->items[ports->count] = (hr_pd_port){name, var, column, ports->count};
    ports->count++;
    return HR_OK;
}

hr_status hr_pd_add_weight(hr_pd_program *program, hr_pd_var *var) {
    hr_pd_vars *weights = &program->weights;
    HR_TRY(hr_reserve(&weights->items, &program->weight_capacity, weights->count + 1,
                      sizeof(hr_pd_var *)));
    var->is_weight = true;
    weights->items[weights->count++] = var;
    return HR_OK;
}

hr_status hr_pd_join_numbers(hr_pool *pool, const hr_attr *items, int count, hr_attr *list) {
    bool has_real = false;
    for (int i = 0; i < count; i++) has_real |= items[i].type == HR_ATTR_FLOAT;
    void *numbers = hr_pool_alloc(pool, count, sizeof(int64_t));
    if (!numbers) return HR_NO_MEMORY;
    for (int i = 0; i < count; i++) {
        int64_t integer = items[i].type == HR_ATTR_INT ? items[i].integer : 0;
        if (has_real)
            ((double *)numbers)[i] =
                items[i].type == HR_ATTR_FLOAT ? items[i].real : (double)integer;
        else
            ((int64_t *)numbers)[i] = integer;
    }
    *list = has_real ? hr_floats(list->name, numbers, count) : hr_ints(list->name, numbers, count);
    return HR_OK;
}

static int compare_ports(const void *first, const void *second) {
    const hr_pd_port *a = first, *b = second;
    if (a->column != b->column) return a->column < b->column ? -1 : 1;
    return a->position - b->position;
}

static int compare_names(const void *first, const void *second) {
    return strcmp((*(hr_pd_var *const *)first)->name, (*(hr_pd_var *const *)second)->name);
}

static void sort(void *items, int count, size_t size, int (*compare)(const void *, const void *)) {
    if (count > 1) qsort(items, count, size, compare);
}

hr_status hr_pd_read_program(const hr_buffer *file, hr_pd_program *program) {
    program->is_pir = !hr_pd_is_program_desc(file);
    HR_TRY(program->is_pir ? hr_pd_read_pir(file, program)
                           : hr_pd_read_program_desc(file, program));
    sort(program->feeds.items, program->feeds.count, sizeof(hr_pd_port), compare_ports);
    sort(program->fetches.items, program->fetches.count, sizeof(hr_pd_port), compare_ports);
    sort(program->weights.items, program->weights.count, sizeof(hr_pd_var *), compare_names);
    return HR_OK;
}

void hr_pd_program_free(hr_pd_program *program) {
    for (int i = 0; i < program->weights.count; i++)
        hr_tensor_clear(&program->weights.items[i]->weight);
    hr_free(program->weights.items);
    hr_free(program->feeds.items);
    hr_free(program->fetches.items);
    hr_map_free(&program->vars);
    hr_pool_free(&program->pool);
}
