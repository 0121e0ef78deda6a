/* From a Paddle program to a graph. */
#ifndef HR_FORMATS_PADDLE_TRANSLATE_H
#define HR_FORMATS_PADDLE_TRANSLATE_H

#include "formats/import.h"
#include "formats/paddle/program.h"

/* Settles the outputs, marks what they need, and counts its operators into `import`. Fails with a
 * list of all those that have no translation. Needs no weights. */
hr_status hr_pd_select(hr_pd_program *program, const hr_import_request *request, hr_import *import);

/* Fills the empty graph with what was selected. */
hr_status hr_pd_translate(hr_pd_program *program, hr_graph *graph);

#endif
