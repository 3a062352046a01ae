/*
 * Discards the output of a session's background processes, once the command that started them has
 * ended. A closed pipe would kill them. Runs in init after set-up, so the session pays for it.
 */
#include <errno.h>
#include <unistd.h>

#include "init.h"

static int pipes[MAX_DRAINED];
static size_t pipe_count;

/* Takes over a pipe's reading end, which must not block, or -1. */
void drain_later(int *pipe_end)
{
    if (*pipe_end >= 0 && pipe_count < MAX_DRAINED) {
        pipes[pipe_count++] = *pipe_end;
        *pipe_end = -1;
    }
    close_and_clear(pipe_end, 1);
}

size_t list_drained(struct pollfd *watched)
{
    for (size_t n = 0; n < pipe_count; n++)
        watched[n] = (struct pollfd){pipes[n], POLLIN, 0};
    return pipe_count;
}

/* Reads the pipes that are ready, and closes those that have no writer left. */
void drain(const struct pollfd *watched, size_t count)
{
    static char discarded[65536];
    while (count-- > 0) { /* backwards, so that a gap is filled with a pipe that is done with */
        if (!watched[count].revents)
            continue;
        ssize_t size = read(pipes[count], discarded, sizeof discarded);
        if (size == 0 || (size < 0 && errno != EAGAIN)) {
            close(pipes[count]);
            pipes[count] = pipes[--pipe_count];
        }
    }
}
