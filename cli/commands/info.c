#include <stdlib.h>
#include <string.h>

#include "commands/commands.h"
#include "description.h"
#include "inputs/inputs.h"
#include "plan_graph.h"
#include "table.h"
#include "text.h"

enum { MAX_FACT_BYTES = 200 };

static const flag_group report_flags = {
    "Report", (const flag_spec[]){
                  {"plan", NULL, "run once, and show each step's kernel, layouts and fusion"},
                  {"dot", NULL, "write the plan for Graphviz, with layouts and reorders marked"},
                  {"json", NULL, "write the report as JSON"},
                  {0},
              }};

typedef const hr_port *port_getter(const hr_model *model, size_t index);

/* `tensors` are those of the run, or all NULL. */
static json_t *describe_ports(const hr_model *model, port_getter *get_port,
                              hr_tensor *const *tensors) {
    json_t *ports = json_array();
    for (size_t i = 0; get_port(model, i); i++) {
        json_t *port = describe_port(get_port(model, i));
        char *actual = tensors[i] ? show_tensor(tensors[i]) : NULL;
        if (actual) json_object_set_new(port, "actual", json_string(actual));
        free(actual);
        json_array_append_new(ports, port);
    }
    return ports;
}

static void print_ports(const char *title, const hr_model *model, port_getter *get_port,
                        hr_tensor *const *tensors) {
    print_line("%s", title);
    text_table ports = {"llll"};
    for (size_t i = 0; get_port(model, i); i++) {
        table_add(&ports, "%s", hr_port_name(get_port(model, i)));
        table_take(&ports, show_port(get_port(model, i)));
        table_add(&ports, "%s", tensors[i] ? "->" : "");
        table_take(&ports, tensors[i] ? show_tensor(tensors[i]) : format_text("%s", ""));
    }
    table_print(&ports);
}

/* Metadata may hold a whole vocabulary, which only --json gives in full. */
static void add_facts(text_table *facts, json_t *object) {
    const char *key;
    const json_t *value;
    json_object_foreach(object, key, value) {
        char *text = show_json(value);
        table_add(facts, "%s", key);
        table_add(facts, "%.*s%s", MAX_FACT_BYTES, text,
                  strlen(text) > MAX_FACT_BYTES ? "..." : "");
        free(text);
    }
}

static void print_section(const char *title, const char *alignments, json_t *object) {
    if (!json_object_size(object)) return;
    print_line("%s", title);
    text_table facts = {alignments};
    add_facts(&facts, object);
    table_print(&facts);
}

static void print_model(const model_session *session, const json_t *description) {
    print_line("%s model: %.0f nodes, %.0f parameters, %s of weights",
               text_at(description, "format"), number_at(description, "nodes"),
               number_at(description, "parameters"),
               show_bytes(number_at(description, "weight_bytes")).text);
    print_section("properties", "ll", json_object_get(description, "properties"));
    print_section("metadata", "ll", json_object_get(description, "metadata"));
    print_ports("inputs", session->model, hr_model_input, session->inputs);
    print_ports("outputs", session->model, hr_model_output, session->outputs);
    print_section("operators", "lr", json_object_get(description, "operators"));
}

static void print_values(int indent, const char *role, const json_t *values) {
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *value = json_array_get(values, i);
        if (!json_is_object(value)) continue;
        char *shape = show_json(json_object_get(value, "shape"));
        print_line("%*s%-8s %s%s %s  %s", indent, "", role, text_at(value, "dtype"), shape,
                   text_at(value, "layout"), text_at(value, "name"));
        free(shape);
    }
}

static void print_step(size_t number, const json_t *step) {
    int indent = 6 + 4 * (int)number_at(step, "depth");
    char *operators = show_step_operators(step), *kernel = show_step_kernel(step);
    bool runs = !json_is_false(json_object_get(step, "runs"));
    print_line("%*zu  %s  %s", indent - 2, number, operators, step_name(step));
    print_line("%*skernel   %s%s", indent, "", kernel, runs ? "" : ", no work during a run");
    free(operators);
    free(kernel);
    const json_t *nodes = json_object_get(step, "nodes"),
                 *declined = json_object_get(step, "declined");
    for (size_t i = 1; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        print_line("%*sfused    %s  %s", indent, "", text_at(node, "op"), text_at(node, "name"));
    }
    print_values(indent, "in", json_object_get(step, "inputs"));
    print_values(indent, "out", json_object_get(step, "outputs"));
    for (size_t i = 0; i < json_array_size(declined); i++) {
        const json_t *refusal = json_array_get(declined, i);
        print_line("%*sdeclined %s: %s", indent, "", text_at(refusal, "kernel"),
                   text_at(refusal, "reason"));
    }
}

static void print_plan(const json_t *plan) {
    const json_t *steps = json_object_get(plan, "steps");
    print_line("plan: %zu steps, %.0f reorders, %s of activations, %.0f threads",
               json_array_size(steps), number_at(plan, "reorders"),
               show_bytes(number_at(plan, "arena_bytes")).text, number_at(plan, "threads"));
    for (size_t i = 0; i < json_array_size(steps); i++) print_step(i, json_array_get(steps, i));
}

static void execute(const arguments *args) {
    bool is_graph = flag_value(args, "dot") != NULL;
    if (is_graph && flag_value(args, "json")) fail_usage("give either --dot or --json");
    model_session session = open_session(args, NULL);
    json_t *report = describe_model(session.model);
    bool has_plan = is_graph || flag_value(args, "plan");
    if (has_plan || flag_value(args, "shape") || flag_value(args, "input")) {
        gather_inputs(&session, args, MAKE_UP_MISSING_INPUTS);
        run_session(&session);
    }
    if (has_plan) json_object_set_new(report, "plan", describe_run(session.context));
    if (is_graph) {
        print_plan_graph(session.model, json_object_get(report, "plan"));
    } else if (flag_value(args, "json")) {
        json_object_set_new(report, "inputs",
                            describe_ports(session.model, hr_model_input, session.inputs));
        json_object_set_new(report, "outputs",
                            describe_ports(session.model, hr_model_output, session.outputs));
        print_json(report);
    } else {
        print_model(&session, report);
        if (has_plan) print_plan(json_object_get(report, "plan"));
    }
    json_decref(report);
    close_session(&session);
}

const command_spec info_command = {
    .name = "info",
    .operands = {"MODEL"},
    .summary = "Describe a model, and with --plan how it runs",
    .details =
        "In a shape, a name or ? is a dynamic dimension, and ~N a size that the file suggests.\n"
        "With --plan, --shape or -i the model runs once; inputs not given are made up.\n\n"
        "Examples:\n"
        "  headrace info model.onnx\n"
        "  headrace info detector.onnx --plan --shape x=1x3x640x640\n"
        "  headrace info model.onnx --dot | dot -Tsvg >plan.svg\n",
    .groups = {&report_flags, &input_flags, &image_flags, &model_flags, &engine_flags},
    .execute = execute,
};
