/*
 * The parts that only a workspace's sandbox has: an overlay over the workspace's files, and sockets
 * in its network for the supervisor. Runs in init. The overlay is mounted during set-up, with
 * privilege. The sockets are made afterwards, without it.
 */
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

/* Returns the overlay option for the kind of xattr that can be set here, or NULL if neither can.
 * Without xattrs, an overlay still mounts but later fails to replace folders. The trusted.sandbin
 * xattr stays on the upper layer, and tells the supervisor which kind to read. */
static const char *choose_xattr_option(void)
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
    const char *marks = choose_xattr_option();
    if (!marks)
        return -1;
    TRY(chown(UPPER, request->host_uid, request->host_uid));
    TRY(sandbox->written = open(UPPER, O_RDONLY | O_DIRECTORY | O_CLOEXEC));

    /* With metacopy off, every file in the upper layer holds its full content. */
    char options[256];
    snprintf(options, sizeof options,
             "lowerdir=%s,upperdir=" UPPER ",workdir=" STATE ",index=off,metacopy=off,%s",
             request->checkout, marks);
    return mount("workspace", WORK_FOLDER, "overlay", MS_NOSUID | MS_NODEV, options);
}

/* Unmounts the top-level mount that holds every workspace's checkout. */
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
    TRY(drop_checkouts(sandbox->request->checkout)); /* after the overlay opened its lower layer */
    return chdir(WORK_FOLDER);
}

/* Sends the supervisor a new TCP socket, and closes the channel. A socket stays in the network
 * namespace that it was made in, whichever process holds it. */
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
