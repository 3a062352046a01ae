/*
 * Mounts a file as a scratch disk. Runs in the supervisor, as root. Nothing here has a name in any
 * folder, so nothing is left behind however the supervisor ends.
 */
#include <errno.h>
#include <linux/loop.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "mount_api.h"
#include "common.h"

enum { ATTEMPTS = 100 };

/* Returns the open device, and fills in its path. */
static int attach_loop(int file, char *path, size_t size)
{
    struct loop_config config = {.fd = file, .block_size = 4096, .info.lo_flags = LO_FLAGS_AUTOCLEAR};
    SCOPED int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    TRY(control);
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        TRY(number);
        snprintf(path, size, "/dev/loop%d", number);
        int device = open(path, O_RDWR | O_CLOEXEC);
        if (device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0)
            return device;
        close_scoped(&device);
        if (errno != EBUSY && errno != ENXIO) /* which mean that another process was quicker */
            break;
    }
    return -1;
}

int sb_mount_disk(int file)
{
    static const char *const flags[] = {"nobarrier", "noinit_itable", "no_prefetch_block_bitmaps"};
    char path[32];
    SCOPED int device = attach_loop(file, path, sizeof path);
    TRY(device);
    SCOPED int settings = open_new_mount_settings("ext4");
    TRY(settings);
    TRY(stage_mount_setting(settings, "source", path));
    for (size_t n = 0; n < COUNT(flags); n++)
        TRY(stage_mount_flag(settings, flags[n]));
    return make_mount(settings, NO_SUID | NO_DEVICES);
}

int sb_sync_disk(int fd)
{
    return syncfs(fd);
}
