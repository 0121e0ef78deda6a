#include "arguments.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

enum { MAX_FLAGS = 96, OPERAND_CODE = 1, FIRST_FLAG_CODE = 256, HELP_COLUMN = 26 };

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

static void print_help(const command_spec *command) {
    printf("Usage: headrace %s", command->name);
    for (int i = 0; i < MAX_OPERANDS && command->operands[i]; i++)
        printf(" %s", command->operands[i]);
    printf(" [options]\n\n%s.\n\n%s", command->summary, command->details);
    for (int i = 0; i < MAX_FLAG_GROUPS && command->groups[i]; i++) {
        printf("\n%s:\n", command->groups[i]->title);
        for (const flag_spec *flag = command->groups[i]->flags; flag->name; flag++)
            print_flag(flag);
    }
    print_blank_line();
    print_flag(&help_flag);
}

static void add_operand(arguments *args, const command_spec *command, const char *word) {
    for (int i = 0; i < MAX_OPERANDS && command->operands[i]; i++) {
        if (args->operands[i]) continue;
        args->operands[i] = word;
        return;
    }
    fail_usage("%s takes no further argument, and was given '%s'", command->name, word);
}

static const flag_group *find_group(const command_spec *command, const flag_spec *wanted) {
    for (int i = 0; i < MAX_FLAG_GROUPS && command->groups[i]; i++)
        for (const flag_spec *flag = command->groups[i]->flags; flag->name; flag++)
            if (flag == wanted) return command->groups[i];
    return NULL;
}

static void add_argument(arguments *args, const command_spec *command, const flag_spec *flag,
                         const char *value) {
    const char *expected = flag->check ? flag->check(value) : NULL;
    if (expected) fail_usage("--%s was given '%s'; expected %s", flag->name, value, expected);
    args->given[args->count++] = (argument){find_group(command, flag), flag, value};
}

static _Noreturn void reject_flag(const flag_parser *parser, const command_spec *command,
                                  const char *word) {
    const flag_spec *flag = find_flag(parser, optopt);
    if (flag)
        fail_usage("--%s takes %s", flag->name, flag->value_name ? flag->value_name : "no value");
    if (optopt) fail_usage("%s has no option -%c", command->name, optopt);
    fail_usage("%s has no option %s", command->name, word);
}

/* Returns false if help was asked for. */
static bool parse(const command_spec *command, int word_count, char **words, arguments *args) {
    flag_parser parser = {.letters = "-:"}; /* operands come in order, and getopt prints nothing */
    add_flag(&parser, &help_flag);
    for (int i = 0; i < MAX_FLAG_GROUPS && command->groups[i]; i++)
        for (const flag_spec *flag = command->groups[i]->flags; flag->name; flag++)
            add_flag(&parser, flag);

    for (int code;
         (code = getopt_long(word_count, words, parser.letters, parser.options, NULL)) != -1;) {
        const flag_spec *flag = find_flag(&parser, code);
        if (flag == &help_flag) return false;
        if (flag)
            add_argument(args, command, flag, flag->value_name ? optarg : "");
        else if (code == OPERAND_CODE)
            add_operand(args, command, optarg);
        else
            reject_flag(&parser, command, words[optind - 1]);
    }
    for (int i = optind; i < word_count; i++) add_operand(args, command, words[i]);
    for (int i = 0; i < MAX_OPERANDS && command->operands[i]; i++)
        if (!args->operands[i]) fail_usage("%s needs %s", command->name, command->operands[i]);
    return true;
}

void invoke_command(const command_spec *command, int word_count, char **words) {
    arguments args = {.given = allocate((size_t)word_count, sizeof(argument))};
    if (parse(command, word_count, words, &args))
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

const char *required_flag(const arguments *args, const char *name) {
    const char *value = flag_value(args, name);
    if (!value) fail_usage("--%s is needed", name);
    return value;
}

double flag_number(const arguments *args, const char *name, double fallback) {
    const char *value = flag_value(args, name);
    double number;
    return value && parse_numbers(value, &number, 1) == 1 ? number : fallback;
}

int parse_integers(const char *text, const char *separators, int64_t *values, int capacity) {
    if (!*text) return 0;
    for (int count = 0; count < capacity && isdigit((unsigned char)*text);) {
        char *end;
        errno = 0;
        values[count++] = strtoll(text, &end, 10);
        if (errno) break;
        if (!*end) return count;
        if (!strchr(separators, *end)) break;
        text = end + 1;
    }
    return -1;
}

int parse_numbers(const char *text, double *values, int capacity) {
    for (int count = 0; count < capacity;) {
        char *end;
        double number = strtod(text, &end);
        if (end == text) break;
        if (*end == '/') number /= strtod(end + 1, &end);
        if (!isfinite(number)) break;
        values[count++] = number;
        if (!*end) return count;
        if (*end != ',') break;
        text = end + 1;
    }
    return -1;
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
