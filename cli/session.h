/* A model opened as the command line says, with one set of inputs and outputs. */
#ifndef CLI_SESSION_H
#define CLI_SESSION_H

#include "arguments.h"

/* What to open, and how to run it. */
extern const flag_group model_flags, engine_flags;

typedef struct loaded_archive {
    const char *path;
    hr_bundle *bundle;
} loaded_archive;

typedef struct session {
    hr_model *model;
    hr_context *context;
    hr_tensor **inputs, **outputs; /* in the model's order; NULL until given or run */
    size_t input_count, output_count;
    loaded_archive *archives; /* see default_inputs.h */
    size_t archive_count;
} model_session;

/* The library options among the flags. The caller releases them. */
hr_options *read_options(const arguments *args);
void set_number_option(hr_options *options, const char *name, int64_t value);

/* That of --threads, or else the default of the library. */
int thread_count(const arguments *args);

/* Shows the "notices" of a description. */
void show_notices(const json_t *description);

/* Opens the first operand and shows its notices. `mode` is NULL, or a library option to turn on. */
hr_model *open_model(const arguments *args, const char *mode);

model_session open_session(const arguments *args, const char *mode);
/* Ctrl-C cancels the run and ends the tool. */
void run_session(model_session *session);
void close_session(model_session *session);

#endif
