#include "kernels/simd/routines/training/declarations.h"

const hr_training_routines HR_ROUTINE(training) = {
    .winograd_output_gradient = HR_ROUTINE(winograd_output_gradient),
    .winograd_weight_gradient = HR_ROUTINE(winograd_weight_gradient),
    .add_products = HR_ROUTINE(add_products),
    .add_scaled = HR_ROUTINE(add_scaled),
    .max_pool_gradient = HR_ROUTINE(max_pool_gradient),
    .normalise = HR_ROUTINE(normalise),
    .add_moments = HR_ROUTINE(add_moments),
    .normalise_gradient = HR_ROUTINE(normalise_gradient),
    .layer_norm_gradient = HR_ROUTINE(layer_norm_gradient),
    .softmax_gradient = HR_ROUTINE(softmax_gradient),
    .activation_gradient = HR_ROUTINE(activation_gradient),
};
