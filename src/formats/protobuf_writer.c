#include "formats/protobuf_writer.h"

#include <string.h>

enum { LONGEST_HEAD = 15 }; /* a tag and an integer */

static size_t encode(uint8_t *bytes, uint64_t number) {
    size_t size = 0;
    for (; number >= 0x80; number >>= 7) bytes[size++] = (uint8_t)(number | 0x80);
    bytes[size++] = (uint8_t)number;
    return size;
}

static void insert(hr_pb_writer *writer, size_t place, const void *bytes, size_t size) {
    if (writer->status == HR_OK)
        writer->status =
            hr_reserve((void *)&writer->data, &writer->capacity, writer->size + size, 1);
    if (writer->status != HR_OK || !size) return;
    memmove(writer->data + place + size, writer->data + place, writer->size - place);
    memcpy(writer->data + place, bytes, size);
    writer->size += size;
}

static void insert_head(hr_pb_writer *writer, size_t place, uint32_t field, hr_pb_wire wire,
                        uint64_t number) {
    uint8_t head[LONGEST_HEAD];
    size_t size = encode(head, (uint64_t)field << 3 | wire);
    if (wire != HR_PB_FIXED32) size += encode(head + size, number);
    insert(writer, place, head, size);
}

void hr_pb_put_int(hr_pb_writer *writer, uint32_t field, int64_t value) {
    insert_head(writer, writer->size, field, HR_PB_VARINT, (uint64_t)value);
}

void hr_pb_put_float(hr_pb_writer *writer, uint32_t field, float value) {
    insert_head(writer, writer->size, field, HR_PB_FIXED32, 0);
    insert(writer, writer->size, &value, sizeof value);
}

void hr_pb_put_text(hr_pb_writer *writer, uint32_t field, const char *text) {
    insert_head(writer, writer->size, field, HR_PB_BYTES, strlen(text));
    insert(writer, writer->size, text, strlen(text));
}

void hr_pb_enclose(hr_pb_writer *writer, uint32_t field, size_t start, uint64_t more) {
    insert_head(writer, start, field, HR_PB_BYTES, writer->size - start + more);
}
