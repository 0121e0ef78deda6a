/* A plan as a Graphviz graph. */
#ifndef CLI_PLAN_GRAPH_H
#define CLI_PLAN_GRAPH_H

#include "report.h"

/* To stdout: a box per step, and an edge per activation, coloured by its layout. */
void print_plan_graph(const hr_model *model, const json_t *plan);

#endif
