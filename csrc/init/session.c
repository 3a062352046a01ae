/*
 * The main loop of a live session's init. It starts any number of guests, each with its own control
 * socket, and outlives them. It blocks only in poll. It runs after set-up, with no privilege.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "init.h"

enum { MAX_PROCESSES = 64 };

/* A slot is free once its channel is closed and its guest reaped. */
static struct process {
    struct sandbox own; /* a copy of the session's, with this guest's socket, streams and pid */
    uint64_t began_ns;
    uint64_t deadline;
    bool was_stopped;
} processes[MAX_PROCESSES];

static uint64_t session_deadline = NO_DEADLINE;

static void kill_guest(const struct process *process)
{
    if (process->own.guest > 0) {
        kill(process->own.guest, SIGKILL); /* first: it may not have made its group yet */
        kill(-process->own.guest, SIGKILL);
    }
}

static void stop_guest(struct process *process)
{
    process->was_stopped = true;
    process->deadline = NO_DEADLINE;
    kill_guest(process);
}

static void close_process(struct process *process)
{
    kill_guest(process);
    close_and_clear(process->own.guest_stdio, STDIO_COUNT);
    close_and_clear(&process->own.guest_gate, 1);
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        drain_later(&process->own.supervisor_stdio[stream]);
    close(process->own.control);
    process->own.control = -1;
}

static void fail(struct process *process, const char *step)
{
    report_failure(process->own.control, SB_SPAWN_FAILED, step, NULL);
    close_process(process);
}

/* Makes a process's streams, and sends the supervisor its ends. */
static int offer_streams(struct sandbox *own, uint32_t streams)
{
    struct sb_report ready = {.kind = SB_READY};
    TRY(streams == SB_PIPES ? make_stdio(own) : streams == SB_TERMINAL ? make_terminal(own) : make_duplex(own));
    const int *ours = own->supervisor_stdio, *theirs = own->guest_stdio;
    const int both[] = {ours[0], ours[1], ours[2], ours[3], own->guest_gate, theirs[1], theirs[2], theirs[3]};
    const size_t counts[] = {[SB_PIPES] = STDIO_COUNT, [SB_TERMINAL] = 2, [SB_DUPLEX] = 4, [SB_BOTH_ENDS] = 8};
    return sb_send(own->control, &ready, sizeof ready, streams == SB_BOTH_ENDS ? both : ours, counts[streams]);
}

static void open_process(int channel, uint32_t streams)
{
    struct process *process = processes;
    while (process->own.control >= 0 || process->own.guest > 0) {
        if (++process == processes + MAX_PROCESSES) {
            errno = EAGAIN;
            report_failure(channel, SB_SPAWN_FAILED, "start one more process", NULL);
            close(channel);
            return;
        }
    }
    struct sandbox *own = &process->own;
    own->control = channel;
    process->began_ns = process->was_stopped = 0;
    int result = offer_streams(own, streams), error = errno;
    for (int stream = 0; stream < STDIO_COUNT; stream++) /* the output pipes stay, to be drained */
        if (streams != SB_PIPES || stream == STDIN_FILENO || stream == STDIN_FILE)
            close_and_clear(&own->supervisor_stdio[stream], 1);
    errno = error;
    if (result < 0)
        fail(process, streams == SB_TERMINAL ? "make terminal" : "make pipes");
    else if (streams == SB_BOTH_ENDS)
        close_process(process);
}

static void start_process(struct process *process, const struct sb_command *command, int bundle)
{
    struct sandbox *own = &process->own;
    process->began_ns = read_clock_ns(CLOCK_MONOTONIC);
    process->deadline = deadline_after(command->wall_clock_ms);
    choose_stdin(own, command);
    if (read_strings(bundle, command) < 0 || take_command_line(own, command) < 0) {
        fail(process, "read the command line");
    } else if ((own->guest = start_command(own, &command->rlimits)) < 0) {
        fail(process, "fork");
    } else {
        close_stdin(own);
        close_and_clear(&own->guest_gate, 1); /* so that the supervisor sees when the guest closes it */
    }
}

static void handle_process_command(struct process *process)
{
    struct sb_command order;
    struct sb_descriptors received;
    if (sb_receive(process->own.control, &order, sizeof order, &received, false) != sizeof order) {
        close_process(process);
    } else if (order.kind == SB_START && received.count == 1 && !process->began_ns) {
        start_process(process, &order, received.fds[0]);
    } else if (order.kind == SB_SIGNAL && process->own.guest > 0) {
        if (kill(-process->own.guest, order.signal) < 0) /* it has not made its group yet */
            kill(process->own.guest, order.signal);
    } else if (order.kind == SB_STOP) {
        stop_guest(process);
    }
    while (received.count > 0)
        close(received.fds[--received.count]);
}

static void report_exit(struct process *process, int wait_status, const struct rusage *usage)
{
    struct sb_report report = {
        .kind = SB_EXITED,
        .wait_status = wait_status,
        .was_stopped = process->was_stopped,
        .duration_ns = read_clock_ns(CLOCK_MONOTONIC) - process->began_ns,
        .cpu_us = (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * UINT64_C(1000000) +
                  usage->ru_utime.tv_usec + usage->ru_stime.tv_usec,
        .peak_bytes = usage->ru_maxrss * UINT64_C(1024),
    };
    process->own.guest = -1;
    sb_send(process->own.control, &report, sizeof report, NULL, 0);
}

static void reap(int child_signals)
{
    struct signalfd_siginfo ignored;
    struct rusage usage;
    int status;
    if (read(child_signals, &ignored, sizeof ignored) < 0)
        _exit(1);
    for (pid_t pid; (pid = reap_child(&status, &usage)) > 0;)
        for (size_t n = 0; n < MAX_PROCESSES; n++)
            if (processes[n].own.guest == pid)
                report_exit(&processes[n], status, &usage);
}

static void handle_session_command(void)
{
    struct sb_command order;
    struct sb_descriptors received;
    if (sb_receive(CONTROL_FD, &order, sizeof order, &received, true) != sizeof order)
        _exit(0);
    if (order.kind == SB_SOCKET && received.count == 1)
        send_socket(received.fds[0]);
    else if (order.kind == SB_PROCESS && received.count == 1 && order.streams <= SB_BOTH_ENDS)
        open_process(received.fds[0], order.streams);
    else if (order.kind == SB_DEADLINE)
        session_deadline = deadline_after(order.wall_clock_ms);
    else
        _exit(0);
}

/* Kills the guests that are past a deadline, and returns the next deadline. */
static uint64_t enforce_deadlines(void)
{
    uint64_t now = read_clock_ns(CLOCK_MONOTONIC);
    if (now >= session_deadline) {
        kill(-1, SIGKILL); /* init stays, since the supervisor decides what becomes of the files */
        session_deadline = NO_DEADLINE;
    }
    uint64_t next = session_deadline;
    for (struct process *process = processes; process < processes + MAX_PROCESSES; process++) {
        if (process->own.guest > 0 && now >= process->deadline)
            stop_guest(process);
        if (process->own.guest > 0 && process->deadline < next)
            next = process->deadline;
    }
    return next;
}

_Noreturn void host_session(struct sandbox *sandbox, int child_signals)
{
    close_and_clear(sandbox->guest_stdio, STDIO_COUNT);
    for (size_t n = 0; n < MAX_PROCESSES; n++) {
        processes[n].own = *sandbox;
        processes[n].own.control = processes[n].own.guest_gate = -1;
        for (int stream = 0; stream < STDIO_COUNT; stream++)
            processes[n].own.supervisor_stdio[stream] = -1; /* handed over, and closed */
    }
    for (;;) {
        struct pollfd watched[2 + MAX_PROCESSES + MAX_DRAINED] = {{CONTROL_FD, POLLIN, 0},
                                                                  {child_signals, POLLIN, 0}};
        struct pollfd *drained = watched + 2 + MAX_PROCESSES;
        size_t drained_count = list_drained(drained);
        for (size_t n = 0; n < MAX_PROCESSES; n++)
            watched[2 + n] = (struct pollfd){processes[n].own.control, POLLIN, 0};
        if (poll(watched, 2 + MAX_PROCESSES + drained_count, ms_until(enforce_deadlines())) < 0 && errno != EINTR)
            _exit(1);
        drain(drained, drained_count); /* first, since the steps below may add to its list */
        /* Reap before reading commands, so that a guest which exited is not reported as stopped. */
        if (watched[1].revents)
            reap(child_signals);
        for (size_t n = 0; n < MAX_PROCESSES; n++)
            if (watched[2 + n].revents)
                handle_process_command(&processes[n]);
        if (watched[0].revents)
            handle_session_command();
    }
}
