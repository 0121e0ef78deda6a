/* The one list of eager calls that the comparison with plain kernels, the finite differences and
 * the benchmark all work through. */
#ifndef HR_TESTS_EAGER_CASES_H
#define HR_TESTS_EAGER_CASES_H

#include <headrace.h>

enum { MOST_INPUTS = 5 };

typedef struct eager_case {
    const char *name, *attributes;
    /* A word per input. A letter is a size of eager_sizes, a digit is itself, and "." is rank 0.
     * A leading "+" asks for positive values, "#" for i64 ids below C, and "@" for a LoD. */
    const char *inputs;
    /* IR operators of the forward and the backward call that oneDNN runs in f32, or NULL. */
    const char *fast_op, *fast_grad;
    bool rounds_integers; /* so that f64 is no judge of its result for them */
} eager_case;

/* Ends with a case that has no name. */
extern const eager_case eager_cases[];

typedef struct eager_sizes {
    int64_t of['Z' + 1]; /* by letter: N, C, K, H, W and T */
} eager_sizes;

typedef struct eager_inputs {
    hr_tensor *items[MOST_INPUTS];
    size_t count;
} eager_inputs;

/* From `low` to `high`, both included. It advances the seed. */
int64_t draw_integer(uint64_t *seed, int64_t low, int64_t high);

/* Row-major f64 values, between -4 and 4 and away from 0, which `exact_in` holds exactly. With
 * HR_F64 no two are equal. These return NULL or a count of 0 if the library fails. */
hr_tensor *draw_tensor(uint64_t *seed, int rank, const int64_t *dims, hr_dtype exact_in);
eager_inputs draw_inputs(uint64_t *seed, const eager_case *c, const eager_sizes *sizes,
                         hr_dtype exact_in);

/* Ids stay as they are, and only images take the layout. */
hr_tensor *convert_operand(const hr_tensor *tensor, hr_dtype dtype, hr_layout layout);
eager_inputs convert_inputs(const eager_inputs *inputs, hr_dtype dtype, hr_layout layout);
void release_inputs(eager_inputs *inputs);

/* The request for an input's gradient: `wanted`, except for ids. */
hr_request gradient_request(const hr_tensor *input, hr_request wanted);

hr_status create_operator(const char *name, const char *attributes, const char *kernels,
                          int threads, hr_operator **out_operator);

#endif
