/*
 * Arranges descriptors and writes one-line kernel files. All of it is safe after vfork. Shared
 * code: it runs in whichever process calls it, with that process's privilege.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common.h"

void close_scoped(int *fd)
{
    int error = errno;
    if (*fd >= 0)
        close(*fd);
    errno = error;
}

void close_and_clear(int *fds, size_t count)
{
    for (size_t n = 0; n < count; n++) {
        close_scoped(&fds[n]);
        fds[n] = -1;
    }
}

int close_from(int first)
{
    return syscall(SYS_close_range, first, ~0U, 0);
}

/* Leaves sources[n] at descriptor n, and nothing else open. A source of -1 leaves n closed. */
int arrange_descriptors(int *sources, int count)
{
    /* Move the sources above the target range first, or one dup2 could overwrite another source. */
    for (int n = 0; n < count; n++)
        if (sources[n] >= 0 && sources[n] < count)
            TRY(sources[n] = fcntl(sources[n], F_DUPFD, count));
    for (int n = 0; n < count; n++) {
        if (sources[n] < 0)
            close(n);
        else
            TRY(dup2(sources[n], n));
    }
    return close_from(count);
}

int write_text(int folder, const char *path, const char *text)
{
    SCOPED int file = openat(folder, path, O_WRONLY | O_CLOEXEC);
    TRY(file);
    return write(file, text, strlen(text)) < 0 ? -1 : 0;
}

/* Maps the one user and group that made this user namespace, which needs no privilege. */
int map_own_ids(unsigned inner, uid_t outer_uid, gid_t outer_gid)
{
    char line[48];
    SCOPED int self = open("/proc/self", O_PATH | O_CLOEXEC);
    TRY(self);
    TRY(write_text(self, "setgroups", "deny")); /* the kernel refuses gid_map before this */
    snprintf(line, sizeof line, "%u %u 1", inner, outer_gid);
    TRY(write_text(self, "gid_map", line));
    snprintf(line, sizeof line, "%u %u 1", inner, outer_uid);
    return write_text(self, "uid_map", line);
}
