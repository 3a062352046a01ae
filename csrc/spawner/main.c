/*
 * The spawner program. It runs as root, or as root of a user namespace if the supervisor is
 * rootless, and never runs a guest's code. It is PID 1 of the namespace that holds its sandboxes,
 * so the kernel kills them all when it exits, and it exits when the supervisor does. The steps here
 * run once, and every sandbox inherits the result.
 */
#include <errno.h>
#include <grp.h>
#include <linux/keyctl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spawner.h"

/* Ignored and blocked signals survive execve, and Python ignores SIGPIPE and SIGXFSZ. */
static int reset_signals(void)
{
    sigset_t none;
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    return sigprocmask(SIG_SETMASK, &none, NULL);
}

static int leave_terminal(void)
{
    return setsid();
}

static int leave_keyring(void)
{
    /* A kernel or container without keyrings has none to leave. If the key quota is full, the
     * seccomp filter still blocks the keyring calls. */
    long joined = syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL);
    return joined < 0 && errno != ENOSYS && errno != EPERM && errno != EDQUOT ? -1 : 0;
}

static int leave_groups(void)
{
    /* The kernel does not let a rootless user drop supplementary groups. */
    return setgroups(0, NULL) < 0 && errno != EPERM ? -1 : 0;
}

static int name_host(void)
{
    TRY(sethostname("sandbox", strlen("sandbox")));
    return setdomainname("(none)", strlen("(none)"));
}

static int lower_rlimits(void)
{
    static const struct { int resource; rlim_t most; } ceilings[] = {
        {RLIMIT_CORE, 1}, /* unlike 0, this also stops a dump that the host pipes to a program */
        {RLIMIT_MEMLOCK, 65536}, {RLIMIT_SIGPENDING, 1024}, {RLIMIT_MSGQUEUE, 819200},
        {RLIMIT_NICE, 0},        {RLIMIT_RTPRIO, 0},
    };
    for (size_t n = 0; n < COUNT(ceilings); n++) {
        struct rlimit limit;
        TRY(getrlimit(ceilings[n].resource, &limit));
        if (limit.rlim_max > ceilings[n].most)
            limit.rlim_max = ceilings[n].most;
        limit.rlim_cur = limit.rlim_max;
        TRY(setrlimit(ceilings[n].resource, &limit));
    }
    return 0;
}

static const struct { const char *name; int (*run)(void); } steps[] = {
    {"reset signals", reset_signals},
    {"leave terminal", leave_terminal},
    {"leave keyring", leave_keyring},
    {"leave groups", leave_groups},
    {"name host", name_host},
    {"lower rlimits", lower_rlimits},
    {"compile filters", compile_filters},
};

int main(int argc, char **argv)
{
    const char *subject;
    umask(022);
    for (size_t n = 0; n < COUNT(steps); n++) {
        if (steps[n].run() < 0) {
            report_failure(REQUESTS_FD, SB_SETUP_FAILED, steps[n].name, NULL);
            return 1;
        }
    }
    if (build_root(argv + 1, argc - 1, &subject) < 0) {
        report_failure(REQUESTS_FD, SB_SETUP_FAILED, "build root at", subject);
        return 1;
    }
    serve_requests(SUPERVISOR_FD);
    return 0;
}
