/* Opening a model file of any format. */
#ifndef HR_FORMATS_IMPORT_H
#define HR_FORMATS_IMPORT_H

#include <jansson.h>

#include "graph/graph.h"

typedef struct hr_import_request {
    const char *weights; /* a weight file named by the user, or NULL */
    /* Values to return in place of the file's own outputs. Only what they need is imported, and
     * inputs that they do not need are dropped. */
    const char *const *outputs;
    int output_count;
    const hr_bundle *given; /* row-major tensors that stand for files of external data, or NULL */
} hr_import_request;

typedef struct hr_import {
    hr_graph *graph;
    const char *format; /* "onnx", "paddle" or "mxnet" */
    json_t *properties; /* an object of facts from the file: "producer", "opset" and so on */
    json_t *metadata;   /* an object of the author's own strings */
    json_t *notices;    /* an array of sentences for the user */
    json_t *operators;  /* an object with a count for each of the file's own operator kinds */
    json_t *files;      /* an array of the real paths of the files that were read; any bytes */
    /* The layers that the nodes were traced from, or NULL; it never changes. "tensors" says of each
     * path, such as "blocks.0.norm.weight", whether that is a parameter or else a buffer. "nodes"
     * has by a node's name an array: the path of its module, and those of the tensors it read. */
    json_t *modules;
    hr_graph *open_graph; /* with the default inputs (onnx/defaults.h) after the others, or NULL */
} hr_import;

/* Both leave `out_import` to be cleared, even after a failure. */
hr_status hr_import_path(const char *path, const hr_import_request *request, hr_import *out_import);
hr_status hr_import_buffer(hr_buffer *buffer, const hr_import_request *request,
                           hr_import *out_import);
/* A copy that shares every member, and is cleared like the first. */
hr_import hr_import_retain(hr_import import);
void hr_import_clear(hr_import *import);

bool hr_import_reads_operator(const char *domain, const char *name, int64_t opset);

/* Writes standard ONNX. What that cannot express is refused by name. */
hr_status hr_export_onnx(const hr_import *import, const char *path);

#endif
