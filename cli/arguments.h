/* The command line. One table of flags gives the parser, the checks of their values and --help. */
#ifndef CLI_ARGUMENTS_H
#define CLI_ARGUMENTS_H

#include "common/numbers.h"
#include "report.h"

typedef struct flag {
    const char *name;
    const char *value_name; /* NULL for a switch */
    const char *help;
    /* Returns NULL for a good value, or else what was expected. NULL accepts anything. */
    const char *(*check)(const char *value);
    char letter;
} flag_spec;

typedef struct flag_group {
    const char *title;
    const flag_spec *flags; /* ends with {0} */
    bool are_options;       /* of the library, which checks their values */
    bool are_data_options;  /* likewise, of the data library */
} flag_group;

enum { MAX_OPERANDS = 2, MAX_FLAG_GROUPS = 12 };

typedef struct argument {
    const flag_group *group;
    const flag_spec *flag;
    const char *value; /* "" for a switch */
} argument;

typedef struct arguments {
    const struct command *command;
    const char *operands[MAX_OPERANDS];
    argument *given;
    size_t count;
} arguments;

typedef struct command {
    const char *name;
    const char *operands[MAX_OPERANDS];
    const char *usual_flags; /* for the usage line, such as "-o OUT.onnx"; or NULL */
    const char *summary, *details;
    const flag_group *groups[MAX_FLAG_GROUPS];
    void (*execute)(const arguments *args); /* returns only on success */
} command_spec;

/* Parses the words after the command's name, which is words[0]; then executes it or shows help. */
void invoke_command(const command_spec *command, int word_count, char **words);

/* The last value of a flag, or NULL. */
const char *flag_value(const arguments *args, const char *name);
/* Each value of a flag in turn, then NULL. `position` starts at 0. */
const char *next_flag_value(const arguments *args, const char *name, size_t *position);
/* The values of a repeatable flag, for free(). */
const char **flag_values(const arguments *args, const char *name, size_t *out_count);
/* As flag_value, for a flag without which the command cannot work. */
const char *required_flag(const arguments *args, const char *name);
double flag_number(const arguments *args, const char *name, double fallback);

/* "plain_op" for "plain-op"; for free(). */
char *option_name(const char *flag);

const char *check_count(const char *value);
const char *check_positive_number(const char *value);

#endif
