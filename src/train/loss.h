/* The end of a graph: from the model's output to the loss. */
#ifndef HR_TRAIN_LOSS_H
#define HR_TRAIN_LOSS_H

#include "ops/emit.h"
#include "train/settings.h"

enum { HR_MOST_SEEDS = 8 };

/* The inputs that a loss adds to the graph, in order. Each is a vector unless it says otherwise.
 *
 *     both cross-entropies   classes, and probabilities, of which one is empty
 *     ctc                    classes, as a matrix
 *     contrastive            for each anchor, the index of its positive among all candidates
 *     next_token             classes, and the positions that predict them
 *     custom                 the gradient of each output
 *     the others             the labels, if any */
typedef struct hr_loss_end {
    hr_value *summary; /* see ops/nn/loss.h */
    /* Where backward starts, and with which gradients. The first are the scores. */
    hr_value *starts[HR_MOST_SEEDS], *seeds[HR_MOST_SEEDS];
    int start_count;
    hr_value *shaped; /* its shape, without `class_axis` unless that is -1, is that of the labels */
    int class_axis;
    hr_port labels;      /* as the caller gives them; without a name if there are none */
    int64_t classes;     /* 0 where there are none, or their number is not known */
    const char *skipped; /* the operator at the model's end that the loss stands in for, or NULL */
} hr_loss_end;

/* Adds the loss of `output`, which is not the custom one. */
hr_loss_end hr_emit_loss(hr_emitter *e, hr_value *output, const hr_train_settings *settings,
                         bool wants_seed);

/* Adds an input with any sizes. */
hr_value *hr_emit_target(hr_emitter *e, hr_dtype dtype, int rank);

/* Completes an end whose first start is the logits, [samples, tokens, classes]. */
void hr_emit_next_token_loss(hr_emitter *e, hr_loss_end *end, const hr_train_settings *settings,
                             bool wants_seed);

/* The same for one kind of output layer, given its `features`, [labels, inputs]. */
bool hr_can_slice_vocabulary(const hr_node *layer);
void hr_emit_loss_by_vocabulary(hr_emitter *e, hr_loss_end *end, const hr_node *layer,
                                hr_value *features, hr_value *labels, bool wants_seed);

/* Where the last layer puts its features: second after a convolution, and last after a product. */
int hr_feature_axis(const hr_value *value);

#endif
