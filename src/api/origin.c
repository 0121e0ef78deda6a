#include "api/origin.h"

static void release_origin(void *origin) {
    hr_import_clear(origin);
    hr_free(origin);
}

hr_status hr_model_of_origin(hr_import *origin, const hr_options *options, hr_model **out_model) {
    hr_import *kept = hr_alloc(1, sizeof *kept);
    hr_status status = kept ? hr_model_create(origin->graph, options, out_model) : HR_NO_MEMORY;
    if (status != HR_OK) {
        hr_import_clear(origin);
        hr_free(kept);
        return status;
    }
    *kept = *origin;
    (*out_model)->origin = kept;
    (*out_model)->release_origin = release_origin;
    return HR_OK;
}

hr_import hr_model_origin(const hr_model *model) {
    return model->origin ? *(const hr_import *)model->origin
                         : (hr_import){.graph = model->graph, .format = "built"};
}
