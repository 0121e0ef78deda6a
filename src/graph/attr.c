#include "graph/attr.h"

#include <string.h>

#include "base/map.h"

const hr_attr *hr_attrs_find(hr_attrs attrs, const char *name) {
    for (int i = 0; i < attrs.count; i++)
        if (attrs.items[i].name[0] == name[0] && strcmp(attrs.items[i].name, name) == 0)
            return &attrs.items[i];
    return NULL;
}

typedef struct declaration {
    char name[64];
    hr_attr_type type;
    bool is_required;
} declaration;

/* Reads one "name:t" or "name:t!" and moves past it. */
static bool next_declaration(const char **list, declaration *out) {
    const char *colon = *list ? strchr(*list, ':') : NULL;
    if (!colon) return false;
    const char *start = *list + strspn(*list, " !");
    *out = (declaration){.type = (hr_attr_type)colon[1], .is_required = colon[2] == '!'};
    memcpy(out->name, start, (size_t)(colon - start));
    *list = colon + 2;
    return true;
}

hr_attr_type hr_attrs_declared_type(const char *declared, const char *name) {
    for (declaration each; next_declaration(&declared, &each);)
        if (strcmp(each.name, name) == 0) return each.type;
    return 0;
}

static const char *type_name(hr_attr_type type) {
    switch (type) {
    case HR_ATTR_INT:
        return "an integer";
    case HR_ATTR_FLOAT:
        return "a float";
    case HR_ATTR_TEXT:
        return "a string";
    case HR_ATTR_INTS:
        return "a list of integers";
    case HR_ATTR_FLOATS:
        return "a list of floats";
    case HR_ATTR_TEXTS:
        return "a list of strings";
    default:
        return "a graph";
    }
}

hr_status hr_attrs_check(hr_attrs attrs, const char *declared) {
    for (int i = 0; i < attrs.count; i++) {
        const hr_attr *attr = &attrs.items[i];
        hr_attr_type expected = hr_attrs_declared_type(declared, attr->name);
        if (!expected) return hr_fail(HR_UNSUPPORTED, "unknown attribute '%s'", attr->name);
        if (expected != attr->type)
            return hr_fail(HR_INVALID, "attribute '%s' is %s; expected %s", attr->name,
                           type_name(attr->type), type_name(expected));
        if (hr_attrs_find(attrs, attr->name) != attr)
            return hr_fail(HR_INVALID, "attribute '%s' is given twice", attr->name);
    }
    for (declaration each; next_declaration(&declared, &each);)
        if (each.is_required && !hr_attrs_find(attrs, each.name))
            return hr_fail(HR_INVALID, "attribute '%s' is missing", each.name);
    return HR_OK;
}

static const char *copy_text(hr_pool *pool, const char *text) {
    return hr_pool_text(pool, text, strlen(text));
}

/* Replaces what `attr` points to with copies; false if memory ran out. */
static bool deepen(hr_pool *pool, hr_attr *attr) {
    if (!(attr->name = copy_text(pool, attr->name))) return false;
    if (attr->type == HR_ATTR_TEXT) return (attr->text = copy_text(pool, attr->text)) != NULL;
    if (attr->type == HR_ATTR_INTS)
        return (attr->integers =
                    hr_pool_copy(pool, attr->integers, attr->count, sizeof(int64_t))) != NULL;
    if (attr->type == HR_ATTR_FLOATS)
        return (attr->reals = hr_pool_copy(pool, attr->reals, attr->count, sizeof(double))) != NULL;
    if (attr->type != HR_ATTR_TEXTS) return true;
    const char **texts = hr_pool_alloc(pool, attr->count, sizeof(char *));
    for (int i = 0; texts && i < attr->count; i++)
        if (!(texts[i] = copy_text(pool, attr->texts[i]))) return false;
    attr->texts = texts;
    return texts != NULL;
}

hr_status hr_attrs_copy(hr_pool *pool, hr_attrs attrs, hr_attrs *out_copy) {
    hr_attr *items = hr_pool_copy(pool, attrs.items, attrs.count, sizeof *items);
    if (!items) return HR_NO_MEMORY;
    for (int i = 0; i < attrs.count; i++)
        if (!deepen(pool, &items[i])) return HR_NO_MEMORY;
    *out_copy = (hr_attrs){items, attrs.count};
    return HR_OK;
}

static int part_count(const hr_attr *attr) {
    return attr->type == HR_ATTR_TEXTS ? attr->count : 1;
}

/* The content of an attribute as runs of bytes: one per string of a list, otherwise one. */
static const void *part_of(const hr_attr *attr, int part, size_t *out_size) {
    if (attr->type == HR_ATTR_TEXT || attr->type == HR_ATTR_TEXTS) {
        const char *text = attr->type == HR_ATTR_TEXT ? attr->text : attr->texts[part];
        *out_size = strlen(text);
        return text;
    }
    bool is_list = attr->type == HR_ATTR_INTS || attr->type == HR_ATTR_FLOATS;
    *out_size = (is_list ? attr->count : 1) * sizeof(int64_t);
    return is_list ? attr->integers : &attr->integer;
}

uint64_t hr_attrs_hash(uint64_t seed, hr_attrs attrs) {
    for (int i = 0; i < attrs.count; i++) {
        seed = hr_hash(seed, attrs.items[i].name, strlen(attrs.items[i].name));
        for (int part = 0; part < part_count(&attrs.items[i]); part++) {
            size_t size;
            const void *bytes = part_of(&attrs.items[i], part, &size);
            seed = hr_hash(seed, bytes, size);
        }
    }
    return seed;
}

bool hr_attrs_equal(hr_attrs a, hr_attrs b) {
    if (a.count != b.count) return false;
    for (int i = 0; i < a.count; i++) {
        const hr_attr *ours = &a.items[i], *theirs = hr_attrs_find(b, ours->name);
        if (!theirs || theirs->type != ours->type || part_count(theirs) != part_count(ours))
            return false;
        for (int part = 0; part < part_count(ours); part++) {
            size_t our_size, their_size;
            const void *our_bytes = part_of(ours, part, &our_size),
                       *their_bytes = part_of(theirs, part, &their_size);
            if (our_size != their_size ||
                (our_size && memcmp(our_bytes, their_bytes, our_size) != 0))
                return false;
        }
    }
    return true;
}
