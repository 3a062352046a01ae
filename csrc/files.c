/* Writes a run's files into the working folder, from the bundle that the supervisor sent. */
#include <errno.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "sandbin.h"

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

int unpack_files(int bundle, uint32_t count)
{
    off_t offset = 0;
    for (uint32_t n = 0; n < count; n++) {
        struct sb_file header;
        errno = ENODATA;
        if (pread(bundle, &header, sizeof header, offset) != sizeof header)
            return -1;
        offset += sizeof header;
        header.name[sizeof header.name - 1] = '\0';
        SCOPED int file = open(header.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, header.mode);
        TRY(file);
        TRY(copy_bytes(bundle, &offset, file, header.size_bytes));
    }
    return 0;
}
