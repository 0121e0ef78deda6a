/* Assertions for the tests of eager calls and of the builder. */
#ifndef HR_TESTS_EAGER_CHECKS_H
#define HR_TESTS_EAGER_CHECKS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support/eager_cases.h"

#define LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define TENSORS(...) LIST(hr_tensor *, __VA_ARGS__)
#define NUMBERS(...) LIST(double, __VA_ARGS__)
#define DIMS(...)                                                                                  \
    (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]) {                       \
        __VA_ARGS__                                                                                \
    }

#define TEST(function) cmocka_unit_test_teardown(function, release_held)

/* Says what is being tested in the message of any failure that follows. */
void set_subject(const char *format, ...) __attribute__((format(printf, 1, 2)));

void expect_ok(hr_status status);
/* A failure whose message holds `words`. */
void expect_failure(hr_status status, const char *words);

/* What these two return lasts until the next release_held, which serves as a
 * teardown function. */
hr_tensor *hold(hr_tensor *tensor);
hr_operator *held_operator(const char *name, const char *attributes, const char *kernels,
                           int threads);
int release_held(void **state);

/* Held tensors. */
hr_tensor *tensor_of(hr_dtype dtype, int rank, const int64_t *dims, const double *values,
                     size_t count);
hr_tensor *random_f32(int rank, const int64_t *dims, hr_layout layout);
hr_tensor *copy_of(const hr_tensor *tensor, hr_dtype dtype);
/* The one output of a call with default options. */
hr_tensor *result_of(const char *name, const char *attributes, hr_tensor *const *inputs,
                     size_t count);

/* The logical values, which last as long as held tensors. */
double *values_of(const hr_tensor *tensor);

/* The same shape, and values within `tolerance` of the largest expected magnitude, or of 1. A NaN
 * fails. So does block padding that is not zero. */
void expect_close(const hr_tensor *actual, const hr_tensor *expected, double tolerance);
void expect_values(const hr_tensor *actual, const double *expected, size_t count);
void expect_lod(const hr_tensor *tensor, const int64_t *only_level, size_t count);

/* Of the first step of the latest call that covers such a node, or else "none". */
const char *provider_of(const hr_operator *op, const char *ir_op);

#endif
