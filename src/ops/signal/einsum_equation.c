#include "ops/signal/einsum.h"

#include <inttypes.h>

/* Letters are numbered in ASCII's order. An ellipsis takes the last labels, so that those of
 * different ranks line up from the right. */
enum { ALPHABET = 26, LETTERS = 2 * ALPHABET };
_Static_assert(LETTERS + HR_MAX_RANK <= HR_EINSUM_LABELS, "every axis of an ellipsis has a label");

/* A term as it is written. */
typedef struct subscripts {
    hr_einsum_term letters;
    int ellipsis_at; /* -1 for none */
} subscripts;

hr_labels hr_einsum_term_labels(const hr_einsum_term *term) {
    hr_labels labels = 0;
    for (int i = 0; i < term->rank; i++) labels |= hr_label(term->labels[i]);
    return labels;
}

void hr_einsum_term_append(hr_einsum_term *term, hr_labels labels) {
    for (; labels && term->rank < HR_MAX_RANK; labels &= labels - 1)
        term->labels[term->rank++] = (uint8_t)hr_first_label(labels);
}

hr_labels hr_einsum_needed(const hr_einsum *einsum, int first) {
    hr_labels labels = hr_label(einsum->output.rank) - 1;
    for (int i = first; i < einsum->operand_count; i++)
        labels |= hr_einsum_term_labels(&einsum->terms[i]);
    return labels;
}

static hr_status too_many_axes(void) {
    return hr_fail(HR_UNSUPPORTED, "a term has more than %d axes", HR_MAX_RANK);
}

/* Stops at a comma, an arrow or the end. */
static hr_status read_subscripts(const char **text, subscripts *term) {
    *term = (subscripts){.ellipsis_at = -1};
    for (; **text && **text != ',' && strncmp(*text, "->", 2) != 0; ++*text) {
        char c = **text;
        if (c == ' ') continue;
        if (term->ellipsis_at < 0 && strncmp(*text, "...", 3) == 0) {
            term->ellipsis_at = term->letters.rank;
            *text += 2;
            continue;
        }
        if ((c < 'A' || c > 'Z') && (c < 'a' || c > 'z'))
            return hr_fail(HR_INVALID,
                           "found '%c'; expected letters and at most one '...' in a term", c);
        if (term->letters.rank == HR_MAX_RANK) return too_many_axes();
        term->letters.labels[term->letters.rank++] =
            (uint8_t)(c < 'a' ? c - 'A' : c - 'a' + ALPHABET);
    }
    return HR_OK;
}

static hr_status expand(const subscripts *written, int ellipsis_rank, hr_einsum_term *term) {
    if (written->ellipsis_at >= 0 && written->letters.rank + ellipsis_rank > HR_MAX_RANK)
        return too_many_axes();
    term->rank = 0;
    for (int i = 0; i <= written->letters.rank; i++) {
        if (i == written->ellipsis_at)
            hr_einsum_term_append(term, ~(~(hr_labels)0 >> ellipsis_rank));
        if (i < written->letters.rank) term->labels[term->rank++] = written->letters.labels[i];
    }
    return HR_OK;
}

static hr_status read_operands(const char **text, const hr_tensor *const *inputs,
                               hr_einsum *einsum) {
    for (int i = 0; i < einsum->operand_count; i++) {
        subscripts written;
        HR_TRY(read_subscripts(text, &written));
        if ((**text == ',') != (i + 1 < einsum->operand_count))
            return hr_fail(HR_INVALID, "expected a term for each of the %d inputs",
                           einsum->operand_count);
        *text += **text == ',';
        int spare = inputs[i]->shape.rank - written.letters.rank;
        if (spare < 0 || (spare > 0 && written.ellipsis_at < 0))
            return hr_fail(HR_INVALID, "input %d is %s; expected rank %d", i,
                           hr_shape_show(&inputs[i]->shape).text, written.letters.rank);
        HR_TRY(expand(&written, spare, &einsum->terms[i]));
    }
    return HR_OK;
}

/* Without an arrow, the output is the ellipsis and then the letters that occur once. */
static hr_status read_output(const char *text, const hr_einsum *einsum, hr_einsum_term *output) {
    hr_labels seen = 0, repeated = 0;
    for (int i = 0; i < einsum->operand_count; i++)
        for (int axis = 0; axis < einsum->terms[i].rank; axis++) {
            repeated |= seen & hr_label(einsum->terms[i].labels[axis]);
            seen |= hr_label(einsum->terms[i].labels[axis]);
        }
    subscripts written = {.ellipsis_at = 0};
    if (*text) {
        text += 2;
        HR_TRY(read_subscripts(&text, &written));
        if (*text)
            return hr_fail(HR_INVALID, "found '%c' after the output; expected the end", *text);
    } else {
        hr_labels single = seen & ~repeated & (hr_label(LETTERS) - 1);
        if (__builtin_popcountll(single) > HR_MAX_RANK) return too_many_axes();
        hr_einsum_term_append(&written.letters, single);
    }
    HR_TRY(expand(&written, __builtin_popcountll(seen >> LETTERS), output));
    if (__builtin_popcountll(hr_einsum_term_labels(output) & seen) == output->rank) return HR_OK;
    return hr_fail(HR_INVALID,
                   "expected the output's letters to be distinct, and those of the inputs");
}

static void renumber(hr_einsum *einsum, const hr_einsum_term *output) {
    uint8_t numbers[HR_EINSUM_LABELS], next = 0;
    hr_labels numbered = 0;
    for (int i = -1; i < einsum->operand_count; i++) {
        const hr_einsum_term *term = i < 0 ? output : &einsum->terms[i];
        for (int axis = 0; axis < term->rank; axis++) {
            int label = term->labels[axis];
            if (!(numbered & hr_label(label))) numbers[label] = next++;
            numbered |= hr_label(label);
            if (i >= 0) einsum->terms[i].labels[axis] = numbers[label];
        }
    }
}

static hr_status merge_sizes(hr_einsum *einsum, int index, const hr_shape *shape) {
    const uint8_t *labels = einsum->terms[index].labels;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t *size = &einsum->sizes[labels[axis]], dim = shape->dims[axis];
        bool agrees = dim == 1 || *size == 1 || hr_dim_may_equal(dim, *size);
        for (int other = 0; other < axis; other++)
            if (labels[other] == labels[axis]) agrees &= hr_dim_may_equal(shape->dims[other], dim);
        if (!agrees)
            return hr_fail(HR_INVALID, "input %d is %s; expected size %" PRId64 " on axis %d",
                           index, hr_shape_show(shape).text, *size, axis);
        if (dim != 1 && dim != *size && (*size == 1 || *size < 0))
            *size = *size == 1 || dim >= 0 ? dim : HR_UNKNOWN;
    }
    return HR_OK;
}

static hr_status parse(const char *text, const hr_tensor *const *inputs, hr_einsum *einsum) {
    hr_einsum_term output;
    HR_TRY(read_operands(&text, inputs, einsum));
    HR_TRY(read_output(text, einsum, &output));
    renumber(einsum, &output);
    for (int label = 0; label < HR_EINSUM_LABELS; label++) einsum->sizes[label] = 1;
    for (int i = 0; i < einsum->operand_count; i++)
        HR_TRY(merge_sizes(einsum, i, &inputs[i]->shape));
    einsum->output.rank = output.rank;
    memcpy(einsum->output.dims, einsum->sizes, sizeof einsum->output.dims);
    return HR_OK;
}

hr_status hr_einsum_of(const hr_node *node, const hr_tensor *const *inputs, hr_einsum *out_einsum) {
    if (node->input_count > HR_EINSUM_OPERANDS)
        return hr_fail(HR_UNSUPPORTED, "%d inputs; at most %d are supported", node->input_count,
                       HR_EINSUM_OPERANDS);
    out_einsum->operand_count = node->input_count;
    const char *text = hr_attr_text(node, "equation", "");
    hr_status status = parse(text, inputs, out_einsum);
    return status == HR_OK ? HR_OK : hr_fail_in(status, "equation '%s'", text);
}
