/* Showing the best classes of a result on stdout. */
#ifndef CLI_RANKING_H
#define CLI_RANKING_H

#include <headrace_data.h>

#include "session.h"

typedef struct ranking {
    size_t count;
    bool applies_softmax;
    const hr_classes *labels; /* may be NULL */
} ranking_style;

/* Whether the result has a score for each of the labels, or one for two. */
bool suits_labels(const hr_tensor *tensor, const hr_classes *labels);

/* For each row of the session's output `name`. Classes lie along the last axis that is longer
 * than 1. A single score is that of the second of two classes. */
void print_ranking(const model_session *session, const char *name, const hr_tensor *tensor,
                   const ranking_style *ranking);

#endif
