#include "kernels/onednn/onednn.h"

#include <dnnl.h>
#include <pthread.h>
#include <stdio.h>

const hr_kernel *const hr_onednn_kernels[] = {NULL};

static bool accepts_no_reorder(hr_step *step) {
    return hr_step_decline(step, NULL);
}

const hr_kernel hr_onednn_reorder_kernel = {"onednn_reorder", HR_PROVIDER_ONEDNN,
                                            .accepts = accepts_no_reorder};

static char version[48];

static void format_version(void) {
    const dnnl_version_t *loaded = dnnl_version();
    snprintf(version, sizeof version, "%d.%d.%d", loaded->major, loaded->minor, loaded->patch);
}

const char *hr_onednn_version(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, format_version);
    return version;
}

bool hr_onednn_has_native(hr_dtype dtype) {
    return false;
}
