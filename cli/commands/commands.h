/* Each command has a file of its own in this folder. */
#ifndef CLI_COMMANDS_COMMANDS_H
#define CLI_COMMANDS_COMMANDS_H

#include "arguments.h"

extern const command_spec run_command, info_command, bench_command, check_command, convert_command,
    train_command, quantize_command;

#endif
