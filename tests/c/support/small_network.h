/* A classifier that is quick to run and yet packs weights, with made-up inputs for any model. They
 * report failures by status alone, so that tests of threads and of faults can use them. */
#ifndef HR_TESTS_SMALL_NETWORK_H
#define HR_TESTS_SMALL_NETWORK_H

#include "headrace.h"

enum { SMALL_NETWORK_CLASSES = 5 };

/* From "x", f32[n,3,h,w], to "y", f32[n,5]. */
hr_status build_small_network(const hr_options *options, hr_model **out_model);

/* Values that depend on the shape alone. Free sizes are 2 on the first axis, and else `size`. */
hr_status make_up_input(const hr_port *port, int64_t size, hr_tensor **out_tensor);

/* From names and values in turn, which end in NULL. */
hr_status make_options(const char *const *settings, hr_options **out_options);

/* Mixes the shape and the bytes of a row-major tensor, or of its items, into a hash. */
uint64_t hash_tensor(uint64_t hash, const hr_tensor *tensor);

#endif
