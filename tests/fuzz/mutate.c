#include "mutate.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/map.h"
#include "formats/protobuf_writer.h"

enum { MOST_PARTS = 8192, DEEPEST = 16, LONGEST_WORD = 96, WORD_SLOTS = 4096, NO_PARENT = -1 };

/* Where a protobuf field or a JSON token lies. */
typedef struct part {
    size_t start, content, end;
    int parent;
    uint32_t field; /* in JSON, the hash of the key before it */
    hr_pb_wire wire;
    bool is_message;
} part;

typedef struct input {
    uint8_t *data;
    size_t size, capacity;
    uint64_t *state;
} input;

static part parts[MOST_PARTS];
static int part_count;

/* Parts of earlier inputs, by the kind of place that they came from. This is how an operator's
 * name, or an attribute, gets from one model into another. */
static struct word {
    uint8_t bytes[LONGEST_WORD];
    size_t size;
} words[WORD_SLOTS][16];

static bool replace(input *in, size_t start, size_t end, const void *bytes, size_t size) {
    if (in->size - (end - start) + size > in->capacity) return false;
    memmove(in->data + start + size, in->data + end, in->size - end);
    if (size) memmove(in->data + start, bytes, size);
    in->size += size - (end - start);
    return true;
}

static uint32_t place_of(const part *p) {
    return p->field + (p->parent == NO_PARENT ? 0 : 31 * place_of(&parts[p->parent]));
}

static struct word *word_for(const part *p, uint64_t *state) {
    return &words[place_of(p) % WORD_SLOTS][fuzz_below(state, 16)];
}

static const part *any_part(const input *in) {
    return &parts[fuzz_below(in->state, part_count)];
}

static void remember_words(const input *in) {
    for (int i = 0; i < 8; i++) {
        const part *p = any_part(in);
        if (p->end - p->start > LONGEST_WORD) continue;
        struct word *word = word_for(p, in->state);
        word->size = p->end - p->start;
        memcpy(word->bytes, in->data + p->start, word->size);
    }
}

/* Puts a part from the same kind of place, of this input or an earlier one, over or before `p`. */
static bool transplant(input *in, const part *p, bool keeps_it) {
    struct word word = *word_for(p, in->state);
    for (int tries = fuzz_below(in->state, 2) ? 32 : 0; tries > 0; tries--) {
        const part *other = any_part(in);
        if (place_of(other) != place_of(p) || other->end - other->start > LONGEST_WORD) continue;
        word.size = other->end - other->start;
        memcpy(word.bytes, in->data + other->start, word.size);
        break;
    }
    return word.size && replace(in, p->start, keeps_it ? p->start : p->end, word.bytes, word.size);
}

size_t mutate_binary(uint8_t *data, size_t size, size_t capacity, uint64_t *state) {
    size_t width = fuzz_below(state, 2) ? 4 : 8;
    if (size < width) return 0;
    int64_t integer = fuzz_integer(state);
    float real = (float)fuzz_real(state);
    size_t at = fuzz_below(state, size - width + 1);
    if (size % width == 0 && fuzz_below(state, 4)) at -= at % width;
    memcpy(data + at, width == 4 && fuzz_below(state, 2) ? (void *)&real : &integer, width);
    return size;
}

/* ---- Protobuf ---- */

/* Without a schema, whatever parses as a message is taken for one. */
static bool list_fields(const uint8_t *base, hr_bytes message, int parent, int depth) {
    int first = part_count;
    hr_pb reader = hr_pb_open(message);
    for (const uint8_t *start = message.data; part_count < MOST_PARTS && hr_pb_next(&reader);
         start = reader.rest.data) {
        int index = part_count++;
        parts[index] = (part){
            start - base, reader.payload.data - base, reader.rest.data - base, parent, reader.field,
            reader.wire};
        parts[index].is_message = reader.wire == HR_PB_BYTES && depth < DEEPEST &&
                                  list_fields(base, reader.payload, index, depth + 1);
    }
    if (reader.status != HR_OK) part_count = first;
    return reader.status == HR_OK;
}

static bool replace_with_written(input *in, size_t start, size_t end, hr_pb_writer *writer) {
    bool fits = writer->status == HR_OK && replace(in, start, end, writer->data, writer->size);
    hr_free(writer->data);
    return fits;
}

static bool change_value(input *in, const part *p) {
    hr_pb_writer writer = {0};
    if (p->wire == HR_PB_VARINT)
        hr_pb_put_int(&writer, p->field, fuzz_integer(in->state));
    else if (p->wire == HR_PB_FIXED32)
        hr_pb_put_float(&writer, p->field, (float)fuzz_real(in->state));
    else
        return !p->is_message &&
               mutate_binary(in->data + p->content, p->end - p->content, 0, in->state);
    return replace_with_written(in, p->start, p->end, &writer);
}

static size_t mend_lengths(input *in, const part *changed, size_t old_size) {
    for (int i = changed->parent; i != NO_PARENT; i = parts[i].parent) {
        hr_pb_writer head = {0};
        hr_pb_enclose(&head, parts[i].field, 0,
                      parts[i].end - parts[i].content + in->size - old_size);
        if (!replace_with_written(in, parts[i].start, parts[i].content, &head)) break;
    }
    return in->size;
}

size_t mutate_protobuf(uint8_t *data, size_t size, size_t capacity, uint64_t *state) {
    input in = {data, size, capacity, state};
    part_count = 0;
    if (!list_fields(data, (hr_bytes){data, size}, NO_PARENT, 0) || !part_count) return 0;
    remember_words(&in);
    const part *p = any_part(&in);
    uint32_t choice = fuzz_below(state, 10);
    for (int tries = 0; choice >= 5 && p->wire == HR_PB_BYTES && tries < 2; tries++)
        p = any_part(&in);
    bool is_changed = choice == 0  ? replace(&in, p->start, p->end, NULL, 0)
                      : choice < 4 ? transplant(&in, p, choice == 1)
                                   : change_value(&in, p);
    return is_changed ? mend_lengths(&in, p, size) : 0;
}

/* ---- JSON ---- */

static size_t end_of_number(const uint8_t *text, size_t at, size_t end) {
    while (at < end && (isdigit(text[at]) || strchr("+-.e", text[at]))) at++;
    return at;
}

/* Strings and numbers, those within strings included: that is where MXNet keeps them. */
static void list_tokens(const uint8_t *text, size_t size) {
    uint32_t key = 0;
    size_t opening = SIZE_MAX;
    for (size_t at = 0; at < size && part_count < MOST_PARTS; at++) {
        if ((isdigit(text[at]) || text[at] == '-') && at && !isalpha(text[at - 1])) {
            size_t end = end_of_number(text, at, size);
            parts[part_count++] = (part){at, at, end, NO_PARENT, key + 1, HR_PB_VARINT};
            at = end - 1;
        } else if (text[at] == '"' && opening == SIZE_MAX) {
            opening = at;
        } else if (text[at] == '"') {
            bool is_key = at + 1 < size && text[at + 1] == ':';
            parts[part_count++] =
                (part){opening, opening, at + 1, NO_PARENT, is_key ? key + 2 : key, HR_PB_BYTES};
            if (is_key) key = (uint32_t)hr_hash(0, text + opening, at - opening);
            opening = SIZE_MAX;
        }
    }
}

static bool change_number(input *in, const part *p) {
    char text[48];
    double real = fuzz_real(in->state);
    uint32_t choice = fuzz_below(in->state, 10);
    if (choice == 0 && p->end < in->size && in->data[p->end] == ',')
        return replace(in, p->start, p->end + 1, NULL, 0);
    int length = choice == 1 && isfinite(real)
                     ? snprintf(text, sizeof text, "%e", real)
                     : snprintf(text, sizeof text, "%" PRId64 "%s", fuzz_integer(in->state),
                                choice == 2 ? "," : "");
    return replace(in, p->start, choice == 2 ? p->start : p->end, text, length);
}

size_t mutate_json(uint8_t *data, size_t size, size_t capacity, uint64_t *state) {
    input in = {data, size, capacity, state};
    part_count = 0;
    list_tokens(data, strnlen((const char *)data, size));
    if (!part_count) return 0;
    remember_words(&in);
    const part *p = any_part(&in);
    if (p->wire == HR_PB_BYTES) p = any_part(&in);
    return (p->wire == HR_PB_BYTES ? transplant(&in, p, false) : change_number(&in, p)) ? in.size
                                                                                        : 0;
}
