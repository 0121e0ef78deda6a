/* What a model says of itself besides its graph: the format, properties and metadata of a file. */
#ifndef HR_API_ORIGIN_H
#define HR_API_ORIGIN_H

#include "formats/import.h"
#include "runtime/model.h"

/* A new model of origin->graph. It takes over all that `origin` holds, even if it fails. */
hr_status hr_model_of_origin(hr_import *origin, const hr_options *options, hr_model **out_model);

/* Borrowed from the model. One that was built rather than opened has no file to speak for it. */
hr_import hr_model_origin(const hr_model *model);

#endif
