/* Calibration data for a decoder that holds no more than token ids. */
#ifndef CLI_PROMPTS_H
#define CLI_PROMPTS_H

#include "headrace.h"

/* Adds at most `limit` rows of the file, each as a prompt with no past. Returns false, having done
 * nothing, unless the model has a past and the file holds tokens and no past. */
bool calibrate_on_prompts(hr_quantizer *quantizer, const hr_model *model, const char *path,
                          size_t limit);

#endif
