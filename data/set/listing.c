/* A table that gives the file name and the label of each image. */
#include "set/dataset.h"

/* A file's name without its folders and extension. */
typedef struct stem {
    const char *start;
    size_t length;
} stem;

static stem stem_of(const char *path, bool has_extension) {
    const char *start = path + strlen(path);
    while (start > path && !strchr("/\\", start[-1])) start--;
    const char *dot = has_extension ? strrchr(start, '.') : NULL;
    return (stem){start, dot ? (size_t)(dot - start) : strlen(start)};
}

static int compare_stems(stem first, stem second) {
    int order = memcmp(first.start, second.start,
                       first.length < second.length ? first.length : second.length);
    return order ? order : (first.length > second.length) - (first.length < second.length);
}

static int compare_files(const void *first, const void *second) {
    return compare_stems(stem_of(((const image_file *)first)->inner_path, true),
                         stem_of(((const image_file *)second)->inner_path, true));
}

/* Whether the shorter is the end of the longer, from a slash on. Windows' slashes count too. */
static bool is_same_path(const char *listed, const char *own, size_t own_length) {
    size_t i = strlen(listed), j = own_length;
    for (; i && j; i--, j--)
        if ((listed[i - 1] == '\\' ? '/' : listed[i - 1]) != own[j - 1]) return false;
    return (!i || strchr("/\\", listed[i - 1])) && (!j || own[j - 1] == '/');
}

/* Returns how many of the images, which are sorted by stem, the cell may mean. */
static size_t find_images(const image_list *images, const char *cell, const image_file **out_file) {
    size_t found = 0;
    for (int has_extension = 1; has_extension >= 0 && !found; has_extension--) {
        stem wanted = stem_of(cell, has_extension);
        size_t low = 0, high = images->count;
        while (low < high) {
            size_t middle = low + (high - low) / 2;
            if (compare_stems(stem_of(images->files[middle].inner_path, true), wanted) < 0)
                low = middle + 1;
            else
                high = middle;
        }
        for (const image_file *file = images->files + low; file < images->files + images->count;
             file++) {
            stem own = stem_of(file->inner_path, true);
            if (compare_stems(own, wanted) != 0) break;
            size_t length = has_extension ? strlen(file->inner_path)
                                          : (size_t)(own.start - file->inner_path) + own.length;
            if (is_same_path(cell, file->inner_path, length) && !found++) *out_file = file;
        }
    }
    return found;
}

/* The width of the table if there is none. Bare numbers may as well be those of classes, so they
 * count only where the table is about as long as the folder. */
static size_t find_file_column(const image_list *images, const hrd_table *table) {
    const char *const *cells = hrd_table_cells(table, &table->rows[table->row_count - 1]);
    const image_file *file;
    size_t found = table->width;
    for (size_t i = 0; i < table->width; i++) {
        if (!find_images(images, cells[i], &file)) continue;
        if (!table->columns[i].numbers) return i;
        if (found == table->width && 2 * table->row_count > images->count) found = i;
    }
    return found;
}

static hr_status choose_images(const image_list *images, const hrd_table *table, size_t column,
                               const char *folder, image_list *chosen) {
    if (!(chosen->files = hrd_alloc(table->row_count, sizeof(image_file)))) return HR_NO_MEMORY;
    chosen->capacity = table->row_count;
    for (const table_row *row = table->rows; row < table->rows + table->row_count; row++) {
        const char *cell = hrd_table_cells(table, row)[column];
        const image_file *file = NULL;
        size_t found = find_images(images, cell, &file);
        if (found != 1)
            return hrd_reject("line %zu of %s names '%s', but %s has %s such image%s", row->line,
                              table->path, cell, folder, found ? "several" : "no",
                              found ? "s" : "");
        image_file copy = *file;
        if (!(copy.path = hrd_format("%s", file->path))) return HR_NO_MEMORY;
        copy.inner_path = copy.path + (file->inner_path - file->path);
        chosen->files[chosen->count++] = copy;
    }
    return HR_OK;
}

static hr_status label_chosen(hr_dataset *data, hrd_table *table, const char *columns) {
    TRY(hrd_choose_label_columns(table, labels_of(data)->target.port, columns));
    label_values labels = {0};
    hr_status status = hrd_take_labels(table, &labels);
    if (status == HR_OK) status = hrd_set_labels(data, &labels, NULL, table->path);
    hrd_labels_clear(&labels);
    return status;
}

hr_status hrd_label_by_table(hr_dataset *data, hrd_table *table, const char *columns,
                             const char *folder, bool *out_names_images) {
    image_list all = data->images, chosen = {0};
    *out_names_images = false;
    /* A list of classes need not be a table at all. */
    if (hrd_table_survey(table, &data->options, all.count) != HR_OK) return HR_OK;
    qsort(all.files, all.count, sizeof(image_file), compare_files);
    size_t column = find_file_column(&all, table);
    if (column == table->width) return HR_OK;
    *out_names_images = true;
    table->columns[column].role = ROLE_IGNORED;
    hr_status status = choose_images(&all, table, column, folder, &chosen);
    if (status == HR_OK && chosen.count < all.count)
        hrd_notice(&data->options, "%s lists %zu of the %zu images in %s", table->path,
                   chosen.count, all.count, folder);
    for (size_t i = 0; i < all.count; i++) free(all.files[i].path);
    free(all.files);
    data->images = chosen;
    return status == HR_OK ? label_chosen(data, table, columns) : status;
}
