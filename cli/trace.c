#include "trace.h"

#include <math.h>
#include <stdlib.h>

#include "description.h"
#include "text.h"

/* Each depth has a track. The steps of a body start under the step that runs them. */
static json_t *trace_events(const json_t *steps) {
    json_t *events = json_array();
    const size_t count = json_array_size(steps);
    double *clocks = allocate(count + 2, sizeof *clocks); /* in microseconds, by depth */
    for (size_t i = 0; i < count; i++) {
        const json_t *step = json_array_get(steps, i);
        const size_t depth = (size_t)number_at(step, "depth");
        if (number_at(step, "calls") == 0 || depth > count) continue;
        const double duration = 1e3 * number_at(step, "ms");
        char *operators = show_step_operators(step);
        json_array_append_new(events, json_pack("{ss ss ss si sI sf sf sO}", "name", operators,
                                                "cat", text_at(step, "provider"), "ph", "X", "pid",
                                                1, "tid", (json_int_t)depth + 1, "ts",
                                                clocks[depth], "dur", duration, "args", step));
        free(operators);
        clocks[depth + 1] = fmax(clocks[depth + 1], clocks[depth]);
        clocks[depth] += duration;
    }
    free(clocks);
    return events;
}

void write_trace(const char *path, const json_t *steps) {
    json_t *trace = json_pack("{so}", "traceEvents", trace_events(steps));
    write_file(path, show_json(trace));
    json_decref(trace);
}
