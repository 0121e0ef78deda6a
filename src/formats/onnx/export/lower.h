/* Putting standard operators in the place of one node. */
#ifndef HR_FORMATS_ONNX_EXPORT_LOWER_H
#define HR_FORMATS_ONNX_EXPORT_LOWER_H

#include "base/integer.h"
#include "formats/recipes.h"

typedef struct onnx_lowering {
    hr_emitter *e;
    const hr_node *node; /* of the source graph */
    hr_value **in;       /* what stands for its inputs; may be replaced */
    hr_value **out;      /* to be set */
    int *opset;          /* that the whole model needs */
} onnx_lowering;

static inline void require_opset(const onnx_lowering *s, int version) {
    *s->opset = (int)hr_max(*s->opset, version);
}

/* Emits the node's own operator, without the attributes that ONNX lacks. */
void hr_onnx_keep_node(const onnx_lowering *s);
/* Fails the export, naming the node. */
void hr_onnx_cannot_express(const onnx_lowering *s, const char *what);

void hr_onnx_lower_adaptive_pool(const onnx_lowering *s);
void hr_onnx_lower_sliding_pool(const onnx_lowering *s);

void hr_onnx_lower_attention(const onnx_lowering *s);
void hr_onnx_lower_cache_update(const onnx_lowering *s);
void hr_onnx_lower_pack_blocks(const onnx_lowering *s);
void hr_onnx_lower_rotary(const onnx_lowering *s);
void hr_onnx_lower_unpack_bits(const onnx_lowering *s);

#endif
