#include "default_inputs.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "text.h"

/* The names that the flags give values to: as NAME=VALUE, or as members of an archive. A bad file
 * is reported when it is read for use. */
static json_t *given_names(model_session *session, const arguments *args) {
    session->archives = allocate(args->count, sizeof *session->archives);
    json_t *names = json_object();
    for (const argument *given = args->given; given < args->given + args->count; given++) {
        const bool is_file = strcmp(given->flag->name, "input") == 0;
        if (!is_file && strcmp(given->flag->name, "fill") != 0) continue;
        for (const char *end = given->value; (end = strchr(end, '=')); end++) {
            char *name = format_text("%.*s", (int)(end - given->value), given->value);
            json_object_set_new_nocheck(names, name, json_true());
            free(name);
        }
        struct stat file; /* a pipe can be read only once */
        hr_bundle *bundle;
        if (!is_file || stat(given->value, &file) != 0 || !S_ISREG(file.st_mode) ||
            hr_bundle_load(given->value, &bundle) != HR_OK)
            continue;
        for (size_t i = 0; i < hr_bundle_count(bundle); i++)
            json_object_set_new_nocheck(names, hr_bundle_name(bundle, i), json_true());
        session->archives[session->archive_count++] = (loaded_archive){given->value, bundle};
    }
    return names;
}

void add_given_default_inputs(model_session *session, const arguments *args) {
    hr_model *model = session->model;
    size_t defaults = 0, count = 0;
    while (hr_model_default_input(model, defaults)) defaults++;
    if (!defaults) return;
    json_t *given = given_names(session, args);
    const char **names = allocate(defaults, sizeof *names);
    for (size_t i = 0; i < defaults; i++) {
        const char *name = hr_port_name(hr_model_default_input(model, i));
        if (json_object_get(given, name)) names[count++] = name;
    }
    if (count) {
        require(hr_model_with_inputs(model, names, count, &session->model));
        hr_model_release(model);
    }
    free(names);
    json_decref(given);
}

hr_bundle *take_loaded_archive(model_session *session, const char *path) {
    for (size_t i = 0; i < session->archive_count; i++) {
        loaded_archive found = session->archives[i];
        if (strcmp(found.path, path) != 0) continue;
        session->archives[i] = session->archives[--session->archive_count];
        return found.bundle;
    }
    return NULL;
}
