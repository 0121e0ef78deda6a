#include "kernels/onednn/module/module.h"

#define ADDRESS(name) .name = dnnl_##name,

void hr_dnnl_open_module(const hr_dnnl_host *host, hr_dnnl_module *out_module) {
    *out_module =
        (hr_dnnl_module){.runtime = hr_dnnl_start_runtime(host), HR_DNNL_FUNCTIONS(ADDRESS)};
}
