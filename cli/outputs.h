/* Keeping what a command writes away from what it reads. */
#ifndef CLI_OUTPUTS_H
#define CLI_OUTPUTS_H

#include "arguments.h"

/* The name of a flag that reads the file at `path`, by any name or link; or NULL. */
const char *flag_that_reads(const arguments *args, const char *path);

/* Fails if an output of the command would replace its data, a file of its model, or another
 * output. Only an ONNX model may replace the ONNX model that it comes from. */
void check_outputs(const arguments *args, const hr_model *model);
/* The same for one that no flag names, and that holds no model. */
void check_output(const arguments *args, const hr_model *model, const char *path);

#endif
