#include "runtime/eager/attributes.h"

#include <math.h>
#include <string.h>

#include "base/parse.h"

static hr_status parse_integer(const char *text, int64_t *out_value) {
    if (hr_parse_integer(text, INT64_MIN, INT64_MAX, out_value) == HR_OK) return HR_OK;
    return hr_fail(HR_INVALID, "found '%s'; expected an integer", text);
}

static hr_status parse_real(const char *text, double *out_value) {
    hr_status status = hr_parse_real(text, -INFINITY, INFINITY, out_value);
    return status == HR_INVALID ? hr_fail(status, "found '%s'; expected a number", text) : status;
}

static int count_of(const char *text, char character) {
    int count = 0;
    for (; *text; text++) count += *text == character;
    return count;
}

static hr_status parse_list(hr_pool *pool, char *text, hr_attr *attr) {
    attr->count = *text ? count_of(text, ',') + 1 : 0;
    void *items = hr_pool_alloc(pool, attr->count, sizeof(int64_t));
    if (!items) return HR_NO_MEMORY;
    attr->integers = items;
    for (int i = 0; i < attr->count; i++) {
        const char *item = strsep(&text, ",");
        if (attr->type == HR_ATTR_INTS)
            HR_TRY(parse_integer(item, (int64_t *)items + i));
        else if (attr->type == HR_ATTR_FLOATS)
            HR_TRY(parse_real(item, (double *)items + i));
        else
            ((const char **)items)[i] = item;
    }
    return HR_OK;
}

static hr_status parse_value(hr_pool *pool, char *text, hr_attr *attr) {
    switch (attr->type) {
    case HR_ATTR_INT:
        return parse_integer(text, &attr->integer);
    case HR_ATTR_FLOAT:
        return parse_real(text, &attr->real);
    case HR_ATTR_TEXT:
        attr->text = text;
        return HR_OK;
    case HR_ATTR_GRAPH:
        return hr_fail(HR_UNSUPPORTED, "a graph cannot be given as text");
    default:
        return parse_list(pool, text, attr);
    }
}

hr_status hr_attrs_parse(hr_pool *pool, const char *text, const char *declared,
                         hr_attrs *out_attrs) {
    if (!text) text = "";
    char *rest = hr_pool_text(pool, text, strlen(text));
    hr_attr *items = hr_pool_alloc(pool, count_of(text, '='), sizeof *items);
    if (!rest || !items) return HR_NO_MEMORY;
    int count = 0;
    for (char *value; (value = strsep(&rest, " \t\n"));) {
        if (!*value) continue;
        const char *name = strsep(&value, "=");
        if (!value)
            return hr_fail(HR_INVALID, "found the attribute '%s'; expected name=value", name);
        hr_attr *attr = &items[count++];
        *attr = (hr_attr){name, hr_attrs_declared_type(declared, name)};
        if (!attr->type) return hr_fail(HR_INVALID, "unknown attribute '%s'", name);
        hr_status status = parse_value(pool, value, attr);
        if (status != HR_OK) return hr_fail_in(status, "attribute '%s'", name);
    }
    *out_attrs = (hr_attrs){items, count};
    return hr_attrs_check(*out_attrs, declared);
}
