/* From a symbol and its arrays to the IR. */
#ifndef HR_FORMATS_MXNET_TRANSLATE_H
#define HR_FORMATS_MXNET_TRANSLATE_H

#include "formats/import.h"
#include "formats/mxnet/symbol.h"
#include "formats/tensors/bundle.h"

typedef struct hr_mx_model {
    hr_mx_symbol symbol;
    hr_bundle arrays;
    const char *params_path;         /* NULL where no weight file was found */
    const char *const *output_names; /* of the heads, where the user chose them */
} hr_mx_model;

/* Settles the outputs and the nodes that they need, and refuses all unsupported operators. */
hr_status hr_mx_select(hr_mx_model *model, const hr_import_request *request, json_t *counts);
hr_status hr_mx_translate(hr_mx_model *model, hr_graph *graph);

#endif
