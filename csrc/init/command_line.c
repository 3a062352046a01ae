/*
 * Reads the arguments and variables that come with a start command. Runs in a sandbox's init after
 * set-up, with no privilege.
 */
#include <errno.h>
#include <unistd.h>

#include "init.h"

/* What init writes to a warm guest's gate: a start byte, then the strings. Closing the gate is not
 * enough as a signal, because the guest would mistake init's death for its start. */
char start_message[1 + SB_START_STRINGS_BYTES];
static char *const strings = start_message + 1;

int read_strings(int bundle, const struct sb_command *command)
{
    ssize_t size = command->strings_bytes;
    errno = EINVAL;
    return size > SB_START_STRINGS_BYTES || (size && pread(bundle, strings, size, 0) != size) ? -1 : 0;
}

int take_command_line(struct sandbox *sandbox, const struct sb_command *command)
{
    static char *words[SB_MAX_START_STRINGS + 2];
    char *end = strings + command->strings_bytes;
    errno = E2BIG;
    if ((uint64_t)command->argument_count + command->variable_count > SB_MAX_START_STRINGS)
        return -1;
    sandbox->argv = words;
    sandbox->envp = words + command->argument_count + 1;
    char *next = split_strings(strings, end, command->argument_count, sandbox->argv);
    if (!split_strings(next, end, command->variable_count, sandbox->envp))
        return -1;
    if (command->merge_stderr)
        sandbox->guest_stdio[STDERR_FILENO] = sandbox->guest_stdio[STDOUT_FILENO];
    return set_stack_limit(command->stack_bytes);
}
