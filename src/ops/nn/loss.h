/* CrossEntropyLoss, BinaryCrossEntropyLoss and SquaredErrorLoss take (scores, labels), and give a
 * summary and, if asked, the gradient of the mean loss by the scores. The scores are f32, and are
 * logits for the first two. Only the number of labels matters, not their shape. */
#ifndef HR_OPS_NN_LOSS_H
#define HR_OPS_NN_LOSS_H

/* The elements of a summary, which is f64. The mean of no terms is 0. */
enum { HR_LOSS_MEAN, HR_LOSS_TERMS, HR_LOSS_CORRECT, HR_LOSS_SUMMARY_SIZE };

#endif
