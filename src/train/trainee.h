/* A trainee is a model's graph as inference runs it, with its parameters taken out as inputs. The
 * training graph, the evaluation graph and the trained model are all made from it. */
#ifndef HR_TRAIN_TRAINEE_H
#define HR_TRAIN_TRAINEE_H

#include <jansson.h>

#include "train/emitting.h"
#include "train/parameter.h"
#include "train/paths.h"

/* A low-rank adapter, whose factors A and B are two parameters in a row. */
typedef struct hr_adapter {
    size_t first_factor;
    double scale;
    bool has_row_per_output; /* of the weights that it adapts */
    bool is_merged;          /* into those, in the trained model */
    size_t weights;          /* their index among the parameters, if so */
} hr_adapter;

/* Starts as {0}. */
typedef struct hr_trainee {
    hr_graph *graph;        /* takes the model's inputs, and then the parameters */
    hr_graph *merged_graph; /* the same without the adapters that are merged; NULL without any */
    int input_count;        /* the model's */
    int loss_output;
    hr_parameter *parameters;
    size_t parameter_count, parameter_capacity;
    hr_adapter *adapters;
    size_t adapter_count, adapter_capacity;
    hr_paths paths;
    json_t *notices;
    hr_map taken_names;
    hr_pool names;
} hr_trainee;

/* `modules` are those of hr_import, and must outlive the trainee. Leaves that to be cleared, even
 * after a failure. */
hr_status hr_trainee_init(hr_trainee *trainee, const hr_graph *model, json_t *modules,
                          const hr_train_settings *settings);
void hr_trainee_clear(hr_trainee *trainee);
/* Releases the graph and the parameters, so that they can be lifted again. */
void hr_trainee_drop_graph(hr_trainee *trainee);

void hr_trainee_notice(hr_trainee *trainee, const char *format, ...) HR_PRINTF(2);

/* The parameter that a value of the trainee's graph is, or is a cast of; otherwise NULL. */
hr_parameter *hr_trainee_parameter(const hr_trainee *trainee, const hr_value *value);
/* Appends a new parameter, still without values, and returns its input of the graph. It gets a
 * number after its name if that is taken. */
hr_value *hr_trainee_add_parameter(hr_trainee *trainee, hr_emitter *e, const char *name,
                                   hr_role role, int64_t fan_in, const hr_shape *shape);
/* `wanted`, with a number if `taken` has it already. NULL where memory ran out. */
const char *hr_trainee_claim_name(hr_trainee *trainee, hr_map *taken, const char *wanted);

/* A pattern that matches nothing is a slip, and would otherwise train the wrong things quietly. */
hr_status hr_trainee_check_pattern(const hr_trainee *trainee, const char *option,
                                   const char *pattern);

/* The input that is 1 for a token and 0 for padding, or -1. */
int hr_trainee_mask_input(const hr_trainee *trainee);
/* Whether the loss reads this output. */
bool hr_trainee_is_trained_on(const hr_trainee *trainee, const hr_train_settings *settings,
                              int output);

/* ---- Copies: the caller releases each, even after a failure ---- */

/* The trained model, with the parameters in `values`, a parameter array, or NULL for their own. */
hr_status hr_trainee_build(const hr_trainee *trainee, const float *values, hr_graph **out_graph);
/* With everything inferred anew. */
hr_status hr_copy_graph(const hr_graph *graph, hr_graph **out_graph);
/* What the named values need, with those as its outputs. */
hr_status hr_cut_graph(const hr_graph *graph, const hr_names *outputs, hr_graph **out_graph);

/* ---- The stages of hr_trainee_init ---- */

/* A copy in which every input has a type and a rank, and a first size of `batch` is free unless
 * that is 0. The caller releases it, even after a failure. */
hr_status hr_open_batch(const hr_graph *model, int64_t batch, hr_graph **out_graph);
/* Fails unless the trainee, whose batch was freed, treats its samples as the model does. */
hr_status hr_probe_batch(const hr_trainee *trainee, const hr_graph *model, int64_t batch,
                         int threads);

/* Leaves the nodes that it replaces in the graph, unread. */
hr_status hr_dequantize_activations(hr_graph *graph, bool *out_has_changed);

/* Makes the trainee's graph and parameters. */
hr_status hr_lift_parameters(hr_trainee *trainee, const hr_graph *model,
                             const hr_train_settings *settings);

/* The last layer before the loss. All is zero where there is none. */
typedef struct hr_classifier {
    hr_node *layer;
    const hr_parameter *weights, *bias;
    int64_t classes;
} hr_classifier;

hr_classifier hr_find_classifier(const hr_trainee *trainee);
/* Resizes it, and marks its parameters as new. */
hr_status hr_replace_classifier(hr_trainee *trainee, int64_t classes);
/* Pools the loss's output and, unless `classes` is 0, adds a classifier. */
hr_status hr_add_head(hr_trainee *trainee, int head, int64_t classes);

hr_status hr_add_adapters(hr_trainee *trainee, const hr_train_settings *settings);
/* Adds the product of its factors to the weights that it adapts. */
void hr_merge_adapter(const hr_adapter *adapter, const hr_tensor *down, const hr_tensor *up,
                      float *weights);

hr_status hr_assign_rates(hr_trainee *trainee, const hr_train_settings *settings);

#endif
