/* The JSON programs of Paddle 3. A value that is not an input or a parameter is named "%" and its
 * number. Jansson's getters accept NULL and the wrong type, so a missing part reads as empty. */
#include <math.h>

#include "base/integer.h"
#include "formats/files.h"
#include "formats/limits.h"
#include "formats/paddle/program.h"

enum { PARAMETER_NAME = 3, PARAMETER_PERSISTABLE = 0 };
enum { TYPE_ELEMENT = 0, TYPE_DIMS = 1 };

bool hr_pd_is_pir(const hr_buffer *file) {
    return hr_json_has_member(file, "base_code", '{');
}

static const char *text_of(const json_t *string) {
    return json_is_string(string) ? json_string_value(string) : "";
}

/* Tools that rewrite JSON may have turned 1 into 1.0. */
static json_int_t integer_of(const json_t *number) {
    if (json_is_real(number) && fabs(json_real_value(number)) < 0x1p63)
        return (json_int_t)json_real_value(number);
    return json_is_true(number) ? 1 : json_integer_value(number);
}

static const char *tag_of(const json_t *object) {
    return text_of(json_object_get(object, "#"));
}

static const char *keep_text(hr_pd_program *program, const json_t *string) {
    return hr_pool_text(&program->pool, text_of(string), json_string_length(string));
}

/* Whether the tag promises a number or a boolean that is not there. */
static bool lacks_number(const json_t *typed) {
    static const char *const tags[] = {"0.a_bool", "0.a_i32", "0.a_i64", "0.a_f32", "0.a_f64"};
    const json_t *value = json_object_get(typed, "D");
    if (json_is_number(value) || json_is_boolean(value) || json_object_get(typed, "VD"))
        return false;
    for (int i = 0; i < HR_COUNT_OF(tags); i++)
        if (strcmp(tag_of(typed), tags[i]) == 0) return true;
    return false;
}

/* `item` is a bare number, or an object with a tag and its value. */
static hr_attr read_number(const char *name, const json_t *item) {
    const char *special = text_of(json_object_get(item, "VD"));
    if (*special)
        return hr_float(name, special[0] == 'N' ? NAN : special[0] == '-' ? -INFINITY : INFINITY);
    const json_t *value = json_is_object(item) ? json_object_get(item, "D") : item;
    if (json_is_array(value))
        value = json_array_get(value, 1); /* a scalar: its type, then itself */
    if (json_is_real(value)) return hr_float(name, json_real_value(value));
    return hr_int(name, integer_of(value));
}

static hr_status read_attr(hr_pd_program *program, const json_t *entry, hr_attr *attr) {
    const json_t *typed = json_object_get(entry, "AT"), *value = json_object_get(typed, "D");
    const char *name = keep_text(program, json_object_get(entry, "N"));
    if (!name) return HR_NO_MEMORY;
    bool is_faulty = lacks_number(typed);
    for (size_t i = 0; i < json_array_size(value); i++)
        is_faulty |= lacks_number(json_array_get(value, i));
    if (is_faulty) return hr_fail(HR_BAD_FILE, "attribute '%s' lacks a number", name);
    if (json_is_string(value)) {
        *attr = hr_text(name, keep_text(program, value));
        return attr->text ? HR_OK : HR_NO_MEMORY;
    }
    *attr = read_number(name, typed);
    if (!json_is_array(value) || strcmp(tag_of(typed), "1.a_scalar") == 0) return HR_OK;
    int count = (int)json_array_size(value);
    hr_attr *items = hr_alloc(count, sizeof *items);
    if (!items) return HR_NO_MEMORY;
    for (int i = 0; i < count; i++) items[i] = read_number("", json_array_get(value, i));
    hr_status status = hr_pd_join_numbers(&program->pool, items, count, attr);
    hr_free(items);
    return status;
}

static hr_status read_tensor_type(const json_t *type, hr_pd_var *var) {
    if (strcmp(tag_of(type), "0.t_dtensor") != 0) return HR_OK;
    const json_t *parts = json_object_get(type, "D"), *dims = json_array_get(parts, TYPE_DIMS);
    if (json_array_size(dims) > HR_MAX_RANK)
        return hr_fail(HR_UNSUPPORTED, "'%s' has %zu dimensions; the limit is %d", var->name,
                       json_array_size(dims), HR_MAX_RANK);
    var->dtype = hr_pd_dtype_of_name(tag_of(json_array_get(parts, TYPE_ELEMENT)));
    var->shape.rank = (int)json_array_size(dims);
    for (int i = 0; i < var->shape.rank; i++) {
        int64_t size = integer_of(json_array_get(dims, i));
        var->shape.dims[i] = size < 0 ? HR_UNKNOWN : size;
    }
    return HR_OK;
}

static hr_status make_vars(hr_pd_program *program, size_t count, hr_pd_vars *out_vars) {
    *out_vars = (hr_pd_vars){hr_pool_alloc(&program->pool, count, sizeof(hr_pd_var *)), (int)count};
    return out_vars->items ? HR_OK : HR_NO_MEMORY;
}

static const char *value_name(hr_pd_program *program, const json_t *value) {
    return hr_pool_format(&program->pool, "%%%" JSON_INTEGER_FORMAT,
                          integer_of(json_object_get(value, "%")));
}

/* `alias` is another value's tensors for this one to stand for, or NULL. */
static hr_status read_result(hr_pd_program *program, const json_t *result, const hr_pd_vars *alias,
                             hr_pd_vars *out_vars) {
    const json_t *type = json_object_get(result, "TT"), *item_types = json_object_get(type, "D");
    bool is_list = strcmp(tag_of(type), "0.t_vec") == 0;
    hr_pd_var *var;
    HR_TRY(hr_pd_add_var(program, value_name(program, result), &var));
    if (alias) {
        var->elements = *alias;
        return HR_OK;
    }
    HR_TRY(make_vars(program, is_list ? json_array_size(item_types) : 1, &var->elements));
    *out_vars = var->elements;
    if (!is_list) {
        var->elements.items[0] = var;
        return read_tensor_type(type, var);
    }
    for (int i = 0; i < out_vars->count; i++) {
        HR_TRY(hr_pd_add_var(program, hr_pool_format(&program->pool, "%s.%d", var->name, i),
                             &out_vars->items[i]));
        HR_TRY(read_tensor_type(json_array_get(item_types, i), out_vars->items[i]));
    }
    return HR_OK;
}

/* Number 0 is an operand that is left out. */
static hr_status read_operand(hr_pd_program *program, const json_t *operand, hr_pd_vars *out_vars) {
    if (integer_of(json_object_get(operand, "%")) == 0) return HR_OK;
    const char *name = value_name(program, operand);
    if (!name) return HR_NO_MEMORY;
    const hr_pd_var *var = hr_map_get_text(&program->vars, name);
    if (!var) return hr_fail(HR_BAD_FILE, "value %s is used before it is made", name);
    *out_vars = var->elements;
    return HR_OK;
}

static hr_status name_var(hr_pd_program *program, hr_pd_vars vars, const char *name,
                          hr_pd_var **out_var) {
    if (!name) return HR_NO_MEMORY;
    if (vars.count != 1 || !*name) return hr_fail(HR_BAD_FILE, "expected one tensor and its name");
    *out_var = vars.items[0];
    if ((*out_var)->name[0] == '%') (*out_var)->name = name;
    return hr_map_put_text(&program->vars, name, *out_var);
}

/* Parameters of one name are one weight. */
static hr_status read_parameter(hr_pd_program *program, const json_t *entry) {
    const json_t *name = json_array_get(json_object_get(entry, "A"), PARAMETER_NAME);
    hr_pd_var *var = hr_map_get_text(&program->vars, text_of(name));
    hr_pd_vars vars = {0};
    if (var && var->is_weight)
        return read_result(program, json_object_get(entry, "O"), &var->elements, &vars);
    HR_TRY(read_result(program, json_object_get(entry, "O"), NULL, &vars));
    HR_TRY(name_var(program, vars, keep_text(program, name), &var));
    const json_t *flag = json_array_get(json_object_get(entry, "OA"), PARAMETER_PERSISTABLE);
    bool is_saved = flag ? integer_of(flag) != 0 : !strstr(var->name, "__non_persistable");
    return is_saved ? hr_pd_add_weight(program, var) : HR_OK;
}

static hr_status add_port(hr_pd_program *program, const hr_pd_op *op, hr_pd_slots slots,
                          hr_pd_ports *ports) {
    const hr_attr *name = hr_attrs_find(op->attrs, "name"),
                  *column = hr_attrs_find(op->attrs, "col");
    const char *text = name && name->type == HR_ATTR_TEXT ? name->text : "";
    hr_pd_var *var;
    HR_TRY(name_var(program, slots.count ? slots.items[0].vars : (hr_pd_vars){0}, text, &var));
    return hr_pd_add_port(ports, text, var,
                          column && column->type == HR_ATTR_INT ? column->integer : 0);
}

static hr_status combine_list(hr_pd_program *program, const hr_pd_op *op, const json_t *results) {
    hr_pd_vars list;
    HR_TRY(make_vars(program, op->inputs.count, &list));
    for (int i = 0; i < list.count; i++) {
        hr_pd_vars item = op->inputs.items[i].vars;
        if (item.count != 1) return hr_fail(HR_BAD_FILE, "operand %d is not one tensor", i);
        list.items[i] = item.items[0];
    }
    return read_result(program, json_array_get(results, 0), &list, NULL);
}

/* Gives the items of a list, from the attribute "index" on. */
static hr_status unpack_list(hr_pd_program *program, const hr_pd_op *op, const json_t *results) {
    const hr_attr *index = hr_attrs_find(op->attrs, "index");
    hr_pd_vars list = op->inputs.count ? op->inputs.items[0].vars : (hr_pd_vars){0};
    int64_t first = index && index->type == HR_ATTR_INT ? index->integer : 0;
    if (first < 0 || first > list.count - op->outputs.count)
        return hr_fail(HR_BAD_FILE, "it reads past a list of %d tensors", list.count);
    for (int i = 0; i < op->outputs.count; i++)
        HR_TRY(read_result(program, json_array_get(results, i),
                           &(hr_pd_vars){list.items + first + i, 1}, NULL));
    return HR_OK;
}

/* "1.batch_norm_" is batch_norm. Other dialects than Paddle's operators keep their number. */
static const char *operator_type(hr_pd_program *program, const char *tag) {
    if (strncmp(tag, "1.", 2) == 0) tag += 2;
    size_t length = strlen(tag);
    return hr_pool_text(&program->pool, tag,
                        length && tag[length - 1] == '_' ? length - 1 : length);
}

/* All but the results. */
static hr_status read_op(hr_pd_program *program, const json_t *entry, hr_pd_op *op) {
    const json_t *operands = json_object_get(entry, "I"), *attr_list = json_object_get(entry, "A");
    int inputs = (int)json_array_size(operands), attr_count = (int)json_array_size(attr_list);
    int outputs = (int)json_array_size(json_object_get(entry, "O"));
    const char *type = operator_type(program, tag_of(entry));
    hr_pd_slot *slots = hr_pool_alloc(&program->pool, (size_t)inputs + outputs, sizeof *slots);
    hr_attr *attrs = hr_pool_alloc(&program->pool, attr_count, sizeof *attrs);
    if (!type || !slots || !attrs) return HR_NO_MEMORY;
    *op = (hr_pd_op){type, {slots, inputs}, {slots + inputs, outputs}, {attrs, attr_count}};
    for (int i = 0; i < attr_count; i++)
        HR_TRY(read_attr(program, json_array_get(attr_list, i), &attrs[i]));
    for (int i = 0; i < inputs; i++)
        HR_TRY(read_operand(program, json_array_get(operands, i), &slots[i].vars));
    return HR_OK;
}

static hr_status add_op(hr_pd_program *program, const json_t *entry) {
    if (strcmp(tag_of(entry), "p") == 0) return read_parameter(program, entry);
    const json_t *results = json_object_get(entry, "O");
    hr_pd_op *op = &program->ops[program->op_count];
    HR_TRY(read_op(program, entry, op));
    if (strcmp(op->type, "0.combine") == 0) return combine_list(program, op, results);
    if (strcmp(op->type, "0.split") == 0 || strcmp(op->type, "0.slice") == 0)
        return unpack_list(program, op, results);
    for (int i = 0; i < op->outputs.count; i++)
        HR_TRY(read_result(program, json_array_get(results, i), NULL, &op->outputs.items[i].vars));
    if (strcmp(op->type, "data") == 0 || strcmp(op->type, "feed") == 0)
        return add_port(program, op, op->outputs, &program->feeds);
    if (strcmp(op->type, "fetch") == 0) return add_port(program, op, op->inputs, &program->fetches);
    program->op_count++;
    return HR_OK;
}

static hr_status read_root(const json_t *root, hr_pd_program *program) {
    const json_t *header = json_object_get(root, "base_code");
    const json_t *region =
        json_array_get(json_object_get(json_object_get(root, "program"), "regions"), 0);
    const json_t *ops =
        json_object_get(json_array_get(json_object_get(region, "blocks"), 0), "ops");
    if (strcmp(text_of(json_object_get(header, "magic")), "pir") != 0 || !json_is_array(ops))
        return hr_fail(
            HR_BAD_FILE,
            "this JSON is no Paddle program; expected the magic \"pir\" and a block of operators");
    program->version = integer_of(json_object_get(header, "version"));
    HR_TRY(hr_check_node_count(json_array_size(ops)));
    program->ops = hr_pool_alloc(&program->pool, json_array_size(ops), sizeof(hr_pd_op));
    if (!program->ops) return HR_NO_MEMORY;
    for (size_t i = 0; i < json_array_size(ops); i++) {
        hr_status status = add_op(program, json_array_get(ops, i));
        if (status != HR_OK)
            return hr_fail_in(status, "operator %zu (%s)", i, tag_of(json_array_get(ops, i)));
    }
    return HR_OK;
}

hr_status hr_pd_read_pir(const hr_buffer *file, hr_pd_program *program) {
    json_t *root;
    HR_TRY(hr_json_parse(file, "O", &root));
    hr_status status = read_root(root, program);
    json_decref(root);
    return status;
}
