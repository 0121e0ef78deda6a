/* The options of hr_quantizer_create. */
#ifndef HR_QUANT_SETTINGS_H
#define HR_QUANT_SETTINGS_H

#include "plan/options.h"

/* HR_UNSUPPORTED for a name that is none of them. */
hr_status hr_check_quant_option(const char *name, const char *text);

#endif
