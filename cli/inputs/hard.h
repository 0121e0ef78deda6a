/* Inputs on which fast kernels and rewrites tend to go wrong, made from ordinary ones. */
#ifndef CLI_INPUTS_HARD_H
#define CLI_INPUTS_HARD_H

#include <headrace.h>

typedef enum hardship {
    HARD_TAILS,
    HARD_ZEROS,
    HARD_MASKS,
    HARD_COUNTS,
    HARD_NO_DATA,
    HARD_NAN,
    HARD_INFINITY,
    HARD_PADDING,
    HARDSHIP_COUNT
} hardship;

const char *hardship_name(hardship kind);

/* A new tensor like `ordinary`, or NULL where this kind does not apply to the input. */
hr_tensor *make_hard_input(const hr_port *port, const hr_tensor *ordinary, hardship kind);

#endif
