/*
 * Makes an image's layers the root. It runs with privilege: once in a spawner that serves runs, and
 * in the init of each workspace's sandbox. It reads nothing from the image.
 */
#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "mount_api.h"
#include "common.h"

/* Mounts an overlay, which is read-only if `upper` is NULL. With userxattr, an upper layer records
 * only what a tar layer can: deleted names and replaced folders. */
int mount_layers(const char *mount_point, const char *layers, const char *upper, const char *state,
                 const char *more_options)
{
    char options[4096], writable[192] = "";
    if (upper) /* volatile, because an upper layer is read before anything relies on its disk */
        snprintf(writable, sizeof writable, ",upperdir=%s,workdir=%s,volatile", upper, state);
    int length = snprintf(options, sizeof options, "lowerdir=%s%s,userxattr,index=off,metacopy=off,%s",
                          layers, writable, more_options);
    errno = E2BIG;
    if (length >= (int)sizeof options)
        return -1;
    TRY(chdir(LAYERS_FOLDER)); /* relative names let more layers fit in the options */
    return mount("image", mount_point, "overlay", MS_NOSUID | MS_NODEV, options);
}

/* Moves into the overlay at IMAGE_FOLDER, and takes sandbin's own folders along. */
int enter_image(bool with_work)
{
    static const char *const folders[] = {"/dev", "/proc", "/sys", "/.sandbin", WORK_FOLDER};
    TRY(chdir(IMAGE_FOLDER));
    for (size_t n = 0; n < COUNT(folders) - !with_work; n++) {
        SCOPED int tree = clone_tree(folders[n]);
        TRY(tree);
        /* Each mount point is one name, and a link there is refused, so an image cannot move it. */
        TRY(attach_tree(tree, folders[n] + 1));
    }
    TRY(syscall(SYS_pivot_root, ".", "."));
    TRY(umount2(".", MNT_DETACH));
    return chdir("/");
}
