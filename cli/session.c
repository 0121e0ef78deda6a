#include "session.h"

#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "default_inputs.h"
#include "description.h"
#include "outputs.h"
#include "samples.h"
#include "text.h"

const flag_group model_flags = {
    "Model",
    (const flag_spec[]){
        {"output", "NAME", "return this value, which may be an inner one (repeatable)"},
        {"weights", "FILE", "the weight file of a Paddle or MXNet model"},
        {0},
    },
    .are_options = true};

const flag_group engine_flags = {
    "Engine",
    (const flag_spec[]){
        {"threads", "N", "default: all that the affinity mask and cgroup quota allow"},
        {"wait", "NAME", "spin (default) or sleep: what idle workers do"},
        {"precision", "NAME", "f32 (default), or bf16 for heavy layers where the CPU has it"},
        {"layout", "NAME", "channels_last (default), nChw8c or nChw16c"},
        {"kernels", "NAME",
         "all (default), onednn, simd or plain; the last has only reference kernels"},
        {"plain-op", "KIND", "run this operator kind on its reference kernel (repeatable)"},
        {"plain-node", "NAME", "run this node on its reference kernel (repeatable)"},
        {"no-fusion", NULL, "give every node a step of its own"},
        {"no-passes", NULL, "run the graph as it was imported"},
        {"cache-bytes", "N", "the budget for plans and packed weights that are not in use"},
        {"run-bytes", "N", "the most working memory that one run may take"},
        {0},
    },
    .are_options = true};

static _Atomic(hr_context *) running_context;
static atomic_bool is_interrupted;

/* --plain-op X sets plain_op to X, --check sets check to on, and --no-fusion fusion to off. */
static void set_option(hr_options *options, const argument *given) {
    const flag_spec *flag = given->flag;
    bool is_negated = strncmp(flag->name, "no-", strlen("no-")) == 0;
    char *name = option_name(flag->name + (is_negated ? strlen("no-") : 0));
    const char *state = is_negated ? "off" : "on";
    if (hr_options_set(options, name, flag->value_name ? given->value : state) != HR_OK)
        fail_usage("%s", hr_last_error());
    free(name);
}

hr_options *read_options(const arguments *args) {
    hr_options *options;
    require(hr_options_create(&options));
    for (const argument *given = args->given; given < args->given + args->count; given++)
        if (given->group->are_options) set_option(options, given);
    return options;
}

void set_number_option(hr_options *options, const char *name, int64_t value) {
    char *text = format_text("%" PRId64, value);
    require(hr_options_set(options, name, text));
    free(text);
}

int thread_count(const arguments *args) {
    int threads = (int)flag_number(args, "threads", 0);
    if (threads > 0) return threads;
    json_t *library = describe_library();
    threads = (int)number_at(library, "threads");
    json_decref(library);
    return threads;
}

void show_notices(const json_t *description) {
    const json_t *notices = json_object_get(description, "notices");
    for (size_t i = 0; i < json_array_size(notices); i++)
        notice("%s", json_string_value(json_array_get(notices, i)));
}

static bool names_a_result_file(const char *text) {
    const char *dot = strrchr(text, '.');
    return dot && (strncmp(dot, ".np", strlen(".np")) == 0 || strcmp(dot, ".onnx") == 0);
}

hr_model *open_model(const arguments *args, const char *mode) {
    hr_data_options_release(read_data_options(args)); /* bad usage shows before any file is read */
    hr_options *options = read_options(args);
    if (mode) require(hr_options_set(options, mode, "on"));
    hr_model *model;
    if (hr_model_open(args->operands[0], options, &model) != HR_OK) {
        const char *output = flag_value(args, "output");
        if (output && names_a_result_file(output))
            notice("--output names a value of the model; the file to write comes after -o");
        fail("%s", hr_last_error());
    }
    hr_options_release(options);
    check_outputs(args, model);

    json_t *description = describe_model(model);
    show_notices(description);
    json_decref(description);
    return model;
}

model_session open_session(const arguments *args, const char *mode) {
    model_session session = {.model = open_model(args, mode)};
    add_given_default_inputs(&session, args);
    require(hr_context_create(session.model, &session.context));
    session.input_count = hr_model_input_count(session.model);
    session.output_count = hr_model_output_count(session.model);
    session.inputs = allocate(session.input_count, sizeof(hr_tensor *));
    session.outputs = allocate(session.output_count, sizeof(hr_tensor *));
    return session;
}

static void interrupt(int signal_number) {
    is_interrupted = true;
    hr_context *context = running_context;
    if (context) hr_context_cancel(context);
}

/* Only the first Ctrl-C is caught, so a second ends even a step that takes very long. */
static void catch_interrupt(hr_context *context) {
    running_context = context;
    sigaction(SIGINT,
              &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESETHAND | SA_RESTART},
              NULL);
}

/* A size or a type that the model does not declare is found wrong only by some inner node. */
static void point_at_dynamic_inputs(const model_session *session) {
    for (size_t i = 0; i < session->input_count; i++) {
        const hr_port *port = hr_model_input(session->model, i);
        bool is_dynamic = hr_port_rank(port) < 0;
        for (int axis = 1; axis < hr_port_rank(port); axis++)
            is_dynamic |= hr_port_dim(port, axis) < 0;
        if (!is_dynamic) continue;
        char *given = show_tensor(session->inputs[i]);
        notice("input '%s' was %s; its dimensions are dynamic, but the model may not take these "
               "sizes (see --shape)",
               hr_port_name(port), given);
        free(given);
    }
}

void run_session(model_session *session) {
    if (!running_context) catch_interrupt(session->context);
    hr_status status = hr_context_run(session->context, session->inputs, session->input_count,
                                      session->outputs, session->output_count);
    if (is_interrupted) fail("interrupted");
    if (status == HR_OK) return;
    char *message = format_text("%s", hr_last_error());
    if (status == HR_INVALID) point_at_dynamic_inputs(session);
    fail("%s", message);
}

void close_session(model_session *session) {
    running_context = NULL;
    for (size_t i = 0; i < session->input_count; i++) hr_tensor_release(session->inputs[i]);
    for (size_t i = 0; i < session->output_count; i++) hr_tensor_release(session->outputs[i]);
    for (size_t i = 0; i < session->archive_count; i++)
        hr_bundle_release(session->archives[i].bundle);
    free(session->archives);
    free(session->inputs);
    free(session->outputs);
    hr_context_release(session->context);
    hr_model_release(session->model);
}
