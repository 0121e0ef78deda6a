/* The end of a graph that computes its own loss, after the last layers. */
#ifndef HR_TRAIN_TAIL_H
#define HR_TRAIN_TAIL_H

#include "graph/graph.h"

typedef enum hr_stage {
    HR_STAGE_NETWORK, /* a layer follows */
    HR_STAGE_TAIL,
    HR_STAGE_LOSS /* in the tail, and after the predictions have met their targets */
} hr_stage;

/* By node id. The caller frees the array; NULL where memory ran out. */
hr_stage *hr_find_stages(const hr_graph *graph);

#endif
