/* A session's inputs, from the command line. */
#ifndef CLI_INPUTS_INPUTS_H
#define CLI_INPUTS_INPUTS_H

#include "samples.h"
#include "session.h"

extern const flag_group input_flags;

typedef enum missing_inputs { REFUSE_MISSING_INPUTS, MAKE_UP_MISSING_INPUTS } missing_inputs;

void gather_inputs(model_session *session, const arguments *args, missing_inputs policy);

#endif
