#include "commands/commands.h"
#include "session.h"

static void execute(const arguments *args) {
    hr_model *model = open_model(args, NULL);
    require(hr_model_save(model, args->operands[1]));
    hr_model_release(model);
    print_line("wrote %s", args->operands[1]);
}

const command_spec convert_command = {
    .name = "convert",
    .operands = {"MODEL", "OUT.onnx"},
    .summary = "Write a model as standard ONNX",
    .details = "Dynamic dimensions stay dynamic. What ONNX cannot express is refused by name.\n\n"
               "Examples:\n"
               "  headrace convert ch_PP-OCRv4_det_infer/ detector.onnx\n"
               "  headrace convert model-symbol.json embedding.onnx --output fc1_output\n",
    .groups = {&model_flags},
    .execute = execute,
};
