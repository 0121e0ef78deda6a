/* Writing ONNX: the graph is first lowered to standard operators, and then encoded. */
#ifndef HR_FORMATS_ONNX_EXPORT_EXPORT_H
#define HR_FORMATS_ONNX_EXPORT_EXPORT_H

#include "base/map.h"
#include "formats/import.h"
#include "formats/protobuf_writer.h"
#include "graph/graph.h"

/* As hr_export_onnx. The weights of a graph of more than `largest_graph` bytes go
 * into PATH.data. */
hr_status hr_onnx_export(const hr_import *import, uint64_t largest_graph, const char *path);

/* Gives an input the type and rank that its users suggest, where its port has none. */
void hr_onnx_complete_port(hr_port *input);

/* Fills the empty `lowered` with standard operators only, and gives the opset that they need.
 * `completes_inputs` asks for hr_onnx_complete_port. */
hr_status hr_onnx_lower(const hr_graph *graph, bool completes_inputs, hr_graph *lowered,
                        int *out_opset);

typedef struct onnx_stored {
    const char *name;
    const hr_tensor *tensor; /* the bytes */
    const hr_shape *shape;
    int64_t data_type;
} onnx_stored;

/* Starts as {0}. */
typedef struct onnx_encoder {
    hr_pb_writer out;
    /* The constants of all graphs, which are left for the caller to write into the outermost. */
    onnx_stored *stored;
    size_t stored_count, stored_capacity;

    hr_pool pool;
    hr_map value_names, node_names, stored_names;
    int last_suffix;
    bool uses_microsoft_domain;
} onnx_encoder;

/* Appends the fields of a GraphProto, other than its initializers. */
void hr_onnx_encode_graph(onnx_encoder *encoder, const hr_graph *graph, const char *name);
void hr_onnx_encoder_clear(onnx_encoder *encoder);

#endif
