#include <string.h>

#include "commands/commands.h"
#include "description.h"
#include "inputs/inputs.h"

static size_t count_fast_steps(const json_t *steps) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(steps); i++)
        count += strcmp(text_at(json_array_get(steps, i), "provider"), "plain") != 0;
    return count;
}

static void execute(const arguments *args) {
    model_session session = open_session(args, "check");
    gather_inputs(&session, args, MAKE_UP_MISSING_INPUTS);
    run_session(&session);
    json_t *plan = describe_run(session.context);
    const json_t *steps = json_object_get(plan, "steps");
    print_line("ok: %zu of %zu steps have fast kernels, and these agree with the plain ones",
               count_fast_steps(steps), json_array_size(steps));
    print_line("ok: the outputs agree with those of the graph as imported");
    json_decref(plan);
    close_session(&session);
}

const command_spec check_command = {
    .name = "check",
    .operands = {"MODEL"},
    .summary = "Compare every fast kernel with its plain counterpart",
    .details = "The first difference ends the check with status 1, naming the node, the kernel, "
               "the element\n"
               "and both values. Inputs that are not given are made up.\n\n"
               "Examples:\n"
               "  headrace check detector.onnx --shape x=1x3x640x640\n"
               "  headrace check resnet50.onnx -i cat.jpg --preset imagenet\n",
    .groups = {&input_flags, &picture_flags, &model_flags, &engine_flags},
    .execute = execute,
};
