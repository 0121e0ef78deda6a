/* Cross-entropy after an output layer with block-quantized weights. It goes through those once,
 * a slice of the vocabulary at a time, and the slices are joined as in an online softmax.
 * The gradient by the features is sum(softmax * weights) - weights[label]. */
#include "base/integer.h"
#include "ops/common/gradient.h"
#include "train/loss.h"

enum { SLICES = 16, SLICE_UNIT = 32, MOST_ATTRIBUTES = 8, MOST_INPUTS = 4 };

/* Over the slices so far. Each has a row for each label, and is NULL before the first slice. */
typedef struct running {
    hr_value *highest;       /* logit */
    hr_value *total, *mixed; /* of exp(logit - highest), and of that times the weights */
    hr_value *own_logit;     /* of the label */
} running;

typedef struct slice {
    hr_value *inputs[MOST_INPUTS];
    hr_attr attrs[MOST_ATTRIBUTES];
    int64_t first, count;
} slice;

static hr_value *add_to(hr_emitter *e, hr_value *so_far, hr_value *factor, hr_value *term) {
    if (!so_far) return term;
    return hr_emit_binary(e, "Add", factor ? hr_emit_binary(e, "Mul", so_far, factor) : so_far,
                          term);
}

/* The codes, the scales and the zero points all have a row for each class. */
static void cut_weights(hr_emitter *e, const hr_node *layer, slice *s) {
    for (int i = 1; i < layer->input_count; i++) {
        hr_value *rows = hr_emit_binary(e, "Reshape", layer->inputs[i],
                                        HR_INTS(e, hr_attr_int(layer, "N", 0), -1));
        s->inputs[i] =
            hr_emit(e, "Slice", HR_IN(rows, HR_INTS(e, s->first), HR_INTS(e, s->first + s->count)),
                    HR_NO_ATTRS);
    }
    for (int i = 0; i < layer->attrs.count; i++)
        s->attrs[i] = strcmp(layer->attrs.items[i].name, "N") == 0 ? hr_int("N", s->count)
                                                                   : layer->attrs.items[i];
}

static void emit_slice(hr_emitter *e, const hr_node *layer, slice *s, hr_value *labels,
                       bool wants_seed, running *r) {
    hr_values inputs = {s->inputs, layer->input_count};
    hr_attrs attrs = {s->attrs, layer->attrs.count};
    hr_value *logits = hr_emit(e, "MatMulNBits", inputs, attrs),
             *zero = hr_emit_scalar(e, HR_F32, 0);
    hr_value *highest = hr_emit_binary(e, "ReduceMax", logits, HR_INTS(e, 1)), *kept = NULL;
    if (r->highest) {
        highest = hr_emit_binary(e, "Max", highest, r->highest);
        kept = hr_emit_unary(e, "Exp", hr_emit_binary(e, "Sub", r->highest, highest));
    }
    r->highest = highest;
    hr_value *offset = hr_emit_with_scalar(e, "Sub", labels, (double)s->first);
    hr_value *place = hr_emit(
        e, "Clip", HR_IN(offset, hr_emit_int(e, 0), hr_emit_int(e, s->count - 1)), HR_NO_ATTRS);
    hr_value *is_here = hr_emit_binary(e, "Equal", offset, place);
    hr_value *own = hr_emit(e, "GatherElements", HR_IN(logits, place), HR_ATTRS(hr_int("axis", 1)));
    r->own_logit = hr_emit_where(e, is_here, own, r->own_logit ? r->own_logit : zero);
    hr_value *shares = hr_emit_unary(e, "Exp", hr_emit_binary(e, "Sub", logits, highest));
    r->total = add_to(e, r->total, kept, hr_emit_binary(e, "ReduceSum", shares, HR_INTS(e, 1)));
    if (!wants_seed) return;
    s->inputs[0] = shares;
    r->mixed = add_to(e, r->mixed, kept, hr_emit(e, "MatMulNBitsGrad", inputs, attrs));
}

static hr_value *emit_total(hr_emitter *e, hr_value *column) {
    return hr_emit(e, "ReduceSum", HR_IN(hr_emit_cast(e, column, HR_F64), HR_INTS(e, 0)),
                   HR_ATTRS(hr_int("keepdims", 0)));
}

bool hr_can_slice_vocabulary(const hr_node *layer) {
    if (!hr_node_is(layer, "MatMulNBits") || layer->inputs[0]->tensor.dtype != HR_F32 ||
        layer->input_count > MOST_INPUTS || layer->attrs.count > MOST_ATTRIBUTES)
        return false;
    for (int i = 1; i < layer->input_count; i++)
        if (!layer->inputs[i] || !layer->inputs[i]->is_constant) return false;
    return true;
}

void hr_emit_loss_by_vocabulary(hr_emitter *e, hr_loss_end *end, const hr_node *layer,
                                hr_value *features, hr_value *labels, bool wants_seed) {
    int64_t classes = hr_attr_int(layer, "N", 0),
            width = hr_round_up(hr_ceil_div(classes, SLICES), SLICE_UNIT);
    hr_value *count = hr_emit_cast(e, hr_emit_unary(e, "Shape", labels), HR_F64);
    hr_value *column = hr_emit_binary(e, "Unsqueeze", labels, HR_INTS(e, 1));
    running r = {0};
    for (int64_t first = 0; first < classes && e->status == HR_OK; first += width) {
        slice s = {{features}, .first = first, .count = hr_min(width, classes - first)};
        cut_weights(e, layer, &s);
        emit_slice(e, layer, &s, column, wants_seed, &r);
    }
    if (e->status != HR_OK || !r.total) return;
    hr_value *losses = hr_emit_binary(e, "Add", hr_emit_binary(e, "Sub", r.highest, r.own_logit),
                                      hr_emit_unary(e, "Log", r.total));
    hr_value *mean = hr_emit_binary(e, "Div", emit_total(e, losses), count),
             *correct = emit_total(e, hr_emit_binary(e, "Equal", r.own_logit, r.highest));
    end->summary =
        hr_emit(e, "Concat", HR_IN(mean, count, correct, count), HR_ATTRS(hr_int("axis", 0)));
    if (!wants_seed) return;
    hr_value *expected = hr_emit_binary(e, "Div", r.mixed, r.total);
    hr_value *own = hr_emit(
        e, "DequantizeRows",
        HR_IN(labels, layer->inputs[1], layer->inputs[2], hr_node_input(layer, 3)), layer->attrs);
    end->starts[0] = features;
    end->seeds[0] = hr_emit_binary(e, "Div", hr_emit_binary(e, "Sub", expected, own),
                                   hr_emit_cast(e, count, HR_F32));
}
