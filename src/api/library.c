#include "api/arguments.h"
#include "base/cpu.h"
#include "base/json.h"
#include "kernels/list.h"
#include "ops/list.h"

#define DIGITS(number) #number
#define VERSION_TEXT(major, minor, patch) DIGITS(major) "." DIGITS(minor) "." DIGITS(patch)

const char *hr_version(void) {
    return VERSION_TEXT(HR_VERSION_MAJOR, HR_VERSION_MINOR, HR_VERSION_PATCH);
}

hr_status hr_library_describe(char **out_json) {
    HR_REQUIRE(out_json);
    HR_TRY(hr_cpu_check_cap());
    return hr_json_finish(json_pack("{ss ss? ss si}", "version", hr_version(), "onednn",
                                    hr_onednn_version_or_null(), "isa", hr_isa_name(hr_cpu_isa()),
                                    "threads", hr_cpu_count()),
                          out_json);
}

static json_t *describe_operator(const hr_op *op) {
    return json_pack("{ss ss si so sb sb}", "name", op->name, "attributes",
                     op->attributes ? op->attributes : "", "min_inputs", op->min_inputs,
                     "max_inputs",
                     op->max_inputs == HR_VARIADIC ? json_null() : json_integer(op->max_inputs),
                     "gradient", op->gradient != NULL, "onnx", !(op->flags & HR_OP_NOT_ONNX));
}

hr_status hr_library_describe_operators(char **out_json) {
    HR_REQUIRE(out_json);
    json_t *list = json_array();
    for (int i = 0; list && hr_op_at(i); i++) {
        if (json_array_append_new(list, describe_operator(hr_op_at(i))) == 0) continue;
        json_decref(list);
        list = NULL;
    }
    return hr_json_finish(list, out_json);
}
