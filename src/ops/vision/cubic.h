/* Keys' cubic convolution kernel. */
#ifndef HR_OPS_VISION_CUBIC_H
#define HR_OPS_VISION_CUBIC_H

#include <math.h>

static inline double hr_cubic_weight(double distance, double a) {
    double x = fabs(distance);
    if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

#endif
