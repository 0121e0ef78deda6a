/* The flags of `headrace train`. */
#ifndef CLI_TRAINING_FLAGS_H
#define CLI_TRAINING_FLAGS_H

#include "arguments.h"

extern const flag_group sample_flags, record_flags, loss_flags, optimizer_flags, parameter_flags;

#endif
