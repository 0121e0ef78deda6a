/* Greedy decoding on token ids. Each present goes back in as the next past, and so grows in place.
 * Usage: generate DECODER.onnx COUNT ID... */
#include <headrace.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PORTS = 512 };

static void check(hr_status status) {
    if (status == HR_OK) return;
    fprintf(stderr, "%s\n", hr_last_error());
    exit(1);
}

static bool is_past(const hr_model *model, size_t input) {
    return strncmp(hr_port_name(hr_model_input(model, input)), "past", strlen("past")) == 0;
}

static int64_t likeliest(const hr_tensor *logits) {
    const size_t count = (size_t)hr_tensor_count(logits);
    float *values = calloc(count, sizeof *values);
    check(hr_tensor_read(logits, HR_F32, values, count * sizeof *values));
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (values[i] > values[best]) best = i;
    free(values);
    return (int64_t)best;
}

/* The model's first input is the tokens and its first output the logits. Its presents follow in the
 * order of its pasts. */
static void generate(hr_model *model, int64_t *ids, int64_t length, long count) {
    hr_tensor *inputs[MOST_PORTS] = {0}, *outputs[MOST_PORTS] = {0};
    size_t input_count = 0, output_count = 0;
    while (input_count < MOST_PORTS && hr_model_input(model, input_count)) input_count++;
    while (output_count < MOST_PORTS && hr_model_output(model, output_count)) output_count++;
    hr_context *context;
    check(hr_context_create(model, &context));
    for (; count > 0; count--, length = 1) {
        check(hr_tensor_wrap(HR_I64, 2, (int64_t[]){1, length}, ids, &inputs[0]));
        /* The mask and the positions follow from the tokens and the past, which starts empty. */
        for (size_t i = 1; i < input_count; i++)
            if (!inputs[i])
                check(hr_model_make_up_input(model, inputs, i, 0, NULL, NULL, &inputs[i]));
        check(hr_context_run(context, inputs, input_count, outputs, output_count));
        ids[0] = likeliest(outputs[0]);
        printf("%lld\n", (long long)ids[0]);
        for (size_t i = 0, present = 1; i < input_count; i++) {
            hr_tensor_release(inputs[i]);
            inputs[i] = is_past(model, i) ? outputs[present] : NULL;
            if (inputs[i]) outputs[present++] = NULL;
        }
    }
    for (size_t i = 0; i < input_count; i++) hr_tensor_release(inputs[i]);
    for (size_t i = 0; i < output_count; i++) hr_tensor_release(outputs[i]);
    hr_context_release(context);
}

int main(int argc, char **argv) {
    if (argc < 4) {
        fprintf(stderr, "usage: %s DECODER.onnx COUNT ID...\n", argv[0]);
        return 2;
    }
    int64_t *ids = calloc((size_t)argc, sizeof *ids);
    if (!ids) return 1;
    for (int i = 3; i < argc; i++) ids[i - 3] = strtoll(argv[i], NULL, 10);
    hr_model *whole, *model;
    check(hr_model_open(argv[1], NULL, &whole));
    check(hr_model_keep_last_position(whole, 0, &model));
    generate(model, ids, argc - 3, strtol(argv[2], NULL, 10));
    hr_model_release(model);
    hr_model_release(whole);
    free(ids);
    return 0;
}
