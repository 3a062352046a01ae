/* What a workspace's sandbox has that a run's lacks: files that last, and sockets that the
 * supervisor holds inside its network. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "mount_api.h"
#include "init.h"

#define UPPER WORK_FOLDER "/upper"
#define STATE WORK_FOLDER "/state"

/* An overlay that cannot mark folders mounts all the same, and then fails to replace them. The
 * trusted mark stays, and tells the supervisor which kind to believe. */
static const char *choose_marks(void)
{
    if (setxattr(UPPER, "trusted.sandbin", "", 0, 0) == 0)
        return "redirect_dir=on";
    if (setxattr(STATE, "user.sandbin", "", 0, 0) == 0)
        return "userxattr";
    return NULL;
}

static int mount_overlay(struct sandbox *sandbox)
{
    const struct sb_spawn *request = sandbox->request;
    TRY(mkdir(UPPER, 0755));
    TRY(mkdir(STATE, 0700));
    const char *marks = choose_marks();
    if (!marks)
        return -1;
    TRY(chown(UPPER, request->host_uid, request->host_uid));
    TRY(sandbox->written = open(UPPER, O_RDONLY | O_DIRECTORY | O_CLOEXEC));

    /* Without metacopy, every file in the upper layer is whole. */
    char options[256];
    snprintf(options, sizeof options,
             "lowerdir=%s,upperdir=" UPPER ",workdir=" STATE ",index=off,metacopy=off,%s",
             request->checkout, marks);
    return mount("workspace", WORK_FOLDER, "overlay", MS_NOSUID | MS_NODEV, options);
}

/* The root holds every workspace's checkout, below one mount at its top. */
static int drop_checkouts(const char *checkout)
{
    char top[sizeof ((struct sb_spawn *)0)->checkout];
    snprintf(top, sizeof top, "/%.*s", (int)strcspn(checkout + 1, "/"), checkout + 1);
    return umount2(top, MNT_DETACH);
}

int mount_workspace(struct sandbox *sandbox)
{
    if (!*sandbox->request->checkout)
        return 0;
    TRY(mount_overlay(sandbox));
    TRY(drop_checkouts(sandbox->request->checkout)); /* after the overlay has taken its own */
    return chdir(WORK_FOLDER);
}

/* A socket stays in the network that it was made in, whoever holds it. Closes the channel. */
void send_socket(int channel)
{
    struct sb_report ready = {.kind = SB_READY};
    SCOPED int inside = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (inside < 0)
        inside = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (inside < 0 || sb_send(channel, &ready, sizeof ready, &inside, 1) < 0)
        report_failure(channel, SB_SPAWN_FAILED, "make socket", NULL);
    close(channel);
}
