/* Between the rows of sequences and a padded batch. */
#ifndef HR_FORMATS_PADDLE_RULES_SEQUENCE_H
#define HR_FORMATS_PADDLE_RULES_SEQUENCE_H

#include "formats/paddle/translation.h"

/* [rows, ...] as [steps, sequences, ...]. `steps` is NULL for the longest length. What lies past
 * the end of a sequence is other rows. */
hr_value *hr_pd_to_steps(hr_pd_translation *t, hr_value *x, hr_value *offsets, hr_value *steps);
/* The way back. `rows` is a tensor with as many rows as the result, or NULL. */
hr_value *hr_pd_from_steps(hr_pd_translation *t, hr_value *padded, hr_value *offsets,
                           hr_value *rows);

#endif
