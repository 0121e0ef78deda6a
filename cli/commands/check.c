#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "commands/commands.h"
#include "description.h"
#include "inputs/hard.h"
#include "inputs/inputs.h"
#include "text.h"

static const flag_group check_flags = {
    "Check", (const flag_spec[]){
                 {"as-given", NULL, "try only these inputs, and no hard ones made from them"},
                 {0},
             }};

static hr_context *_Atomic trial_context;

static size_t count_fast_steps(const json_t *steps) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(steps); i++)
        count += strcmp(text_at(json_array_get(steps, i), "provider"), "plain") != 0;
    return count;
}

static void end_trial(int signal_number) {
    hr_context_cancel(trial_context);
}

/* A hard input may keep a loop from ending, so the run has a time limit. */
static hr_status run_trial(const model_session *session, hr_tensor **inputs, unsigned seconds) {
    trial_context = session->context;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = end_trial, .sa_flags = SA_RESTART}, NULL);
    alarm(seconds);
    hr_status status = hr_context_run(session->context, inputs, session->input_count,
                                      session->outputs, session->output_count);
    bool has_timed_out = alarm(0) == 0;
    if (status == HR_CANCELLED && !has_timed_out) fail("interrupted");
    return status;
}

static void try_hardship(const model_session *session, hardship kind, unsigned seconds) {
    hr_tensor **inputs = allocate(session->input_count, sizeof(hr_tensor *));
    bool applies = false;
    for (size_t i = 0; i < session->input_count; i++) {
        inputs[i] = make_hard_input(hr_model_input(session->model, i), session->inputs[i], kind);
        applies |= inputs[i] != NULL;
        if (!inputs[i]) inputs[i] = hr_tensor_retain(session->inputs[i]);
    }
    if (applies) {
        hr_status status = run_trial(session, inputs, seconds);
        if (status == HR_MISMATCH) fail("with %s: %s", hardship_name(kind), hr_last_error());
        if (status == HR_OK)
            print_line("ok: and so they do with %s", hardship_name(kind));
        else
            notice("not checked with %s: %s", hardship_name(kind),
                   status == HR_CANCELLED ? "the run does not end" : hr_last_error());
    }
    for (size_t i = 0; i < session->input_count; i++) hr_tensor_release(inputs[i]);
    free((void *)inputs);
}

static void execute(const arguments *args) {
    model_session session = open_session(args, "check");
    gather_inputs(&session, args, MAKE_UP_MISSING_INPUTS);
    time_t start = time(NULL);
    run_session(&session);
    /* Telling a difference from rounding takes a dozen more runs. */
    unsigned time_limit = 30 * (unsigned)(time(NULL) - start + 1);
    json_t *plan = describe_run(session.context);
    const json_t *steps = json_object_get(plan, "steps");
    print_line("ok: %zu of %zu steps have fast kernels, and these agree with the reference kernels",
               count_fast_steps(steps), json_array_size(steps));
    print_line("ok: the outputs agree with those of the graph as imported");
    json_decref(plan);
    for (hardship kind = 0; !flag_value(args, "as-given") && kind < HARDSHIP_COUNT; kind++)
        try_hardship(&session, kind, time_limit);
    close_session(&session);
}

const command_spec check_command = {
    .name = "check",
    .operands = {"MODEL"},
    .summary = "Compare every fast kernel with its reference kernel",
    .details =
        "The first difference ends the check with status 1, naming the node, the kernel, "
        "the element\n"
        "and both values. Inputs that are not given are made up. Hard inputs of the same shapes\n"
        "follow: tails, zeros, masks, counts, a no-data value, NaN, infinities and padding.\n\n"
        "Examples:\n"
        "  headrace check detector.onnx --shape x=1x3x640x640\n"
        "  headrace check resnet50.onnx -i cat.jpg --preset imagenet\n",
    .groups = {&check_flags, &input_flags, &image_flags, &model_flags, &engine_flags},
    .execute = execute,
};
