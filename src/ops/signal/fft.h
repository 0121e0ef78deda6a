/* The fast Fourier transform of any length, in double precision. */
#ifndef HR_OPS_SIGNAL_FFT_H
#define HR_OPS_SIGNAL_FFT_H

#include "ops/common/carve.h"

typedef struct hr_complex {
    double re, im;
} hr_complex;

/* A length with a large prime factor is done as a convolution of a longer, smooth `size`
 * (Bluestein's method). */
typedef struct hr_fft {
    int64_t length, size;
    hr_complex *roots;          /* of unity, `size` of them */
    hr_complex *chirp, *filter; /* of the convolution */
} hr_fft;

/* Takes room for the tables. `length` is positive. */
hr_fft hr_fft_lay_out(int64_t length, hr_carver *carver);
/* Fills the tables. `work` has room for 2 * size values. */
void hr_fft_prepare(const hr_fft *fft, hr_complex *work);
/* The forward transform of the first `length` values of `work`. It is left somewhere in `work`. */
const hr_complex *hr_fft_run(const hr_fft *fft, hr_complex *work);

#endif
