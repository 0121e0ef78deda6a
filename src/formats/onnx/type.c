/* ONNX's TypeProto. */
#include "formats/onnx/fields.h"
#include "formats/onnx/model.h"
#include "formats/onnx/tensor.h"

static hr_status read_shape(hr_bytes message, hr_pool *pool, hr_port *port) {
    hr_pb dims = hr_pb_open(message);
    for (port->shape.rank = 0; hr_pb_seek(&dims, SHAPE_DIM); port->shape.rank++) {
        int axis = port->shape.rank;
        if (axis == HR_MAX_RANK)
            return hr_fail(HR_UNSUPPORTED, "its rank is above %d", HR_MAX_RANK);
        port->shape.dims[axis] = HR_UNKNOWN;
        hr_pb fields = hr_pb_open(hr_pb_bytes(&dims));
        while (hr_pb_next(&fields)) {
            if (fields.field == DIM_VALUE && hr_pb_int(&fields) >= 0)
                port->shape.dims[axis] = hr_pb_int(&fields);
            if (fields.field == DIM_NAME && hr_pb_bytes(&fields).size)
                port->dim_names[axis] = hr_pb_text(&fields, pool);
        }
        HR_TRY(fields.status);
    }
    return dims.status;
}

static hr_status read_tensor_type(hr_bytes message, hr_pool *pool, hr_port *port) {
    hr_pb fields = hr_pb_open(message);
    while (hr_pb_next(&fields)) {
        if (fields.field == TYPE_ELEMENT && hr_pb_int(&fields))
            HR_TRY(hr_onnx_dtype(hr_pb_int(&fields), &port->dtype));
        /* The items of a sequence may differ in shape. */
        if (fields.field == TYPE_SHAPE && port->kind == HR_DENSE)
            HR_TRY(read_shape(hr_pb_bytes(&fields), pool, port));
    }
    return fields.status;
}

static hr_status read_container(hr_bytes message, bool is_optional, hr_pool *pool, hr_port *port) {
    if (port->kind == HR_ARRAY || (is_optional && port->is_optional))
        return hr_fail(HR_UNSUPPORTED, "nested sequences and optionals are not supported");
    if (is_optional)
        port->is_optional = true;
    else
        port->kind = HR_ARRAY;
    hr_pb fields = hr_pb_open(message);
    return hr_pb_seek(&fields, TYPE_ELEMENT) ? hr_onnx_read_type(hr_pb_bytes(&fields), pool, port)
                                             : fields.status;
}

hr_status hr_onnx_read_type(hr_bytes type, hr_pool *pool, hr_port *port) {
    hr_pb fields = hr_pb_open(type);
    while (hr_pb_next(&fields)) {
        uint32_t field = fields.field;
        if (field == TYPE_MAP || field == TYPE_OPAQUE || field == TYPE_SPARSE_TENSOR)
            return hr_fail(HR_UNSUPPORTED, "%s types are not supported",
                           field == TYPE_MAP      ? "map"
                           : field == TYPE_OPAQUE ? "opaque"
                                                  : "sparse tensor");
        if (field == TYPE_TENSOR) HR_TRY(read_tensor_type(hr_pb_bytes(&fields), pool, port));
        if (field == TYPE_SEQUENCE || field == TYPE_OPTIONAL)
            HR_TRY(read_container(hr_pb_bytes(&fields), field == TYPE_OPTIONAL, pool, port));
    }
    return fields.status;
}
