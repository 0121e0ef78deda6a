#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "commands/commands.h"
#include "description.h"
#include "spelling.h"

static const command_spec *const commands[] = {&run_command,     &info_command,    &bench_command,
                                               &check_command,   &convert_command, &train_command,
                                               &quantize_command};

static void print_usage(FILE *stream) {
    fputs(
        "Usage: headrace COMMAND MODEL [options]\n\n"
        "Runs and trains neural networks on CPUs. MODEL is an ONNX file, or the folder, prefix or\n"
        "either file of a PaddlePaddle or MXNet model.\n\nCommands:\n",
        stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\n'headrace COMMAND --help' lists a command's options; 'headrace --version' describes "
          "the build.\n"
          "Exit status: 0 done, 1 the work failed, 2 bad usage.\n",
          stream);
}

static void print_version(void) {
    json_t *library = describe_library();
    const char *onednn = text_at(library, "onednn");
    print_line("headrace %s", hr_version());
    print_line("oneDNN %s, instruction set %s, %.0f threads by default",
               *onednn ? onednn : "not built in", text_at(library, "isa"),
               number_at(library, "threads"));
    json_decref(library);
}

static const command_spec *find_command(const char *name) {
    name_guess guess = {name};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0) return commands[i];
        consider_name(&guess, commands[i]->name);
    }
    if (guess.best) fail_usage("there is no command '%s'; did you mean %s?", name, guess.best);
    fail_usage("there is no command '%s'; expected one such as run, info or train", name);
}

int main(int word_count, char **words) {
    /* Names in models are UTF-8 whatever the user's locale, and numbers always take a point. */
    setlocale(LC_CTYPE, "C.UTF-8");
    if (word_count < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    const char *name = words[1];
    if (strcmp(name, "--version") == 0)
        print_version();
    else if (strcmp(name, "help") == 0 && word_count > 2)
        invoke_command(find_command(words[2]), 2, (char *[]){words[2], "--help", NULL});
    else if (strcmp(name, "help") == 0 || strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0)
        print_usage(stdout);
    else
        invoke_command(find_command(name), word_count - 1, words + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write the results: %s", strerror(errno));
    return EXIT_SUCCESS;
}
