/*
 * Resizes a parked sandbox's tmpfs from outside, since its init can no longer mount. Runs in the
 * supervisor, with its privilege.
 */
#include <inttypes.h>
#include <stdio.h>

#include "mount_api.h"
#include "common.h"

static int stage_number(int settings, const char *name, uint64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, number);
    return stage_mount_setting(settings, name, text);
}

int sb_resize_scratch(int settings, uint64_t size_bytes, uint64_t inodes)
{
    TRY(stage_number(settings, "size", size_bytes));
    TRY(stage_number(settings, "nr_inodes", inodes));
    return apply_mount_settings(settings);
}
