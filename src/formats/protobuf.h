/* A reader of the protobuf wire format that copies nothing and checks every bound.
 *
 *     hr_pb message = hr_pb_open(bytes);
 *     while (hr_pb_next(&message))
 *         if (message.field == 1) version = hr_pb_int(&message);
 *     HR_TRY(message.status);
 *
 * The first failure is kept in `status`: it ends the loop, and accessors then return zero. */
#ifndef HR_FORMATS_PROTOBUF_H
#define HR_FORMATS_PROTOBUF_H

#include "base/pool.h"

typedef struct hr_bytes {
    const uint8_t *data;
    size_t size;
} hr_bytes;

typedef enum hr_pb_wire {
    HR_PB_VARINT = 0,
    HR_PB_FIXED64 = 1,
    HR_PB_BYTES = 2,
    HR_PB_FIXED32 = 5
} hr_pb_wire;

typedef struct hr_pb {
    hr_bytes rest;
    hr_status status;

    /* The field that hr_pb_next has come to. */
    uint32_t field;
    hr_pb_wire wire;
    uint64_t number;  /* of a varint or a fixed-size field */
    hr_bytes payload; /* all that follows the tag and any length */
} hr_pb;

static inline hr_pb hr_pb_open(hr_bytes message) {
    return (hr_pb){.rest = message};
}

/* Moves to the next field; false at the end or after a failure. */
bool hr_pb_next(hr_pb *message);
/* Moves to the next field of that number. */
bool hr_pb_seek(hr_pb *message, uint32_t field);
/* Keeps `status` if it is the first failure. */
void hr_pb_keep(hr_pb *message, hr_status status);

/* The present field's value. One of another wire type is a failure. */
int64_t hr_pb_int(hr_pb *message);
float hr_pb_float(hr_pb *message);
double hr_pb_double(hr_pb *message);
/* A string or a nested message. */
hr_bytes hr_pb_bytes(hr_pb *message);
/* A copy that ends in a zero byte; "" after a failure. */
const char *hr_pb_text(hr_pb *message, hr_pool *pool);

/* The numbers of a repeated field, packed or not, wherever in the message they are. */
typedef struct hr_pb_list {
    hr_pb message; /* holds the status */
    uint32_t field;
    hr_pb_wire wire; /* of one element */
    hr_bytes run;
} hr_pb_list;

static inline hr_pb_list hr_pb_list_open(hr_bytes message, uint32_t field, hr_pb_wire wire) {
    return (hr_pb_list){hr_pb_open(message), field, wire};
}

/* Gives an integer, or the bits of a float or double. */
bool hr_pb_list_next(hr_pb_list *list, uint64_t *out_number);

/* How often a field occurs, which for strings and messages is the length of the list. */
hr_status hr_pb_count(hr_bytes message, uint32_t field, int *out_count);
/* A whole repeated field, in memory of the pool. */
hr_status hr_pb_read_ints(hr_bytes message, uint32_t field, hr_pool *pool,
                          const int64_t **out_values, int *out_count);
/* `wire` is HR_PB_FIXED32 for floats and HR_PB_FIXED64 for doubles. */
hr_status hr_pb_read_reals(hr_bytes message, uint32_t field, hr_pb_wire wire, hr_pool *pool,
                           const double **out_values, int *out_count);
hr_status hr_pb_read_texts(hr_bytes message, uint32_t field, hr_pool *pool, const char ***out_texts,
                           int *out_count);

#endif
