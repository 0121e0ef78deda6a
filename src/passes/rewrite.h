/* The passes, and what they share. */
#ifndef HR_PASSES_REWRITE_H
#define HR_PASSES_REWRITE_H

#include "ops/emit.h"
#include "passes/passes.h"

/* Copies `source` into the emitter's graph with what is known of its inputs. That infers shapes,
 * folds constants, takes the branches that are certain, and widens f16 and bf16. */
void hr_specialise(hr_emitter *e, const hr_graph *source, const hr_known_input *inputs,
                   const hr_pass_settings *settings);

/* Removes the nodes that no output needs, and those whose results are stored. */
void hr_remove_dead_code(hr_graph *graph);
/* The same for one node; returns whether it went. */
bool hr_remove_if_dead(hr_graph *graph, hr_node *node);

/* Moves each node that stands too late before its first reader. */
hr_status hr_sort_nodes(hr_graph *graph);

/* For the result of a Reshape that has just been copied from `original`. Returns it, or the result
 * of an equal one whose sizes are constant. */
hr_value *hr_make_reshape_relative(hr_emitter *e, const hr_node *original, hr_value *result);
/* Computes only the first or last positions where no others are read. */
void hr_carry_picks_back(hr_emitter *e);
/* Computes only the live rows of a padded batch. */
void hr_skip_padding(hr_emitter *e);
/* The same in nodes that have gradients. Inputs from `first_parameter` on are parameters. */
void hr_skip_padding_in_training(hr_emitter *e, int first_parameter);

/* Makes nodes with equal operators, attributes and inputs share one result. */
void hr_merge_duplicates(hr_emitter *e);

/* Makes captures of the values that a Loop or a Scan carries unchanged. */
void hr_hoist_invariants(hr_emitter *e);
/* Takes the results that nothing reads out of the branches of each If. */
void hr_prune_branches(hr_emitter *e);

/* Has the gradients make some large forward values again, rather than keep them. Merging duplicates
 * would undo it. */
void hr_recompute_for_gradients(hr_emitter *e);

/* A rewrite looks at one node, with the emitter set just before it. It returns the value that is to
 * replace the node's first output, or NULL. What it emits in vain is dead code. */
typedef hr_value *hr_rewrite(hr_emitter *e, const hr_node *node);

/* Drops what changes nothing, and joins reshapes, transposes and paddings with their neighbours. */
hr_rewrite hr_simplify;
/* Concat(a, b, c) after Concat(a, b) appends to that, so that it can grow in place. */
hr_rewrite hr_extend_concat;
/* Moves DequantizeLinear past whatever only picks elements and past Concat, and cancels it with a
 * quantizer of the same grid. */
hr_rewrite hr_keep_bytes;
/* Conv, Gemm or MatMul of dequantized bytes and constant weights becomes the integer operator. It
 * must run before dead code is removed, which forgets how small constants were made. */
hr_rewrite hr_multiply_in_integers;
/* Elementwise nodes from one tensor of bytes to another become LookUpBytes. */
hr_rewrite hr_tabulate;
/* Gives a binary node or an average pool its own dequantizers, so that its step can take them. */
hr_rewrite hr_dequantize_at_use;
/* Between floats, a quantizer and its inverse only round, which fuses and keeps the layout. */
hr_rewrite hr_round_in_floats;
/* MatMulInteger or ConvInteger of two activations is computed in floats that hold its sums exactly.
 */
hr_rewrite hr_multiply_in_floats;
/* Finds GELU, swish and their relatives, however they are spelled out. */
hr_rewrite hr_recognise_activation;
hr_rewrite hr_recognise_layer_norm;
/* Folds batch normalisation, and products and sums with a constant per channel, into the weights
 * and bias of the convolution or matrix multiplication before them. */
hr_rewrite hr_fold_into_weights;
/* Exchanges neighbours so that elementwise work can join the GEMM before it. */
hr_rewrite hr_make_fusable;
/* Makes one convolution of several narrow ones on the same input. It replaces their results
 * itself. */
hr_rewrite hr_join_siblings;
/* The same for the matrix multiplications that make attention's queries, keys and values. */
hr_rewrite hr_join_projections;
/* Restates the remaining frozen batch normalisations as a product and a sum. */
hr_rewrite hr_expand_batch_norm;

/* The node that makes a value, if it is this operator and the value is not a constant. */
static inline hr_node *hr_made_by(const hr_value *value, const char *op) {
    return value && !value->is_constant && hr_node_is(value->producer, op) ? value->producer : NULL;
}

/* Moves nodes whose inputs have an unknown type or rank into the subgraphs of Call nodes, which are
 * compiled when that is known. */
void hr_defer_untyped(hr_emitter *e);

#endif
