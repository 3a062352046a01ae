/*
 * A sandbox's init (PID 1). It starts the guest on command, reaps orphans, and reports how the
 * guest ended. It has the spawner's privilege until `set_up` drops it, before any guest exists.
 * When it exits, the kernel kills the rest of the sandbox.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "init.h"

/* The init program only serves forked guests, so its build leaves out the other ways to start. */
#ifndef ONLY_FORKED
#define ONLY_FORKED 0
#endif

static _Noreturn void fail(enum sb_report_kind kind, const char *step, const char *subject)
{
    report_failure(CONTROL_FD, kind, step, subject);
    _exit(1);
}

enum wakeup { READABLE, SUPERVISOR, TIMEOUT };

/* Waits until `fd` is readable, the supervisor sends or disconnects, or the deadline passes. The
 * guest's calls for sockets are answered meanwhile. */
static enum wakeup wait_for(struct sandbox *sandbox, int fd, uint64_t deadline)
{
    struct pollfd watched[] = {
        {fd, POLLIN, 0}, {CONTROL_FD, POLLIN, 0}, {sandbox->socket_calls, POLLIN, 0}};
    /* Check the deadline first, so that a guest cannot postpone it by keeping `fd` readable. */
    for (int timeout_ms; (timeout_ms = ms_until(deadline)) != 0;) {
        int ready = poll(watched, COUNT(watched), timeout_ms);
        if (ready > 0 && watched[2].revents)
            allow_socket_call(sandbox);
        if (ready > 0 && (watched[0].revents || watched[1].revents))
            return watched[1].revents ? SUPERVISOR : READABLE;
        if (ready < 0 && errno != EINTR)
            _exit(1);
    }
    return TIMEOUT;
}

static void receive_command(struct sb_command *command, struct sb_descriptors *received)
{
    if (sb_receive(CONTROL_FD, command, sizeof *command, received, true) != sizeof *command)
        _exit(0);
}

/* Waits for a command. Returns the signal to send to the guest, or 0 to stop the guest. */
static int await_signal_or_stop(void)
{
    struct sb_command order;
    struct sb_descriptors none;
    receive_command(&order, &none);
    return order.kind == SB_SIGNAL ? order.signal : 0;
}

static void execute(struct sandbox *sandbox, int gate, const struct sb_rlimits *rlimits)
{
    const char *step;
    sandbox->guest = execute_guest(sandbox, gate, rlimits, &step);
    if (sandbox->guest < 0 && step)
        fail(SB_SETUP_FAILED, step, NULL);
    if (sandbox->guest < 0)
        fail(SB_SPAWN_FAILED, "execute", sandbox->argv[0]);
}

/* Executes the guest with the supervisor's descriptors as the streams that `command` names. */
static void execute_redirected(const struct sandbox *own, const struct sb_command *command, const int *given,
                               pid_t *guest)
{
    struct sandbox sandbox = *own;
    if (command->has_stdin)
        sandbox.guest_stdio[STDIN_FILENO] = *given++;
    if (command->has_stdout)
        sandbox.guest_stdio[STDOUT_FILENO] = *given;
    execute(&sandbox, -1, &command->rlimits);
    *guest = sandbox.guest;
}

/* Init names itself by its pid, which is the only way that `install_cores_filter` allows. */
static int move_to_core(unsigned core)
{
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(core, &cores);
    return sched_setaffinity(1, sizeof cores, &cores);
}

/* Starts an interpreter before its code arrives. In a forked guest, returns with sandbox->guest set
 * to 0. */
static void park_guest(struct sandbox *sandbox)
{
    if (sandbox->request->launch == SB_LAUNCH_PARKED) {
        execute(sandbox, sandbox->guest_gate, NULL);
        close(sandbox->guest_gate);
    } else if ((sandbox->guest = fork_guest(sandbox, sandbox->guest_gate)) < 0) {
        fail(SB_SPAWN_FAILED, "fork", NULL);
    } else if (sandbox->guest > 0) {
        execute_init_program(sandbox);
        fail(SB_SPAWN_FAILED, "execute", INIT_PROGRAM);
    }
}

static bool guest_gets_warm(struct sandbox *sandbox)
{
    char byte;
    if (wait_for(sandbox, sandbox->gate, NO_DEADLINE) != READABLE) {
        await_signal_or_stop();
        kill(-1, SIGKILL);
        return false;
    }
    return read(sandbox->gate, &byte, 1) == 1;
}

static void send_ready(const struct sandbox *sandbox, enum sb_report_kind kind)
{
    const int *stdio = sandbox->supervisor_stdio;
    struct sb_report report = {.kind = kind};
    int work = sandbox->written;
    if (work < 0)
        work = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int fds[] = {stdio[0], stdio[1], stdio[2], stdio[STDIN_FILE], sandbox->scratch_settings, work};
    if (work < 0 || sb_send(CONTROL_FD, &report, sizeof report, fds, COUNT(fds)) < 0)
        fail(SB_SPAWN_FAILED, "hand over pipes", NULL);
    close_and_clear(fds, COUNT(fds));
}

/* The clocks' readings when the guest was started. */
struct start {
    uint64_t wall_ns;
    uint64_t guest_cpu_ns;
    uint64_t deadline;
};

static struct start start_guest(struct sandbox *sandbox)
{
    struct sb_command command;
    struct sb_descriptors received;
    struct start start = {0, 0, 0};
    clockid_t guest_clock;
    /* A parked guest writes nothing more, so a readable gate means that it died and the sandbox is
     * useless. */
    if (sandbox->gate >= 0 && wait_for(sandbox, sandbox->gate, NO_DEADLINE) == READABLE)
        _exit(0);
    receive_command(&command, &received);
    while (!ONLY_FORKED && command.kind == SB_SOCKET && received.count == 1) {
        send_socket(received.fds[0]);
        receive_command(&command, &received);
    }
    bool is_warm = ONLY_FORKED || sandbox->gate >= 0;
    size_t own_count = 1 + !!command.has_stdin + !!command.has_stdout; /* the files' come after */
    if (command.kind != SB_START || received.count < own_count || (is_warm && (own_count > 1 || command.core)))
        _exit(0);
    if (read_strings(received.fds[0], &command) < 0 ||
        (!is_warm && command.argument_count && take_command_line(sandbox, &command) < 0))
        fail(SB_SETUP_FAILED, "read the command line", NULL);
    if (unpack_files(received.fds[0], command.strings_bytes, received.fds + own_count, received.count - own_count) < 0)
        fail(SB_SETUP_FAILED, "write the program's files", NULL);

    choose_stdin(sandbox, &command);
    start.wall_ns = read_clock_ns(CLOCK_MONOTONIC);
    start.deadline = deadline_after(command.wall_clock_ms);
    if (!is_warm && runs_commands(sandbox)) {
        if ((sandbox->guest = start_command(sandbox, &command.rlimits)) < 0)
            fail(SB_SPAWN_FAILED, "fork", NULL);
    } else if (!is_warm) {
        if (command.core && move_to_core(command.core - 1) < 0) /* the guest inherits it */
            fail(SB_SETUP_FAILED, "move to a core of case_cores", NULL);
        execute_redirected(sandbox, &command, received.fds + 1, &sandbox->guest);
    } else {
        if (set_rlimits(sandbox->guest, &command.rlimits) < 0)
            fail(SB_SETUP_FAILED, "set rlimits", NULL);
        if (clock_getcpuclockid(sandbox->guest, &guest_clock) == 0)
            start.guest_cpu_ns = read_clock_ns(guest_clock);
        ssize_t size = 1 + command.strings_bytes;
        start_message[0] = (command.strings_bytes ? ARGUMENTS_FOLLOW : 0) |
                            (command.stdin_is_file ? STDIN_IS_FILE : 0) |
                            (command.variable_count ? VARIABLES_FOLLOW : 0);
        if (write(sandbox->gate, start_message, size) != size)
            _exit(0);
        close(sandbox->gate);
    }
    close_and_clear(received.fds, received.count);
    return start;
}

/* Reaps children that have ended. Returns whether the guest's main process was one of them. */
static bool reap(pid_t guest, int *wait_status)
{
    int status;
    for (pid_t pid; (pid = reap_child(&status, NULL)) > 0;) {
        if (pid == guest) {
            *wait_status = status;
            return true;
        }
    }
    return false;
}

static void await_guest(struct sandbox *sandbox, int child_signals, uint64_t deadline,
                        struct sb_report *report)
{
    pid_t guest = sandbox->guest;
    while (!reap(guest, &report->wait_status)) {
        enum wakeup wakeup = wait_for(sandbox, child_signals, deadline);
        if (wakeup == READABLE) {
            struct signalfd_siginfo ignored;
            if (read(child_signals, &ignored, sizeof ignored) < 0)
                _exit(1);
            continue;
        }
        int signal = wakeup == SUPERVISOR ? await_signal_or_stop() : 0;
        if (!signal)
            deadline = NO_DEADLINE;
        if (reap(guest, &report->wait_status))
            return;
        report->was_stopped |= !signal;
        kill(-1, signal ? signal : SIGKILL);
    }
}

/* Kills and reaps all remaining processes. This comes before the report, so that the output and
 * counters which the supervisor then reads are final. */
static void end_the_rest(void)
{
    if (waitpid(-1, NULL, WNOHANG | __WALL) < 0)
        return; /* usually none is left; skip kill(-1), which scans every process on the host */
    kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0)
        continue;
}

static void add_rusage(struct sb_report *report, struct start start)
{
    struct rusage usage;
    if (getrusage(RUSAGE_CHILDREN, &usage) < 0)
        return;
    uint64_t cpu_us = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * UINT64_C(1000000) +
                      usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
    uint64_t warm_up_us = start.guest_cpu_ns / 1000;
    report->cpu_us = cpu_us > warm_up_us ? cpu_us - warm_up_us : 0;
    report->peak_bytes = usage.ru_maxrss * UINT64_C(1024);
}

_Noreturn void supervise(struct sandbox *sandbox)
{
    sigset_t child_ended;
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    int child_signals = signalfd(-1, &child_ended, SFD_CLOEXEC);
    if (child_signals < 0)
        fail(SB_SPAWN_FAILED, "watch children", NULL);

    bool usable = sandbox->gate < 0 || guest_gets_warm(sandbox);
    send_ready(sandbox, usable ? SB_READY : SB_DIED_WARMING);
    if (!ONLY_FORKED && sandbox->request->launch == SB_LAUNCH_SESSION)
        host_session(sandbox, child_signals);
    struct start start = usable ? start_guest(sandbox)
                                : (struct start){read_clock_ns(CLOCK_MONOTONIC), 0, NO_DEADLINE};
    /* The output pipes stay open here, so their closing does not wake the supervisor early. */
    close_stdin(sandbox);

    struct sb_report report = {.kind = SB_EXITED};
    await_guest(sandbox, child_signals, start.deadline, &report);
    report.duration_ns = read_clock_ns(CLOCK_MONOTONIC) - start.wall_ns;
    end_the_rest();
    add_rusage(&report, start);
    /* Only now, when no guest is left to use it, can the network be handed on. */
    sb_send(CONTROL_FD, &report, sizeof report, &sandbox->network, sandbox->network >= 0);

    /* Exit only once the supervisor disconnects, so that teardown does not slow its reply. */
    for (;;)
        await_signal_or_stop();
}

void run_init(struct sandbox *sandbox)
{
    sandbox->guest = sandbox->written = -1;
    set_up(sandbox);
    if (sandbox->gate >= 0)
        park_guest(sandbox);
    if (sandbox->guest != 0)
        supervise(sandbox);
}
