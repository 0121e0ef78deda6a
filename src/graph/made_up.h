/* Made-up inputs: valid for the model as far as its graph and its names tell, and the same at each
 * call. */
#ifndef HR_GRAPH_MADE_UP_H
#define HR_GRAPH_MADE_UP_H

#include "graph/graph.h"

typedef struct hr_made_up {
    hr_shape shape;    /* negative where a size is to be chosen; with a negative rank, the port's */
    int64_t free_size; /* for dynamic dimensions that nothing settles; 0 for the usual guesses */
    unsigned guessed;  /* set: bit i says that nothing settled axis i */
} hr_made_up;

/* Resizes and fills `tensor`. `inputs` has an entry for each input of the graph, NULL where there
 * is none yet, and sizes follow those that are there. */
hr_status hr_make_up_input(const hr_graph *graph, hr_tensor *const *inputs, int index,
                           hr_made_up *request, hr_tensor *tensor);

/* Gives every NULL entry a new tensor, which the caller releases even after a failure. An optional
 * input is absent, and one of no declared rank a matrix. HR_INVALID where one would be huge. */
hr_status hr_make_up_all(const hr_graph *graph, int64_t free_size, hr_tensor **inputs);

#endif
