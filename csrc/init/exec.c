/* Starts the guest's main process. Runs in a sandbox's init after set-up, with no privilege. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

#include "init.h"

/* Reaps a child and returns its pid, or 0 or less if none has ended. A child that called
 * PTRACE_TRACEME has init as its tracer, so wait4 also reports its stops. Init detaches from such a
 * child and passes on the signal that stopped it. */
pid_t reap_child(int *wait_status, struct rusage *usage)
{
    pid_t child;
    while ((child = wait4(-1, wait_status, WNOHANG | __WALL, usage)) > 0 && WIFSTOPPED(*wait_status)) {
        long signal = WSTOPSIG(*wait_status);
        ptrace(PTRACE_DETACH, child, NULL, signal == SIGTRAP ? 0 : signal); /* execve's own trap */
    }
    return child;
}

/* Drops init's descriptors, capabilities and signal mask. A guest forked from a template never
 * calls execve, so we cannot rely on execve to drop any of them. */
static int become_guest(const struct sandbox *sandbox, int gate)
{
    const int *stdio = sandbox->guest_stdio;
    int file = gate >= 0 && (sandbox->request->takes_stdin_file || runs_commands(sandbox)) ? stdio[STDIN_FILE] : -1;
    int descriptors[] = {stdio[0], stdio[1], stdio[2], [GATE_FD] = gate, [STDIN_FILE_FD] = file};
    sigset_t none;
    sigemptyset(&none);
    TRY(arrange_descriptors(descriptors, COUNT(descriptors)));
    TRY(keep_capabilities(guest_capabilities(sandbox), 0));
    /* A workspace's command may use a terminal and job control. An interpreter moves between process
     * groups, which the leader of a session cannot do. */
    if (runs_commands(sandbox) && gate < 0) {
        TRY(setsid());
        if (isatty(STDIN_FILENO))
            TRY(ioctl(STDIN_FILENO, TIOCSCTTY, 0));
    } else if (sandbox->request->has_terminal) {
        TRY(setsid());
        TRY(ioctl(STDOUT_FILENO, TIOCSCTTY, 0)); /* stdin may be a file */
    } else {
        TRY(setpgid(0, 0));
    }
    return sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Starts the guest with vfork and execve, and returns its pid. On failure, `failed_step` names the
 * protection that could not be applied, or is NULL if the program could not be launched. */
pid_t execute_guest(const struct sandbox *sandbox, int gate, const struct sb_rlimits *rlimits,
                    const char **failed_step)
{
    /* The child writes these through the memory that vfork shares. */
    volatile int error = 0;
    const char *volatile step = NULL;
    pid_t guest = vfork();
    if (guest == 0) {
        if (become_guest(sandbox, gate) < 0)
            step = "become guest";
        else if (rlimits && set_rlimits(0, rlimits) < 0)
            step = "set rlimits";
        else
            execve(sandbox->argv[0], sandbox->argv, sandbox->envp);
        error = errno;
        _exit(127);
    }
    *failed_step = step;
    if (guest < 0 || !error)
        return guest;
    errno = error;
    return -1;
}

/* The kernel stops updating libc's restartable-sequence area in a child that shares memory, as init
 * does, and in that child's forks. Without it, sched_getcpu would give a stale answer. */
static int register_rseq(void)
{
#ifdef RSEQ_SIG
    if (__rseq_size) /* the area is at least 32 bytes, even if fewer of them are in use */
        return syscall(SYS_rseq, (char *)__builtin_thread_pointer() + __rseq_offset,
                       __rseq_size < 32 ? 32 : __rseq_size, 0, RSEQ_SIG);
#endif
    return 0;
}

/* Forks a guest from the template. libc's fork keeps its allocator and thread state valid. */
pid_t fork_guest(const struct sandbox *sandbox, int gate)
{
    pid_t guest = fork();
    if (guest != 0)
        return guest;
    if (register_rseq() < 0 || become_guest(sandbox, gate) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0)
        _exit(127);
    return guest;
}

static _Noreturn void give_up(const char *what, const char *subject, int code)
{
    dprintf(STDERR_FILENO, "sandbin: cannot %s %s: %s\n", what, subject, strerror(errno));
    _exit(code);
}

/* Starts a workspace's command, searching PATH and reporting errors as a shell would. It uses fork
 * because with vfork another running guest could block init by stopping the child. */
pid_t start_command(const struct sandbox *sandbox, const struct sb_rlimits *rlimits)
{
    pid_t guest = fork();
    if (guest != 0)
        return guest;
    char *folder = sandbox->argv[0], *user = sandbox->argv[1], **argv = sandbox->argv + 2;
    if (become_guest(sandbox, sandbox->guest_gate) < 0 || set_rlimits(0, rlimits) < 0)
        give_up("set up", *argv, 126);
    environ = sandbox->envp; /* where execvp looks for PATH */
    if (*user && become_user(user) < 0) { /* after init's descriptors are gone: it reads the image */
        dprintf(STDERR_FILENO, "sandbin: cannot become %s: %s\n", user,
                errno == ENOENT   ? "the image has no such user or group"
                : errno == EINVAL ? "root is the only user, unless sandbin itself runs as root"
                                  : strerror(errno));
        _exit(126);
    }
    if (chdir(folder) < 0)
        give_up("enter", folder, 126);
    if (sandbox->guest_gate >= 0 && strcmp(*argv, FILE_TOOL) == 0) /* an image may have no program for it */
        _exit(run_file_tool(argv + 1) < 0 ? errno : 0);
    execvp(*argv, argv);
    give_up("run", *argv, errno == ENOENT ? 127 : 126);
}
