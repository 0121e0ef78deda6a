/* The inputs that a model has stored values for, where the command line gives others. */
#ifndef CLI_DEFAULT_INPUTS_H
#define CLI_DEFAULT_INPUTS_H

#include "session.h"

/* Replaces the session's model with one that also takes the default inputs that flags give. The
 * archives that it loads to learn their names stay in the session. */
void add_given_default_inputs(model_session *session, const arguments *args);

/* The bundle that was loaded from `path`, which is now the caller's; or NULL. */
hr_bundle *take_loaded_archive(model_session *session, const char *path);

#endif
