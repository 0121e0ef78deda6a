/* A folder of images, or of a folder for each class. */
#include <errno.h>
#include <fts.h>
#include <sys/stat.h>

#include "set/dataset.h"

typedef struct folder_walk {
    hr_dataset *data;
    const char *root;
    bool has_classes;
    size_t strays;
    hrd_shown first_stray;
    size_t images_before; /* the class folder that is being read */
    hrd_shown stray_in_class;
} folder_walk;

/* By bytes, so that neither the locale nor the file system changes the order. */
static int compare_names(const FTSENT **first, const FTSENT **second) {
    return strcmp((*first)->fts_name, (*second)->fts_name);
}

static hr_status add_image(folder_walk *walk, const FTSENT *entry) {
    image_list *images = &walk->data->images;
    TRY(hrd_reserve((void *)&images->files, &images->capacity, images->count + 1,
                    sizeof(image_file)));
    char *path = hrd_format("%s", entry->fts_path);
    if (!path) return HR_NO_MEMORY;
    const char *inner = path + strlen(walk->root);
    images->files[images->count++] = (image_file){
        path, inner + strspn(inner, "/"), entry->fts_statp->st_size, entry->fts_statp->st_mtim};
    return HR_OK;
}

/* These hold thumbnails, copies and the notes of file managers. */
static bool is_hidden(const FTSENT *entry) {
    static const char *const names[] = {"__MACOSX", "Thumbs.db", "desktop.ini", NULL};
    return entry->fts_level && (entry->fts_name[0] == '.' || hrd_is_one_of(entry->fts_name, names));
}

static hr_status visit_file(folder_walk *walk, const FTSENT *entry) {
    bool is_placed = entry->fts_level >= (walk->has_classes ? 2 : 0);
    if (entry->fts_info == FTS_F && is_placed && hr_image_probe(entry->fts_path))
        return add_image(walk, entry);
    /* Leaving such photographs out would thin their class unnoticed. */
    if (is_placed && hrd_unreadable_format(entry->fts_path))
        return hrd_read_image(entry->fts_path, &(hrd_image){0});
    if (!walk->strays++) hrd_append(&walk->first_stray, "%s", entry->fts_path);
    if (is_placed && !*walk->stray_in_class.text && !is_hidden(entry))
        hrd_append(&walk->stray_in_class, "%s", entry->fts_path);
    return HR_OK;
}

static hr_status leave_class(const folder_walk *walk, const FTSENT *entry) {
    if (walk->data->images.count > walk->images_before) return HR_OK;
    if (*walk->stray_in_class.text)
        return hrd_reject(
            "the class folder %s has files, such as %s, but no image in " IMAGE_FORMATS
            "; convert them, or move the folder away",
            entry->fts_path, walk->stray_in_class.text);
    hrd_notice(&walk->data->options, "%s is empty, and is no class", entry->fts_path);
    return HR_OK;
}

static hr_status visit(folder_walk *walk, FTS *tree, FTSENT *entry) {
    int kind = entry->fts_info;
    bool is_class = walk->has_classes && entry->fts_level == 1 && !is_hidden(entry);
    if (kind == FTS_DNR || kind == FTS_ERR)
        return hrd_fail(HR_IO_ERROR, "cannot read %s: %s", entry->fts_path,
                        strerror(entry->fts_errno));
    if (kind == FTS_D && is_hidden(entry)) fts_set(tree, entry, FTS_SKIP);
    if (kind == FTS_D && is_class) {
        walk->images_before = walk->data->images.count;
        walk->stray_in_class.text[0] = '\0';
    }
    if (kind == FTS_DP && is_class) return leave_class(walk, entry);
    return kind == FTS_D || kind == FTS_DP || kind == FTS_DC ? HR_OK : visit_file(walk, entry);
}

static hr_status walk_tree(folder_walk *walk) {
    FTS *tree =
        fts_open((char *[]){(char *)walk->root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, compare_names);
    if (!tree) return hrd_fail(HR_IO_ERROR, "cannot open %s: %s", walk->root, strerror(errno));
    hr_status status = HR_OK;
    for (FTSENT *entry; status == HR_OK && (entry = fts_read(tree));)
        status = visit(walk, tree, entry);
    if (status == HR_OK && errno)
        status = hrd_fail(HR_IO_ERROR, "cannot read %s: %s", walk->root, strerror(errno));
    fts_close(tree);
    return status;
}

static hr_status list_images(hr_dataset *data, const char *path, bool has_classes) {
    while (data->images.count) free(data->images.files[--data->images.count].path);
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/') length--;
    char *root = hrd_format("%.*s", (int)length, path);
    if (!root) return HR_NO_MEMORY;
    folder_walk walk = {data, root, has_classes};
    hr_status status = walk_tree(&walk);
    free(root);
    TRY(status);
    if (!data->images.count)
        return hrd_reject("%s holds no images in " IMAGE_FORMATS "%s", path,
                          has_classes ? " in a folder for each class, as in cats/1.jpg" : "");
    if (walk.strays)
        hrd_notice(&data->options, "skipped %zu stray file%s, such as %s; only images%s count",
                   walk.strays, walk.strays == 1 ? "" : "s", walk.first_stray.text,
                   has_classes ? " in the folder of a class" : "");
    return HR_OK;
}

/* `listed` may be NULL. */
static hr_status label_by_folders(hr_dataset *data, const char *path, const hrd_texts *listed) {
    TRY(list_images(data, path, true));
    label_values labels = {0};
    hr_status status = HR_OK;
    for (size_t i = 0; i < data->images.count && status == HR_OK; i++) {
        const char *inner = data->images.files[i].inner_path;
        hrd_shown name = {""};
        hrd_append(&name, "%.*s", (int)strcspn(inner, "/"), inner);
        status = hrd_texts_add(&labels.names, name.text);
    }
    if (status == HR_OK) status = hrd_set_labels(data, &labels, listed, path);
    hrd_labels_clear(&labels);
    return status;
}

/* The file has a row for each image, or else lists the classes. */
static hr_status label_by_file(hr_dataset *data, const char *path, const char *text,
                               hrd_table *table, hrd_texts *listed) {
    const char *rest = data->options.labels + strlen(table->path);
    bool names_images = false;
    TRY(hrd_table_split(table, text));
    if (table->row_count && table->rows[table->row_count - 1].count > 1 &&
        !hrd_is_meant_as_json(text, table->path)) {
        TRY(list_images(data, path, false));
        TRY(hrd_label_by_table(data, table, *rest ? rest + 1 : NULL, path, &names_images));
    }
    if (names_images) return HR_OK;
    TRY(hrd_read_classes(text, table->path, listed));
    return label_by_folders(data, path, listed);
}

hr_status hrd_read_folder(hr_dataset *data, const char *path) {
    if (!has_labels(data)) return list_images(data, path, false);
    if (labels_of(data)->kind != COLUMN_ABSENT)
        return hrd_fail(HR_INVALID, "labels are given twice, by %s and by %s",
                        labels_of(data)->origin, path);
    const char *source = data->options.labels;
    if (!source) return label_by_folders(data, path, NULL);
    char *file = hrd_format("%.*s", (int)hrd_file_length(source), source), *text = NULL;
    hrd_table table = {file};
    hrd_texts listed = {0};
    hr_status status = file ? hr_text_load(file, &text) : HR_NO_MEMORY;
    if (status == HR_OK) status = label_by_file(data, path, text, &table, &listed);
    hrd_texts_clear(&listed);
    hrd_table_clear(&table);
    hr_text_release(text);
    free(file);
    return status;
}
