/* Emitting the graphs of a file: what names stand for, and how bodies reach outer values. */
#ifndef HR_FORMATS_ONNX_SCOPE_H
#define HR_FORMATS_ONNX_SCOPE_H

#include "formats/onnx/model.h"
#include "formats/onnx/tensor.h"
#include "ops/emit.h"

typedef struct onnx_reader {
    onnx_model model;
    hr_onnx_storage storage;
    int depth, emitted_count;
    int nchwc_block; /* 0 until a node needs it */
} onnx_reader;

/* The outer values that the bodies of one node use. Starts as {0}. */
typedef struct onnx_captures {
    hr_value **values;
    size_t capacity;
    int count;
} onnx_captures;

/* An IR graph that is being built: the model's, or a body. */
typedef struct onnx_frame {
    hr_emitter e;
    struct onnx_frame *outer;
    onnx_captures *captures;
    int own_input_count;
    hr_map inner; /* by the address of an outer value, what stands for it here */
} onnx_frame;

/* An attribute with any reference resolved, and the scope in which a graph in it was written. */
typedef struct onnx_argument {
    onnx_attr attr;
    const struct onnx_scope *scope;
} onnx_argument;

typedef struct onnx_arguments {
    onnx_argument *items;
    int count;
} onnx_arguments;

/* The names of one graph or function call. Several scopes may emit into one frame. */
typedef struct onnx_scope {
    onnx_reader *reader;
    onnx_frame *frame;
    const struct onnx_scope *outer;
    onnx_opsets opsets;
    onnx_arguments arguments; /* of the enclosing function */
    const char *call_name;    /* of the node that called it, or NULL */
    hr_map values;
} onnx_scope;

/* Emits an ordered graph into the frame of a scope that has no values yet. An input is NULL where
 * it is left out. A failure is kept in the frame's emitter, and the outputs are
 * then placeholders. */
void hr_onnx_emit_graph(onnx_scope scope, const onnx_graph *graph, hr_values inputs,
                        hr_value **outputs);

/* A stored constant from a TensorProto or SparseTensorProto. */
hr_value *hr_onnx_emit_tensor(const onnx_scope *scope, const onnx_named *tensor);

/* Starts a body whose inputs, of which nothing is known, are stored in `inputs`. */
void hr_onnx_body_open(onnx_frame *body, onnx_frame *outer, onnx_captures *captures,
                       hr_value **inputs, int input_count);
/* What stands in a body for a value of the frame just outside it. */
hr_value *hr_onnx_body_capture(onnx_frame *body, hr_value *outer_value);
/* Once all bodies of the node are emitted: adds the outputs, and passes any failure outward. */
void hr_onnx_body_close(onnx_frame *body, hr_values outputs);
/* After the node has been added. */
void hr_onnx_body_clear(onnx_frame *body);

#endif
