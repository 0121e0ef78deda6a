/* Recovering the paths of parameters, such as "encoder.0.weight", where an exporter has renamed or
 * merged them: from what the file declares, from nodes' names, or from the bias beside them. */
#ifndef HR_TRAIN_PATHS_H
#define HR_TRAIN_PATHS_H

#include <jansson.h>

#include "base/map.h"
#include "train/roles.h"

/* Starts as {0}. */
typedef struct hr_paths {
    json_t *tensors, *nodes; /* of hr_import's modules; borrowed, and may be NULL */
    hr_map unread;           /* by module: its declared tensors that no node reads by name */
    hr_map true_modules;     /* by a scope in nodes' names, which leaves out some containers */
    hr_pool pool;
    hr_status status; /* the first failure; a text that it cost is NULL */
} hr_paths;

/* `modules` may be NULL, and must outlive the paths. */
hr_status hr_paths_init(hr_paths *paths, const hr_graph *graph, json_t *modules);
void hr_paths_clear(hr_paths *paths);

/* The module that a node was traced in: "" for the outermost, and NULL if that is not known. */
const char *hr_module_of(hr_paths *paths, const hr_node *node);

/* Fills in the provenance of a candidate. The texts last as long as the paths. */
void hr_trace_candidate(hr_paths *paths, hr_candidate *candidate);

#endif
