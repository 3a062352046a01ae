/* Declarations for a sandbox's init, in `init/`. Each file calls only those listed before it. */
#pragma once
#include <poll.h>
#include <sys/stat.h>

#include "common.h"

struct cgroup {
    int v2;                        /* the folder, for CLONE_INTO_CGROUP; -1 without cgroups */
    int tasks[SB_MAX_HIERARCHIES]; /* the v1 groups that init joins by itself */
    size_t task_count;
    int counters[SB_MAX_CGROUP_FILES];
    size_t counter_count;
};

struct sandbox {
    const struct sb_spawn *request;
    char **argv;
    char **envp;
    char **scratch_binds;
    char **stacks;
    struct cgroup cgroup;
    int disk;             /* a mount for the scratch, in place of memory; or -1 */
    int control;
    int scratch_settings; /* lets the supervisor resize the scratch file system */
    int written;          /* the working folder, or the folder of a workspace's upper layers */
    int guest_stdio[STDIO_COUNT];
    int supervisor_stdio[STDIO_COUNT];
    int gate;         /* the socket on which a warm guest waits for its start; or -1 */
    int guest_gate;
    int network;      /* its network namespace, for as long as no guest has made a socket; or -1 */
    int socket_calls; /* where the filter announces those calls; or -1 */
    pid_t guest;
};

static inline bool runs_commands(const struct sandbox *sandbox)
{
    uint32_t purpose = sandbox->request->overlays.purpose;
    return purpose == SB_FOR_WORKSPACE || purpose == SB_FOR_IMAGE;
}

static inline bool has_root(const struct sandbox *sandbox)
{
    uint32_t purpose = sandbox->request->overlays.purpose;
    return purpose == SB_FOR_IMAGE || purpose == SB_FOR_UNPACKING;
}

/* clock.c: a deadline is a reading of CLOCK_MONOTONIC. */
#define NO_DEADLINE UINT64_MAX
uint64_t read_clock_ns(clockid_t clock);
uint64_t deadline_after(uint64_t limit_ms);
int ms_until(uint64_t deadline);

/* seccomp.c */
int compile_filters(void);
int install_filter(bool tracing);
int install_notifying_filter(bool tracing);
int install_owner_filter(void);
int install_cores_filter(void);

/* users.c */
uint32_t guest_capabilities(const struct sandbox *sandbox);
int make_user_namespace(uid_t inner, uid_t outer);
int become_user(const char *name);

/* network.c */
int enter_network(struct sandbox *sandbox);
void allow_socket_call(struct sandbox *sandbox);

/* stdio.c */
int make_stdio(struct sandbox *sandbox);
int make_terminal(struct sandbox *sandbox);
int make_streams(struct sandbox *sandbox);
int make_duplex(struct sandbox *sandbox);
void choose_stdin(struct sandbox *sandbox, const struct sb_command *command);
void close_stdin(struct sandbox *sandbox);

/* command_line.c */
extern char start_message[1 + SB_START_STRINGS_BYTES];
int read_strings(int bundle, const struct sb_command *command);
int take_command_line(struct sandbox *sandbox, const struct sb_command *command);

/* overlay.c */
int mount_overlays(struct sandbox *sandbox);
void send_socket(int channel);

/* setup.c: reports and exits on failure. */
void set_up(struct sandbox *sandbox);

/* exec.c */
pid_t execute_guest(const struct sandbox *sandbox, int gate, const struct sb_rlimits *rlimits,
                    const char **failed_step);
pid_t fork_guest(const struct sandbox *sandbox, int gate);
pid_t reap_child(int *wait_status, struct rusage *usage);
pid_t start_command(const struct sandbox *sandbox, const struct sb_rlimits *rlimits);

/* file_tool.c and watch.c: each returns 0, or -1 with errno. */
typedef int visit_path(const char *path, const struct stat *status);
int walk_folder(const char *folder, long depth, visit_path *before, visit_path *after);
int run_file_tool(char **words);
int watch_folder(const char *folder, bool recursive);

/* drain.c */
enum { MAX_DRAINED = 256 };
void drain_later(int *pipe_end);
size_t list_drained(struct pollfd *watched);
void drain(const struct pollfd *watched, size_t count);

/* handover.c */
int execute_init_program(struct sandbox *sandbox);
int resume_as_init_program(struct sandbox *sandbox, char **argv);

/* session.c */
_Noreturn void host_session(struct sandbox *sandbox, int child_signals);

/* main.c: `run_init` returns only in a forked guest. */
_Noreturn void supervise(struct sandbox *sandbox);
void run_init(struct sandbox *sandbox);
