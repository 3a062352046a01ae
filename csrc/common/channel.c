/*
 * Sends and receives messages with descriptors, over SOCK_SEQPACKET sockets. Shared code: it runs
 * in whichever process calls it, with that process's privilege.
 */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common.h"

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(SB_MAX_FDS * sizeof(int))];
};

int sb_send(int channel, const void *message, size_t size, const int *fds, size_t fd_count)
{
    union rights rights = {.space = {0}};
    struct iovec body = {(void *)message, size};
    struct msghdr envelope = {.msg_iov = &body, .msg_iovlen = 1};
    if (fd_count > SB_MAX_FDS) {
        errno = EINVAL;
        return -1;
    }
    if (fd_count > 0) {
        envelope.msg_control = &rights;
        envelope.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        rights.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        memcpy(CMSG_DATA(&rights.header), fds, fd_count * sizeof(int));
    }
    return sendmsg(channel, &envelope, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -1 : 0;
}

long sb_receive(int channel, void *message, size_t size, struct sb_descriptors *received, int wait)
{
    union rights rights;
    struct iovec body = {message, size};
    struct msghdr envelope = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    long length;
    received->count = 0;
    /* If the peer closed with a message unread, recvmsg fails once with ECONNRESET before it
     * returns what the peer sent. */
    do
        length = recvmsg(channel, &envelope, MSG_CMSG_CLOEXEC | (wait ? 0 : MSG_DONTWAIT));
    while (length < 0 && (errno == EINTR || errno == ECONNRESET));
    TRY(length);

    struct cmsghdr *header = CMSG_FIRSTHDR(&envelope);
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        received->count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(received->fds, CMSG_DATA(header), received->count * sizeof(int));
    }
    if (envelope.msg_flags & MSG_CTRUNC) {
        while (received->count > 0)
            close(received->fds[--received->count]);
        errno = EMFILE;
        return -1;
    }
    return length;
}

/* Reports errno and the step that failed. If this cannot be sent, the supervisor treats the missing
 * report as a failure too. */
void report_failure(int channel, enum sb_report_kind kind, const char *step, const char *subject)
{
    struct sb_report report = {.kind = kind, .error = errno};
    const char *parts[] = {step, subject ? " " : "", subject ? subject : ""};
    size_t length = 0;
    for (size_t n = 0; n < COUNT(parts); n++) /* the init program has no snprintf */
        for (const char *next = parts[n]; *next && length < sizeof report.step - 1; next++)
            report.step[length++] = *next;
    sb_send(channel, &report, sizeof report, NULL, 0);
}
