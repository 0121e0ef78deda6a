/* The protobuf programs of Fluid and Paddle 2: `__model__` and .pdmodel. */
#include "formats/limits.h"
#include "formats/paddle/program.h"

/* Field numbers of framework.proto. */
enum { PROGRAM_BLOCKS = 1, PROGRAM_VERSION = 4, VERSION_NUMBER = 1, BLOCK_VARS = 3, BLOCK_OPS = 4 };
enum { VAR_NAME = 1, VAR_TYPE = 2, VAR_PERSISTABLE = 3, TYPE_KIND = 1, TYPE_DENSE = 3 };
enum { DENSE_TENSOR = 1, DENSE_LOD_LEVEL = 2, TENSOR_DTYPE = 1, TENSOR_DIMS = 2 };
enum { OP_INPUTS = 1, OP_OUTPUTS = 2, OP_TYPE = 3, OP_ATTRS = 4, SLOT_NAME = 1, SLOT_VARS = 2 };
enum {
    ATTR_NAME = 1,
    ATTR_INT = 3,
    ATTR_FLOAT = 4,
    ATTR_STRING = 5,
    ATTR_INTS = 6,
    ATTR_FLOATS = 7,
    ATTR_BOOL = 10,
    ATTR_BOOLS = 11,
    ATTR_LONG = 13,
    ATTR_LONGS = 15,
    ATTR_DOUBLES = 16,
    ATTR_VAR = 17,
    ATTR_VARS = 18,
    ATTR_DOUBLE = 19,
    ATTR_SCALAR = 20,
    ATTR_SCALARS = 21
};
enum { SCALAR_BOOL = 2, SCALAR_LONG = 3, SCALAR_DOUBLE = 4 };
enum { KIND_DENSE = 7 };

/* The main block comes first, and starts with its index, 0, and its parent's, -1. */
bool hr_pd_is_program_desc(const hr_buffer *file) {
    static const uint8_t indices[] = {0x08, 0x00, 0x10, 0xff, 0xff, 0xff, 0xff};
    const uint8_t *bytes = file->data;
    size_t length_end = 1;
    if (file->size < 16 || bytes[0] != 0x0a) return false;
    while (length_end < 6 && (bytes[length_end] & 0x80)) length_end++;
    return memcmp(bytes + length_end + 1, indices, sizeof indices) == 0;
}

hr_status hr_pd_read_tensor_desc(hr_bytes message, hr_dtype *out_dtype, hr_shape *out_shape) {
    hr_pb desc = hr_pb_open(message);
    *out_dtype =
        hr_pb_seek(&desc, TENSOR_DTYPE) ? hr_pd_dtype_of_code(hr_pb_int(&desc)) : HR_NO_DTYPE;
    HR_TRY(desc.status);
    hr_pb_list dims = hr_pb_list_open(message, TENSOR_DIMS, HR_PB_VARINT);
    out_shape->rank = 0;
    for (uint64_t size; hr_pb_list_next(&dims, &size);) {
        if (out_shape->rank == HR_MAX_RANK)
            return hr_fail(HR_UNSUPPORTED, "a tensor has more than %d dimensions", HR_MAX_RANK);
        out_shape->dims[out_shape->rank++] = (int64_t)size < 0 ? HR_UNKNOWN : (int64_t)size;
    }
    return dims.message.status;
}

static hr_status read_dense_type(hr_bytes message, hr_pd_var *var) {
    hr_pb dense = hr_pb_open(message);
    while (hr_pb_next(&dense)) {
        if (dense.field == DENSE_LOD_LEVEL) var->lod_levels = (int)hr_pb_int(&dense);
        if (dense.field == DENSE_TENSOR)
            hr_pb_keep(&dense,
                       hr_pd_read_tensor_desc(hr_pb_bytes(&dense), &var->dtype, &var->shape));
    }
    return dense.status;
}

static hr_status read_var(hr_pd_program *program, hr_bytes message) {
    hr_pb fields = hr_pb_open(message), type = {0};
    const char *name = "";
    bool is_persistable = false, is_dense = false;
    while (hr_pb_next(&fields)) {
        if (fields.field == VAR_NAME) name = hr_pb_text(&fields, &program->pool);
        if (fields.field == VAR_TYPE) type = hr_pb_open(hr_pb_bytes(&fields));
        if (fields.field == VAR_PERSISTABLE) is_persistable = hr_pb_int(&fields) != 0;
    }
    HR_TRY(fields.status);
    hr_pd_var *var;
    HR_TRY(hr_pd_add_var(program, name, &var));
    while (hr_pb_next(&type)) {
        if (type.field == TYPE_KIND) is_dense = hr_pb_int(&type) == KIND_DENSE;
        if (type.field == TYPE_DENSE) hr_pb_keep(&type, read_dense_type(hr_pb_bytes(&type), var));
    }
    if (type.status != HR_OK) return hr_fail_in(type.status, "variable '%s'", name);
    return is_persistable && is_dense ? hr_pd_add_weight(program, var) : HR_OK;
}

/* Old programs use a few variables that they do not declare. */
static hr_status read_var_names(hr_pd_program *program, hr_bytes message, uint32_t field,
                                hr_pd_vars *out_vars) {
    const char **names;
    HR_TRY(hr_pb_read_texts(message, field, &program->pool, &names, &out_vars->count));
    out_vars->items = hr_pool_alloc(&program->pool, out_vars->count, sizeof(hr_pd_var *));
    if (!out_vars->items) return HR_NO_MEMORY;
    for (int i = 0; i < out_vars->count; i++) {
        out_vars->items[i] = hr_map_get_text(&program->vars, names[i]);
        if (!out_vars->items[i]) HR_TRY(hr_pd_add_var(program, names[i], &out_vars->items[i]));
    }
    return HR_OK;
}

static hr_status read_slot(hr_pd_program *program, hr_bytes message, hr_pd_slots *slots) {
    hr_pb fields = hr_pb_open(message);
    hr_pd_slot *slot = &slots->items[slots->count++];
    slot->name = hr_pb_seek(&fields, SLOT_NAME) ? hr_pb_text(&fields, &program->pool) : "";
    HR_TRY(fields.status);
    return read_var_names(program, message, SLOT_VARS, &slot->vars);
}

static hr_status read_scalar(hr_bytes message, hr_attr *attr) {
    hr_pb scalar = hr_pb_open(message);
    *attr = hr_int(attr->name, 0);
    while (hr_pb_next(&scalar)) {
        if (scalar.field == SCALAR_BOOL || scalar.field == SCALAR_LONG)
            *attr = hr_int(attr->name, hr_pb_int(&scalar));
        if (scalar.field == SCALAR_DOUBLE) *attr = hr_float(attr->name, hr_pb_double(&scalar));
    }
    return scalar.status;
}

static hr_status read_scalars(hr_pool *pool, hr_bytes message, hr_attr *attr) {
    int count;
    HR_TRY(hr_pb_count(message, ATTR_SCALARS, &count));
    hr_attr *items = hr_alloc(count, sizeof *items);
    if (!items) return HR_NO_MEMORY;
    hr_pb fields = hr_pb_open(message);
    for (int i = 0; i < count && hr_pb_seek(&fields, ATTR_SCALARS); i++)
        hr_pb_keep(&fields, read_scalar(hr_pb_bytes(&fields), &items[i]));
    if (fields.status == HR_OK) fields.status = hr_pd_join_numbers(pool, items, count, attr);
    hr_free(items);
    return fields.status;
}

/* Reads the value whose first field `fields` has come to. False where that is no value. */
static bool read_value(hr_pool *pool, hr_bytes message, hr_pb *fields, hr_attr *attr) {
    uint32_t field = fields->field;
    if (field == ATTR_INT || field == ATTR_BOOL || field == ATTR_LONG) {
        *attr = hr_int(attr->name, hr_pb_int(fields));
    } else if (field == ATTR_FLOAT || field == ATTR_DOUBLE) {
        *attr =
            hr_float(attr->name, field == ATTR_FLOAT ? hr_pb_float(fields) : hr_pb_double(fields));
    } else if (field == ATTR_STRING) {
        *attr = hr_text(attr->name, hr_pb_text(fields, pool));
    } else if (field == ATTR_INTS || field == ATTR_BOOLS || field == ATTR_LONGS) {
        hr_pb_keep(fields, hr_pb_read_ints(message, field, pool, &attr->integers, &attr->count));
    } else if (field == ATTR_FLOATS || field == ATTR_DOUBLES) {
        attr->type = HR_ATTR_FLOATS;
        hr_pb_keep(fields, hr_pb_read_reals(message, field,
                                            field == ATTR_FLOATS ? HR_PB_FIXED32 : HR_PB_FIXED64,
                                            pool, &attr->reals, &attr->count));
    } else if (field == ATTR_SCALAR) {
        hr_pb_keep(fields, read_scalar(hr_pb_bytes(fields), attr));
    } else if (field == ATTR_SCALARS) {
        hr_pb_keep(fields, read_scalars(pool, message, attr));
    } else {
        return false;
    }
    return true;
}

/* One without a value that we read is an empty list. One that names variables becomes an input. */
static hr_status read_attr(hr_pd_program *program, hr_bytes message, hr_pd_op *op, hr_attr *attr) {
    hr_pb fields = hr_pb_open(message);
    *attr =
        hr_ints(hr_pb_seek(&fields, ATTR_NAME) ? hr_pb_text(&fields, &program->pool) : "", NULL, 0);
    HR_TRY(fields.status);
    for (fields = hr_pb_open(message); hr_pb_next(&fields);) {
        if (fields.field == ATTR_VAR || fields.field == ATTR_VARS) {
            hr_pd_slot *slot = &op->inputs.items[op->inputs.count++];
            slot->name = attr->name;
            return read_var_names(program, message, fields.field, &slot->vars);
        }
        if (read_value(&program->pool, message, &fields, attr)) break;
    }
    return fields.status;
}

static hr_status read_op(hr_pd_program *program, hr_bytes message, hr_pd_op *op) {
    int inputs, outputs, attr_count;
    HR_TRY(hr_pb_count(message, OP_INPUTS, &inputs));
    HR_TRY(hr_pb_count(message, OP_OUTPUTS, &outputs));
    HR_TRY(hr_pb_count(message, OP_ATTRS, &attr_count));
    hr_pd_slot *slots =
        hr_pool_alloc(&program->pool, (size_t)outputs + inputs + attr_count, sizeof *slots);
    hr_attr *attrs = hr_pool_alloc(&program->pool, attr_count, sizeof *attrs);
    if (!slots || !attrs) return HR_NO_MEMORY;
    *op = (hr_pd_op){.type = "", .outputs = {slots}, .inputs = {slots + outputs}, .attrs = {attrs}};
    hr_pb fields = hr_pb_open(message);
    while (hr_pb_next(&fields)) {
        if (fields.field == OP_TYPE) op->type = hr_pb_text(&fields, &program->pool);
        if (fields.field == OP_INPUTS || fields.field == OP_OUTPUTS)
            hr_pb_keep(&fields, read_slot(program, hr_pb_bytes(&fields),
                                          fields.field == OP_INPUTS ? &op->inputs : &op->outputs));
        if (fields.field == OP_ATTRS)
            hr_pb_keep(&fields,
                       read_attr(program, hr_pb_bytes(&fields), op, &attrs[op->attrs.count++]));
    }
    return fields.status;
}

static hr_status add_port(const hr_pd_op *op, hr_pd_slots slots, hr_pd_ports *ports) {
    const hr_attr *column = hr_attrs_find(op->attrs, "col");
    if (slots.count != 1 || slots.items[0].vars.count != 1)
        return hr_fail(HR_BAD_FILE, "a %s operator does not name one variable", op->type);
    hr_pd_var *var = slots.items[0].vars.items[0];
    return hr_pd_add_port(ports, var->name, var,
                          column && column->type == HR_ATTR_INT ? column->integer : 0);
}

static hr_status add_op(hr_pd_program *program, hr_bytes message) {
    hr_pd_op *op = &program->ops[program->op_count];
    HR_TRY(read_op(program, message, op));
    if (strcmp(op->type, "feed") == 0) return add_port(op, op->outputs, &program->feeds);
    if (strcmp(op->type, "fetch") == 0) return add_port(op, op->inputs, &program->fetches);
    program->op_count++;
    return HR_OK;
}

static hr_status read_block(hr_pd_program *program, hr_bytes message) {
    int op_count;
    HR_TRY(hr_pb_count(message, BLOCK_OPS, &op_count));
    HR_TRY(hr_check_node_count(op_count));
    program->ops = hr_pool_alloc(&program->pool, op_count, sizeof(hr_pd_op));
    if (!program->ops) return HR_NO_MEMORY;
    hr_pb vars = hr_pb_open(message), ops = vars;
    while (hr_pb_seek(&vars, BLOCK_VARS)) hr_pb_keep(&vars, read_var(program, hr_pb_bytes(&vars)));
    HR_TRY(vars.status);
    while (hr_pb_seek(&ops, BLOCK_OPS)) hr_pb_keep(&ops, add_op(program, hr_pb_bytes(&ops)));
    return ops.status;
}

hr_status hr_pd_read_program_desc(const hr_buffer *file, hr_pd_program *program) {
    hr_pb fields = hr_pb_open((hr_bytes){file->data, file->size});
    while (hr_pb_next(&fields)) {
        if (fields.field == PROGRAM_BLOCKS && !program->ops)
            hr_pb_keep(&fields, read_block(program, hr_pb_bytes(&fields)));
        if (fields.field != PROGRAM_VERSION) continue;
        hr_pb version = hr_pb_open(hr_pb_bytes(&fields));
        if (hr_pb_seek(&version, VERSION_NUMBER)) program->version = hr_pb_int(&version);
    }
    return fields.status;
}
