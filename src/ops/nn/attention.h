/* ScaledDotProductAttention, which every spelling of attention becomes:
 *
 *     softmax(cap(scale * query key^T) + mask) value, over the keys that each query sees
 *
 * Query head h reads head h / (heads / kv_heads) of the keys and values. */
#ifndef HR_OPS_NN_ATTENTION_H
#define HR_OPS_NN_ATTENTION_H

#include "base/integer.h"
#include "ops/emit.h"

#define HR_ATTENTION "ScaledDotProductAttention"

enum hr_attention_input {
    HR_ATTENTION_QUERY, /* [batch, heads, queries, size]; the result has its type */
    HR_ATTENTION_KEY,   /* [batch or 1, kv_heads, keys, size], of any float type */
    HR_ATTENTION_VALUE, /* [batch or 1, kv_heads, keys, value_size], of the keys' type */
    /* The rest are optional. Broadcasts to [batch, heads, queries, keys]: a float is added, and
     * false hides a key. */
    HR_ATTENTION_MASK,
    /* i64 [batch or 1]: how many keys are filled. The others are never read. */
    HR_ATTENTION_KEY_COUNTS,
    /* i64 [batch or 1]: the key at which the first query stands. By default the last query stands
     * at the last filled key. */
    HR_ATTENTION_QUERY_STARTS,
    HR_ATTENTION_INPUTS
};

/* Which rows of the softmax are replaced by zeros: the attribute "zeroes". */
typedef enum hr_attention_guard {
    HR_ZERO_MASKED_ROWS, /* those whose keys are all hidden, or all at minus infinity */
    HR_ZERO_NO_ROWS,     /* such a row is NaN, as Softmax leaves it */
    HR_ZERO_NAN_ROWS     /* all that are NaN, for whatever reason */
} hr_attention_guard;

/* The attributes. */
typedef struct hr_attention_settings {
    double scale;   /* 0 for one over the root of the size */
    double softcap; /* cap(x) is softcap * tanh(x / softcap); 0 for none */
    /* How many keys before and after its own a query sees; negative for all. Causal attention has
     * a right window of 0. */
    int64_t left_window, right_window;
    hr_attention_guard guard;
    bool pads_mask; /* the mask may be shorter than the keys, and hides the rest */
} hr_attention_settings;

hr_attention_settings hr_attention_settings_of(const hr_node *node);

/* One call whose shape rule has run. */
typedef struct hr_attention {
    hr_attention_settings settings; /* the scale is filled in */
    int64_t batch, heads, kv_heads, queries, keys, size, value_size;
    int64_t masked_keys;                        /* that the mask reaches */
    const hr_tensor *key_counts, *query_starts; /* may be NULL */
} hr_attention;

hr_attention hr_attention_of(const hr_call *call);

typedef struct hr_key_range {
    int64_t begin, end; /* 0 <= begin <= end <= keys; neither falls as the query rises */
} hr_key_range;

/* The keys that the counts and the windows leave to a query. Reads the operands' data. */
hr_key_range hr_attention_keys(const hr_attention *attention, int64_t entry, int64_t query);

/* The stride of an operand of rank up to 4 along an axis of [batch, heads, rows, columns], which is
 * 0 where it broadcasts. */
static inline int64_t hr_attention_stride(const hr_tensor *operand, int axis) {
    axis -= 4 - operand->shape.rank;
    return axis < 0 || operand->shape.dims[axis] == 1 ? 0 : operand->strides[axis];
}

/* `inputs` has HR_ATTENTION_INPUTS values, NULL for those that are left out. */
hr_value *hr_emit_attention(hr_emitter *e, hr_value *const *inputs, hr_attention_settings settings);

/* The same in standard operators, whose memory is quadratic in the length. */
typedef struct hr_attention_steps {
    hr_value *query, *key, *value; /* widened, and with as many heads each */
    hr_value *scale;
    hr_value *scaled, *capped, *masked, *weights; /* [batch, heads, queries, keys] */
    hr_value *result;
} hr_attention_steps;

/* `softmax_dtype` may be HR_NO_DTYPE, for that of the scores. */
hr_attention_steps hr_emit_attention_steps(hr_emitter *e, hr_value *const *inputs,
                                           hr_attention_settings settings, hr_dtype softmax_dtype);

/* Repeats each head of `x` in place until there are as many as `query` has. */
hr_value *hr_emit_repeated_heads(hr_emitter *e, hr_value *x, hr_value *query);

void hr_attention_gradient(hr_backward *backward);

#endif
