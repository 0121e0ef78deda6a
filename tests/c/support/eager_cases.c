#include "eager_cases.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define WINDOW "kernel_shape=3,3 strides=2,2 pads=1,1,1,1"

const eager_case eager_cases[] = {
    {"relu", "", "NCHW", "Relu", "ActivationGrad"},
    {"relu", "", "."},
    {"leaky_relu", "alpha=0.2", "NCHW", "LeakyRelu", "ActivationGrad"},
    {"tanh", "", "NCHW", "Tanh", "ActivationGrad"},
    {"sqrt", "", "+NCHW", "Sqrt", "ActivationGrad"},
    {"abs", "", "NC2H1W", "Abs", "ActivationGrad"},
    {"exp", "", "NCHW", NULL, "ActivationGrad"},
    {"square", "", "NCHW", "Mul"},
    {"log", "", "+NCHW", NULL, "ActivationGrad"},
    {"sigmoid", "", "@TC", "Sigmoid", "ActivationGrad"},
    {"elu", "alpha=0.5", "NCW", "Elu", "ActivationGrad"},
    {"gelu", "", "NCHW", "Gelu", "ActivationGrad"},
    {"gelu", "approximate=tanh", "NCHW", "Gelu", "ActivationGrad"},
    {"swish", "alpha=1.5", "NCHW", "Swish", "ActivationGrad"},
    {"hard_swish", "", "NCHW", "HardSwish", "ActivationGrad"},
    {"clip", "min=0.5 max=2.5", "NCHW", "Clip", "ActivationGrad", .rounds_integers = true},
    {"add", "", "NCHW NCHW", "Add"},
    {"add", "axis=1", "NCHW C", "Add"},
    {"sub", "", "N1H1 1C1W"},
    {"sub", "axis=1", "CH NCHW"},
    {"mul", "", "NCHW NC11", "Mul"},
    {"div", "", "NCHW +W", .rounds_integers = true},
    {"div", "", ". +NCHW", .rounds_integers = true},
    {"sum", "scales=2,-1,3", "NCHW NCHW NCHW", "Sum"},
    {"sum", "scales=2,5,3", ". 0 ."},
    {"softmax", "", "TC", "Softmax", "SoftmaxGrad"},
    {"softmax", "axis=1", "NCHW", "Softmax", "SoftmaxGrad"},
    {"log_softmax", "axis=-2", "NCHW", "LogSoftmax", "LogSoftmaxGrad"},
    {"matmul", "", "N2HC 2CK", "MatMul", "MatMul"},
    {"flat_matmul", "x_num_col_dims=2 y_num_col_dims=2", "NCHW HW2K", "MatMul"},
    {"fc", "activation=gelu", "@TC CK K", "MatMul", "Gemm"},
    {"fc", "num_flatten_dims=2", "NHC CK NHW WK K", "MatMul", "Gemm"},
    {"conv", "pads=1,1,1,1", "NCHW KC33 K", "Conv", "ConvGradInput"},
    {"conv", "strides=2,1 dilations=1,2 group=2", "N6HW 8322", "Conv", "ConvGradWeights"},
    {"conv_transpose", "strides=2,2", "NCHW CK22 K", "ConvTranspose"},
    {"max_pool", WINDOW, "NCHW", "MaxPool", "MaxPoolGrad"},
    {"max_pool", "kernel_shape=2,2 strides=2,2 ceil_mode=1", "NCHW", "MaxPool"},
    {"max_pool", "output_size=3,2", "NCHW"},
    {"avg_pool", WINDOW, "NCHW", "AveragePool", "AveragePoolGrad"},
    {"avg_pool", WINDOW " exclusive=0 ceil_mode=1", "NCHW"},
    {"avg_pool", "output_size=3,2", "NCHW"},
    {"avg_pool", "global=1", "NCHW", "GlobalAveragePool"},
    {"batch_norm", "", "NCHW C C C +C"},
    {"batch_norm", "training_mode=1", "NCHW C C C +C", "BatchNormalization",
     "BatchNormalizationGrad"},
    {"layer_norm", "", "NHC C C", "LayerNormalization", "LayerNormalizationGrad"},
    {"embedding", "padding_idx=1", "CK #T"},
    {"embedding", "sparse=1", "CK #NH"},
    {"sequence_pool", "pooltype=SQRT", "@TC"},
    {"sequence_pool", "pooltype=MAX", "@TC"},
    {"sequence_conv", "context_start=-1 context_length=3", "@T2 6K", "MatMul"},
    {0}};

int64_t draw_integer(uint64_t *seed, int64_t low, int64_t high) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)((*seed >> 24) % (uint64_t)(high - low + 1));
}

static double draw_value(uint64_t *seed, hr_dtype exact_in) {
    double sign = draw_integer(seed, 0, 1) ? 1 : -1;
    if (exact_in == HR_I32) return sign * (double)draw_integer(seed, 1, 4);
    double value = (double)(2 * draw_integer(seed, 4, 127) + 1) / 64;
    return sign * (exact_in == HR_F64 ? value + (double)draw_integer(seed, 0, 9999) * 1e-6 : value);
}

hr_tensor *draw_tensor(uint64_t *seed, int rank, const int64_t *dims, hr_dtype exact_in) {
    hr_tensor *tensor;
    if (hr_tensor_create(HR_F64, rank, dims, &tensor) != HR_OK) return NULL;
    double *values = hr_tensor_data(tensor);
    for (int64_t i = hr_tensor_count(tensor); i--;) values[i] = draw_value(seed, exact_in);
    return tensor;
}

/* Four sequences, of which one is empty. */
static hr_status cut_into_sequences(hr_tensor *tensor) {
    int64_t rows = hr_tensor_dims(tensor)[0];
    const int64_t *offsets = (int64_t[]){0, 1, 1, rows / 2, rows};
    return hr_tensor_set_lod(tensor, 1, &offsets, (size_t[]){5});
}

static hr_tensor *draw_input(uint64_t *seed, const char *word, const eager_sizes *sizes,
                             hr_dtype exact_in) {
    int64_t dims[8];
    int rank = 0;
    for (const char *at = word + strspn(word, "+#@."); *at && *at != ' '; at++)
        dims[rank++] = *at <= '9' ? *at - '0' : sizes->of[(int)*at];
    hr_tensor *tensor = draw_tensor(seed, rank, dims, exact_in), *ids = NULL;
    if (!tensor) return NULL;
    double *values = hr_tensor_data(tensor);
    for (int64_t i = hr_tensor_count(tensor); i--;) {
        if (*word == '+') values[i] = fabs(values[i]);
        if (*word == '#') values[i] = (double)draw_integer(seed, 0, sizes->of['C'] - 1);
    }
    if (*word == '#')
        hr_tensor_convert(tensor, HR_I64, HR_ROW_MAJOR, &ids);
    else if (*word != '@' || cut_into_sequences(tensor) == HR_OK)
        return tensor;
    hr_tensor_release(tensor);
    return ids;
}

static eager_inputs all_or_none(eager_inputs inputs) {
    for (size_t i = 0; i < inputs.count; i++)
        if (!inputs.items[i]) release_inputs(&inputs);
    return inputs;
}

eager_inputs draw_inputs(uint64_t *seed, const eager_case *c, const eager_sizes *sizes,
                         hr_dtype exact_in) {
    eager_inputs inputs = {0};
    for (const char *word = c->inputs; *word; word += strspn(word, " ")) {
        inputs.items[inputs.count++] = draw_input(seed, word, sizes, exact_in);
        word += strcspn(word, " ");
    }
    return all_or_none(inputs);
}

hr_tensor *convert_operand(const hr_tensor *tensor, hr_dtype dtype, hr_layout layout) {
    hr_tensor *converted = NULL;
    hr_tensor_convert(tensor, hr_tensor_dtype(tensor) == HR_I64 ? HR_I64 : dtype,
                      hr_tensor_rank(tensor) >= 3 ? layout : HR_ROW_MAJOR, &converted);
    return converted;
}

eager_inputs convert_inputs(const eager_inputs *inputs, hr_dtype dtype, hr_layout layout) {
    eager_inputs converted = *inputs;
    for (size_t i = 0; i < inputs->count; i++)
        converted.items[i] = convert_operand(inputs->items[i], dtype, layout);
    return all_or_none(converted);
}

void release_inputs(eager_inputs *inputs) {
    for (size_t i = 0; i < inputs->count; i++) hr_tensor_release(inputs->items[i]);
    *inputs = (eager_inputs){0};
}

hr_request gradient_request(const hr_tensor *input, hr_request wanted) {
    return hr_tensor_dtype(input) == HR_I64 ? HR_SKIP : wanted;
}

hr_status create_operator(const char *name, const char *attributes, const char *kernels,
                          int threads, hr_operator **out_operator) {
    char count[16];
    snprintf(count, sizeof count, "%d", threads);
    hr_options *options = NULL;
    hr_status status = hr_options_create(&options);
    if (status == HR_OK) status = hr_options_set(options, "kernels", kernels);
    if (status == HR_OK) status = hr_options_set(options, "threads", count);
    if (status == HR_OK) status = hr_operator_create(name, attributes, options, out_operator);
    hr_options_release(options);
    return status;
}
