/* The options of hr_trainer_create. */
#ifndef HR_TRAIN_SETTINGS_H
#define HR_TRAIN_SETTINGS_H

#include "plan/options.h"

/* HR_UNSUPPORTED for a name that is none of them. */
hr_status hr_check_train_option(const char *name, const char *text);

#endif
