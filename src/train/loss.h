/* The end of a graph: from the model's output to the loss. */
#ifndef HR_TRAIN_LOSS_H
#define HR_TRAIN_LOSS_H

#include "ops/emit.h"
#include "train/settings.h"

typedef struct hr_loss_end {
    hr_value *summary;       /* see ops/nn/loss.h */
    hr_value *scores, *seed; /* where backward starts, and with which gradient */
    hr_port labels;          /* as the caller gives them */
    int64_t classes;         /* 0 where there are none, or their number is not known */
    const char *skipped; /* the operator at the model's end that the loss stands in for, or NULL */
} hr_loss_end;

/* Adds the loss of `output` and, if that has labels, an input that takes them as one vector. */
hr_loss_end hr_emit_loss(hr_emitter *e, hr_value *output, const hr_train_settings *settings,
                         bool wants_seed);

#endif
