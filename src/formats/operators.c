#include "formats/operators.h"

#include "base/json.h"
#include "base/pool.h"

hr_status hr_count_operator(json_t *counts, const char *kind) {
    json_t *name = hr_json_text(kind);
    const char *key = json_string_value(name);
    json_int_t count = json_integer_value(json_object_get(counts, key));
    int failed = json_object_set_new(counts, key, json_integer(count + 1));
    json_decref(name);
    return failed ? hr_fail(HR_NO_MEMORY, "out of memory while counting operators") : HR_OK;
}

hr_status hr_refuse_operators(json_t *unsupported) {
    enum { MOST_NAMED = 100 };
    size_t kinds = json_object_size(unsupported), named = 0;
    if (!kinds) return HR_OK;
    hr_pool pool = {0};
    const char *list = "", *kind;
    json_t *count;
    json_object_foreach(unsupported, kind, count) {
        if (!list || named++ == MOST_NAMED) break;
        list = hr_pool_format(&pool, "%s%s%s (%" JSON_INTEGER_FORMAT ")", list, *list ? ", " : "",
                              kind, json_integer_value(count));
    }
    hr_status status = list ? hr_fail(HR_UNSUPPORTED, "%zu unsupported %s: %s", kinds,
                                      kinds == 1 ? "operator" : "operators", list)
                            : HR_NO_MEMORY;
    hr_pool_free(&pool);
    return status;
}
