/* A symbol's variables: those with a stored array are weights, and the others are inputs. */
#ifndef HR_FORMATS_MXNET_VARIABLES_H
#define HR_FORMATS_MXNET_VARIABLES_H

#include "formats/mxnet/translate.h"

/* Gives each needed variable its value. */
hr_status hr_mx_add_variables(hr_mx_model *model, hr_graph *graph);

#endif
