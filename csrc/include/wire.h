/*
 * The messages between the supervisor (Python) and the native processes.
 *
 *   supervisor
 *     `- spawner     PID 1 of an outer PID namespace; holds the read-only root
 *          |- init   PID 1 of one sandbox; unprivileged once set up
 *          |    `- guest   one, or in a live session any number
 *          `- template   a Python that spawns as the spawner does
 *               `- init   shares the template's memory, until it executes the init program
 *                    `- guest   a fork of the template
 *
 * The supervisor sends a spawner an sb_spawn with one end of a new control
 * socket, and perhaps an unused network namespace and a scratch disk. All later messages about that
 * sandbox use the control socket: sb_reports to the supervisor, sb_commands from it. The guest never
 * holds it.
 *
 * cffi reads this file, so it holds only enums, structs and prototypes.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum {
    SB_MAX_HIERARCHIES = 4, /* the v2 tree, then v1's memory, pids and cpu */
    SB_MAX_CGROUP_FILES = 8,
    SB_MAX_FDS = 12,
    SB_IMAGE_IDS = 65536, /* the users and groups that an image may have */
    SB_MAX_STRINGS = 256,
    SB_STRINGS_BYTES = 16384,
    SB_MAX_START_STRINGS = 67584,
    SB_START_STRINGS_BYTES = 2359296 /* a little past what execve takes with the usual stack */
};

enum sb_launch {
    SB_LAUNCH_ON_START, /* execute argv when the start command comes */
    SB_LAUNCH_PARKED,   /* execute argv now; it waits on descriptor 3 */
    SB_LAUNCH_FORKED,   /* fork the template; it waits on descriptor 3 */
    SB_LAUNCH_TEMPLATE, /* no sandbox: execute argv as a template */
    SB_LAUNCH_SESSION   /* stay up, and start a guest for each SB_PROCESS */
};

enum sb_purpose {
    SB_FOR_RUN,
    SB_FOR_WORKSPACE, /* commands on the host's software */
    SB_FOR_IMAGE,     /* commands as root, on a writable overlay of an image's layers */
    SB_FOR_UNPACKING  /* sandbin's own unpacker, which has such an overlay at /image */
};

/* Paths are in the spawner's root. Layers are in /layers, and are listed as overlayfs takes them. */
struct sb_overlays {
    uint32_t purpose;
    uint32_t has_disk;  /* whether the request's last descriptor is a mount for the scratch */
    uint32_t has_home;  /* whether the checkout has a home folder too */
    uint32_t work_aliases; /* at how many other paths /work is shown too */
    uint32_t layer_uid; /* the host id that owns root's files in layers; 0 if rootless */
    uint32_t owner_uid; /* of /work in an image, as the guest sees it */
    uint32_t owner_gid;
    char checkout[64]; /* empty for a step of a build */
    char draft[64];    /* where the unpacker's changes go */
};

struct sb_cgroup_file {
    uint32_t hierarchy;
    char name[40];
    char value[40];
};

struct sb_spawn {
    uint32_t launch;
    uint32_t host_uid; /* 0 keeps the spawner's own, for a rootless supervisor */
    uint64_t scratch_bytes;
    uint64_t scratch_inodes;
    uint64_t stack_bytes;
    uint32_t tracing;          /* whether guests may trace each other */
    uint32_t has_fixed_cores;  /* whether guests must stay on the cores that they start on */
    uint32_t takes_stdin_file; /* whether a warm guest can use descriptor 4 as its stdin */
    uint32_t has_terminal;     /* in place of the three pipes; only with SB_LAUNCH_ON_START */
    char cgroup_name[48];
    struct sb_overlays overlays;
    uint32_t hierarchy_count;
    uint32_t setting_count;
    uint32_t counter_count;
    struct sb_cgroup_file settings[SB_MAX_CGROUP_FILES]; /* written in order */
    struct sb_cgroup_file counters[SB_MAX_CGROUP_FILES]; /* opened for the supervisor */
    uint32_t argument_count;
    uint32_t variable_count;
    uint32_t scratch_bind_count;         /* binds under scratch, which init mounts again on top */
    uint32_t stack_count;           /* lists of layers: the image's, then one to copy from */
    char strings[SB_STRINGS_BYTES]; /* those four lists in order; sent only as far as used */
};

enum sb_command_kind {
    /* With a file that holds the strings, and then sb_file records. After it come the descriptors
     * that `has_stdin` and `has_stdout` announce, and one for each record with S_IFIFO. */
    SB_START,
    SB_STOP,
    SB_SIGNAL,
    SB_DEADLINE, /* init kills all of a session's processes after wall_clock_ms */
    /* These come with a channel of their own, and are answered there with SB_READY. */
    SB_SOCKET, /* asks for a TCP socket in the sandbox's network; before start, or in a session */
    SB_PROCESS /* asks for a session's next guest; the channel becomes its control socket */
};

enum sb_streams {
    SB_PIPES,
    SB_TERMINAL,
    SB_DUPLEX,    /* no stdin; SB_READY has a socket for requests (3), stdout, stderr and answers (4) */
    SB_BOTH_ENDS  /* the same four, then the guest's ends of them; nothing is started */
};

/* 0 leaves a limit as it is. */
struct sb_rlimits {
    uint64_t file_size_bytes;
    uint64_t open_files;
    uint64_t data_bytes;
    uint64_t processes;
    uint64_t cpu_seconds;
};

/* A guest that is executed on this command uses its strings in place of those in sb_spawn. A warm
 * guest reads them from its gate (descriptor 3), as extra arguments and variables. In a workspace,
 * the first string is the folder to start in, and the second is the user, or empty. */
struct sb_command {
    uint32_t kind;
    struct sb_rlimits rlimits;
    uint64_t wall_clock_ms; /* init enforces it too, in case the supervisor is stopped */
    uint32_t argument_count;
    uint32_t variable_count;
    uint32_t strings_bytes;
    uint32_t merge_stderr; /* into stdout; a warm guest ignores this and stack_bytes */
    uint64_t stack_bytes;
    uint32_t stdin_is_file; /* use the file that came with SB_READY, in place of the pipe */
    /* These three are only for a guest that is executed on this command. */
    uint32_t has_stdin;  /* a descriptor to use in place of the sandbox's own */
    uint32_t has_stdout; /* likewise */
    uint32_t core;       /* the one core to run on, counted from 1; or 0 for any */
    int32_t signal;
    uint32_t streams; /* for SB_PROCESS */
};

/* Followed by size_bytes of content. With S_IFLNK in the mode, that is a link's target. With
 * S_IFIFO nothing follows, and the content is in the next descriptor that came with the bundle. */
struct sb_file {
    uint64_t size_bytes;
    uint32_t mode;
    char name[260];
};

enum sb_report_kind {
    SB_SPAWNED,      /* from the spawner, with init's pidfd and the counters */
    SB_READY,        /* with the three pipes, a file for stdin, the scratch's settings, and the
                        written files */
    SB_DIED_WARMING, /* in place of SB_READY, with the same descriptors */
    SB_EXITED,       /* every process but init is gone; with the network, if no guest used it */
    SB_HAS_THREADS,  /* from a template, in place of SB_READY */
    SB_SETUP_FAILED,
    SB_SPAWN_FAILED
};

struct sb_report {
    uint32_t kind;
    int32_t error;
    int32_t wait_status;
    uint32_t was_stopped;
    uint64_t duration_ns;
    uint64_t cpu_us;     /* by rusage, for hosts without cgroups */
    uint64_t peak_bytes; /* likewise */
    char step[128];
};

struct sb_descriptors {
    uint32_t count;
    int fds[SB_MAX_FDS];
};

/* These return -1 and set errno on failure. EMFILE means that not all of a message's descriptors
 * could be received. */
int sb_send(int channel, const void *message, size_t size, const int *fds, size_t fd_count);
long sb_receive(int channel, void *message, size_t size, struct sb_descriptors *received, int wait);

/* Starts the spawner program in new namespaces and returns its pidfd. `root_files` holds sb_file
 * records for its root. */
int sb_launch_spawner(char *const *argv, int requests, int root_files, const int *hierarchies,
                      size_t hierarchy_count, int rootless);

/* Python has these too, unless it was built against an old libc, as conda's and uv's are. */
int sb_make_memory_file(const char *name);
int sb_seal_file(int file);
int sb_kill(int pidfd);
int sb_reap(int pidfd, int wait);

/* Removes the named cgroups from every hierarchy, and marks in `busy` those that remain. */
void sb_remove_cgroups(const int *hierarchies, size_t hierarchy_count, char *const *names,
                       size_t name_count, char *busy);

/* `settings` is the descriptor that came with SB_READY. */
int sb_resize_scratch(int settings, uint64_t size_bytes, uint64_t inodes);

/* Mounts the ext4 file system in `file` on a loop device, and returns the mount, which is attached
 * nowhere. The kernel frees the mount and the device when nothing uses them. */
int sb_mount_disk(int file);

/* Writes out the file system that `fd` is on. Fails if any write to it was lost. */
int sb_sync_disk(int fd);

/* Makes this process give large blocks back to the kernel as soon as they are freed. */
void sb_return_large_blocks(void);
