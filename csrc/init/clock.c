/*
 * Init's own deadlines. They are a fallback: the supervisor's expire first, unless it is stopped or
 * far behind. Runs in a sandbox's init after set-up, with no privilege.
 */
#include <limits.h>
#include <time.h>

#include "init.h"

enum { GRACE_MS = 100, NS_PER_MS = 1000000 };

uint64_t read_clock_ns(clockid_t clock)
{
    struct timespec now = {0, 0};
    clock_gettime(clock, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

uint64_t deadline_after(uint64_t limit_ms)
{
    if (limit_ms > UINT64_MAX / 2 / NS_PER_MS)
        return NO_DEADLINE;
    return read_clock_ns(CLOCK_MONOTONIC) + (limit_ms + GRACE_MS) * NS_PER_MS;
}

/* Returns a timeout for poll: -1 if there is no deadline, and 0 once it has passed. */
int ms_until(uint64_t deadline)
{
    if (deadline == NO_DEADLINE)
        return -1;
    uint64_t now = read_clock_ns(CLOCK_MONOTONIC);
    uint64_t left_ms = now < deadline ? (deadline - now) / NS_PER_MS + 1 : 0;
    return left_ms < INT_MAX ? (int)left_ms : INT_MAX;
}
