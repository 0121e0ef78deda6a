/* The attributes of ActivationGrad, for its fast kernels. */
#ifndef HR_KERNELS_ACTIVATION_GRAD_H
#define HR_KERNELS_ACTIVATION_GRAD_H

#include "ops/activation.h"

static inline hr_activation hr_differentiated_activation(const hr_node *gradient) {
    return (hr_activation){(hr_activation_kind)hr_attr_int(gradient, "kind", 0),
                           (float)hr_attr_float(gradient, "alpha", 0),
                           (float)hr_attr_float(gradient, "beta", 0)};
}

/* Whether input 1 is the activation's output rather than its input. */
static inline bool hr_slope_is_from_output(const hr_node *gradient) {
    return hr_attr_int(gradient, "from_output", 0);
}

#endif
