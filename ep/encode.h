/* Some of ONNX Runtime's nodes as an ONNX model. */
#ifndef HR_EP_ENCODE_H
#define HR_EP_ENCODE_H

#include "provider.h"

typedef struct ep_selection {
    const OrtGraph *graph;
    ep_nodes nodes;
    ep_values inputs; /* those that come first; any others that the nodes need follow */
    ep_values outputs;
} ep_selection;

/* The large weights are external data, and stay in ONNX Runtime's memory. */
typedef struct ep_encoded {
    uint8_t *data;
    size_t size;
    hr_bundle *weights;
} ep_encoded;

/* The caller clears the result, even after a failure. */
ep_encoded ep_encode(ep_scope *s, const ep_provider *provider, const ep_selection *selection);
void ep_encoded_clear(ep_encoded *model);

#endif
