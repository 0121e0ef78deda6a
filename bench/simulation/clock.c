/* Turns a copy of the library into a simulator of many cores. The linker sends three of its calls
 * here: the parts of a loop then run one after another, each timed alone, and the clock that the
 * profile reads advances only by the loop's critical path and a barrier. For one calling thread. */
#include <math.h>

#include "base/parallel.h"
#include "base/thread_pool.h"

enum { MOST_THREADS = 1024 };

/* What the clock tells. simulate.py has the same list. */
enum { CRITICAL_PATH, WORK, SERIAL, LOOPS, THREADS };

double real_seconds(void) __asm__("__real_hr_seconds");
__typeof__(hr_parallel_balanced) real_balanced __asm__("__real_hr_parallel_balanced");
double simulated_seconds(void) __asm__("__wrap_hr_seconds");
__typeof__(hr_parallel_balanced) simulated_balanced __asm__("__wrap_hr_parallel_balanced");
__typeof__(hr_thread_pool_run) simulated_run __asm__("__wrap_hr_thread_pool_run");
__attribute__((visibility("default"))) void simulation_configure(int reading, double barrier);

static int clock_reading;
static double barrier_seconds;
/* Since the start: the real time in loops, and what they add to each reading. */
static double seconds_in_loops, totals[THREADS + 1];

/* The loop in progress. */
static int thread_count;
static bool is_balanced;
static double loads[MOST_THREADS];

void simulation_configure(int reading, double barrier) {
    clock_reading = reading;
    barrier_seconds = barrier;
}

double simulated_seconds(void) {
    return totals[clock_reading] + (clock_reading < LOOPS ? real_seconds() - seconds_in_loops : 0);
}

void simulated_run(int parts, bool spins, hr_part_function *function, void *argument) {
    const double start = real_seconds();
    thread_count = parts;
    for (int part = 0; part < parts; part++) loads[part] = 0;
    for (int part = 0; part < parts; part++) {
        const double before = real_seconds();
        function(argument, part, parts);
        if (!is_balanced) loads[part] = real_seconds() - before;
    }
    double longest = 0;
    for (int part = 0; part < parts; part++) {
        longest = fmax(longest, loads[part]);
        totals[WORK] += loads[part];
    }
    totals[CRITICAL_PATH] += longest + barrier_seconds;
    totals[LOOPS] += 1;
    totals[THREADS] += parts;
    thread_count = 0;
    seconds_in_loops += real_seconds() - start;
}

typedef struct items {
    hr_range_function *function;
    void *argument;
} items;

/* List scheduling: each item goes to the thread that is free first. */
static void time_items(void *argument, int64_t begin, int64_t end, int thread) {
    const items *loop = argument;
    const double before = real_seconds();
    loop->function(loop->argument, begin, end, thread);
    const double spent = real_seconds() - before;
    int first_free = 0;
    for (int i = 1; i < thread_count; i++)
        if (loads[i] < loads[first_free]) first_free = i;
    loads[first_free] += spent;
}

void simulated_balanced(int64_t count, int64_t cost_per_item, hr_range_function *function,
                        void *argument) {
    if (thread_count || count < 2 || hr_threads_for(count * cost_per_item) == 1) {
        real_balanced(count, cost_per_item, function, argument);
        return;
    }
    is_balanced = true;
    real_balanced(count, cost_per_item, time_items, &(items){function, argument});
    is_balanced = false;
}
