/*
 * Declarations shared by all the C code. A function that returns int returns -1 and sets errno on
 * failure.
 */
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
    STDIN_FILE_FD,  /* where a warm guest finds the file for stdin */
    CONTROL_FD = 4, /* init's control socket */
    GUEST_ID = 1000,
};

/* The bits of the byte that lets a warm guest start. */
enum { ARGUMENTS_FOLLOW = 1, STDIN_IS_FILE = 2, VARIABLES_FOLLOW = 4 };

/* Indexes in the stdio arrays: the three standard streams, then a file for stdin that is supplied
 * in full before the start. */
enum { STDIN_FILE = 3, STDIO_COUNT };
/* A process that takes requests has no file for stdin. Its pipe for answers takes that place. */
enum { ANSWERS = STDIN_FILE, ANSWERS_FD = STDIN_FILE_FD };

/* The sticky bit means nothing on a pipe, so it marks the one that is the run's stdout. */
#define RUN_STDOUT_MODE 01600

#define WORK_FOLDER "/work"
#define HOME_FOLDER "/home/sandbox"
#define LAYERS_FOLDER "/layers"
#define IMAGE_FOLDER "/image"
#define FILE_TOOL "/.sandbin/files" /* no file: a fork of init does its work */
#define INIT_PROGRAM "/.sandbin/init"

/* common/channel.c */
void report_failure(int channel, enum sb_report_kind kind, const char *step, const char *subject);

/* common/strings.c: fills `words` with `count` strings and a NULL. Returns where the next starts. */
char *split_strings(char *next, char *end, uint32_t count, char **words);

/* common/descriptors.c */
void close_scoped(int *fd);
#define SCOPED __attribute__((cleanup(close_scoped)))
void close_and_clear(int *fds, size_t count);
int close_from(int first);
int arrange_descriptors(int *sources, int count);
int write_text(int folder, const char *path, const char *text);
int map_own_ids(unsigned inner, uid_t outer_uid, gid_t outer_gid);

/* common/limits.c */
int set_stack_limit(uint64_t bytes);
int set_rlimits(pid_t pid, const struct sb_rlimits *rlimits);
int keep_capabilities(uint32_t kept, uint32_t inheritable);

/* common/image.c */
int mount_layers(const char *mount_point, const char *layers, const char *upper, const char *state,
                 const char *more_options);
int enter_image(bool with_work);

/* common/files.c */
int make_folder(const char *path);
int make_parents(const char *path);
int create_file(const char *path, mode_t mode);
int make_mount_point(int tree, const char *path);
int copy_bytes(int from, off_t *offset, int to, uint64_t size);
int unpack_files(int bundle, off_t offset, const int *attached, size_t attached_count);
