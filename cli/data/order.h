/* The order of samples, under the name that cli/training uses. */
#ifndef CLI_DATA_ORDER_H
#define CLI_DATA_ORDER_H

#include "samples.h"

#define shuffle hr_samples_shuffle

#endif
