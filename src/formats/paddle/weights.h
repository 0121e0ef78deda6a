/* Paddle's weight files: records without names, one to a file or all in one. */
#ifndef HR_FORMATS_PADDLE_WEIGHTS_H
#define HR_FORMATS_PADDLE_WEIGHTS_H

#include "formats/paddle/program.h"

/* Whether the file starts with a record's header. */
bool hr_pd_is_weights(const hr_buffer *file);

/* Whether the folder has a file named after any of the program's weights. */
bool hr_pd_has_separate_weights(const hr_pd_program *program, const char *folder);

/* Gives each of `vars`, which are at least one, the next record of a file that has no others. */
hr_status hr_pd_read_weights(hr_buffer *file, hr_pd_vars vars);

/* Maps every weight of the program: from a combined file, or from a folder of one file each. */
hr_status hr_pd_load_weights(hr_pd_program *program, const char *path);

#endif
