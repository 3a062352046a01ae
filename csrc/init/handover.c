/*
 * The init of a forked guest sets up on the template's own memory, so that the template is copied
 * only once, for the guest. Init must not keep that memory while the guest runs, so it then executes
 * a small program (`csrc/init/program.c`). This file carries its descriptors across that execve.
 */
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "init.h"

/* Each of these fields is passed as the descriptor whose number is its index. */
#define FIELD(name) offsetof(struct sandbox, name)
static const size_t descriptors[] = {
    FIELD(guest_stdio[0]),      FIELD(guest_stdio[1]),      FIELD(guest_stdio[2]),
    FIELD(guest_stdio[3]),      [CONTROL_FD] = FIELD(control),
    FIELD(supervisor_stdio[0]), FIELD(supervisor_stdio[1]), FIELD(supervisor_stdio[2]),
    FIELD(supervisor_stdio[3]), FIELD(scratch_settings),    FIELD(gate),
    FIELD(network),             FIELD(socket_calls), /* last, because these two may be absent */
};

static int *field(struct sandbox *sandbox, size_t index)
{
    return (int *)((char *)sandbox + descriptors[index]);
}

/* Returns only if it fails. */
int execute_init_program(struct sandbox *sandbox)
{
    char guest[16], *argv[] = {"init", guest, NULL};
    snprintf(guest, sizeof guest, "%d", sandbox->guest);
    int fds[COUNT(descriptors)];
    for (size_t n = 0; n < COUNT(fds); n++)
        fds[n] = *field(sandbox, n);
    TRY(arrange_descriptors(fds, COUNT(fds)));
    return execve(INIT_PROGRAM, argv, argv + 2);
}

int resume_as_init_program(struct sandbox *sandbox, char **argv)
{
    static const struct sb_spawn request = {.launch = SB_LAUNCH_FORKED};
    *sandbox = (struct sandbox){.request = &request, .written = -1};
    for (const char *digit = argv[1]; *digit; digit++)
        sandbox->guest = 10 * sandbox->guest + *digit - '0';
    for (size_t n = 0; n < COUNT(descriptors); n++)
        *field(sandbox, n) = n;
    if (fcntl(sandbox->socket_calls, F_GETFD) < 0)
        sandbox->network = sandbox->socket_calls = -1;
    /* execve opened init's memory to its own user again. The guest runs no program before init
     * starts it, so this is in time. */
    return prctl(PR_SET_DUMPABLE, 0);
}
