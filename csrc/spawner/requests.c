/*
 * The loop that creates a sandbox for each request. Runs in the spawner and in templates, which are
 * privileged.
 */
#include <errno.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "spawner.h"

enum { HIGH_PID = 32000 };

static struct sb_spawn request;
static char *words[SB_MAX_STRINGS + 4];

/* Points the sandbox's four NULL-ended lists into the request's strings. */
static int read_lists(struct sandbox *sandbox, long length)
{
    char *next = request.strings, *end = (char *)&request + length;
    errno = EINVAL;
    uint64_t count = (uint64_t)request.argument_count + request.variable_count;
    if (count + request.scratch_bind_count + request.stack_count > SB_MAX_STRINGS)
        return -1;
    sandbox->argv = words;
    sandbox->envp = sandbox->argv + request.argument_count + 1;
    sandbox->scratch_binds = sandbox->envp + request.variable_count + 1;
    sandbox->stacks = sandbox->scratch_binds + request.scratch_bind_count + 1;
    next = split_strings(next, end, request.argument_count, sandbox->argv);
    next = split_strings(next, end, request.variable_count, sandbox->envp);
    next = split_strings(next, end, request.scratch_bind_count, sandbox->scratch_binds);
    next = split_strings(next, end, request.stack_count, sandbox->stacks);
    return next && sandbox->argv[0] && (sandbox->stacks[0] || !has_root(sandbox)) ? 0 : -1;
}

/* Prepares a clone3 that asks for `*pid` as the child's pid. If that is 0, the kernel chooses. */
static struct clone_args clone_arguments(uint64_t flags, int cgroup, const pid_t *pid, int *pidfd)
{
    return (struct clone_args){
        .flags = flags | CLONE_PIDFD | (cgroup >= 0 ? CLONE_INTO_CGROUP : 0),
        .pidfd = (uintptr_t)pidfd,
        .exit_signal = SIGCHLD,
        .set_tid = *pid ? (uintptr_t)pid : 0,
        .set_tid_size = *pid != 0,
        .cgroup = cgroup >= 0 ? cgroup : 0,
    };
}

static pid_t clone_with_pidfd(pid_t pid, int *pidfd)
{
    struct clone_args arguments = clone_arguments(0, -1, &pid, pidfd);
    return syscall(SYS_clone3, &arguments, sizeof arguments);
}

/* Init changes its copy, since it may be sharing the original with a template. */
static __attribute__((noinline)) void become_init(const struct sandbox *original)
{
    struct sandbox sandbox = *original;
    run_init(&sandbox);
}

/* Starts init and returns its pid. Returns 0 only in a forked guest. The call is made inline because
 * a child that shares this stack, as after vfork, must not return from a function. */
static __attribute__((noinline)) pid_t clone_init(const struct sandbox *sandbox, int *pidfd)
{
    /* A template waits while init sets up on its memory, which spares one copy of that memory. Init
     * makes the other namespaces itself, so that they are charged to its cgroup. */
    static const pid_t any = 0;
    uint64_t sharing = request.launch == SB_LAUNCH_FORKED ? CLONE_VM | CLONE_VFORK : 0;
    struct clone_args arguments = clone_arguments(CLONE_NEWPID | sharing, sandbox->cgroup.v2, &any, pidfd);
#ifdef __x86_64__
    long init = SYS_clone3;
    __asm__ volatile("syscall" : "+a"(init) : "D"(&arguments), "S"(sizeof arguments) : "rcx", "r11", "memory");
#else
    register long first __asm__("x0") = (long)&arguments, size __asm__("x1") = sizeof arguments;
    register long number __asm__("x8") = SYS_clone3;
    __asm__ volatile("svc 0" : "+r"(first) : "r"(size), "r"(number) : "memory");
    long init = first;
#endif
    if (init == 0) {
        become_init(sandbox);
        return 0;
    }
    if (sharing)
        prctl(PR_SET_DUMPABLE, 1); /* a property of the memory, which init changed for itself */
#ifdef __SANITIZE_ADDRESS__ /* init's frames never ended, so they are still marked on this stack */
    __asan_unpoison_memory_region((char *)&arguments - 32768, 32768);
#endif
    errno = -init;
    return init < 0 ? -1 : init;
}

static void report_spawned(const struct sandbox *sandbox, int pidfd)
{
    struct sb_report report = {.kind = SB_SPAWNED};
    int fds[1 + SB_MAX_CGROUP_FILES] = {pidfd};
    memcpy(fds + 1, sandbox->cgroup.counters, sandbox->cgroup.counter_count * sizeof(int));
    /* If the supervisor does not get the pidfd, it cannot control the process, so kill it. */
    if (sb_send(sandbox->control, &report, sizeof report, fds, 1 + sandbox->cgroup.counter_count) < 0)
        sb_kill(pidfd);
    close(pidfd);
}

/* Creates a sandbox's cgroup and init. Returns true only in a forked guest. */
static bool spawn_sandbox(struct sandbox *sandbox)
{
    const char *subject;
    int pidfd;
    if (make_cgroup(&request, &sandbox->cgroup, &subject) < 0) {
        report_failure(sandbox->control, SB_SETUP_FAILED, "make cgroup", subject);
    } else {
        pid_t init = clone_init(sandbox, &pidfd);
        if (init == 0)
            return true;
        if (init < 0)
            report_failure(sandbox->control, SB_SPAWN_FAILED, "clone3", NULL);
        else
            report_spawned(sandbox, pidfd);
    }
    close_cgroup(&sandbox->cgroup);
    return false;
}

/* Executes the template. `control` is updated as its socket moves to another descriptor, so that
 * the caller can report a failure. */
static int execute_template(const struct sandbox *template, int output, int *control)
{
    /* Use pipes, as a guest will have, because the interpreter caches its streams' file types. */
    int input[2];
    TRY(pipe(input));
    int descriptors[SUPERVISOR_FD] = {input[0], output, output, template->control};
    for (int fd = FIRST_HIERARCHY_FD; fd < SUPERVISOR_FD; fd++)
        descriptors[fd] = fd;
    signal(SIGCHLD, SIG_DFL);
    TRY(set_stack_limit(request.stack_bytes));
    *control = -1; /* if the move fails, either descriptor may hold the wrong socket */
    TRY(arrange_descriptors(descriptors, COUNT(descriptors)));
    *control = REQUESTS_FD;
    return execve(template->argv[0], template->argv, template->envp);
}

/* Starts a template. The control socket becomes the socket on which it receives requests. */
static void spawn_template(const struct sandbox *template, int output)
{
    /* Libraries detect a fork by a changed pid. A guest's pids count up from 2, so give the
     * template a high one. */
    int pidfd;
    pid_t pid, wanted = HIGH_PID;
    while ((pid = clone_with_pidfd(wanted, &pidfd)) < 0 && errno == EEXIST)
        wanted--;
    if (pid < 0 && errno == EINVAL) /* the host's pid_max is lower */
        pid = clone_with_pidfd(0, &pidfd);
    if (pid == 0) {
        int control = template->control;
        execute_template(template, output, &control);
        report_failure(control, SB_SPAWN_FAILED, "execute", template->argv[0]);
        _exit(127);
    }
    if (pid < 0)
        report_failure(template->control, SB_SPAWN_FAILED, "clone3", NULL);
    else
        report_spawned(template, pidfd);
}

bool serve_requests(int supervisor)
{
    struct sb_report ready = {.kind = SB_READY};
    struct pollfd watched[] = {{REQUESTS_FD, POLLIN, 0}, {supervisor, POLLIN, 0}};
    signal(SIGCHLD, SIG_IGN); /* the kernel reaps; the supervisor waits on pidfds */
    if (sb_send(REQUESTS_FD, &ready, sizeof ready, NULL, 0) < 0)
        return false;

    for (;;) {
        if (poll(watched, COUNT(watched), -1) < 0 && errno != EINTR)
            return false;
        if (watched[1].revents)
            return false;
        struct sb_descriptors received;
        long length = sb_receive(REQUESTS_FD, &request, sizeof request, &received, false);
        if (length == 0 || (length < 0 && errno != EAGAIN && errno != EMFILE))
            return false;
        if (received.count == 0)
            continue;

        bool has_disk = request.overlays.has_disk;
        int second = received.count > 1U + has_disk ? received.fds[1] : -1;
        struct sandbox sandbox = {.request = &request, .control = received.fds[0], .network = second,
                                  .disk = has_disk ? received.fds[received.count - 1] : -1};
        if (read_lists(&sandbox, length) < 0)
            report_failure(sandbox.control, SB_SPAWN_FAILED, "read request", NULL);
        else if (request.launch == SB_LAUNCH_TEMPLATE)
            spawn_template(&sandbox, second < 0 ? STDERR_FILENO : second);
        else if (spawn_sandbox(&sandbox))
            return true;
        for (uint32_t n = 0; n < received.count; n++)
            close(received.fds[n]);
    }
}
