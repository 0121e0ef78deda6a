/* Labels that are class names, and what the trained model is told of the data. */
#include "set/dataset.h"

static int compare_texts(const void *first, const void *second) {
    return strcmp(*(char *const *)first, *(char *const *)second);
}

/* In byte order, so that the locale does not change it. */
static hr_status list_distinct(const hrd_texts *names, hrd_texts *distinct) {
    char **sorted = hrd_alloc(names->count, sizeof *sorted);
    if (!sorted) return HR_NO_MEMORY;
    for (size_t i = 0; i < names->count; i++) sorted[i] = names->items[i];
    qsort((void *)sorted, names->count, sizeof *sorted, compare_texts);
    hr_status status = HR_OK;
    for (size_t i = 0; i < names->count && status == HR_OK; i++)
        if (!i || strcmp(sorted[i], sorted[i - 1]) != 0)
            status = hrd_texts_add(distinct, sorted[i]);
    free((void *)sorted);
    return status;
}

/* The place of a name in sorted `distinct`, or its count. */
static size_t place_of(const hrd_texts *distinct, const char *name) {
    if (!distinct->items) return 0;
    char **found = bsearch((const void *)&name, (const void *)distinct->items, distinct->count,
                           sizeof(char *), compare_texts);
    return found ? (size_t)(found - distinct->items) : distinct->count;
}

/* Stores each distinct name's class, and returns a name that is none, or NULL. `numbers` has one
 * place to spare. */
static const char *look_up(const hrd_texts *distinct, const hrd_texts *classes, int64_t *numbers) {
    for (size_t i = 0; i < distinct->count; i++) numbers[i] = -1;
    for (size_t i = classes->count; i-- > 0;)
        numbers[place_of(distinct, classes->items[i])] = (int64_t)i;
    for (size_t i = 0; i < distinct->count; i++)
        if (numbers[i] < 0) return distinct->items[i];
    return NULL;
}

/* A folder one level too high, with train/ and val/ in it, shows here. */
static void show_classes(const hr_dataset *data, const char *origin, size_t count) {
    enum { MAX_SHOWN = 6 };
    const hrd_texts *names = &data->classes.names;
    hrd_shown shown = {""};
    for (size_t i = 0; i < names->count && i < MAX_SHOWN; i++)
        hrd_append(&shown, "%s'%s'", i ? ", " : "", names->items[i]);
    hrd_notice(&data->options, "%s has %zu %s, of the classes %s%s", origin, count,
               data->images.count ? "images" : "samples", shown.text,
               names->count > MAX_SHOWN ? ", ..." : "");
}

static bool are_equal(const hrd_texts *first, const hrd_texts *second) {
    bool is_equal = first->count == second->count;
    for (size_t i = 0; is_equal && i < first->count; i++)
        is_equal = strcmp(first->items[i], second->items[i]) == 0;
    return is_equal;
}

typedef struct numbering {
    hrd_texts names, distinct; /* printable */
    int64_t *classes;          /* of each distinct name */
    hr_tensor *numbers;
} numbering;

static hr_status number_names(hr_dataset *data, const hrd_texts *listed, const char *origin,
                              numbering *work) {
    TRY(list_distinct(&work->names, &work->distinct));
    if (!(work->classes = hrd_alloc(work->distinct.count + 1, sizeof(int64_t))))
        return HR_NO_MEMORY;
    const hr_dataset *training = data->training;
    const hrd_texts *classes = listed;
    if (!classes && training && training->classes.names.count) classes = &training->classes.names;
    if (!classes && !look_up(&work->distinct, &data->model_classes, work->classes))
        classes = &data->model_classes;
    if (!classes && training)
        return hrd_reject("%s has class names, but the training data has numbers", origin);
    if (!classes) classes = &work->distinct;
    const char *unknown = look_up(&work->distinct, classes, work->classes);
    if (unknown)
        return hrd_reject("%s has samples of class '%s', which %s does not have", origin, unknown,
                          listed ? data->options.labels : "the training data");
    for (size_t i = 0; i < classes->count; i++)
        TRY(hrd_texts_add(&data->classes.names, classes->items[i]));
    data->has_model_classes = are_equal(classes, &data->model_classes);
    if (!training) show_classes(data, origin, work->names.count);

    TRY(hr_tensor_create(HR_I64, 1, &(int64_t){(int64_t)work->names.count}, &work->numbers));
    int64_t *numbers = hr_tensor_data(work->numbers);
    for (size_t i = 0; i < work->names.count; i++)
        numbers[i] = work->classes[place_of(&work->distinct, work->names.items[i])];
    hrd_shown shown = {""};
    hrd_append(&shown, "the labels of %s", origin);
    return hrd_fill_column(labels_of(data), work->numbers, shown.text, "");
}

hr_status hrd_set_labels(hr_dataset *data, const label_values *labels, const hrd_texts *listed,
                         const char *origin) {
    if (labels->numbers) return hrd_fill_column(labels_of(data), labels->numbers, origin, "");
    numbering work = {0};
    hr_status status = HR_OK;
    for (size_t i = 0; i < labels->names.count && status == HR_OK; i++)
        status = hrd_add_name(&work.names, labels->names.items[i]);
    if (status == HR_OK) status = number_names(data, listed, origin, &work);
    hrd_texts_clear(&work.names);
    hrd_texts_clear(&work.distinct);
    free(work.classes);
    hr_tensor_release(work.numbers);
    return status;
}

hr_status hr_dataset_wanted_classes(const hr_dataset *data, size_t *out_count) {
    REQUIRE(data && out_count);
    const hrd_texts *names = &data->classes.names;
    const json_t *facts = data->trainer_facts;
    size_t classes = (size_t)json_integer_value(json_object_get(facts, "classes"));
    const json_t *classifier = json_object_get(facts, "classifier");
    /* An old classifier that stays frozen would go on telling its old classes apart. */
    bool is_stale =
        !data->has_model_classes && json_is_false(json_object_get(classifier, "trained"));
    bool is_softmax = has_loss(data, "cross_entropy") || has_loss(data, "soft_cross_entropy");
    *out_count = is_stale || (is_softmax && classes && classes != names->count) ? names->count : 0;
    bool has_one_output = json_integer_value(json_object_get(classifier, "classes")) == 1;
    if (*out_count == 2 && !is_softmax && has_one_output) *out_count = 1;
    if (!*out_count || names->count > 1) return HR_OK;
    return hrd_reject("the samples are all of the class '%s'; expected two or more, as in a folder "
                      "for each",
                      names->items[0]);
}

/* Takes `value`, which is NULL where memory ran out. */
static hr_status store(hr_trainer *trainer, const char *key, json_t *value) {
    char *text = value ? json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    json_decref(value);
    if (!text) return hrd_fail(HR_NO_MEMORY, "out of memory");
    hr_status status = hr_trainer_set_metadata(trainer, key, text);
    free(text);
    return status;
}

/* Arrays that were taken as they are leave the model's record as it is. */
static hr_status store_preparation(const hr_dataset *data, hr_trainer *trainer) {
    json_t *inputs = json_object();
    bool follows_model = false, is_whole = inputs != NULL;
    for (size_t i = 0; is_whole && i < data->inputs.count; i++) {
        const data_column *column = &data->columns[i];
        if (!holds_images(column) && !column->is_normalised) continue;
        follows_model |= column->kind == COLUMN_FILES || column->target.trained_on;
        const char *kind = holds_images(column) || column->holds_pixels ? "pixels" : "numbers";
        is_whole =
            json_object_set_new(inputs, hr_port_name(column->target.port), json_string(kind)) == 0;
    }
    bool is_empty = is_whole && !json_object_size(inputs);
    json_t *record =
        is_whole && !is_empty
            ? hrd_merge_preparation(&data->options, follows_model ? data->stored : NULL)
            : NULL;
    if (json_object_set_new(record, "inputs", inputs) != 0) {
        json_decref(record);
        record = NULL;
    }
    return is_empty ? HR_OK : store(trainer, PREPARATION_KEY, record);
}

hr_status hr_dataset_store_metadata(const hr_dataset *data, hr_trainer *trainer) {
    REQUIRE(data && trainer);
    TRY(store_preparation(data, trainer));
    if (json_object_size(data->table_columns))
        TRY(store(trainer, COLUMNS_KEY, json_incref(data->table_columns)));
    if (!data->classes.names.count) return HR_OK;
    /* One output that was fitted to 0 and 1 is no logit. */
    TRY(hr_trainer_set_metadata(trainer, "headrace.scores",
                                has_loss(data, "mse") ? "probabilities" : NULL));
    json_t *names = json_array();
    for (size_t i = 0; names && i < data->classes.names.count; i++) {
        if (json_array_append_new(names, json_string(data->classes.names.items[i])) == 0) continue;
        json_decref(names);
        names = NULL;
    }
    return store(trainer, CLASSES_KEY, names);
}
