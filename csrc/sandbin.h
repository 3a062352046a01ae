/* What the native files share. A function that returns int gives -1 and sets errno on failure. */
#pragma once
#include <stdbool.h>
#include <sys/resource.h>
#include <sys/types.h>

#include "wire.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TRY(call)       \
    do {                \
        if ((call) < 0) \
            return -1;  \
    } while (0)

/* Where a spawner or a template finds its descriptors. */
enum {
    REQUESTS_FD = 3,
    FIRST_HIERARCHY_FD = 4,
    SUPERVISOR_FD = FIRST_HIERARCHY_FD + SB_MAX_HIERARCHIES,
    ROOT_FILES_FD,
};

enum {
    GATE_FD = 3,    /* a warm guest writes a byte here, then reads until it may start */
    STDIN_FILE_FD,  /* a warm guest's */
    CONTROL_FD = 4, /* init's */
    GUEST_ID = 1000,
};

/* The bits of the byte that lets a warm guest start. */
enum { ARGUMENTS_FOLLOW = 1, STDIN_IS_FILE = 2 };

/* After the three standard streams comes a file, for stdin that is given whole. */
enum { STDIN_FILE = 3, STDIO_COUNT };

/* The sticky bit means nothing on a pipe, so it marks the one that is the run's stdout. */
#define RUN_STDOUT_MODE 01600

#define WORK_FOLDER "/work"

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
    char **carried;
    struct cgroup cgroup;
    int control;
    int scratch_settings; /* lets the supervisor resize the scratch file system */
    int written;          /* the working folder, or the layer that takes a workspace's changes */
    int guest_stdio[STDIO_COUNT];
    int supervisor_stdio[STDIO_COUNT];
    int gate;
    pid_t guest;
};

/* channel.c */
void report_failure(int channel, enum sb_report_kind kind, const char *step, const char *subject);

/* strings.c: fills `words` with `count` strings and a NULL, and returns where the next would be. */
char *split_strings(char *next, char *end, uint32_t count, char **words);

/* descriptors.c */
void close_scoped(int *fd);
#define SCOPED __attribute__((cleanup(close_scoped)))
void close_and_clear(int *fds, size_t count);
int close_from(int first);
int arrange_descriptors(int *sources, int count);
int write_text(int folder, const char *path, const char *text);
int map_own_ids(unsigned inner, uid_t outer_uid, gid_t outer_gid);

/* cgroup.c */
int make_cgroup(const struct sb_spawn *request, struct cgroup *cgroup, const char **subject);
void close_cgroup(struct cgroup *cgroup);

/* root.c */
int build_root(char **words, int word_count, const char **subject);

/* filter.c */
int compile_filters(void);
int install_filter(bool tracing);

/* spawner.c: returns true in a forked guest, and false when the supervisor is done or gone. */
bool serve_requests(int supervisor);

/* setup.c: reports and exits on failure. */
void set_up(struct sandbox *sandbox);
int make_stdio(struct sandbox *sandbox);
int keep_capabilities(uint32_t permitted);

/* workspace.c */
int mount_workspace(struct sandbox *sandbox);
void send_socket(int channel);

/* clock.c: a deadline is a reading of CLOCK_MONOTONIC. */
#define NO_DEADLINE UINT64_MAX
uint64_t read_clock_ns(clockid_t clock);
uint64_t deadline_after(uint64_t limit_ms);
int ms_until(uint64_t deadline);

/* init.c: run_init returns only in a forked guest. */
void run_init(struct sandbox *sandbox);
int read_strings(int bundle, const struct sb_command *command);
int take_command_line(struct sandbox *sandbox, const struct sb_command *command);

/* session.c */
_Noreturn void host_session(struct sandbox *sandbox, int child_signals);

/* guest.c */
int set_stack_limit(uint64_t bytes);
int set_rlimits(pid_t pid, const struct sb_rlimits *rlimits);
pid_t execute_guest(const struct sandbox *sandbox, int gate, const struct sb_rlimits *rlimits,
                    const char **failed_step);
pid_t fork_guest(const struct sandbox *sandbox, int gate);
void choose_stdin(struct sandbox *sandbox, const struct sb_command *command);
void close_stdin(struct sandbox *sandbox);
pid_t reap_child(int *wait_status, struct rusage *usage);
pid_t start_command(const struct sandbox *sandbox, const struct sb_rlimits *rlimits);

/* files.c */
int make_folder(const char *path);
int make_parents(const char *path);
int create_file(const char *path, mode_t mode);
int make_mount_point(int tree, const char *path);
int copy_bytes(int from, off_t *offset, int to, uint64_t size);
int unpack_files(int bundle, off_t offset);
