/* What a model knows besides its graph: its files, and the metadata that training leaves. */
#include <sys/stat.h>

#include "api/arguments.h"
#include "api/origin.h"
#include "base/json.h"
#include "train/trainer.h"

bool hr_model_has_file(const hr_model *model, const char *path) {
    const json_t *files = hr_model_origin(model).files;
    struct stat wanted, own;
    if (stat(path, &wanted) != 0) return false;
    for (size_t i = 0; i < json_array_size(files); i++)
        if (stat(json_string_value(json_array_get(files, i)), &own) == 0 &&
            own.st_dev == wanted.st_dev && own.st_ino == wanted.st_ino)
            return true;
    return false;
}

hr_status hr_trainer_set_metadata(hr_trainer *trainer, const char *key, const char *value) {
    HR_REQUIRE(trainer && key);
    if (!value) {
        json_object_del(trainer->metadata, key);
        return HR_OK;
    }
    if (!trainer->metadata && !(trainer->metadata = json_object()))
        return hr_fail(HR_NO_MEMORY, "out of memory");
    if (json_object_set_new(trainer->metadata, key, json_string(value)) == 0) return HR_OK;
    return hr_fail(HR_INVALID, "the metadata '%s' is not UTF-8", key);
}

hr_status hr_model_reopen(const hr_model *model, const hr_options *options, hr_model **out_model) {
    HR_REQUIRE(model && out_model);
    hr_import origin = hr_import_retain(hr_model_origin(model));
    return hr_model_of_origin(&origin, options, out_model);
}
