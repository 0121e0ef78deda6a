/* A whole program: open a model, run it on our own memory, read the result, close.
 * Usage: classify examples/demo/fashion.onnx */
#include <headrace.h>
#include <stdio.h>

int main(int argc, char **argv) {
    float pixels[28][28] = {0};
    for (int row = 0; row < 28; row++) /* two bright legs: trousers, class 1 */
        for (int i = 0; i < 4; i++) pixels[row][9 + i] = pixels[row][15 + i] = 0.8F;

    hr_model *model = NULL;
    hr_context *context = NULL;
    hr_tensor *input = NULL, *output = NULL;
    bool ok = hr_model_open(argc > 1 ? argv[1] : "fashion.onnx", NULL, &model) == HR_OK &&
              hr_context_create(model, &context) == HR_OK &&
              hr_tensor_wrap(HR_F32, 4, (int64_t[]){1, 1, 28, 28}, pixels, &input) == HR_OK &&
              hr_context_run(context, &input, 1, &output, 1) == HR_OK;
    if (!ok) fprintf(stderr, "%s\n", hr_last_error());
    for (int i = 0; ok && i < hr_tensor_count(output); i++)
        printf("class %d: %.4f\n", i, ((const float *)hr_tensor_data(output))[i]);

    hr_tensor_release(output);
    hr_tensor_release(input);
    hr_context_release(context);
    hr_model_release(model);
    return ok ? 0 : 1;
}
