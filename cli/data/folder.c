/* A folder of pictures, or of a folder for each class. */
#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "data/parts.h"
#include "text.h"

typedef struct listing {
    picture_list pictures;
    size_t capacity, strays;
    char *first_stray;
    size_t root_length;
} folder_listing;

/* By bytes, so that neither the locale nor the file system changes the order. */
static int compare_names(const FTSENT **first, const FTSENT **second) {
    return strcmp((*first)->fts_name, (*second)->fts_name);
}

/* The path from the folder on. */
static const char *relative_path(const folder_listing *listing, const char *path) {
    return path + listing->root_length + strspn(path + listing->root_length, "/");
}

static void add_picture(folder_listing *listing, const FTSENT *entry) {
    picture_list *pictures = &listing->pictures;
    if (pictures->count == listing->capacity) {
        listing->capacity = 2 * listing->capacity + 1;
        pictures->paths = reallocarray(pictures->paths, listing->capacity, sizeof(char *));
        if (!pictures->paths) fail("out of memory");
    }
    pictures->paths[pictures->count++] = format_text("%s", entry->fts_path);
    char *identity = format_text("%s/%jd", relative_path(listing, entry->fts_path),
                                 (intmax_t)entry->fts_statp->st_size);
    pictures->checksum =
        (uint32_t)crc32_z(pictures->checksum, (const Bytef *)identity, strlen(identity));
    free(identity);
}

/* Hidden folders hold thumbnails and copies, and are left out. */
static folder_listing list_pictures(const char *path, int least_depth) {
    char *root = format_text("%s", path);
    folder_listing listing = {.root_length = strlen(root)};
    while (listing.root_length > 1 && root[listing.root_length - 1] == '/')
        root[--listing.root_length] = '\0';
    FTS *walk = fts_open((char *[]){root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, compare_names);
    if (!walk) fail("cannot open %s: %s", path, strerror(errno));
    for (FTSENT *entry; (entry = fts_read(walk));) {
        int kind = entry->fts_info;
        if (kind == FTS_DNR || kind == FTS_ERR)
            fail("cannot read %s: %s", entry->fts_path, strerror(entry->fts_errno));
        if (kind == FTS_D && entry->fts_level && entry->fts_name[0] == '.')
            fts_set(walk, entry, FTS_SKIP);
        if (kind == FTS_D || kind == FTS_DP || kind == FTS_DC) continue;
        if (kind == FTS_F && entry->fts_level >= least_depth && is_picture_file(entry->fts_path))
            add_picture(&listing, entry);
        else if (!listing.strays++)
            listing.first_stray = format_text("%s", entry->fts_path);
    }
    if (errno) fail("cannot read %s: %s", path, strerror(errno));
    fts_close(walk);
    free(root);
    return listing;
}

/* The name of its folder, as a line of text can hold it; for free(). */
static char *class_of(const folder_listing *listing, size_t index) {
    const char *path = relative_path(listing, listing->pictures.paths[index]);
    char *folder = format_text("%.*s", (int)strcspn(path, "/"), path), *name = escape_text(folder);
    free(folder);
    return name;
}

static label_list list_classes(const folder_listing *listing) {
    text_builder lines;
    FILE *stream = text_begin(&lines);
    char *previous = NULL;
    for (size_t i = 0; i < listing->pictures.count; i++) {
        char *name = class_of(listing, i);
        if (!previous || strcmp(name, previous) != 0) fprintf(stream, "%s\n", name);
        free(previous);
        previous = name;
    }
    free(previous);
    return split_labels(text_end(&lines));
}

static hr_tensor *number_classes(const folder_listing *listing, const label_list *classes,
                                 const char *authority) {
    hr_tensor *labels;
    require(hr_tensor_create(HR_I64, 1, &(int64_t){(int64_t)listing->pictures.count}, &labels));
    int64_t *numbers = hr_tensor_data(labels);
    for (size_t i = 0, number = 0; i < listing->pictures.count; i++) {
        char *name = class_of(listing, i);
        for (size_t tried = 1; !classes->count || strcmp(name, classes->names[number]) != 0;
             tried++) {
            if (tried >= classes->count)
                fail("%s is of class '%s', which %s does not have", listing->pictures.paths[i],
                     name, authority);
            number = (number + 1) % classes->count;
        }
        numbers[i] = (int64_t)number;
        free(name);
    }
    return labels;
}

/* A folder one level too high, with train/ and val/ in it, shows here. */
static void show_classes(const dataset *data, const char *path) {
    enum { MAX_SHOWN = 6 };
    text_builder shown;
    FILE *stream = text_begin(&shown);
    for (size_t i = 0; i < data->classes.count && i < MAX_SHOWN; i++)
        fprintf(stream, "%s'%s'", i ? ", " : "", data->classes.names[i]);
    if (data->classes.count > MAX_SHOWN) fputs(", ...", stream);
    char *names = text_end(&shown);
    notice("%s has %zu pictures, of the classes %s", path, data->pictures.count, names);
    free(names);
}

void read_folder(dataset *data, const data_request *request, const char *path) {
    folder_listing listing = list_pictures(path, has_labels(data) ? 2 : 0);
    if (!listing.pictures.count)
        fail("%s holds no JPEG or PNG pictures%s", path,
             has_labels(data) ? " in a folder for each class, as in cats/1.jpg" : "");
    if (listing.strays)
        notice("skipped %zu stray file%s, such as %s; only JPEG and PNG pictures%s count",
               listing.strays, listing.strays == 1 ? "" : "s", listing.first_stray,
               has_labels(data) ? " in the folder of a class" : "");
    free(listing.first_stray);
    data->pictures = listing.pictures;
    if (!has_labels(data)) return;

    data_column *column = &data->columns[data->input_count];
    if (column->kind != COLUMN_ABSENT)
        fail_usage("labels are given twice, by %s and by %s", column->origin, path);
    bool follows = !request->labels && request->like && request->like->classes.count;
    if (!follows)
        data->classes = request->labels ? read_labels(request->labels) : list_classes(&listing);
    hr_tensor *labels =
        follows
            ? number_classes(&listing, &request->like->classes, "the training data")
            : number_classes(&listing, &data->classes, request->labels ? request->labels : path);
    if (!follows) show_classes(data, path);
    *column =
        (data_column){COLUMN_ROWS, column->port, format_text("the labels of %s", path), labels};
}
