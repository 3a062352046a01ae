/*
 * Reads and changes a live session's files for the supervisor. Runs in a fork of init that has become
 * a guest, so it can do only what a command could, and counts towards the session's limits.
 *
 * Content comes on descriptor 3, and answers go to 4. `workspace/execution/session_files.py` reads them.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "init.h"

/* Visits what is in a folder, `depth` levels down, and follows no link below it. */
int walk_folder(const char *folder, long depth, visit_path *before, visit_path *after)
{
    DIR *listing = opendir(folder);
    TRY(listing ? 0 : -1);
    int result = 0;
    for (struct dirent *entry; result == 0 && (entry = readdir(listing));) {
        char *path;
        struct stat status;
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        TRY(asprintf(&path, "%s/%s", folder, entry->d_name));
        if (lstat(path, &status) == 0) { /* or it has just been removed */
            result = before ? before(path, &status) : 0;
            if (result == 0 && S_ISDIR(status.st_mode) && depth > 1 &&
                walk_folder(path, depth - 1, before, after) < 0 && errno != EACCES && errno != ENOENT)
                result = -1;
            result = result == 0 && after ? after(path, &status) : result;
        }
        free(path);
    }
    int error = errno;
    closedir(listing);
    errno = error;
    return result;
}

/* Copies up to `most` bytes, and returns how many are left of those. */
static long long copy(int from, int to, long long most)
{
    static char piece[1 << 18];
    for (ssize_t size; most > 0; most -= size) {
        TRY(size = read(from, piece, most < (long long)sizeof piece ? (size_t)most : sizeof piece));
        if (size == 0)
            break;
        for (ssize_t done = 0, written; done < size; done += written)
            TRY(written = write(to, piece + done, size - done));
    }
    return most;
}

/* O_NONBLOCK, since opening a FIFO would wait for its other end. */
static int open_regular(const char *path, int flags)
{
    struct stat status;
    int file = open(path, flags | O_NONBLOCK | O_NOCTTY, 0666);
    TRY(file);
    TRY(fstat(file, &status));
    errno = S_ISDIR(status.st_mode) ? EISDIR : ENXIO;
    return S_ISREG(status.st_mode) ? file : -1;
}

static int read_file(const char *path, long long offset, long long length)
{
    int file = open_regular(path, O_RDONLY);
    TRY(file);
    if (offset)
        TRY(lseek(file, offset, SEEK_SET));
    return copy(file, ANSWERS_FD, length) < 0 ? -1 : 0;
}

static int write_file(const char *path, long long size, long long mode)
{
    int file = open_regular(path, O_WRONLY | O_CREAT);
    if (file < 0 && errno == ENOENT && make_parents(path) == 0)
        file = open_regular(path, O_WRONLY | O_CREAT);
    TRY(file);
    /* Take the room first, so that a full disk leaves the old content as it was. */
    if (size && fallocate(file, FALLOC_FL_KEEP_SIZE, 0, size) < 0 && errno != EOPNOTSUPP) {
        int error = errno;
        if (ftruncate(file, lseek(file, 0, SEEK_END)) == 0) /* which frees the part that it got */
            errno = error;
        return -1;
    }
    long long missing = copy(GATE_FD, file, size);
    TRY(missing);
    TRY(ftruncate(file, size - missing));
    return mode < 0 ? 0 : fchmod(file, mode);
}

/* Sends a line, `name=value`, for each extended attribute that a user may set. */
static int describe_xattrs(const char *path)
{
    static char names[XATTR_LIST_MAX], value[4096];
    ssize_t size = llistxattr(path, names, sizeof names), length;
    for (char *name = names; name < names + size; name += strlen(name) + 1)
        if (strncmp(name, "user.", 5) == 0 && (length = lgetxattr(path, name, value, sizeof value)) >= 0)
            TRY(dprintf(ANSWERS_FD, "%s=%.*s\n", name, (int)length, value));
    return write(ANSWERS_FD, "", 1) < 0 ? -1 : 0;
}

/* `lines` has `name=value` for each attribute to set, and a bare name for each to remove. */
static int change_xattrs(const char *path, char *lines)
{
    for (char *value; (value = strsep(&lines, "\n"));) {
        char *name = strsep(&value, "=");
        TRY(value ? setxattr(path, name, value, strlen(value), 0) : removexattr(path, name));
    }
    return 0;
}

static int describe(const char *path, const struct stat *status)
{
    char target[PATH_MAX];
    ssize_t length = S_ISLNK(status->st_mode) ? readlink(path, target, sizeof target) : 0;
    TRY(dprintf(ANSWERS_FD, "%u %u %u %lld %lld %ld%c%s%c%.*s%c", status->st_mode, status->st_uid,
                status->st_gid, (long long)status->st_size, (long long)status->st_mtim.tv_sec,
                status->st_mtim.tv_nsec, 0, path, 0, length < 0 ? 0 : (int)length, target, 0));
    return describe_xattrs(path);
}

static int describe_path(const char *path)
{
    struct stat status;
    TRY(lstat(path, &status));
    return describe(path, &status);
}

static int remove_one(const char *path, const struct stat *status)
{
    return S_ISDIR(status->st_mode) ? rmdir(path) : unlink(path);
}

static int remove_path(const char *path)
{
    struct stat status;
    TRY(lstat(path, &status));
    if (S_ISDIR(status.st_mode))
        TRY(walk_folder(path, LONG_MAX, NULL, remove_one));
    return remove_one(path, &status);
}

static int move_path(const char *path, const char *to)
{
    struct stat status;
    TRY(lstat(path, &status)); /* first, so that a wrong path makes no folder */
    TRY(make_parents(to));
    if (rename(path, to) == 0)
        return 0;
    if (errno == EXDEV) { /* it has to be copied */
        execlp("mv", "mv", "-f", "-T", "--", path, to, NULL);
        errno = EXDEV;
    }
    return -1;
}

static int make_folders(const char *path)
{
    TRY(make_parents(path));
    return mkdir(path, 0777);
}

/* The words are an action, a path, and two more that depend on the action. */
int run_file_tool(char **words)
{
    const char *action = words[0], *path = words[1];
    long long first = atoll(words[2]), second = atoll(words[3]);
    signal(SIGXFSZ, SIG_IGN); /* so that the write fails with an errno */
    errno = EINVAL;
    return !strcmp(action, "read")     ? read_file(path, first, second)
           : !strcmp(action, "write")  ? write_file(path, first, second)
           : !strcmp(action, "stat")   ? describe_path(path)
           : !strcmp(action, "list")   ? walk_folder(path, first, describe, NULL)
           : !strcmp(action, "remove") ? remove_path(path)
           : !strcmp(action, "move")   ? move_path(path, words[2])
           : !strcmp(action, "mkdir")  ? make_folders(path)
           : !strcmp(action, "label")  ? change_xattrs(path, words[2])
           : !strcmp(action, "watch")  ? watch_folder(path, first)
                                       : -1;
}
