#include <string.h>

#include "api/arguments.h"
#include "formats/tensors/bundle.h"

hr_status hr_bundle_create(hr_bundle **out_bundle) {
    HR_REQUIRE(out_bundle);
    *out_bundle = hr_alloc(1, sizeof(hr_bundle));
    return *out_bundle ? HR_OK : HR_NO_MEMORY;
}

hr_status hr_bundle_load(const char *path, hr_bundle **out_bundle) {
    HR_REQUIRE(path && out_bundle);
    *out_bundle = NULL;
    hr_buffer *file;
    HR_TRY(hr_buffer_map(path, &file));
    hr_bundle *bundle;
    hr_status status = hr_bundle_create(&bundle);
    if (status == HR_OK) status = hr_bundle_read(bundle, file);
    hr_buffer_release(file);
    if (status != HR_OK) {
        hr_bundle_release(bundle);
        return hr_fail_in(status, "%s", path);
    }
    *out_bundle = bundle;
    return HR_OK;
}

hr_status hr_bundle_save(const hr_bundle *bundle, const char *path) {
    HR_REQUIRE(bundle && path);
    return hr_bundle_write_npz(bundle, path);
}

void hr_bundle_release(hr_bundle *bundle) {
    if (bundle) hr_bundle_clear(bundle);
    hr_free(bundle);
}

hr_status hr_bundle_add(hr_bundle *bundle, const char *name, hr_tensor *tensor) {
    HR_REQUIRE(bundle && name && tensor);
    return hr_bundle_append(bundle, name, strlen(name), tensor);
}

size_t hr_bundle_count(const hr_bundle *bundle) {
    return bundle ? bundle->count : 0;
}

const char *hr_bundle_name(const hr_bundle *bundle, size_t index) {
    return index < hr_bundle_count(bundle) ? bundle->entries[index].name : NULL;
}

hr_tensor *hr_bundle_tensor(const hr_bundle *bundle, size_t index) {
    return index < hr_bundle_count(bundle) ? bundle->entries[index].tensor : NULL;
}

const char *hr_bundle_skipped_name(const hr_bundle *bundle, size_t index) {
    return bundle && index < bundle->skipped_count ? bundle->skipped[index].name : NULL;
}

const char *hr_bundle_skipped_reason(const hr_bundle *bundle, size_t index) {
    return bundle && index < bundle->skipped_count ? bundle->skipped[index].reason : NULL;
}
