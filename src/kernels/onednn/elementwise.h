/* Elementwise primitives, as kernels of their own and as parts of others. */
#ifndef HR_KERNELS_ONEDNN_ELEMENTWISE_H
#define HR_KERNELS_ONEDNN_ELEMENTWISE_H

#include "kernels/onednn/kernels.h"
#include "kernels/post_op.h"

/* The algorithm is dnnl_alg_kind_undef where oneDNN has none. */
hr_dnnl_post_op hr_dnnl_activation_op(hr_activation activation);
/* Whether hr_dnnl_apply_activation takes it, and whether it may be a post-op too. */
bool hr_dnnl_has_activation(hr_activation activation);
bool hr_dnnl_fuses_activation(hr_activation activation);
dnnl_alg_kind_t hr_dnnl_binary_algorithm(hr_post_kind kind);

/* Both write output 0. `source` has its shape and format, and may be that output. */
hr_status hr_dnnl_apply_activation(hr_binding *binding, hr_activation activation,
                                   hr_dnnl_place source);
/* Input `port` broadcasts to the output. */
hr_status hr_dnnl_apply_binary(hr_binding *binding, hr_post_kind kind, hr_dnnl_place source,
                               int port);

/* Adds up terms that are laid out like `result`, which is an output. */
hr_status hr_dnnl_apply_sum(hr_binding *binding, const hr_dnnl_place *terms, const double *scales,
                            int count, int result);

#endif
