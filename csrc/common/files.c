/*
 * Creates mount points, and unpacks the bundles of files that the supervisor sends. Shared code: it
 * runs in whichever process calls it, with that process's privilege.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common.h"

int make_folder(const char *path)
{
    return mkdir(path, 0755) < 0 && errno != EEXIST ? -1 : 0;
}

int make_parents(const char *path)
{
    char parent[PATH_MAX];
    for (size_t n = 0; path[n] && n < sizeof parent; n++) {
        parent[n] = '\0';
        if (n > 0 && path[n] == '/')
            TRY(make_folder(parent));
        parent[n] = path[n];
    }
    return 0;
}

int create_file(const char *path, mode_t mode)
{
    return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
}

int make_mount_point(int tree, const char *path)
{
    struct stat source;
    TRY(fstat(tree, &source));
    if (S_ISDIR(source.st_mode))
        return make_folder(path);
    SCOPED int file = create_file(path, 0444);
    return file < 0 ? -1 : 0;
}

int copy_bytes(int from, off_t *offset, int to, uint64_t size)
{
    while (size > 0) {
        ssize_t copied = sendfile(to, from, offset, size);
        if (copied == 0)
            errno = ENODATA;
        if (copied <= 0)
            return -1;
        size -= copied;
    }
    return 0;
}

static int unpack_link(int bundle, off_t *offset, const struct sb_file *header)
{
    char target[PATH_MAX] = "";
    ssize_t size = header->size_bytes;
    errno = ENAMETOOLONG;
    if (header->size_bytes >= sizeof target || pread(bundle, target, size, *offset) != size)
        return -1;
    TRY(symlink(target, header->name));
    *offset += size;
    return 0;
}

static int unpack_file(int bundle, off_t *offset, const struct sb_file *header)
{
    if (S_ISLNK(header->mode))
        return unpack_link(bundle, offset, header);
    SCOPED int file = create_file(header->name, header->mode & ~S_IFMT);
    TRY(file);
    return copy_bytes(bundle, offset, file, header->size_bytes);
}

/* Unpacks every record from `offset` to the bundle's end. */
int unpack_files(int bundle, off_t offset, const int *attached, size_t attached_count)
{
    struct sb_file header;
    ssize_t size;
    while ((size = pread(bundle, &header, sizeof header, offset)) == sizeof header) {
        offset += sizeof header;
        header.name[sizeof header.name - 1] = '\0';
        off_t own_offset = 0, *place = &offset;
        int source = bundle;
        if (S_ISFIFO(header.mode)) {
            errno = EBADF;
            TRY(attached_count-- ? (source = *attached++) : -1);
            place = &own_offset;
        }
        /* Most files share a folder with the previous one, so create parents only after ENOENT. */
        if (unpack_file(source, place, &header) == 0)
            continue;
        if (errno != ENOENT)
            return -1;
        TRY(make_parents(header.name));
        TRY(unpack_file(source, place, &header));
    }
    if (size > 0)
        errno = ENODATA;
    return size ? -1 : 0;
}
