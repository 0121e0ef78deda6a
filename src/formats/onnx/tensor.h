/* ONNX's TensorProto. */
#ifndef HR_FORMATS_ONNX_TENSOR_H
#define HR_FORMATS_ONNX_TENSOR_H

#include "base/map.h"
#include "formats/protobuf.h"
#include "graph/graph.h"

/* Where the bytes of tensors are. Starts as {file, path}; hr_onnx_storage_clear ends it. */
typedef struct hr_onnx_storage {
    hr_buffer *file;        /* borrowed: holds the messages */
    const char *path;       /* of that file; NULL forbids external data */
    const hr_bundle *given; /* borrowed, or NULL: tensors that stand for files of external data */
    hr_map by_location;
    hr_buffer **external;
    size_t external_count, external_capacity;
    uint64_t densified; /* bytes made from sparse tensors */
} hr_onnx_storage;

void hr_onnx_storage_clear(hr_onnx_storage *storage);

/* Checks a TensorProto.DataType. Those that headrace lacks are refused by name. */
hr_status hr_onnx_dtype(int64_t data_type, hr_dtype *out_dtype);

/* Both give a row-major tensor that shares the file's bytes where it can, and so may be unaligned.
 * The caller clears `out_tensor`, even after a failure. */
hr_status hr_onnx_read_tensor(hr_onnx_storage *storage, hr_bytes message, hr_tensor *out_tensor);

typedef struct onnx_packing {
    int bits; /* 2 or 4 */
    bool is_signed;
    hr_shape shape;
} onnx_packing;

/* The same, but int4 and its kin come as a vector of bytes, and then set `out_packing`. */
hr_status hr_onnx_read_packed_tensor(hr_onnx_storage *storage, hr_bytes message,
                                     hr_tensor *out_tensor, onnx_packing *out_packing);

/* Whether a value, which may be NULL, stands for a constant of such a type; and of which. */
static inline bool hr_onnx_is_packed(const hr_value *value) {
    return value && hr_node_is(value->producer, "UnpackBits") &&
           hr_attr_int(value->producer, "is_type", 0);
}
int64_t hr_onnx_packed_type(const hr_value *packed);
/* Of a SparseTensorProto. */
hr_status hr_onnx_read_sparse_tensor(hr_onnx_storage *storage, hr_bytes message,
                                     hr_tensor *out_tensor);

/* Reads a file that holds one TensorProto (.pb) into a tensor with memory of its own. The name,
 * which may be "", is the caller's to hr_free. */
hr_status hr_onnx_read_tensor_file(hr_buffer *file, hr_tensor **out_tensor, char **out_name);

#endif
