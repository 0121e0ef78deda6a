/* Operators that make or rearrange tensors, as compositions. */
#include "formats/onnx/compose.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/translate.h"

static hr_value *stored_value(onnx_call *call) {
    const onnx_argument *sparse = hr_onnx_argument(call, "sparse_value", KIND_SPARSE_TENSOR);
    const onnx_argument *value = sparse ? sparse : hr_onnx_argument(call, "value", KIND_TENSOR);
    return value ? hr_onnx_emit_tensor(call->scope,
                                       &(onnx_named){"", value->attr.message, sparse != NULL})
                 : NULL;
}

static void constant(onnx_call *call) {
    if ((call->out[0] = stored_value(call))) return;
    const hr_attr *attr = call->own.attrs.items;
    if (call->own.attrs.count != 1) {
        ONNX_REFUSE(call, HR_INVALID, "%d values; expected one", call->own.attrs.count);
    } else if (attr->type == HR_ATTR_TEXT || attr->type == HR_ATTR_TEXTS) {
        ONNX_REFUSE(call, HR_UNSUPPORTED, "the element type string is not supported");
    } else if (attr->type == HR_ATTR_FLOATS) {
        call->out[0] = hr_onnx_emit_floats(call, attr->reals, attr->count);
    } else if (attr->type == HR_ATTR_INTS) {
        call->out[0] = hr_emit_ints(call->e, attr->integers, attr->count);
    } else {
        call->out[0] = attr->type == HR_ATTR_INT ? hr_emit_int(call->e, attr->integer)
                                                 : hr_emit_scalar(call->e, HR_F32, attr->real);
    }
}

static void constant_of_shape(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *value = stored_value(call);
    value = value ? reshape(e, value, hr_emit_ints(e, NULL, 0)) : hr_emit_scalar(e, HR_F32, 0);
    call->out[0] = expand(e, value, call->in[0]);
}

const onnx_rule hr_onnx_tensor_rules[] = {
    {"Constant", "",
     "value_float:f value_floats:F value_int:i value_ints:I value_string:s value_strings:S",
     constant},
    {"ConstantOfShape", "x", "", constant_of_shape},
    {0}};
