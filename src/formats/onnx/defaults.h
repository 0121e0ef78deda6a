/* Initializers that are also listed as inputs, and so only defaults. The model's graph has them as
 * constants, to be folded and packed. A second graph has them as inputs. */
#ifndef HR_FORMATS_ONNX_DEFAULTS_H
#define HR_FORMATS_ONNX_DEFAULTS_H

#include "formats/onnx/model.h"

/* A copy of an ordered graph in which those of `listed`, the inputs as the file has them, that are
 * initializers come after the other inputs. */
hr_status hr_onnx_open_defaults(const onnx_graph *graph, onnx_names listed, hr_pool *pool,
                                onnx_graph *out_graph);

/* NULL past the end. */
const hr_port *hr_default_input(const hr_import *import, size_t index);

/* The imported graph with these default inputs, in this order, after its own. */
hr_status hr_graph_with_inputs(const hr_import *import, const char *const *names, size_t count,
                               hr_graph **out_graph);

#endif
