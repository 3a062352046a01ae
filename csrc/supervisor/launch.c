/*
 * Starts the spawner. Runs in the supervisor, with its privilege. The child shares the supervisor's
 * memory until execve, so nothing is copied, however large the supervisor is.
 */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common.h"

struct launch {
    char *const *argv;
    int descriptors[ROOT_FILES_FD + 1];
    bool rootless;
    uid_t uid;
    gid_t gid;
    int error;
};

static int execute_spawner(struct launch *launch)
{
    static char *const no_environment[] = {NULL};
    /* Map ids first, because execve clears capabilities unless the user is the namespace's root. */
    if (launch->rootless)
        TRY(map_own_ids(0, launch->uid, launch->gid));
    TRY(arrange_descriptors(launch->descriptors, COUNT(launch->descriptors)));
    return execve(launch->argv[0], launch->argv, no_environment);
}

static int child_main(void *argument)
{
    struct launch *launch = argument;
    execute_spawner(launch);
    launch->error = errno;
    return 127;
}

int sb_launch_spawner(char *const *argv, int requests, int root_files, const int *hierarchies,
                      size_t hierarchy_count, int rootless)
{
    SCOPED int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    TRY(null);
    SCOPED int supervisor = syscall(SYS_pidfd_open, getpid(), 0);
    TRY(supervisor);

    struct launch launch = {argv, {null, null, null}, rootless, geteuid(), getegid(), 0};
    launch.descriptors[REQUESTS_FD] = requests;
    for (size_t n = 0; n < SB_MAX_HIERARCHIES; n++)
        launch.descriptors[FIRST_HIERARCHY_FD + n] = n < hierarchy_count ? hierarchies[n] : null;
    launch.descriptors[SUPERVISOR_FD] = supervisor;
    launch.descriptors[ROOT_FILES_FD] = root_files;

    /* Block signals, so that none of the supervisor's handlers runs in the child on shared
     * memory. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    _Alignas(16) char stack[32768];
    int pidfd = -1;
    int flags = CLONE_VM | CLONE_VFORK | CLONE_PIDFD | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWUTS |
                (rootless ? CLONE_NEWUSER : 0) | SIGCHLD;
    int error = clone(child_main, stack + sizeof stack, flags, &launch, &pidfd) < 0 ? errno : 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (!error && launch.error) {
        sb_reap(pidfd, true);
        close(pidfd);
        error = launch.error;
    }
    errno = error;
    return error ? -1 : pidfd;
}
