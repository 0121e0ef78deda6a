#include "plan_graph.h"

#include <stdlib.h>
#include <string.h>

#include "description.h"
#include "text.h"

enum { MAX_LINE_BYTES = 60 };

/* `makers`, below, holds the box that made each value: by its layout and name, and by name
 * alone. */

/* One line of a quoted label. Graphviz reads escapes and HTML entities there, and limits its
 * length. The end of a long name is the part that tells it from others. */
static void print_label_line(const char *text) {
    if (strlen(text) > MAX_LINE_BYTES) {
        fputs("...", stdout);
        for (text += strlen(text) - MAX_LINE_BYTES; (*text & 0xC0) == 0x80;) text++;
    }
    char *printable = escape_text(text);
    for (const char *c = printable; *c; c++) {
        if (*c == '"' || *c == '\\') putchar('\\');
        putchar(*c);
        if (*c == '&') fputs("amp;", stdout);
    }
    fputs("\\n", stdout);
    free(printable);
}

static void take_label_line(char *text) {
    print_label_line(text);
    free(text);
}

static const char *layout_colour(const char *layout) {
    if (strcmp(layout, "row_major") == 0) return "gray30";
    if (strcmp(layout, "channels_last") == 0) return "blue3";
    return strncmp(layout, "nChw", 4) == 0 ? "green4" : "darkorange3";
}

static char *held_key(const json_t *value) {
    return format_text("%s %s", text_at(value, "layout"), text_at(value, "name"));
}

static char *any_key(const char *name) {
    return format_text(" %s", name);
}

/* Takes over `key`. */
static void remember(json_t *makers, char *key, json_t *maker) {
    json_object_set(makers, key, maker);
    free(key);
}

static const json_t *recall(const json_t *makers, char *key) {
    const json_t *maker = json_object_get(makers, key);
    free(key);
    return maker;
}

/* A view's reader may see another layout than its maker wrote. */
static const json_t *find_maker(const json_t *makers, const json_t *value) {
    const json_t *maker = recall(makers, held_key(value));
    return maker ? maker : recall(makers, any_key(text_at(value, "name")));
}

/* Nothing for a constant, which has no maker. */
static void print_edge(const json_t *maker, const char *reader, const json_t *value) {
    if (!maker) return;
    const char *layout = text_at(value, "layout"), *colour = layout_colour(layout);
    printf("  %s -> %s [color=%s, fontcolor=%s, label=\"", text_at(maker, "id"), reader, colour,
           colour);
    char *shape = show_json(json_object_get(value, "shape"));
    take_label_line(format_text(" %s%s", text_at(value, "dtype"), shape));
    take_label_line(format_text(" %s", layout));
    free(shape);
    puts("\"];");
}

static void print_port(const char *id, const char *name) {
    printf("  %s [shape=ellipse, fillcolor=lightyellow, label=\"", id);
    print_label_line(name);
    puts("\"];");
}

static void print_box(const char *id, size_t number, const json_t *step) {
    const bool is_reorder = json_array_size(json_object_get(step, "nodes")) == 0;
    const bool is_plain = strcmp(text_at(step, "provider"), "plain") == 0;
    printf("  %s [", id);
    if (json_is_false(json_object_get(step, "runs"))) fputs("style=dashed, ", stdout);
    if (is_reorder)
        fputs("shape=hexagon, fillcolor=salmon, ", stdout);
    else if (!is_plain)
        fputs("fillcolor=lightblue, ", stdout);
    if (number_at(step, "depth") > 0) fputs("peripheries=2, ", stdout);
    printf("label=\"%zu  ", number);
    take_label_line(show_step_operators(step));
    take_label_line(show_step_kernel(step));
    if (!is_reorder) print_label_line(step_name(step));
    puts("\"];");
}

static void print_step(json_t *makers, size_t number, const json_t *step) {
    char *id = format_text("step%zu", number);
    print_box(id, number, step);
    const json_t *inputs = json_object_get(step, "inputs"),
                 *outputs = json_object_get(step, "outputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const json_t *value = json_array_get(inputs, i);
        print_edge(find_maker(makers, value), id, value);
    }
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        json_t *value = json_array_get(outputs, i);
        json_t *maker = json_pack("{ss sO}", "id", id, "value", value);
        remember(makers, held_key(value), maker);
        /* A reorder makes a second copy, and readers of the first still need its maker. */
        if (json_array_size(json_object_get(step, "nodes")) > 0)
            remember(makers, any_key(text_at(value, "name")), maker);
        json_decref(maker);
    }
    free(id);
}

static void print_input(json_t *makers, size_t number, const hr_port *port) {
    json_t *name = json_text(hr_port_name(port));
    json_t *maker = json_pack("{so}", "id", json_sprintf("input%zu", number));
    print_port(text_at(maker, "id"), hr_port_name(port));
    remember(makers, any_key(json_string_value(name)), maker);
    json_decref(maker);
    json_decref(name);
}

/* `source` names its value, which a pass may have taken from an earlier node. */
static void print_output(const json_t *makers, size_t number, const hr_port *port,
                         const json_t *source) {
    char *id = format_text("output%zu", number);
    print_port(id, hr_port_name(port));
    json_t *value = json_pack("{so ss}", "name",
                              json_text(source ? json_string_value(source) : hr_port_name(port)),
                              "layout", "row_major");
    const json_t *maker = find_maker(makers, value), *made = json_object_get(maker, "value");
    print_edge(maker, id, made ? made : value);
    json_decref(value);
    free(id);
}

void print_plan_graph(const hr_model *model, const json_t *plan) {
    puts("digraph plan {\n"
         "  node [shape=box, style=filled, fillcolor=gray92, fontname=Helvetica, fontsize=10];\n"
         "  edge [fontname=Helvetica, fontsize=9];");
    json_t *makers = json_object();
    const json_t *steps = json_object_get(plan, "steps");
    for (size_t i = 0; i < hr_model_input_count(model); i++)
        print_input(makers, i, hr_model_input(model, i));
    for (size_t i = 0; i < json_array_size(steps); i++)
        print_step(makers, i, json_array_get(steps, i));
    for (size_t i = 0; i < hr_model_output_count(model); i++)
        print_output(makers, i, hr_model_output(model, i),
                     json_array_get(json_object_get(plan, "outputs"), i));
    json_decref(makers);
    puts("}");
}
