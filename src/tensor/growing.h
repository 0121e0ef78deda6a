/* Tensors that grow: a KV cache of [batch, heads, length, size], with spare room after each head's
 * last position. Its buffer records how much is filled. A view that ends exactly there may claim
 * the next positions, so that no view that anyone holds ever changes. */
#ifndef HR_TENSOR_GROWING_H
#define HR_TENSOR_GROWING_H

#include "base/cache.h"
#include "tensor/tensor.h"

/* Buffers that were freed without ever coming back as a past. A caller who brings a past of its own
 * to each run gets them again, since copying it into fresh pages takes several times as long. */
typedef struct hr_spare_caches hr_spare_caches;

hr_status hr_spare_caches_create(hr_spare_caches **out_spares);
void hr_spare_caches_trim(hr_spare_caches *spares);
/* The owner's last call. Buffers that are still in use are freed when they go. Accepts NULL. */
void hr_spare_caches_close(hr_spare_caches *spares);

/* Sets the strides of such a tensor. They follow from its shape alone, so a plan knows them. */
void hr_tensor_leave_room(hr_tensor *tensor);
/* Whether a tensor has those strides, and they are not row-major. */
bool hr_tensor_has_room(const hr_tensor *tensor);

/* Gives `tensor` the type, shape and strides of `model`, which leaves room. Its memory is that of
 * `past` if that can be extended, and new otherwise. `past` may be NULL, and need not hold its
 * buffer: the address is enough, so a view is known again after a trip through NumPy. The spares
 * take no more than `store` leaves of its budget. */
hr_status hr_tensor_grow(hr_tensor *tensor, const hr_tensor *model, const hr_tensor *past,
                         hr_spare_caches *spares, hr_cache *store);

/* If `from` has a growing buffer, makes `to` a view of it and returns true. */
bool hr_tensor_share_growing(hr_tensor *to, const hr_tensor *from);

/* If a tensor has a growing buffer and gaps, moves it to row-major memory. Several threads may call
 * this and hr_tensor_share_growing on one tensor at once. */
hr_status hr_tensor_close_gaps(hr_tensor *tensor);

#endif
