/*
 * The front of the single file. It copies the files behind it into a folder of
 * this user's, once, and then becomes the program there. Staying around as a
 * parent would share the server's cgroup, which on v2 must hold one process.
 *
 * build.py writes contents.h: VERSION, PROGRAM, TOTAL_BYTES and `files`.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

struct file {
    const char *path;
    off_t size;
};
#include "contents.h"

static void make_parents(int below, const char *path)
{
    char parent[PATH_MAX];
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdirat(below, parent, 0700); /* whatever fails here fails the next step too */
    }
}

/* What is in it will be executed, so no one else may have made it or be able to write to it. */
static int open_own_folder(const char *path)
{
    struct stat status;
    struct statvfs file_system;
    make_parents(AT_FDCWD, path);
    mkdir(path, 0700);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0 || fstat(folder, &status) < 0 || fstatvfs(folder, &file_system) < 0)
        return -1;
    errno = EPERM;
    if (status.st_uid != geteuid() || status.st_mode & 077 || file_system.f_flag & ST_NOEXEC)
        return -1;
    return folder;
}

/* By a rename, so that a launch beside this one never meets half a file. */
static bool unpack(int self, off_t offset, int folder, const struct file *file)
{
    char draft[32];
    snprintf(draft, sizeof draft, "draft-%d", getpid());
    make_parents(folder, file->path);
    int copy = openat(folder, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0700);
    off_t end = offset + file->size;
    while (copy >= 0 && offset < end && sendfile(copy, self, &offset, end - offset) > 0)
        continue;
    if (copy >= 0 && offset == end && close(copy) == 0 && renameat(folder, draft, folder, file->path) == 0)
        return true;
    int error = errno;
    unlinkat(folder, draft, 0);
    errno = error;
    return false;
}

/* Every launch checks every file, since cleaners of caches take them one by one. */
static bool fill(int self, int folder)
{
    struct stat status;
    off_t offset = lseek(self, -TOTAL_BYTES, SEEK_END);
    for (const struct file *file = files; file->path; offset += file++->size) {
        bool there = fstatat(folder, file->path, &status, 0) == 0 && status.st_size == file->size;
        if (!there && !unpack(self, offset, folder, file))
            return false;
    }
    return true;
}

static bool is_whole(int self)
{
    char end[sizeof VERSION - 1];
    return lseek(self, -(off_t)sizeof end, SEEK_END) > 0 && read(self, end, sizeof end) == sizeof end &&
           memcmp(end, VERSION, sizeof end) == 0;
}

int main(int argc, char **argv)
{
    const struct { const char *base, *below; } places[] = {
        {getenv("XDG_CACHE_HOME"), "/sandbin/"},
        {getenv("HOME"), "/.cache/sandbin/"},
        {"/var/tmp", "/sandbin-"},
        {"/tmp", "/sandbin-"},
    };
    int self = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    if (argc < 1 || self < 0 || !is_whole(self)) {
        fputs("sandbin: this file is cut short or unreadable, or /proc is not mounted\n", stderr);
        return 1;
    }
    char path[PATH_MAX - sizeof PROGRAM], program[PATH_MAX];
    for (size_t n = 0; n < sizeof places / sizeof *places; n++) {
        if (!places[n].base || places[n].base[0] != '/')
            continue;
        snprintf(path, sizeof path, "%s%sunpacked-v1-%u-%s", places[n].base, places[n].below, geteuid(), VERSION);
        int folder = open_own_folder(path);
        if (folder < 0 || !fill(self, folder))
            continue;
        snprintf(program, sizeof program, "%s/%s", path, PROGRAM);
        execv(program, argv);
    }
    fprintf(stderr, "sandbin: cannot unpack itself into %s: %s\n", path, strerror(errno));
    fputs("Set XDG_CACHE_HOME to a folder that this user can write to and execute from.\n", stderr);
    return 1;
}
