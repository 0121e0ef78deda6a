/* The graphs that a trainer runs. All take the model's inputs, the parameters that change,
 * dropout's key and the targets that loss.h lists. Frozen parameters are constants.
 *
 * Output 0 is the summary of the loss, and output 1 the shape that the labels must have. In
 * training, from `first_norm_output` on, follow the mean, the variance and the element count of
 * each batch norm that follows its batches, and then the gradient of each trained parameter.
 * Without a loss, the first outputs are those of the model that are trained on. */
#ifndef HR_TRAIN_GRAPHS_H
#define HR_TRAIN_GRAPHS_H

#include "train/loss.h"
#include "train/trainee.h"

enum { HR_SUMMARY_OUTPUT, HR_LABEL_SHAPE_OUTPUT };
enum { HR_OUTPUTS_PER_NORM = 3 };

typedef enum hr_task_kind {
    HR_TASK_TRAIN,
    HR_TASK_EVALUATE, /* as the saved model runs; with a custom loss, it gives the outputs */
    HR_TASK_FORWARD   /* with a custom loss: the outputs as in training */
} hr_task_kind;

typedef struct hr_running_norm {
    const hr_parameter *mean, *variance;
    double momentum; /* the share of the running statistics that stays */
} hr_running_norm;

/* Starts as {0}. */
typedef struct hr_task_graph {
    hr_graph *graph;
    hr_loss_end loss;
    int heard_count; /* of the outputs that are trained on */
    int first_target, first_norm_output;
    hr_running_norm *norms;
    size_t norm_count, norm_capacity;
} hr_task_graph;

/* Leaves `out_task` to be cleared, even after a failure. */
hr_status hr_make_task_graph(const hr_trainee *trainee, const hr_train_settings *settings,
                             bool optimises, hr_task_kind kind, hr_task_graph *out_task);
void hr_task_graph_clear(hr_task_graph *task);

/* For before the passes. To them a parameter is an activation, so they would move the last factor
 * of a GELU past the product that follows, and then not know it. */
void hr_find_activations(hr_emitter *e);

/* Rewrites a forward graph, after the passes, into nodes whose gradients are cheaper. Inputs from
 * `first_parameter` on are parameters. */
void hr_prepare_for_gradients(hr_emitter *e, int first_parameter, bool skips_padding);

/* One of those: zero instead of NaN, where PyTorch has that. The emitter is just before the node.
 */
void hr_keep_gradient_finite(hr_emitter *e, const hr_node *node);

#endif
