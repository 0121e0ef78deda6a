#include "summary.h"

#include <math.h>
#include <stdlib.h>

#include "description.h"
#include "table.h"
#include "text.h"
#include "values.h"

enum { VALUES_SHOWN = 10 };

static void print_heading(const char *name, const hr_tensor *tensor) {
    char *type = show_tensor(tensor);
    print_line("%s: %s", name, type);
    free(type);
}

static void print_statistics(const hr_tensor *tensor, int digits) {
    double values[VALUE_CHUNK], lowest = NAN, highest = NAN, sum = 0;
    size_t count = 0, nan_count = 0;
    for (size_t size; (size = read_values(tensor, count, values, VALUE_CHUNK)); count += size) {
        for (size_t i = 0; i < size; i++) {
            lowest = fmin(lowest, values[i]);
            highest = fmax(highest, values[i]);
            if (isnan(values[i]))
                nan_count++;
            else
                sum += values[i];
        }
    }
    if (nan_count < count)
        print_line("  min %.*g  max %.*g  mean %.6g", digits, lowest, digits, highest,
                   sum / (double)(count - nan_count));
    if (nan_count) print_line("  %zu of %zu values are NaN", nan_count, count);
}

void print_summary(const char *name, const hr_tensor *tensor) {
    print_heading(name, tensor);
    double values[VALUES_SHOWN];
    size_t shown = read_values(tensor, 0, values, VALUES_SHOWN);
    if (!shown) return;
    int digits = is_float(hr_tensor_dtype(tensor)) ? 6 : 15;
    if (shown > 1) print_statistics(tensor, digits);
    printf("  values");
    for (size_t i = 0; i < shown; i++) printf(" %.*g", digits, values[i]);
    puts(hr_tensor_count(tensor) > VALUES_SHOWN ? " ..." : "");
}

static void apply_softmax(double *scores, size_t count) {
    double highest = -INFINITY, sum = 0;
    for (size_t i = 0; i < count; i++) highest = fmax(highest, scores[i]);
    for (size_t i = 0; i < count; i++) sum += scores[i] = exp(scores[i] - highest);
    for (size_t i = 0; i < count; i++) scores[i] /= sum;
}

static bool are_probabilities(const double *scores, size_t count) {
    static const double rounding = 1e-3;
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += scores[i] >= 0 ? scores[i] : NAN;
    return fabs(sum - 1) < rounding;
}

static void print_best(double *scores, size_t classes, const ranking_style *ranking) {
    if (ranking->applies_softmax) apply_softmax(scores, classes);
    size_t *order = rank_scores(scores, classes);
    text_table best = {"rrl"};
    for (size_t i = 0; i < classes && i < ranking->count; i++) {
        size_t index = order[i];
        table_add(&best, "%zu", index);
        table_add(&best, "%.4f", scores[index]);
        table_add(&best, "%s", index < ranking->labels.count ? ranking->labels.names[index] : "");
    }
    table_print(&best);
    free(order);
}

void print_ranking(const char *name, const hr_tensor *tensor, const ranking_style *ranking) {
    print_heading(name, tensor);
    size_t count = (size_t)hr_tensor_count(tensor), classes = 1;
    if (!count) return;
    int rank = hr_tensor_rank(tensor);
    /* Axis 0 of a matrix is the batch, even where each row has one score. */
    for (int axis = rank - 1; axis >= (rank > 1) && classes == 1; axis--)
        classes = (size_t)hr_tensor_dims(tensor)[axis];
    if (ranking->labels.count && ranking->labels.count != classes)
        notice("found %zu label%s for the %zu classes of '%s', so they may be the wrong ones",
               ranking->labels.count, ranking->labels.count == 1 ? "" : "s", classes, name);
    double *scores = allocate(classes, sizeof *scores);
    for (size_t row = 0; row < count / classes; row++) {
        if (count > classes) print_line("row %zu", row);
        read_values(tensor, row * classes, scores, classes);
        if (!row && ranking->applies_softmax && are_probabilities(scores, classes))
            notice("'%s' holds probabilities already, which --softmax flattens", name);
        print_best(scores, classes, ranking);
    }
    free(scores);
}
