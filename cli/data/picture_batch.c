/* The pictures of one batch, decoded and prepared on several threads. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "data/parts.h"
#include "text.h"

typedef struct picture_job {
    const dataset *data;
    const data_column *column;
    const size_t *samples;
    hr_tensor **prepared;
    size_t count;
    atomic_size_t next;
} picture_job;

static picture copy_pixels(const data_column *column, size_t sample) {
    const int64_t *dims = column->row.dims;
    picture image = create_picture((int)dims[0], (int)dims[1], (int)dims[2], false);
    size_t size = row_length(column->array);
    memcpy(image.samples, (const uint8_t *)hr_tensor_data(column->array) + sample * size, size);
    return image;
}

static void *prepare_pictures(void *shared) {
    picture_job *job = shared;
    input_request request = declared_request(job->column->port);
    request.is_quiet = true;
    if (request.shape.rank == 3) request.shape.dims[0] = 1; /* the batch, and never the colours */
    for (size_t i; (i = job->next++) < job->count;) {
        char *name = show_sample(job->data, job->column, job->samples[i]);
        picture image = job->column->kind == COLUMN_FILES
                            ? read_picture(name)
                            : copy_pixels(job->column, job->samples[i]);
        job->prepared[i] = prepare_picture(job->data->args, image, name, &request);
        free(name);
    }
    return NULL;
}

/* A thread that cannot start leaves its share to the others. */
static void run_job(picture_job *job) {
    size_t wanted =
               (size_t)job->data->threads < job->count ? (size_t)job->data->threads : job->count,
           started = 0;
    pthread_t *threads = allocate(wanted, sizeof *threads);
    while (started + 1 < wanted &&
           pthread_create(&threads[started], NULL, prepare_pictures, job) == 0)
        started++;
    prepare_pictures(job);
    while (started) pthread_join(threads[--started], NULL);
    free(threads);
}

hr_tensor *gather_pictures(const dataset *data, const data_column *column, const size_t *samples,
                           size_t count) {
    hr_tensor **prepared = allocate(count, sizeof(hr_tensor *));
    run_job(&(picture_job){data, column, samples, prepared, count});

    int rank = hr_tensor_rank(prepared[0]);
    size_t size = tensor_bytes(prepared[0]), dims_size = (size_t)rank * sizeof(int64_t);
    int64_t dims[MAX_RANK];
    memcpy(dims, hr_tensor_dims(prepared[0]), dims_size);
    dims[0] *= (int64_t)count;
    hr_tensor *batch;
    require(hr_tensor_create(hr_tensor_dtype(prepared[0]), rank, dims, &batch));
    for (size_t i = 0; i < count; i++) {
        if (memcmp(hr_tensor_dims(prepared[i]), hr_tensor_dims(prepared[0]), dims_size) != 0)
            fail("%s gives %s, but %s gives %s; a batch needs one size: add --resize HxW, --crop "
                 "or --preset",
                 show_sample(data, column, samples[0]), show_tensor(prepared[0]),
                 show_sample(data, column, samples[i]), show_tensor(prepared[i]));
        memcpy((char *)hr_tensor_data(batch) + i * size, hr_tensor_data(prepared[i]), size);
    }
    for (size_t i = 0; i < count; i++) hr_tensor_release(prepared[i]);
    free(prepared);
    return batch;
}
