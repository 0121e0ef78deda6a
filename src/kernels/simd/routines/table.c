#include "kernels/simd/routines/declarations.h"

#define QUOTED(name) #name
#define TEXT_OF(name) QUOTED(name)

const hr_simd HR_ROUTINE(routines) = {
    .name = TEXT_OF(HR_ISA),
    .lanes = LANES,
    .multiply = HR_ROUTINE(multiply),
    .slide = HR_ROUTINE(slide),

    .max_pool = HR_ROUTINE(max_pool),
    .average_pool = HR_ROUTINE(average_pool),
    .winograd = HR_ROUTINE(winograd),
    .activate = HR_ROUTINE(activate),
    .combine = HR_ROUTINE(combine),
    .softmax = HR_ROUTINE(softmax),
    .layer_norm = HR_ROUTINE(layer_norm),
    .sum_rows = HR_ROUTINE(sum_rows),
    .sum = HR_ROUTINE(sum),
    .blend = HR_ROUTINE(blend),
    .lstm_cell = HR_ROUTINE(lstm_cell),
    .gru_cell = HR_ROUTINE(gru_cell),
    .integer = &HR_ROUTINE(integer),
    .training = &HR_ROUTINE(training),
};
