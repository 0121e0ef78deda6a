#include "formats/attributes.h"

#include <inttypes.h>

#include "base/integer.h"
#include "formats/words.h"

static hr_int_list typed_ints(void *attrs, const char *key) {
    const hr_attr *attr = hr_attrs_find(*(hr_attrs *)attrs, key);
    if (attr && attr->type == HR_ATTR_INT) return (hr_int_list){1, {attr->integer}};
    hr_int_list list = {
        attr && attr->type == HR_ATTR_INTS ? (int)hr_min(attr->count, HR_LONGEST_LIST) : 0};
    for (int i = 0; i < list.count; i++) list.at[i] = attr->integers[i];
    return list;
}

static hr_real_list typed_reals(void *attrs, const char *key) {
    const hr_attr *attr = hr_attrs_find(*(hr_attrs *)attrs, key);
    if (attr && attr->type == HR_ATTR_FLOAT) return (hr_real_list){1, {attr->real}};
    hr_real_list list = {
        attr && attr->type == HR_ATTR_FLOATS ? (int)hr_min(attr->count, HR_LONGEST_LIST) : 0};
    for (int i = 0; i < list.count; i++) list.at[i] = attr->reals[i];
    return list;
}

static const char *typed_text(void *attrs, const char *key) {
    const hr_attr *attr = hr_attrs_find(*(hr_attrs *)attrs, key);
    return attr && attr->type == HR_ATTR_TEXT ? attr->text : NULL;
}

hr_attributes hr_typed_attributes(hr_emitter *e, hr_attrs *attrs) {
    static const hr_attribute_format typed = {typed_ints, typed_reals, typed_text};
    return (hr_attributes){e, &typed, attrs};
}

static void expect_count(hr_attributes from, const char *key, int found, int wanted) {
    if (found && found != wanted)
        HR_REFUSE(from.e, HR_BAD_FILE, "attribute %s has %d items; expected %d", key, found,
                  wanted);
}

hr_int_list hr_get_sizes(hr_attributes from, const char *key, int count, int64_t fallback) {
    hr_int_list list = hr_get_ints(from, key);
    expect_count(from, key, list.count, count);
    for (int i = 0; i < count; i++)
        if (i >= list.count || list.at[i] == HR_NONE) list.at[i] = fallback;
    list.count = count;
    return list;
}

int64_t hr_get_int(hr_attributes from, const char *key, int64_t fallback) {
    return hr_get_sizes(from, key, 1, fallback).at[0];
}

int64_t hr_get_count(hr_attributes from, const char *key, int64_t fallback) {
    enum { LARGEST = 1 << 20 };
    int64_t count = hr_get_int(from, key, fallback);
    if (count >= 1 && count <= LARGEST) return count;
    HR_REFUSE(from.e, HR_INVALID, "%s is %" PRId64 "; expected 1 to %d", key, count, LARGEST);
    return 1;
}

double hr_get_real(hr_attributes from, const char *key, double fallback) {
    hr_real_list list = hr_get_reals(from, key);
    expect_count(from, key, list.count, 1);
    return list.count ? list.at[0] : fallback;
}

const char *hr_get_text(hr_attributes from, const char *key, const char *fallback) {
    const char *text = from.format->text(from.node, key);
    return text ? text : fallback;
}

bool hr_text_is(hr_attributes from, const char *key, const char *text) {
    return strcmp(hr_get_text(from, key, ""), text) == 0;
}

int hr_get_choice(hr_attributes from, const char *key, const char *choices) {
    const char *text = hr_get_text(from, key, NULL);
    int position = text ? hr_find_word(choices, text) : 0;
    if (position >= 0) return position;
    HR_REFUSE(from.e, HR_UNSUPPORTED, "%s is '%s'; expected one of: %s", key, text, choices);
    return 0;
}
