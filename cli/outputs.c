#include "outputs.h"

#include <fts.h>
#include <headrace_data.h>
#include <libgen.h>
#include <sys/stat.h>

#include "common/ports.h"
#include "description.h"
#include "text.h"

static const char *const reading_flags[] = {"input",      "data",        "labels", "val-data",
                                            "val-labels", "calibration", "weights"};
static const char *const writing_flags[] = {"out", "log", "checkpoint", "trace"};

static bool is_same_entry(const struct stat *first, const struct stat *second) {
    return first->st_dev == second->st_dev && first->st_ino == second->st_ino;
}

static bool is_same_file(const char *first, const char *second) {
    struct stat facts[2];
    return stat(first, &facts[0]) == 0 && stat(second, &facts[1]) == 0 &&
           is_same_entry(&facts[0], &facts[1]);
}

static bool folder_holds(char *folder, const struct stat *wanted) {
    FTS *tree = fts_open((char *[]){folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    bool is_found = false;
    for (FTSENT *entry; tree && !is_found && (entry = fts_read(tree));)
        is_found = entry->fts_info == FTS_F && is_same_entry(entry->fts_statp, wanted);
    if (tree) fts_close(tree);
    return is_found;
}

/* The source is [NAME=]FILE[:ARRAY] or [NAME=]FOLDER, and a name or a path may hold '='. */
static bool source_reads(const char *source, const char *path) {
    struct stat wanted, facts;
    bool reads = false;
    if (stat(path, &wanted) != 0 || !S_ISREG(wanted.st_mode)) return false;
    for (; source && !reads; source = strchr(source, '=') ? strchr(source, '=') + 1 : NULL) {
        char *file = format_text("%.*s", (int)hrd_file_length(source), source);
        if (stat(file, &facts) == 0)
            reads = S_ISDIR(facts.st_mode) ? hr_image_probe(path) && folder_holds(file, &wanted)
                                           : is_same_entry(&facts, &wanted);
        free(file);
    }
    return reads;
}

const char *flag_that_reads(const arguments *args, const char *path) {
    const char *source;
    for (size_t i = 0; i < COUNT_OF(reading_flags); i++)
        for (size_t position = 0; (source = next_flag_value(args, reading_flags[i], &position));)
            if (source_reads(source, path)) return reading_flags[i];
    return NULL;
}

void check_output(const arguments *args, const hr_model *model, const char *path) {
    if (hr_model_has_file(model, path))
        fail_usage("writing %s would replace a file of the model; give another name", path);
    if (flag_that_reads(args, path))
        fail_usage("writing %s would replace what --%s reads; give another name", path,
                   flag_that_reads(args, path));
}

static void check_model_output(const arguments *args, const hr_model *model, const char *path) {
    static const double largest_whole_file = 2e9;
    json_t *description = describe_model(model);
    bool is_onnx = strcmp(text_at(description, "format"), "onnx") == 0;
    bool needs_data_file = number_at(description, "weight_bytes") > largest_whole_file;
    json_decref(description);
    if (is_onnx && is_same_file(path, args->operands[0])) return;
    check_output(args, model, path);
    char *data_path = format_text("%s.data", path);
    if (needs_data_file) check_output(args, model, data_path);
    free(data_path);
}

/* Neither need exist yet. */
static bool is_same_place(const char *first, const char *second) {
    char *copies[] = {format_text("%s", first), format_text("%s", second)};
    const char *names[] = {strrchr(first, '/'), strrchr(second, '/')};
    bool is_same =
        is_same_file(first, second) ||
        (strcmp(names[0] ? names[0] + 1 : first, names[1] ? names[1] + 1 : second) == 0 &&
         is_same_file(dirname(copies[0]), dirname(copies[1])));
    free(copies[0]);
    free(copies[1]);
    return is_same;
}

void check_outputs(const arguments *args, const hr_model *model) {
    const command_spec *command = args->command;
    bool is_out_a_model = command->usual_flags && strstr(command->usual_flags, "OUT.onnx");
    if (command->operands[1] && strcmp(command->operands[1], "OUT.onnx") == 0)
        check_model_output(args, model, args->operands[1]);
    for (size_t i = 0; i < COUNT_OF(writing_flags); i++) {
        const char *path = flag_value(args, writing_flags[i]);
        if (!path) continue;
        if (is_out_a_model && strcmp(writing_flags[i], "out") == 0)
            check_model_output(args, model, path);
        else
            check_output(args, model, path);
        for (size_t earlier = 0; earlier < i; earlier++) {
            const char *other = flag_value(args, writing_flags[earlier]);
            if (other && is_same_place(path, other))
                fail_usage("--%s and --%s are the same file", writing_flags[i],
                           writing_flags[earlier]);
        }
    }
}
