#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "commands/commands.h"
#include "description.h"
#include "inputs/inputs.h"
#include "progress.h"
#include "table.h"
#include "text.h"
#include "trace.h"
#include "values.h"

enum { DEFAULT_SECONDS = 2, MIN_RUNS = 5, MAX_RUNS = 100000, MAX_WARMUP_RUNS = 20 };
enum { SLOWEST_SHOWN = 3 };
static const double warmup_seconds = 0.2;

static const flag_group measurement_flags = {
    "Measurement", (const flag_spec[]){
                       {"runs", "N", "time exactly N runs", check_count},
                       {"seconds", "S", "or run for this long (default: 2), 5 to 100000 times",
                        check_positive_number},
                       {"profile", NULL, "show the time, share and GFLOP/s of each step"},
                       {"trace", "FILE", "profile, and write the mean run as Chrome trace JSON"},
                       {"json", NULL, "write the report as JSON"},
                       {0},
                   }};

static const struct {
    const char *name;
    double fraction;
} percentiles[] = {{"min", 0}, {"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"max", 1}};

/* Not getrusage's figure, which starts at the size of the process that launched the tool. */
static json_int_t peak_memory_bytes(void) {
    static const char label[] = "VmHWM:";
    char *status;
    require(hr_text_load("/proc/self/status", &status));
    const char *line = strstr(status, label);
    json_int_t kibibytes = line ? strtoll(line + strlen(label), NULL, 10) : 0;
    hr_text_release(status);
    return kibibytes * 1024;
}

static double time_run(model_session *session) {
    double start = seconds_now();
    run_session(session);
    return seconds_now() - start;
}

static int compare_times(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void warm_up(model_session *session) {
    double spent = 0;
    for (int i = 0; i < MAX_WARMUP_RUNS && spent < warmup_seconds; i++) spent += time_run(session);
}

/* Adds "runs" and "latency_ms" to the report. */
static void measure_latency(model_session *session, const arguments *args, json_t *report) {
    size_t count = 0;
    size_t least = (size_t)flag_number(args, "runs", MIN_RUNS),
           most = (size_t)flag_number(args, "runs", MAX_RUNS);
    double budget = flag_number(args, "seconds", DEFAULT_SECONDS), total = 0;
    double *times = allocate(most, sizeof *times);
    for (; count < least || (count < most && total < budget); count++)
        total += times[count] = time_run(session);
    qsort(times, count, sizeof *times, compare_times);

    json_t *latency = json_pack("{sf}", "mean", 1e3 * total / (double)count);
    for (size_t i = 0; i < COUNT_OF(percentiles); i++) {
        size_t rank = (size_t)fmax(1, ceil(percentiles[i].fraction * (double)count));
        json_object_set_new(latency, percentiles[i].name, json_real(1e3 * times[rank - 1]));
    }
    json_object_set_new(report, "runs", json_integer((json_int_t)count));
    json_object_set_new(report, "latency_ms", latency);
    free(times);
}

/* Takes the first run and the warm-up out of the totals. A branch that changed has none. */
static void subtract_earlier_runs(json_t *steps, const json_t *earlier_steps) {
    for (size_t i = 0; i < json_array_size(steps); i++) {
        json_t *step = json_array_get(steps, i);
        const json_t *earlier = json_array_get(earlier_steps, i);
        double calls = number_at(step, "calls") - number_at(earlier, "calls");
        if (calls < 0 || strcmp(step_name(step), step_name(earlier)) != 0) continue;
        json_object_set_new(step, "calls", json_integer((json_int_t)calls));
        json_object_set_new(step, "seconds",
                            json_real(number_at(step, "seconds") - number_at(earlier, "seconds")));
    }
}

/* Adds "ms" (per run), "share" and "gflops" to each step. A loop's time includes its body's. */
static void add_rates(json_t *steps, double runs) {
    double total = 0;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        if (number_at(step, "depth") == 0) total += number_at(step, "seconds");
    }
    for (size_t i = 0; i < json_array_size(steps); i++) {
        json_t *step = json_array_get(steps, i);
        double seconds = number_at(step, "seconds"),
               flops = number_at(step, "flops") * number_at(step, "calls");
        json_object_set_new(step, "ms", json_real(1e3 * seconds / runs));
        json_object_set_new(step, "share", json_real(total > 0 ? seconds / total : 0));
        json_object_set_new(step, "gflops", json_real(seconds > 0 ? flops / seconds * 1e-9 : 0));
    }
}

static json_t *describe_inputs(const model_session *session) {
    json_t *inputs = json_array();
    for (size_t i = 0; i < session->input_count; i++) {
        char *type = show_tensor(session->inputs[i]);
        json_t *name = json_text(hr_port_name(hr_model_input(session->model, i)));
        json_array_append_new(inputs, json_pack("{so ss}", "name", name, "type", type));
        free(type);
    }
    return inputs;
}

static short_text show_milliseconds(const json_t *object, const char *key) {
    return show_seconds(number_at(object, key) / 1e3);
}

static void print_measurements(const json_t *report) {
    const json_t *inputs = json_object_get(report, "inputs"),
                 *latency = json_object_get(report, "latency_ms");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const json_t *input = json_array_get(inputs, i);
        print_line("input         %s %s", text_at(input, "name"), text_at(input, "type"));
    }
    print_line("threads       %.0f", number_at(report, "threads"));
    print_line("load          %s", show_milliseconds(report, "load_ms").text);
    print_line("first result  %s, loading included",
               show_milliseconds(report, "first_result_ms").text);
    printf("latency     ");
    for (size_t i = 0; i < COUNT_OF(percentiles); i++)
        printf("  %s %s", percentiles[i].name,
               show_milliseconds(latency, percentiles[i].name).text);
    print_blank_line();
    print_line("mean          %s over %.0f runs", show_milliseconds(latency, "mean").text,
               number_at(report, "runs"));
    print_line("peak memory   %s", show_bytes(number_at(report, "peak_memory_bytes")).text);
}

static text_table start_profile(void) {
    static const char *const headings[] = {"step",      "time",   "share", "GFLOP/s",
                                           "operators", "kernel", "name"};
    text_table profile = {"rrrrlll"};
    for (size_t i = 0; i < COUNT_OF(headings); i++) table_add(&profile, "%s", headings[i]);
    return profile;
}

static void add_profile_row(text_table *profile, const json_t *steps, size_t index) {
    const json_t *step = json_array_get(steps, index);
    if (number_at(step, "calls") == 0) return;
    char *operators = show_step_operators(step);
    table_add(profile, "%zu", index);
    table_add(profile, "%s", show_milliseconds(step, "ms").text);
    table_add(profile, "%.1f%%", 100 * number_at(step, "share"));
    if (number_at(step, "gflops") > 0)
        table_add(profile, "%.1f", number_at(step, "gflops"));
    else
        table_add(profile, "-");
    table_add(profile, "%*s%s", 2 * (int)number_at(step, "depth"), "", operators);
    table_take(profile, show_step_kernel(step));
    table_add(profile, "%s", step_name(step));
    free(operators);
}

static void print_slowest(const json_t *steps) {
    size_t count = json_array_size(steps);
    double *times = allocate(count, sizeof *times);
    for (size_t i = 0; i < count; i++) times[i] = number_at(json_array_get(steps, i), "ms");
    size_t *order = rank_scores(times, count);
    text_table slowest = start_profile();
    for (size_t i = 0; i < SLOWEST_SHOWN; i++) add_profile_row(&slowest, steps, order[i]);
    print_blank_line();
    print_line("slowest");
    table_print(&slowest);
    free(order);
    free(times);
}

static void print_profile(const json_t *steps) {
    text_table profile = start_profile();
    for (size_t i = 0; i < json_array_size(steps); i++) add_profile_row(&profile, steps, i);
    print_blank_line();
    table_print(&profile);
    if (json_array_size(steps) > SLOWEST_SHOWN) print_slowest(steps);
}

static void execute(const arguments *args) {
    const char *trace = flag_value(args, "trace");
    bool has_profile = trace || flag_value(args, "profile");
    if (trace) check_writable(trace);
    double start = seconds_now();
    model_session session = open_session(args, has_profile ? "profile" : NULL);
    double load = seconds_now() - start;
    gather_inputs(&session, args, MAKE_UP_MISSING_INPUTS);
    double first_result = load + time_run(&session);
    json_t *report = json_pack("{so sf sf}", "inputs", describe_inputs(&session), "load_ms",
                               1e3 * load, "first_result_ms", 1e3 * first_result);
    warm_up(&session);
    json_t *warm_plan = has_profile ? describe_run(session.context) : NULL;
    measure_latency(&session, args, report);
    json_object_set_new(report, "peak_memory_bytes", json_integer(peak_memory_bytes()));

    json_t *plan = describe_run(session.context), *steps = json_object_get(plan, "steps");
    json_object_set(report, "threads", json_object_get(plan, "threads"));
    if (has_profile) {
        subtract_earlier_runs(steps, json_object_get(warm_plan, "steps"));
        add_rates(steps, number_at(report, "runs"));
        json_object_set(report, "steps", steps);
    }
    if (flag_value(args, "json")) {
        print_json(report);
    } else {
        print_measurements(report);
        if (has_profile) print_profile(steps);
    }
    if (trace) write_trace(trace, steps);
    json_decref(warm_plan);
    json_decref(plan);
    json_decref(report);
    close_session(&session);
}

const command_spec bench_command = {
    .name = "bench",
    .operands = {"MODEL"},
    .summary = "Measure load time, latency and peak memory",
    .details = "Latency is measured after a warm-up. Inputs that are not given are made up.\n\n"
               "Examples:\n"
               "  headrace bench resnet50.onnx --threads 4 --profile\n"
               "  headrace bench bert.onnx --shape input_ids=1x128 --json\n",
    .groups = {&measurement_flags, &input_flags, &image_flags, &model_flags, &engine_flags},
    .execute = execute,
};
