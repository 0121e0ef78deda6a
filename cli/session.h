/* A model opened as the command line says, with one set of inputs and outputs. */
#ifndef CLI_SESSION_H
#define CLI_SESSION_H

#include "arguments.h"

/* What to open, and how to run it. */
extern const flag_group model_flags, engine_flags;

typedef struct session {
    hr_model *model;
    hr_context *context;
    hr_tensor **inputs, **outputs; /* in the model's order; NULL until given or run */
    size_t input_count, output_count;
} model_session;

/* Opens the first operand and shows its notices. `mode` is NULL, or a library option to turn on. */
hr_model *open_model(const arguments *args, const char *mode);

model_session open_session(const arguments *args, const char *mode);
/* Ctrl-C cancels the run and ends the tool. */
void run_session(model_session *session);
void close_session(model_session *session);

#endif
