#include "formats/tensors/npy.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "formats/tensors/little_endian.h"
#include "tensor/copy.h"

static const char magic[] = "\x93NUMPY";
enum { MAGIC_SIZE = 6, LENGTH_OFFSET = 8, HEADER_ALIGNMENT = 64, WORD_SIZE = 32 };

static const struct {
    const char *code;
    hr_dtype dtype;
} types[] = {
    {"f4", HR_F32}, {"f8", HR_F64}, {"f2", HR_F16}, {"b2", HR_BF16}, {"b1", HR_BOOL},
    {"i1", HR_I8},  {"i2", HR_I16}, {"i4", HR_I32}, {"i8", HR_I64},  {"u1", HR_U8},
    {"u2", HR_U16}, {"u4", HR_U32}, {"u8", HR_U64},
};

typedef struct array_facts {
    hr_dtype dtype;
    hr_shape shape;
    bool is_big_endian, is_fortran, has_shape, has_order;
} array_facts;

/* The header is the text of a Python dictionary. */
typedef struct scanner {
    const char *next, *end;
} scanner;

static hr_status malformed(const char *expected) {
    return hr_fail(HR_BAD_FILE, "the .npy header is corrupt: expected %s", expected);
}

static void skip_spaces(scanner *text) {
    while (text->next < text->end && (*text->next == ' ' || *text->next == '\n')) text->next++;
}

static bool take(scanner *text, const char *token) {
    skip_spaces(text);
    size_t length = strlen(token);
    if ((size_t)(text->end - text->next) < length || memcmp(text->next, token, length) != 0)
        return false;
    text->next += length;
    return true;
}

static bool take_string(scanner *text, char word[WORD_SIZE]) {
    if (!take(text, "'") && !take(text, "\"")) return false;
    const char *close = memchr(text->next, text->next[-1], (size_t)(text->end - text->next));
    if (!close || close - text->next >= WORD_SIZE) return false;
    snprintf(word, WORD_SIZE, "%.*s", (int)(close - text->next), text->next);
    text->next = close + 1;
    return true;
}

static bool take_size(scanner *text, int64_t *out_size) {
    skip_spaces(text);
    const char *start = text->next;
    int64_t size = 0;
    for (; text->next < text->end && *text->next >= '0' && *text->next <= '9'; text->next++) {
        if (size >= INT64_MAX / 10) return false;
        size = size * 10 + (*text->next - '0');
    }
    if (text->next == start) return false;
    take(text, "L"); /* Python 2's long integers */
    *out_size = size;
    return true;
}

static hr_status parse_shape(scanner *text, array_facts *facts) {
    int64_t dims[HR_MAX_RANK], rank = 0;
    if (!take(text, "(")) return malformed("a tuple as the shape");
    for (; !take(text, ")"); rank++) {
        int64_t size;
        if (!take_size(text, &size)) return malformed("a size in the shape");
        if (rank < HR_MAX_RANK) dims[rank] = size;
        take(text, ",");
    }
    facts->has_shape = true;
    return hr_shape_init(&facts->shape, rank, dims) == HR_OK ? HR_OK : HR_BAD_FILE;
}

static hr_status parse_type(scanner *text, array_facts *facts) {
    char descriptor[WORD_SIZE];
    if (take(text, "["))
        return hr_fail(HR_UNSUPPORTED, "the array holds records; expected plain numbers");
    if (!take_string(text, descriptor)) return malformed("a type such as '<f4'");
    facts->is_big_endian = descriptor[0] == '>';
    const char *code = descriptor + strspn(descriptor, "<>|=");
    for (int i = 0; i < HR_COUNT_OF(types); i++) {
        if (strcmp(code, types[i].code) != 0) continue;
        facts->dtype = types[i].dtype;
        return HR_OK;
    }
    return hr_fail(HR_UNSUPPORTED,
                   "the array has NumPy's type '%s'; expected booleans, integers or floats of up "
                   "to 64 bits",
                   descriptor);
}

static hr_status parse_entry(scanner *text, array_facts *facts) {
    char key[WORD_SIZE];
    if (!take_string(text, key) || !take(text, ":")) return malformed("a quoted key and a colon");
    if (strcmp(key, "descr") == 0) return parse_type(text, facts);
    if (strcmp(key, "shape") == 0) return parse_shape(text, facts);
    if (strcmp(key, "fortran_order") != 0) return malformed("descr, fortran_order or shape");
    facts->has_order = true;
    facts->is_fortran = take(text, "True");
    return facts->is_fortran || take(text, "False") ? HR_OK : malformed("True or False");
}

static hr_status parse_dictionary(scanner text, array_facts *facts) {
    if (!take(&text, "{")) return malformed("a dictionary");
    while (!take(&text, "}")) {
        HR_TRY(parse_entry(&text, facts));
        take(&text, ",");
    }
    if (facts->dtype && facts->has_shape && facts->has_order) return HR_OK;
    return malformed("all of descr, fortran_order and shape");
}

static hr_status parse_header(const hr_buffer *file, array_facts *facts, size_t *out_size) {
    const uint8_t *bytes = file->data;
    if (!hr_npy_matches(file)) return hr_fail(HR_BAD_FILE, "not a .npy array");
    if (file->size < LENGTH_OFFSET + sizeof(uint32_t))
        return hr_fail(HR_BAD_FILE, "the .npy header is truncated");
    int version = bytes[MAGIC_SIZE];
    if (version < 1 || version > 3)
        return hr_fail(HR_UNSUPPORTED, "the .npy version is %d; expected 1, 2 or 3", version);
    size_t width = version == 1 ? 2 : 4, start = LENGTH_OFFSET + width;
    size_t length = hr_load_little(bytes + LENGTH_OFFSET, width);
    if (length > file->size - start) return hr_fail(HR_BAD_FILE, "the .npy header is truncated");
    const char *text = (const char *)bytes + start;
    *out_size = start + length;
    return parse_dictionary((scanner){text, text + length}, facts);
}

static void make_column_major(hr_tensor *tensor) {
    int64_t stride = 1;
    for (int i = 0; i < tensor->shape.rank; i++) {
        tensor->strides[i] = stride;
        stride *= tensor->shape.dims[i];
    }
}

bool hr_npy_matches(const hr_buffer *file) {
    return file->size >= MAGIC_SIZE && memcmp(file->data, magic, MAGIC_SIZE) == 0;
}

hr_status hr_npy_read(const hr_buffer *file, hr_tensor **out_tensor) {
    array_facts facts = {0};
    size_t header_size;
    HR_TRY(parse_header(file, &facts, &header_size));
    hr_tensor stored =
        hr_tensor_describe(facts.dtype, &facts.shape, (char *)file->data + header_size);
    size_t size = hr_tensor_bytes(&stored);
    if (size > file->size - header_size)
        return hr_fail(HR_BAD_FILE,
                       "the array is truncated: %s%s needs %zu bytes, and %zu are there",
                       hr_dtype_name(facts.dtype), hr_shape_show(&facts.shape).text, size,
                       file->size - header_size);
    if (facts.is_fortran) make_column_major(&stored);

    hr_tensor *tensor;
    HR_TRY(hr_tensor_new(&tensor));
    hr_status status = hr_tensor_assign(tensor, &stored);
    if (status != HR_OK) {
        hr_tensor_release(tensor);
        return status;
    }
    uint8_t *data = tensor->data;
    if (facts.is_big_endian) hr_swap_bytes(data, size, hr_dtype_size(facts.dtype));
    if (facts.dtype == HR_BOOL)
        for (size_t i = 0; i < size; i++) data[i] = data[i] != 0;
    *out_tensor = tensor;
    return HR_OK;
}

hr_npy_header hr_npy_make_header(hr_dtype dtype, const hr_shape *shape) {
    enum { TEXT_OFFSET = LENGTH_OFFSET + 2 };
    const char *code = "";
    for (int i = 0; i < HR_COUNT_OF(types); i++)
        if (types[i].dtype == dtype) code = types[i].code;

    hr_npy_header header = {0};
    char *next = header.bytes + TEXT_OFFSET, *end = header.bytes + sizeof header.bytes;
    next +=
        snprintf(next, (size_t)(end - next), "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                 hr_dtype_size(dtype) == 1 ? '|' : '<', code);
    for (int i = 0; i < shape->rank; i++)
        next += snprintf(next, (size_t)(end - next), "%" PRId64 ",", shape->dims[i]);
    next += snprintf(next, (size_t)(end - next), "), }");

    header.size = (size_t)hr_round_up(next + 1 - header.bytes, HEADER_ALIGNMENT);
    memset(next, ' ', (size_t)(header.bytes + header.size - next));
    header.bytes[header.size - 1] = '\n';
    memcpy(header.bytes, magic, MAGIC_SIZE);
    header.bytes[MAGIC_SIZE] = 1;
    hr_store_little((uint8_t *)header.bytes + LENGTH_OFFSET, 2, header.size - TEXT_OFFSET);
    return header;
}
