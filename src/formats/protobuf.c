#include "formats/protobuf.h"

#include <string.h>

enum { LARGEST_FIELD = (1 << 29) - 1, LONGEST_LIST = 1 << 28 };

static hr_bytes take(hr_bytes *bytes, size_t size) {
    hr_bytes front = {bytes->data, size};
    bytes->data += size;
    bytes->size -= size;
    return front;
}

static hr_status cut_short(uint64_t needed, size_t left) {
    return hr_fail(HR_BAD_FILE,
                   "the data is truncated or corrupt: a field needs %llu bytes, and %zu are left",
                   (unsigned long long)needed, left);
}

static hr_status read_number(hr_bytes *bytes, hr_pb_wire wire, uint64_t *out_number) {
    *out_number = 0;
    if (wire != HR_PB_VARINT) {
        size_t size = wire == HR_PB_FIXED32 ? 4 : 8;
        if (bytes->size < size) return cut_short(size, bytes->size);
        memcpy(out_number, take(bytes, size).data, size);
        return HR_OK;
    }
    for (int shift = 0; shift < 64; shift += 7) {
        if (!bytes->size) return cut_short(1, 0);
        uint8_t byte = *take(bytes, 1).data;
        *out_number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return HR_OK;
    }
    return hr_fail(HR_BAD_FILE, "the data is corrupt: an integer is longer than 10 bytes");
}

static hr_status read_field(hr_pb *message) {
    uint64_t tag, size;
    HR_TRY(read_number(&message->rest, HR_PB_VARINT, &tag));
    int wire = (int)(tag & 7);
    if (tag >> 3 == 0 || tag >> 3 > LARGEST_FIELD || (wire > HR_PB_BYTES && wire != HR_PB_FIXED32))
        return hr_fail(HR_BAD_FILE, "the data is corrupt: %llu is not the tag of a field",
                       (unsigned long long)tag);
    message->field = (uint32_t)(tag >> 3);
    message->wire = (hr_pb_wire)wire;
    if (wire != HR_PB_BYTES) {
        message->payload = message->rest;
        HR_TRY(read_number(&message->rest, message->wire, &message->number));
        message->payload.size -= message->rest.size;
        return HR_OK;
    }
    HR_TRY(read_number(&message->rest, HR_PB_VARINT, &size));
    if (size > message->rest.size) return cut_short(size, message->rest.size);
    message->payload = take(&message->rest, size);
    return HR_OK;
}

bool hr_pb_next(hr_pb *message) {
    if (message->status != HR_OK || !message->rest.size) return false;
    message->status = read_field(message);
    return message->status == HR_OK;
}

bool hr_pb_seek(hr_pb *message, uint32_t field) {
    while (hr_pb_next(message))
        if (message->field == field) return true;
    return false;
}

void hr_pb_keep(hr_pb *message, hr_status status) {
    if (message->status == HR_OK) message->status = status;
}

static bool expect(hr_pb *message, hr_pb_wire wire) {
    if (message->status == HR_OK && message->wire != wire)
        message->status =
            hr_fail(HR_BAD_FILE, "the data is corrupt: field %u has wire type %d; expected %d",
                    message->field, message->wire, wire);
    return message->status == HR_OK;
}

static double real_of(uint64_t bits, hr_pb_wire wire) {
    float narrow;
    double wide;
    memcpy(&narrow, &bits, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    return wire == HR_PB_FIXED32 ? narrow : wide;
}

int64_t hr_pb_int(hr_pb *message) {
    return expect(message, HR_PB_VARINT) ? (int64_t)message->number : 0;
}

float hr_pb_float(hr_pb *message) {
    return expect(message, HR_PB_FIXED32) ? (float)real_of(message->number, HR_PB_FIXED32) : 0;
}

double hr_pb_double(hr_pb *message) {
    return expect(message, HR_PB_FIXED64) ? real_of(message->number, HR_PB_FIXED64) : 0;
}

hr_bytes hr_pb_bytes(hr_pb *message) {
    return expect(message, HR_PB_BYTES) ? message->payload : (hr_bytes){0};
}

const char *hr_pb_text(hr_pb *message, hr_pool *pool) {
    hr_bytes bytes = hr_pb_bytes(message);
    const char *text = bytes.size ? hr_pool_text(pool, (const char *)bytes.data, bytes.size) : "";
    if (!text) hr_pb_keep(message, HR_NO_MEMORY);
    return text ? text : "";
}

bool hr_pb_list_next(hr_pb_list *list, uint64_t *out_number) {
    hr_pb *message = &list->message;
    while (!list->run.size) {
        if (!hr_pb_seek(message, list->field)) return false;
        if (message->wire != HR_PB_BYTES && !expect(message, list->wire)) return false;
        list->run = message->payload;
    }
    hr_pb_keep(message, read_number(&list->run, list->wire, out_number));
    return message->status == HR_OK;
}

static hr_status check_length(size_t length, int *out_count) {
    if (length > LONGEST_LIST)
        return hr_fail(HR_UNSUPPORTED, "a list has %zu entries; at most %d are supported", length,
                       LONGEST_LIST);
    *out_count = (int)length;
    return HR_OK;
}

hr_status hr_pb_count(hr_bytes message, uint32_t field, int *out_count) {
    hr_pb reader = hr_pb_open(message);
    size_t length = 0;
    while (hr_pb_seek(&reader, field)) length++;
    HR_TRY(reader.status);
    return check_length(length, out_count);
}

static hr_status count_numbers(hr_pb_list list, int *out_count) {
    size_t length = 0;
    for (uint64_t number; hr_pb_list_next(&list, &number);) length++;
    HR_TRY(list.message.status);
    return check_length(length, out_count);
}

hr_status hr_pb_read_ints(hr_bytes message, uint32_t field, hr_pool *pool,
                          const int64_t **out_values, int *out_count) {
    hr_pb_list list = hr_pb_list_open(message, field, HR_PB_VARINT);
    HR_TRY(count_numbers(list, out_count));
    int64_t *values = hr_pool_alloc(pool, *out_count, sizeof *values);
    if (!values) return HR_NO_MEMORY;
    *out_values = values;
    for (uint64_t number; hr_pb_list_next(&list, &number);) *values++ = (int64_t)number;
    return HR_OK;
}

hr_status hr_pb_read_reals(hr_bytes message, uint32_t field, hr_pb_wire wire, hr_pool *pool,
                           const double **out_values, int *out_count) {
    hr_pb_list list = hr_pb_list_open(message, field, wire);
    HR_TRY(count_numbers(list, out_count));
    double *values = hr_pool_alloc(pool, *out_count, sizeof *values);
    if (!values) return HR_NO_MEMORY;
    *out_values = values;
    for (uint64_t bits; hr_pb_list_next(&list, &bits);) *values++ = real_of(bits, wire);
    return HR_OK;
}

hr_status hr_pb_read_texts(hr_bytes message, uint32_t field, hr_pool *pool, const char ***out_texts,
                           int *out_count) {
    HR_TRY(hr_pb_count(message, field, out_count));
    const char **texts = hr_pool_alloc(pool, *out_count, sizeof *texts);
    if (!texts) return HR_NO_MEMORY;
    *out_texts = texts;
    hr_pb reader = hr_pb_open(message);
    while (hr_pb_seek(&reader, field)) *texts++ = hr_pb_text(&reader, pool);
    return reader.status;
}
