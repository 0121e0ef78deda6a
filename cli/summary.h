/* Showing a dense result on stdout. */
#ifndef CLI_SUMMARY_H
#define CLI_SUMMARY_H

#include "report.h"

/* Its name, type and shape. */
void print_heading(const char *name, const hr_tensor *tensor);
/* Those, its range, its mean and its first values. */
void print_summary(const char *name, const hr_tensor *tensor);

#endif
