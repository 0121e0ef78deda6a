/* Stockham's self-sorting transform: each stage reads one buffer and writes the other. */
#include "ops/signal/fft.h"

#include <math.h>
#include <string.h>

enum { LARGEST_RADIX = 31 };

static inline hr_complex plus(hr_complex a, hr_complex b) {
    return (hr_complex){a.re + b.re, a.im + b.im};
}
static inline hr_complex minus(hr_complex a, hr_complex b) {
    return (hr_complex){a.re - b.re, a.im - b.im};
}
static inline hr_complex times(hr_complex a, hr_complex b) {
    return (hr_complex){a.re * b.re - a.im * b.im, a.im * b.re + a.re * b.im};
}
static inline hr_complex scaled(hr_complex a, double factor) {
    return (hr_complex){a.re * factor, a.im * factor};
}
static inline hr_complex times_i(hr_complex a) {
    return (hr_complex){-a.im, a.re};
}
static inline hr_complex conjugate(hr_complex a) {
    return (hr_complex){a.re, -a.im};
}

/* exp(-2 pi i k / n) */
static hr_complex root(int64_t k, int64_t n) {
    double angle = -2 * M_PI * (double)k / (double)n;
    return (hr_complex){cos(angle), sin(angle)};
}

/* 0 where no factor is small enough. */
static int radix_of(int64_t n) {
    if (n % 4 == 0) return 4;
    for (int radix = 2; radix <= LARGEST_RADIX; radix++)
        if (n % radix == 0) return radix;
    return 0;
}

static bool is_smooth(int64_t n) {
    for (int radix = radix_of(n); radix; radix = radix_of(n)) n /= radix;
    return n == 1;
}

/* Terms r and radix - r meet conjugate roots, which quarters the products. */
static inline void odd_butterfly(int radix, const hr_complex *roots, int64_t root_step,
                                 hr_complex *values) {
    hr_complex first = values[0], sums[LARGEST_RADIX / 2 + 1], differences[LARGEST_RADIX / 2 + 1];
    for (int r = 1; 2 * r < radix; r++) {
        sums[r] = plus(values[r], values[radix - r]);
        differences[r] = minus(values[r], values[radix - r]);
        values[0] = plus(values[0], sums[r]);
    }
    for (int k = 1; 2 * k < radix; k++) {
        hr_complex even = first, odd = {0, 0};
        for (int r = 1; 2 * r < radix; r++) {
            hr_complex w = roots[r * k % radix * root_step];
            even = plus(even, scaled(sums[r], w.re));
            odd = plus(odd, scaled(differences[r], w.im));
        }
        values[k] = plus(even, times_i(odd));
        values[radix - k] = minus(even, times_i(odd));
    }
}

static inline void even_butterfly(int radix, hr_complex *values) {
    hr_complex sum = plus(values[0], values[radix / 2]),
               difference = minus(values[0], values[radix / 2]);
    if (radix == 2) {
        values[0] = sum;
        values[1] = difference;
        return;
    }
    hr_complex odd_sum = plus(values[1], values[3]), turned = times_i(minus(values[1], values[3]));
    values[0] = plus(sum, odd_sum);
    values[1] = minus(difference, turned);
    values[2] = minus(sum, odd_sum);
    values[3] = plus(difference, turned);
}

/* `done` is the product of the earlier radices. Inlined, so that common radices are constants. */
static inline __attribute__((always_inline)) void run_stage(const hr_fft *fft, int radix,
                                                            int64_t done,
                                                            const hr_complex *restrict from,
                                                            hr_complex *restrict to) {
    int64_t part = fft->size / radix;
    for (int64_t j = 0; j < part; j += done)
        for (int64_t q = 0; q < done; q++) {
            hr_complex values[LARGEST_RADIX];
            values[0] = from[j + q];
            for (int r = 1; r < radix; r++) values[r] = from[j + q + r * part];
            if (radix == 2 || radix == 4)
                even_butterfly(radix, values);
            else
                odd_butterfly(radix, fft->roots, part, values);
            to[j * radix + q] = values[0];
            for (int k = 1; k < radix; k++)
                to[j * radix + q + k * done] = times(values[k], fft->roots[j * k]);
        }
}

static hr_complex *other_half(const hr_fft *fft, hr_complex *work, const hr_complex *half) {
    return half == work ? work + fft->size : work;
}

/* Transforms `size` values in one half of `work`, and returns the half that has the result. */
static hr_complex *transform(const hr_fft *fft, hr_complex *work, hr_complex *values) {
    for (int64_t done = 1; done < fft->size;) {
        int radix = radix_of(fft->size / done);
        hr_complex *next = other_half(fft, work, values);
        if (radix == 4)
            run_stage(fft, 4, done, values, next);
        else if (radix == 2)
            run_stage(fft, 2, done, values, next);
        else if (radix == 3)
            run_stage(fft, 3, done, values, next);
        else if (radix == 5)
            run_stage(fft, 5, done, values, next);
        else
            run_stage(fft, radix, done, values, next);
        values = next;
        done *= radix;
    }
    return values;
}

hr_fft hr_fft_lay_out(int64_t length, hr_carver *carver) {
    hr_fft fft = {length, length};
    if (!is_smooth(length)) {
        for (fft.size = 1; fft.size < 2 * length - 1;) fft.size *= 2;
        fft.chirp = hr_carve(carver, 1, length, sizeof(hr_complex));
        fft.filter = hr_carve(carver, 1, fft.size, sizeof(hr_complex));
    }
    fft.roots = hr_carve(carver, 1, fft.size, sizeof(hr_complex));
    return fft;
}

void hr_fft_prepare(const hr_fft *fft, hr_complex *work) {
    int64_t size = fft->size, period = 2 * fft->length;
    for (int64_t k = 0; k < size; k++)
        fft->roots[k] = 2 * k <= size ? root(k, size) : conjugate(fft->roots[size - k]);
    if (size == fft->length) return;
    memset(work, 0, size * sizeof *work);
    for (int64_t k = 0, square = 0; k < fft->length; k++) {
        fft->chirp[k] = root(square, period);
        work[k] = work[(size - k) % size] = scaled(conjugate(fft->chirp[k]), 1 / (double)size);
        square = (square + 2 * k + 1) % period;
    }
    memcpy(fft->filter, transform(fft, work, work), size * sizeof *work);
}

const hr_complex *hr_fft_run(const hr_fft *fft, hr_complex *work) {
    if (fft->size == fft->length) return transform(fft, work, work);
    for (int64_t k = 0; k < fft->length; k++) work[k] = times(work[k], fft->chirp[k]);
    memset(work + fft->length, 0, (fft->size - fft->length) * sizeof *work);
    hr_complex *values = transform(fft, work, work);
    /* Between conjugates, the forward transform is the inverse. */
    for (int64_t k = 0; k < fft->size; k++) values[k] = conjugate(times(values[k], fft->filter[k]));
    values = transform(fft, work, values);
    for (int64_t k = 0; k < fft->length; k++)
        values[k] = times(conjugate(values[k]), fft->chirp[k]);
    return values;
}
