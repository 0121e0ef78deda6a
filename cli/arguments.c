#include "arguments.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "spelling.h"
#include "text.h"

enum { MAX_FLAGS = 128, OPERAND_CODE = 1, FIRST_FLAG_CODE = 256, HELP_COLUMN = 26 };

static const flag_spec help_flag = {"help", NULL, "show this help", .letter = 'h'};

/* A command's flags, in the forms that getopt_long takes. */
typedef struct parser {
    const flag_spec *flags[MAX_FLAGS];
    struct option options[MAX_FLAGS + 1];
    char letters[2 * MAX_FLAGS + 3];
    int count;
} flag_parser;

static void add_flag(flag_parser *parser, const flag_spec *flag) {
    if (parser->count == MAX_FLAGS) fail("a command has more than %d flags", MAX_FLAGS);
    int has_value = flag->value_name ? required_argument : no_argument;
    parser->options[parser->count] =
        (struct option){flag->name, has_value, NULL, FIRST_FLAG_CODE + parser->count};
    parser->flags[parser->count++] = flag;
    if (!flag->letter) return;
    char *end = strchr(parser->letters, '\0');
    end[0] = flag->letter;
    if (flag->value_name) end[1] = ':';
}

static const flag_spec *find_flag(const flag_parser *parser, int code) {
    for (int i = 0; i < parser->count && code; i++)
        if (code == FIRST_FLAG_CODE + i || code == parser->flags[i]->letter)
            return parser->flags[i];
    return NULL;
}

static void print_flag(const flag_spec *flag) {
    int width = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");
    width += printf("--%s %s", flag->name, flag->value_name ? flag->value_name : "");
    printf("%*s %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", flag->help);
}

/* For free(). */
static char *show_usage(const command_spec *command) {
    text_builder usage;
    FILE *stream = text_begin(&usage);
    fprintf(stream, "headrace %s", command->name);
    for (int i = 0; i < MAX_OPERANDS && command->operands[i]; i++)
        fprintf(stream, " %s", command->operands[i]);
    if (command->usual_flags) fprintf(stream, " %s", command->usual_flags);
    fputs(" [options]", stream);
    return text_end(&usage);
}

static void print_help(const command_spec *command) {
    char *usage = show_usage(command);
    printf("Usage: %s\n\n%s.\n\n%s", usage, command->summary, command->details);
    free(usage);
    for (int i = 0; i < MAX_FLAG_GROUPS && command->groups[i]; i++) {
        printf("\n%s:\n", command->groups[i]->title);
        for (const flag_spec *flag = command->groups[i]->flags; flag->name; flag++)
            print_flag(flag);
    }
    print_blank_line();
    print_flag(&help_flag);
}

static _Noreturn void reject_operand(const arguments *args, const char *word) {
    const flag_spec *latest = args->count ? args->given[args->count - 1].flag : NULL;
    const char *value_name = latest && latest->value_name ? latest->value_name : "";
    if (strcmp(value_name, "PATTERN") == 0)
        notice("--%s takes one PATTERN; put it in quotes, or the shell expands it", latest->name);
    else if (*value_name)
        notice("--%s takes one word, %s", latest->name, value_name);
    fail_usage("'%s' is one argument too many for: %s", word, show_usage(args->command));
}

static void add_operand(arguments *args, const char *word) {
    for (int i = 0; i < MAX_OPERANDS && args->command->operands[i]; i++) {
        if (args->operands[i]) continue;
        args->operands[i] = word;
        return;
    }
    reject_operand(args, word);
}

static const flag_group *find_group(const command_spec *command, const flag_spec *wanted) {
    for (int i = 0; i < MAX_FLAG_GROUPS && command->groups[i]; i++)
        for (const flag_spec *flag = command->groups[i]->flags; flag->name; flag++)
            if (flag == wanted) return command->groups[i];
    return NULL;
}

static _Noreturn void reject_value(const flag_spec *flag) {
    fail_usage("--%s takes %s", flag->name, flag->value_name ? flag->value_name : "no value");
}

static void add_argument(arguments *args, const flag_spec *flag, const char *value) {
    const char *expected = flag->check ? flag->check(value) : NULL;
    if (expected) fail_usage("--%s was given '%s'; expected %s", flag->name, value, expected);
    args->given[args->count++] = (argument){find_group(args->command, flag), flag, value};
}

static bool is_long_flag(const char *word) {
    return strncmp(word, "--", 2) == 0 && word[2];
}

/* getopt takes any beginning of a name, so each new flag could break somebody's script. */
static void check_spelling(const flag_parser *parser, const command_spec *command,
                           const char *word) {
    char *name = format_text("%.*s", (int)strcspn(word + 2, "="), word + 2);
    name_guess guess = {name};
    for (int i = 0; i < parser->count; i++) consider_name(&guess, parser->flags[i]->name);
    if (!guess.best) fail_usage("%s has no option --%s", command->name, name);
    if (strcmp(guess.best, name) != 0)
        fail_usage("%s has no option --%s; did you mean --%s?", command->name, name, guess.best);
    free(name);
}

/* Returns false if help was asked for. */
static bool parse(int word_count, char **words, arguments *args) {
    const command_spec *command = args->command;
    flag_parser parser = {.letters = "-:"}; /* operands come in order, and getopt prints nothing */
    add_flag(&parser, &help_flag);
    for (int i = 0; i < MAX_FLAG_GROUPS && command->groups[i]; i++)
        for (const flag_spec *flag = command->groups[i]->flags; flag->name; flag++)
            add_flag(&parser, flag);

    while (optind < word_count) {
        if (is_long_flag(words[optind])) check_spelling(&parser, command, words[optind]);
        int code = getopt_long(word_count, words, parser.letters, parser.options, NULL);
        if (code == -1) break; /* at "--" */
        const flag_spec *flag = find_flag(&parser, code);
        if (flag == &help_flag) return false;
        if (code == OPERAND_CODE) {
            add_operand(args, optarg);
        } else if (!flag) {
            if (find_flag(&parser, optopt)) reject_value(find_flag(&parser, optopt));
            fail_usage("there is no option -%c in: %s", optopt, show_usage(command));
        } else {
            /* A value that was left out would swallow the next flag. */
            if (optarg == words[optind - 1] && is_long_flag(optarg)) reject_value(flag);
            add_argument(args, flag, flag->value_name ? optarg : "");
        }
    }
    for (int i = optind; i < word_count; i++) add_operand(args, words[i]);
    for (int i = 0; i < MAX_OPERANDS && command->operands[i]; i++)
        if (!args->operands[i]) fail_usage("%s needs %s", command->name, command->operands[i]);
    return true;
}

void invoke_command(const command_spec *command, int word_count, char **words) {
    arguments args = {command, .given = allocate((size_t)word_count, sizeof(argument))};
    if (parse(word_count, words, &args))
        command->execute(&args);
    else
        print_help(command);
    free(args.given);
}

const char *next_flag_value(const arguments *args, const char *name, size_t *position) {
    while (*position < args->count) {
        const argument *next = &args->given[(*position)++];
        if (strcmp(next->flag->name, name) == 0) return next->value;
    }
    return NULL;
}

const char *flag_value(const arguments *args, const char *name) {
    for (size_t i = args->count; i-- > 0;)
        if (strcmp(args->given[i].flag->name, name) == 0) return args->given[i].value;
    return NULL;
}

const char **flag_values(const arguments *args, const char *name, size_t *out_count) {
    const char **values = allocate(args->count, sizeof *values), *value;
    *out_count = 0;
    for (size_t position = 0; (value = next_flag_value(args, name, &position));)
        values[(*out_count)++] = value;
    return values;
}

const char *required_flag(const arguments *args, const char *name) {
    const char *value = flag_value(args, name);
    if (!value) fail_usage("--%s is needed; the usage is: %s", name, show_usage(args->command));
    return value;
}

double flag_number(const arguments *args, const char *name, double fallback) {
    const char *value = flag_value(args, name);
    double number;
    return value && parse_numbers(value, &number, 1) == 1 ? number : fallback;
}

char *option_name(const char *flag) {
    char *name = format_text("%s", flag);
    for (char *dash = strchr(name, '-'); dash; dash = strchr(dash, '-')) *dash = '_';
    return name;
}

const char *check_count(const char *value) {
    int64_t count;
    bool is_good = parse_integers(value, "", &count, 1) == 1 && count > 0 && count <= INT32_MAX;
    return is_good ? NULL : "a whole number from 1 to 2147483647";
}

const char *check_positive_number(const char *value) {
    double number;
    return parse_numbers(value, &number, 1) == 1 && number > 0 ? NULL : "a number above 0";
}
