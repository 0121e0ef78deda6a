/* SmoothQuant: evening out the channels of activations. One grid serves all channels of a value, so
 * a few large ones leave the others few steps. Dividing each by a factor, and multiplying the
 * weights that read it by the same, changes nothing in f32. */
#ifndef HR_QUANT_SMOOTH_QUANT_H
#define HR_QUANT_SMOOTH_QUANT_H

#include "quant/placement.h"

/* Gives factors to the values whose readers gain enough by them, and takes them from the rest. */
hr_status hr_smooth_quant(hr_network *network, const hr_placement *placement);

#endif
