/*
 * The parts that a run's sandbox lacks: overlays over a workspace's files and an image's layers, and
 * sockets in its network for the supervisor. Runs in init. The overlays are mounted during set-up,
 * with privilege. The sockets are made afterwards, without it.
 */
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "mount_api.h"
#include "init.h"

#define CHECKOUTS_FOLDER "/checkouts"
#define SOURCE_FOLDER "/source"

/* An overlay's two folders on the scratch. The overlay at /work then covers them all. */
struct upper {
    const char *changes, *state;
};
#define UPPER(name) (struct upper){WORK_FOLDER "/" name, WORK_FOLDER "/" name "-state"}

static int make_upper(struct upper upper, uid_t uid, gid_t gid)
{
    TRY(mkdir(upper.changes, 0755));
    TRY(mkdir(upper.state, 0700));
    return chown(upper.changes, uid, gid);
}

/* Returns the overlay option for the kind of xattr that can be set here, or NULL if neither can.
 * Without xattrs, an overlay still mounts but later fails to replace folders. The trusted.sandbin
 * xattr stays on the upper layer, and tells the supervisor which kind to read. */
static const char *choose_xattr_option(struct upper upper)
{
    if (setxattr(upper.changes, "trusted.sandbin", "", 0, 0) == 0)
        return "redirect_dir=on";
    if (setxattr(upper.state, "user.sandbin", "", 0, 0) == 0)
        return "userxattr";
    return NULL;
}

static int mount_checkout(const struct sb_spawn *request, const char *part, struct upper upper,
                          const char *mount_point)
{
    const struct sb_overlays *overlays = &request->overlays;
    TRY(make_upper(upper, request->host_uid + overlays->owner_uid, request->host_uid + overlays->owner_gid));
    if (overlays->purpose == SB_FOR_IMAGE) /* a command may name any of the image's users */
        TRY(chmod(upper.changes, 0777));
    const char *xattrs = choose_xattr_option(upper);
    if (!xattrs)
        return -1;
    /* With metacopy off, every file in the upper layer holds its full content. */
    char options[256];
    snprintf(options, sizeof options,
             "lowerdir=" CHECKOUTS_FOLDER "/%s/%s,upperdir=%s,workdir=%s,volatile,index=off,metacopy=off,%s",
             overlays->checkout, part, upper.changes, upper.state, xattrs);
    return mount("workspace", mount_point, "overlay", MS_NOSUID | MS_NODEV, options);
}

static int mount_workspace(const struct sb_spawn *request)
{
    if (request->overlays.has_home)
        TRY(mount_checkout(request, "home", UPPER("home"), HOME_FOLDER));
    TRY(mount_checkout(request, "files", UPPER("files"), WORK_FOLDER));
    static const char *const aliases[] = {"/home/user", "/workspace"}; /* in `overlay.py` too */
    for (size_t i = 0; i < request->overlays.work_aliases && i < sizeof aliases / sizeof *aliases; i++)
        TRY(mount(WORK_FOLDER, aliases[i], NULL, MS_BIND, NULL));
    return umount2(CHECKOUTS_FOLDER, MNT_DETACH); /* after the overlays opened their lower layers */
}

/* Shows the stored files with this sandbox's own ids, since many sandboxes share one copy. */
static int map_owners(const struct sb_spawn *request)
{
    static const char *const folders[] = {LAYERS_FOLDER, CHECKOUTS_FOLDER};
    SCOPED int map = make_user_namespace(request->overlays.layer_uid, request->host_uid);
    TRY(map);
    for (size_t n = 0; n < COUNT(folders); n++) {
        SCOPED int tree = clone_tree(folders[n]);
        TRY(tree);
        TRY(map_tree_owners(tree, map));
        TRY(attach_tree(tree, folders[n]));
    }
    return 0;
}

static int mount_image(const struct sandbox *sandbox)
{
    const struct sb_spawn *request = sandbox->request;
    const struct upper upper = UPPER("root");
    bool has_work = *request->overlays.checkout;
    if (request->overlays.layer_uid)
        TRY(map_owners(request));
    TRY(make_upper(upper, request->host_uid, request->host_uid));
    TRY(setxattr(upper.state, "user.sandbin", "", 0, 0)); /* fail now if there are no xattrs */
    TRY(mount_layers(IMAGE_FOLDER, sandbox->stacks[0], upper.changes, upper.state, "xino=on"));
    if (has_work)
        TRY(mount_checkout(request, "files", UPPER("files"), WORK_FOLDER));
    TRY(enter_image(has_work)); /* which also drops the other layers and checkouts */
    return has_work ? chdir(WORK_FOLDER) : 0;
}

static int mount_for_unpacking(const struct sandbox *sandbox)
{
    char changes[96], state[96];
    snprintf(changes, sizeof changes, "%s/f", sandbox->request->overlays.draft);
    snprintf(state, sizeof state, "%s/work", sandbox->request->overlays.draft);
    TRY(mount_layers(IMAGE_FOLDER, sandbox->stacks[0], changes, state, "xino=off"));
    TRY(restrict_mount(AT_FDCWD, IMAGE_FOLDER, 0, NO_EXECUTE));
    if (sandbox->stacks[1]) {
        TRY(mount_layers(SOURCE_FOLDER, sandbox->stacks[1], NULL, NULL, "xino=off"));
        TRY(restrict_mount(AT_FDCWD, SOURCE_FOLDER, 0, NO_EXECUTE));
    }
    return umount2(LAYERS_FOLDER, MNT_DETACH);
}

int mount_overlays(struct sandbox *sandbox)
{
    uint32_t purpose = sandbox->request->overlays.purpose;
    if (purpose == SB_FOR_RUN)
        return 0;
    /* Open it first, since the overlay at /work covers it. */
    TRY(sandbox->written = open(WORK_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (purpose == SB_FOR_IMAGE)
        return mount_image(sandbox);
    TRY(purpose == SB_FOR_WORKSPACE ? mount_workspace(sandbox->request) : mount_for_unpacking(sandbox));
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
