#include "tensor/growing.h"

#include <pthread.h>
#include <string.h>

#include "base/integer.h"
#include "base/map.h"
#include "base/parallel.h"
#include "tensor/layout.h"

enum { TIME = 2, LEAST_CAPACITY = 64, BUCKETS = 1024 };

typedef struct record {
    hr_buffer *buffer; /* which owns the record */
    void *data;
    hr_dtype dtype;
    hr_shape filled;
    hr_spare_caches *spares; /* which count it among their references */
    size_t bytes;
    bool came_back; /* as a past: its caller will soon need larger ones */
    struct record *next;
} record;

/* Under the lock. */
struct hr_spare_caches {
    record *first;
    size_t bytes, budget;
    size_t references; /* the owner, and the buffers in use */
};

/* The records of all growing buffers, by address. */
static record *buckets[BUCKETS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void enter(void) {
    hr_fork_block();
    pthread_mutex_lock(&lock);
}

static void leave(void) {
    pthread_mutex_unlock(&lock);
    hr_fork_unblock();
}

static record **link_of(const void *data) {
    record **link = &buckets[hr_hash(0, (const void *)&data, sizeof data) % BUCKETS];
    while (*link && (*link)->data != data) link = &(*link)->next;
    return link;
}

/* 64, 96, 128, 192 and so on. It is always more than the length, so that the strides tell a growing
 * tensor from any other. Pages that are not filled are never touched. */
static int64_t capacity_for(int64_t length) {
    int64_t power = LEAST_CAPACITY;
    while (2 * power <= length) power *= 2;
    return length < power ? power : hr_round_up(length + 1, power / 2);
}

void hr_tensor_leave_room(hr_tensor *tensor) {
    const int64_t length = tensor->shape.dims[TIME];
    tensor->shape.dims[TIME] = capacity_for(length);
    hr_tensor_make_row_major(tensor);
    tensor->shape.dims[TIME] = length;
}

static bool has_growing_strides(const hr_tensor *tensor) {
    hr_tensor model = hr_tensor_borrow(tensor);
    hr_tensor_leave_room(&model);
    return hr_tensor_same_layout(tensor, &model);
}

bool hr_tensor_has_room(const hr_tensor *tensor) {
    return tensor->kind == HR_DENSE && tensor->shape.rank == 4 && !hr_tensor_is_row_major(tensor) &&
           has_growing_strides(tensor);
}

static void free_records(record *first) {
    for (record *next; first; first = next) {
        next = first->next;
        hr_free(first->data);
        hr_free(first);
    }
}

hr_status hr_spare_caches_create(hr_spare_caches **out_spares) {
    if (!(*out_spares = hr_alloc(1, sizeof **out_spares))) return HR_NO_MEMORY;
    (*out_spares)->references = 1;
    return HR_OK;
}

/* Nothing more is kept until the next buffer is made. */
void hr_spare_caches_trim(hr_spare_caches *spares) {
    enter();
    record *all = spares->first;
    *spares = (hr_spare_caches){.references = spares->references};
    leave();
    free_records(all);
}

static void release_spares(hr_spare_caches *spares) {
    enter();
    const bool is_last = --spares->references == 0;
    leave();
    if (is_last) hr_free(spares);
}

void hr_spare_caches_close(hr_spare_caches *spares) {
    if (!spares) return;
    hr_spare_caches_trim(spares);
    release_spares(spares);
}

static void forget(void *owner) {
    record *gone = owner;
    hr_spare_caches *spares = gone->spares;
    enter();
    *link_of(gone->data) = gone->next;
    const bool is_kept = !gone->came_back && spares->bytes + gone->bytes <= spares->budget;
    gone->next = is_kept ? spares->first : NULL;
    if (is_kept) {
        spares->first = gone;
        spares->bytes += gone->bytes;
    }
    leave();
    if (!is_kept) free_records(gone);
    release_spares(spares);
}

/* A record with that much memory, or NULL. If no spare fits, the sizes have moved on. */
static record *take_memory(hr_spare_caches *spares, size_t bytes) {
    enter();
    record **link = &spares->first;
    while (*link && (*link)->bytes != bytes) link = &(*link)->next;
    record *found = *link;
    if (found) {
        *link = found->next;
        found->next = NULL;
        spares->bytes -= bytes;
    }
    leave();
    if (found) return found;
    hr_spare_caches_trim(spares);
    found = hr_alloc(1, sizeof *found);
    if (found && (found->data = hr_alloc_aligned(bytes))) return found;
    hr_free(found);
    return NULL;
}

static hr_status create(const hr_tensor *model, hr_spare_caches *spares, size_t spare_budget,
                        hr_buffer **out_buffer) {
    const size_t bytes =
        hr_saturated_product((size_t)(hr_shape_count(&model->shape) / model->shape.dims[TIME]) *
                                 hr_dtype_size(model->dtype),
                             (size_t)capacity_for(model->shape.dims[TIME]));
    record *made = take_memory(spares, bytes);
    if (!made || hr_buffer_wrap(made->data, bytes, forget, made, out_buffer) != HR_OK) {
        free_records(made);
        return hr_fail_in(HR_NO_MEMORY, "a KV cache of %s", hr_shape_show(&model->shape).text);
    }
    (*out_buffer)->origin = HR_BUFFER_GROWING;
    *made = (record){*out_buffer, made->data, model->dtype, model->shape, spares, bytes};
    enter();
    *link_of(made->data) = made;
    spares->references++;
    spares->budget = spare_budget;
    leave();
    return HR_OK;
}

/* The buffer of `past`, with the positions up to `model`'s claimed; or NULL. */
static hr_buffer *claim(const hr_tensor *past, const hr_tensor *model) {
    const bool fits =
        capacity_for(past->shape.dims[TIME]) == capacity_for(model->shape.dims[TIME]) &&
        has_growing_strides(past);
    hr_buffer *buffer = NULL;
    enter();
    record *found = *link_of(past->data);
    if (found) found->came_back = true;
    if (fits && found && found->dtype == past->dtype &&
        hr_shape_equal(&found->filled, &past->shape)) {
        found->filled = model->shape;
        buffer = hr_buffer_retain(found->buffer);
    }
    leave();
    return buffer;
}

/* Takes over the reference to `buffer`. */
static void become_view(hr_tensor *tensor, const hr_tensor *model, hr_buffer *buffer) {
    hr_tensor_clear(tensor);
    tensor->data = buffer->data;
    tensor->buffer = buffer;
    tensor->kind = HR_DENSE;
    tensor->dtype = model->dtype;
    tensor->shape = model->shape;
    tensor->block = 0;
    tensor->constant_id = 0;
    memcpy(tensor->strides, model->strides, sizeof tensor->strides);
}

hr_status hr_tensor_grow(hr_tensor *tensor, const hr_tensor *model, const hr_tensor *past,
                         hr_spare_caches *spares, hr_cache *store) {
    hr_buffer *buffer = past ? claim(past, model) : NULL;
    if (!buffer) HR_TRY(create(model, spares, hr_cache_unused_budget(store), &buffer));
    become_view(tensor, model, buffer);
    return HR_OK;
}

static bool is_growing(const hr_tensor *tensor) {
    return tensor->buffer && tensor->buffer->origin == HR_BUFFER_GROWING;
}

bool hr_tensor_share_growing(hr_tensor *to, const hr_tensor *from) {
    if (from->kind != HR_DENSE || from->shape.rank != 4) return false;
    enter();
    const hr_tensor model = hr_tensor_borrow(from);
    hr_buffer *buffer = is_growing(from) ? hr_buffer_retain(from->buffer) : NULL;
    leave();
    if (!buffer) return false;
    become_view(to, &model, buffer);
    hr_tensor_share_lod(to, from->lod);
    return true;
}

hr_status hr_tensor_close_gaps(hr_tensor *tensor) {
    if (tensor->shape.rank != 4) return HR_OK;
    hr_tensor view = {0}, dense = {0};
    hr_status status = HR_OK;
    if (hr_tensor_share_growing(&view, tensor) && !hr_tensor_is_row_major(&view))
        status = hr_tensor_assign(&dense, &view);
    if (dense.data && status == HR_OK) {
        enter();
        if (tensor->buffer == view.buffer) { /* no other thread was first */
            tensor->data = dense.data;
            tensor->buffer = dense.buffer;
            memcpy(tensor->strides, dense.strides, sizeof dense.strides);
            dense.buffer = view.buffer;
        }
        leave();
    }
    hr_tensor_clear(&view);
    hr_tensor_clear(&dense);
    return status;
}
