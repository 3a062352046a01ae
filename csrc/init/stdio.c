/*
 * Makes a guest's standard streams. Runs in init, once it has the guest's uid and has entered the
 * sandbox's user namespace.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "init.h"

/* Makes the memory file for stdin. The supervisor fills and seals it, so its pages do not count as
 * the guest's memory. */
static int make_stdin_file(struct sandbox *sandbox)
{
    char path[32];
    int file = sandbox->supervisor_stdio[STDIN_FILE] = sb_make_memory_file("stdin");
    TRY(file);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    TRY(sandbox->guest_stdio[STDIN_FILE] = open(path, O_RDONLY | O_CLOEXEC));
    return fchmod(file, 0444);
}

/* Makes the pipes as the guest's user, so that the guest can reopen them as /dev/stdin and so
 * on. */
int make_stdio(struct sandbox *sandbox)
{
    for (int stream = 0; stream < 3; stream++) {
        int ends[2];
        TRY(pipe2(ends, O_CLOEXEC));
        sandbox->guest_stdio[stream] = ends[stream != STDIN_FILENO];
        sandbox->supervisor_stdio[stream] = ends[stream == STDIN_FILENO];
        TRY(fcntl(sandbox->supervisor_stdio[stream], F_SETFL, O_NONBLOCK));
    }
    TRY(make_stdin_file(sandbox));
    return fchmod(sandbox->guest_stdio[STDOUT_FILENO], RUN_STDOUT_MODE);
}

/* Makes one terminal for all three streams. */
int make_terminal(struct sandbox *sandbox)
{
    int unlocked = 0;
    SCOPED int outer = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    TRY(outer);
    TRY(ioctl(outer, TIOCSPTLCK, &unlocked));
    SCOPED int inner = ioctl(outer, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    TRY(inner);
    for (int stream = 0; stream < 3; stream++) {
        TRY(sandbox->guest_stdio[stream] = dup(inner));
        TRY(sandbox->supervisor_stdio[stream] = dup(outer));
    }
    return 0;
}

/* Makes a run's streams. With a terminal, a whole input still comes as a file. */
int make_streams(struct sandbox *sandbox)
{
    if (!sandbox->request->has_terminal)
        return make_stdio(sandbox);
    TRY(make_terminal(sandbox));
    TRY(make_stdin_file(sandbox));
    return fchmod(sandbox->guest_stdio[STDOUT_FILENO], RUN_STDOUT_MODE);
}

/* Makes a socket for requests and answers, beside the output pipes. */
int make_duplex(struct sandbox *sandbox)
{
    int ends[2];
    TRY(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    sandbox->supervisor_stdio[STDIN_FILENO] = ends[0];
    sandbox->guest_gate = ends[1];
    /* Answers come through a pipe. On the socket a guest could pass a descriptor that takes as long
     * to close as it likes, and the supervisor would be the one to close it. */
    TRY(shutdown(ends[0], SHUT_RD));
    for (int stream = STDOUT_FILENO; stream <= ANSWERS; stream++) {
        TRY(pipe2(ends, O_CLOEXEC));
        sandbox->supervisor_stdio[stream] = ends[0];
        sandbox->guest_stdio[stream] = ends[1];
        TRY(fchmod(ends[1], 0622)); /* they may be handed to any of an image's users */
    }
    return sandbox->guest_stdio[STDIN_FILENO] = open("/dev/null", O_RDONLY | O_CLOEXEC);
}

/* Picks the pipe or the file as stdin, before execve. A warm guest does this by itself. */
void choose_stdin(struct sandbox *sandbox, const struct sb_command *command)
{
    int *stdio = sandbox->guest_stdio, pipe = stdio[STDIN_FILENO];
    if (command->stdin_is_file) {
        stdio[STDIN_FILENO] = stdio[STDIN_FILE];
        stdio[STDIN_FILE] = pipe;
    }
}

/* Closes init's copies of stdin, once the guest has its own. */
void close_stdin(struct sandbox *sandbox)
{
    close_and_clear(&sandbox->guest_stdio[STDIN_FILENO], 1);
    close_and_clear(&sandbox->guest_stdio[STDIN_FILE], 1);
}
