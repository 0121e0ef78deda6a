/* The losses give a summary and, if asked, the gradient of the mean loss by the f32 scores.
 *
 *     CrossEntropyLoss(logits, classes, probabilities, class weights)
 *     BinaryCrossEntropyLoss(logits, labels, -, weights of the positive terms by the last axis)
 *     SquaredErrorLoss(scores, labels)
 *     CtcLoss(logits [samples, frames, classes], classes [samples, longest])
 *
 * In the first three, only the number of labels matters, not their shape. Probabilities that are
 * given and not empty take the place of the classes. */
#ifndef HR_OPS_NN_LOSS_H
#define HR_OPS_NN_LOSS_H

#include "graph/op.h"

/* The elements of a summary, which is f64. The mean is the sum over the weight, which is the number
 * of terms unless classes have weights. The mean of no terms is 0. */
enum { HR_LOSS_MEAN, HR_LOSS_TERMS, HR_LOSS_CORRECT, HR_LOSS_WEIGHT, HR_LOSS_SUMMARY_SIZE };

hr_status hr_infer_ctc(hr_call *call);
hr_status hr_run_ctc(const hr_call *call);

#endif
