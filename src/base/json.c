#include "base/json.h"

#include "base/memory.h"
#include "base/text.h"

json_t *hr_json_text(const char *text) {
    if (!text) return json_null();
    json_t *string = json_string(text);
    char *copy = string ? NULL : hr_text_printable(text);
    if (!copy) return string;
    string = json_string(copy);
    hr_free(copy);
    return string;
}

hr_status hr_json_finish(json_t *root, char **out_text) {
    size_t size = root ? json_dumpb(root, NULL, 0, JSON_COMPACT) : 0;
    char *text = size ? hr_alloc(size + 1, 1) : NULL;
    bool is_written = text && json_dumpb(root, text, size, JSON_COMPACT) == size;
    json_decref(root);
    if (!is_written) {
        hr_free(text);
        return hr_fail(HR_NO_MEMORY, "out of memory while writing JSON");
    }
    *out_text = text;
    return HR_OK;
}

void hr_text_release(char *text) {
    hr_free(text);
}
