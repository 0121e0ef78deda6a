/* Showing a dense result on stdout. */
#ifndef CLI_SUMMARY_H
#define CLI_SUMMARY_H

#include "labels.h"
#include "report.h"

/* Its range, its mean and its first values. */
void print_summary(const char *name, const hr_tensor *tensor);

typedef struct ranking {
    size_t count;
    bool applies_softmax;
    label_list labels; /* may be empty */
} ranking_style;

/* The best classes of each row. Classes lie along the last axis that is longer than 1. */
void print_ranking(const char *name, const hr_tensor *tensor, const ranking_style *ranking);

#endif
