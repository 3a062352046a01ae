/*
 * Gives a sandbox its network namespace. Making and freeing one is a large part of a sandbox's cost,
 * so one that stayed unused goes back to the supervisor, for a later sandbox.
 *
 * A process can only change a network namespace through a socket. The filter makes every call for a
 * socket wait for init, so init knows for certain whether there was one.
 */
#include <fcntl.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "init.h"

static int raise_loopback(void)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    SCOPED int handle = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    TRY(handle);
    return ioctl(handle, SIOCSIFFLAGS, &loopback);
}

static int join_or_make(struct sandbox *sandbox)
{
    if (sandbox->network >= 0)
        return setns(sandbox->network, CLONE_NEWNET);
    TRY(unshare(CLONE_NEWNET));
    TRY(raise_loopback());
    return sandbox->network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
}

/* Joins the namespace that came with the request, or makes a new one. Runs with privilege. */
int enter_network(struct sandbox *sandbox)
{
    TRY(join_or_make(sandbox));
    if (sandbox->request->overlays.purpose != SB_FOR_IMAGE)
        return 0;
    /* Root inside has no capability over the network, so open the low ports to every user. A
     * namespace in which commands ran is never handed on. */
    return write_text(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
}

/* Lets a waiting call for a socket go on. The filter has already checked its arguments. */
void allow_socket_call(struct sandbox *sandbox)
{
    /* Give the namespace up first, so that no socket ever exists in one that is handed on. */
    close_and_clear(&sandbox->network, 1);
    struct seccomp_notif call = {0};
    if (ioctl(sandbox->socket_calls, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return; /* a signal took the caller away */
    struct seccomp_notif_resp answer = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(sandbox->socket_calls, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}
