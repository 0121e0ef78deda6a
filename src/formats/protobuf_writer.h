/* Writing the protobuf wire format into memory. The first failure is kept in `status`. */
#ifndef HR_FORMATS_PROTOBUF_WRITER_H
#define HR_FORMATS_PROTOBUF_WRITER_H

#include "formats/protobuf.h"

/* Starts as {0}. The owner frees `data` with hr_free. */
typedef struct hr_pb_writer {
    uint8_t *data;
    size_t size, capacity;
    hr_status status;
} hr_pb_writer;

void hr_pb_put_int(hr_pb_writer *writer, uint32_t field, int64_t value);
void hr_pb_put_float(hr_pb_writer *writer, uint32_t field, float value);
void hr_pb_put_text(hr_pb_writer *writer, uint32_t field, const char *text);

/* Makes all that was written since `start`, an earlier size, the content of one field. The content
 * goes on for `more` bytes, which the caller writes elsewhere. */
void hr_pb_enclose(hr_pb_writer *writer, uint32_t field, size_t start, uint64_t more);

#endif
