/* The two graphs that a trainer runs. Both take the model's inputs, the parameters that change,
 * dropout's key and, unless the loss is an output, the labels. Frozen parameters are constants.
 *
 * Output 0 is the summary of the loss. In training there follow the mean, the variance and the
 * element count of each batch norm that follows its batches, and then the gradient of each trained
 * parameter. */
#ifndef HR_TRAIN_GRAPHS_H
#define HR_TRAIN_GRAPHS_H

#include "train/loss.h"
#include "train/trainee.h"

enum { HR_OUTPUTS_PER_NORM = 3 };

typedef struct hr_running_norm {
    const hr_parameter *mean, *variance;
    double momentum; /* the share of the running statistics that stays */
} hr_running_norm;

/* Starts as {0}. */
typedef struct hr_task_graph {
    hr_graph *graph;
    hr_loss_end loss;
    hr_running_norm *norms;
    size_t norm_count, norm_capacity;
} hr_task_graph;

/* Leaves `out_task` to be cleared, even after a failure. */
hr_status hr_make_task_graph(const hr_trainee *trainee, const hr_train_settings *settings,
                             bool optimises, bool trains, hr_task_graph *out_task);
void hr_task_graph_clear(hr_task_graph *task);

/* For before the passes. To them a parameter is an activation, so they would move the last factor
 * of a GELU past the product that follows, and then not know it. */
void hr_find_activations(hr_emitter *e);

/* Rewrites a forward graph, after the passes, into nodes whose gradients are cheaper. Inputs from
 * `first_parameter` on are parameters. */
void hr_prepare_for_gradients(hr_emitter *e, int first_parameter);

#endif
