#include "progress.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "text.h"

enum { DEFAULT_COLUMNS = 80, NARROWEST_BAR = 5 };

static const double redraw_seconds = 0.1, line_seconds = 10;
static const char full[] = "==============================",
                  empty[] = "                              ";

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

progress_bar start_progress(size_t done, size_t total, const char *format, ...) {
    progress_bar bar = {.done = done, .total = total, .done_before = done, .start = seconds_now()};
    bar.shown = is_terminal() ? 0 : bar.start;
    va_list values;
    va_start(values, format);
    vsnprintf(bar.title, sizeof bar.title, format, values);
    va_end(values);
    return bar;
}

double samples_per_second(const progress_bar *bar) {
    return (double)(bar->done - bar->done_before) / (seconds_now() - bar->start);
}

/* "4:07" or "1:04:07" */
static short_text show_clock(double seconds) {
    int whole = (int)fmin(round(seconds), INT32_MAX);
    short_text shown;
    if (whole < 3600)
        snprintf(shown.text, sizeof shown.text, "%d:%02d", whole / 60, whole % 60);
    else
        snprintf(shown.text, sizeof shown.text, "%d:%02d:%02d", whole / 3600, whole / 60 % 60,
                 whole % 60);
    return shown;
}

/* A line that wraps could not be redrawn, so the bar takes what room the words leave. */
static void draw(const progress_bar *bar, const char *words) {
    struct winsize size;
    int columns =
        ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : DEFAULT_COLUMNS;
    int width = columns - 1 - (int)(strlen(bar->title) + strlen(" [] ") + strlen(words));
    if (width > (int)strlen(full)) width = (int)strlen(full);
    int filled = (int)((double)width * (double)bar->done / (double)bar->total);
    char *line = width < NARROWEST_BAR
                     ? format_text("%s %zu%% %s", bar->title, 100 * bar->done / bar->total, words)
                     : format_text("%s [%.*s%.*s] %s", bar->title, filled, full, width - filled,
                                   empty, words);
    print_status("%.*s", columns - 1, line);
    free(line);
}

void advance_progress(progress_bar *bar, size_t samples, const char *figures) {
    bar->done += samples;
    double now = seconds_now();
    if (bar->done < bar->total && now - bar->shown < redraw_seconds) return;
    if (bar->done < bar->total && now - bar->shown < line_seconds && !is_terminal()) return;
    bar->shown = now;
    double rate = samples_per_second(bar),
           left = ((double)(bar->total - bar->done) + bar->later) / rate;
    char *words = format_text("%s%s%.*f samples/s, %s left", figures, *figures ? ", " : "",
                              rate < 100, rate, show_clock(left).text);
    if (is_terminal())
        draw(bar, words);
    else
        print_status("%s: %zu/%zu, %s", bar->title, bar->done, bar->total, words);
    free(words);
}
