#include <dlpack/dlpack.h>

#include "api/arguments.h"
#include "base/integer.h"
#include "base/memory.h"
#include "tensor/growing.h"

enum { CODE_OF_BOOL = 6 }; /* kDLBool, which headers before 0.8 lack */

static const struct {
    hr_dtype dtype;
    uint8_t code;
} codes[] = {{HR_F16, kDLFloat},     {HR_F32, kDLFloat}, {HR_F64, kDLFloat}, {HR_BF16, kDLBfloat},
             {HR_I8, kDLInt},        {HR_I16, kDLInt},   {HR_I32, kDLInt},   {HR_I64, kDLInt},
             {HR_U8, kDLUInt},       {HR_U16, kDLUInt},  {HR_U32, kDLUInt},  {HR_U64, kDLUInt},
             {HR_BOOL, CODE_OF_BOOL}};

static void delete_imported(void *owner) {
    DLManagedTensor *managed = owner;
    if (managed->deleter) managed->deleter(managed);
}

hr_status hr_tensor_from_dlpack(DLManagedTensor *managed, hr_tensor **out_tensor) {
    HR_REQUIRE(managed && out_tensor);
    const DLTensor *from = &managed->dl_tensor;
    if (from->device.device_type != kDLCPU)
        return hr_fail(HR_UNSUPPORTED, "the tensor is on a device of type %d; expected the CPU",
                       (int)from->device.device_type);
    void *data = from->data ? (char *)from->data + from->byte_offset : NULL;
    for (int i = 0; from->dtype.lanes == 1 && i < HR_COUNT_OF(codes); i++)
        if (codes[i].code == from->dtype.code &&
            8 * hr_dtype_size(codes[i].dtype) == from->dtype.bits)
            return hr_tensor_wrap_strided(codes[i].dtype, from->ndim, from->shape, from->strides,
                                          data, delete_imported, managed, out_tensor);
    return hr_fail(HR_UNSUPPORTED, "no element type has the DLPack code %d, %d bits and %d lanes",
                   from->dtype.code, from->dtype.bits, from->dtype.lanes);
}

/* It holds the memory and not the handle, which a later call may reshape. */
typedef struct exported {
    DLManagedTensor managed;
    hr_tensor view;
} exported;

static void delete_exported(DLManagedTensor *managed) {
    exported *whole = managed->manager_ctx;
    hr_tensor_clear(&whole->view);
    hr_free(whole);
}

hr_status hr_tensor_to_dlpack(const hr_tensor *tensor, DLManagedTensor **out_managed) {
    HR_REQUIRE(tensor && out_managed);
    if (tensor->kind != HR_DENSE)
        return hr_fail(HR_INVALID, "DLPack cannot hold %s", hr_kind_name(tensor->kind));
    exported *whole = hr_alloc(1, sizeof *whole);
    if (!whole) return HR_NO_MEMORY;
    whole->managed = (DLManagedTensor){.manager_ctx = whole, .deleter = delete_exported};
    hr_tensor *view = &whole->view;
    hr_status status = HR_OK;
    if (hr_tensor_share_growing(view, tensor)) {
        /* It keeps its spare room, and is known again when it comes back. */
    } else if (tensor->block || !tensor->buffer || tensor->buffer->origin == HR_BUFFER_MAPPED) {
        status = hr_tensor_assign(view, tensor);
    } else {
        *view = hr_tensor_borrow(tensor);
        view->buffer = hr_buffer_retain(tensor->buffer);
    }
    if (status != HR_OK) {
        delete_exported(&whole->managed);
        return status;
    }
    DLDataType dtype = {.bits = (uint8_t)(8 * hr_dtype_size(view->dtype)), .lanes = 1};
    for (int i = 0; i < HR_COUNT_OF(codes); i++)
        if (codes[i].dtype == view->dtype) dtype.code = codes[i].code;
    whole->managed.dl_tensor = (DLTensor){view->data, {kDLCPU, 0},      view->shape.rank,
                                          dtype,      view->shape.dims, view->strides};
    *out_managed = &whole->managed;
    return HR_OK;
}
