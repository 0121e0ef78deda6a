/* The images of one batch, decoded and prepared on several threads, and ahead of time if asked. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "random.h"
#include "set/dataset.h"

struct image_job {
    const hr_dataset *data;
    const data_column *column;
    uint64_t epoch;
    size_t *samples, count;
    hr_tensor **prepared; /* NULL where that failed, or has not been tried */
    atomic_size_t next;
    pthread_t *threads;
    size_t thread_count;
};

static hr_status read_listed(const image_file *file, hrd_image *image) {
    hr_status status = hrd_read_image(file->path, image);
    struct stat now;
    if (stat(file->path, &now) == 0 &&
        (now.st_size != file->size || now.st_mtim.tv_sec != file->time.tv_sec ||
         now.st_mtim.tv_nsec != file->time.tv_nsec))
        return hrd_fail(HR_IO_ERROR, "%s has changed since the data set was opened", file->path);
    return status;
}

static hr_status prepare_sample(image_job *job, size_t index) {
    const hr_dataset *data = job->data;
    const data_column *column = job->column;
    size_t sample = job->samples[index];
    hrd_augmentation augmentation = data->options.augmentation;
    /* The complement keeps these numbers apart from those of shuffling. */
    augmentation.state = hrd_branch(hrd_branch(~data->options.seed, job->epoch), sample);
    hrd_image image = {0};
    hr_status status = column->kind == COLUMN_FILES
                           ? read_listed(&data->images.files[sample], &image)
                           : hrd_copy_pixels(column->array, column->pixels, sample, &image);
    if (status == HR_OK)
        status =
            hrd_prepare_image(&image, hrd_show_sample(data, column, sample).text, &column->target,
                              job->epoch ? &augmentation : NULL, NULL, &job->prepared[index]);
    free(image.samples);
    return status;
}

/* A failure is met again by the caller, whose thread then has the message. */
static void *prepare_samples(void *shared) {
    image_job *job = shared;
    for (size_t i; (i = job->next++) < job->count;) prepare_sample(job, i);
    return NULL;
}

/* A thread that cannot start leaves its share to the others. Signals are the host's to take. */
static void add_threads(image_job *job, size_t total) {
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    while (job->thread_count < total && job->thread_count + job->next < job->count &&
           pthread_create(&job->threads[job->thread_count], NULL, prepare_samples, job) == 0)
        job->thread_count++;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
}

static void join_threads(image_job *job) {
    while (job->thread_count) pthread_join(job->threads[--job->thread_count], NULL);
}

static void release_job(image_job *job) {
    if (!job) return;
    job->next = job->count;
    join_threads(job);
    for (size_t i = 0; job->prepared && i < job->count; i++) hr_tensor_release(job->prepared[i]);
    free((void *)job->prepared);
    free(job->samples);
    free(job->threads);
    free(job);
}

/* NULL where memory ran out. */
static image_job *create_job(const hr_dataset *data, const data_column *column,
                             const size_t *samples, size_t count, uint64_t epoch) {
    image_job *job = hrd_alloc(1, sizeof *job);
    if (!job) return NULL;
    *job = (image_job){data,  column,
                       epoch, hrd_alloc(count, sizeof *samples),
                       count, hrd_alloc(count, sizeof(hr_tensor *)),
                       0,     hrd_alloc(count, sizeof(pthread_t))};
    if (job->samples && job->prepared && job->threads) {
        memcpy(job->samples, samples, count * sizeof *samples);
        return job;
    }
    release_job(job);
    return NULL;
}

void hrd_drop_prefetch(hr_dataset *data) {
    release_job(data->ahead);
    data->ahead = NULL;
}

/* The step's threads wait for each other, so more than one thread beside them would stall it,
 * unless there are cores to spare. */
void hr_dataset_prefetch(hr_dataset *data, const size_t *samples, size_t count, uint64_t epoch) {
    hrd_drop_prefetch(data);
    const data_column *column = data->columns, *end = data->columns + data->inputs.count;
    while (column < end && !holds_images(column)) column++;
    if (column == end || !count || (data->trainer_facts && !data->is_attached)) return;
    for (size_t i = 0; i < count; i++)
        if (samples[i] >= data->count) return;
    if (!(data->ahead = create_job(data, column, samples, count, epoch))) return;
    int wanted = data->spare_threads < data->threads ? data->spare_threads : data->threads;
    add_threads(data->ahead, wanted ? (size_t)wanted : 1);
}

static hr_status finish_job(image_job *job, hr_tensor **out_batch) {
    add_threads(job, (size_t)job->data->threads - 1);
    prepare_samples(job);
    join_threads(job);
    hr_tensor **prepared = job->prepared;
    for (size_t i = 0; i < job->count; i++) {
        if (!prepared[i]) TRY(prepare_sample(job, i));
        if (memcmp(hr_tensor_dims(prepared[i]), hr_tensor_dims(prepared[0]),
                   (size_t)hr_tensor_rank(prepared[0]) * sizeof(int64_t)) != 0)
            return hrd_reject("%s gives %s, but %s gives %s; a batch needs one size: add --resize "
                              "HxW, --crop or --preset",
                              hrd_show_sample(job->data, job->column, job->samples[0]).text,
                              hrd_show_tensor(prepared[0]).text,
                              hrd_show_sample(job->data, job->column, job->samples[i]).text,
                              hrd_show_tensor(prepared[i]).text);
    }
    return hrd_join_images(prepared, job->count, out_batch);
}

hr_status hrd_gather_images(hr_dataset *data, const data_column *column, const size_t *samples,
                            size_t count, uint64_t epoch, hr_tensor **out_batch) {
    image_job *job = data->ahead;
    if (job && job->column == column && job->epoch == epoch && job->count == count &&
        memcmp(job->samples, samples, count * sizeof *samples) == 0)
        data->ahead = NULL;
    else if (!(job = create_job(data, column, samples, count, epoch)))
        return HR_NO_MEMORY;
    hr_status status = finish_job(job, out_batch);
    release_job(job);
    return status;
}
