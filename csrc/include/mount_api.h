/*
 * Wrappers for the mount calls of Linux 5.2 and 5.12. glibc has them only from 2.36, and its header
 * clashes with the kernel's, so the few that sandbin needs are defined here.
 */
#pragma once
#include <fcntl.h>
#include <stdint.h>
#include <sys/mount.h>
#include <unistd.h>

enum { NR_OPEN_TREE = 428, NR_MOVE_MOUNT = 429, NR_FSOPEN = 430, NR_FSCONFIG = 431 };
enum { NR_FSMOUNT = 432, NR_FSPICK = 433, NR_MOUNT_SETATTR = 442 };
enum { READ_ONLY = 0x1, NO_SUID = 0x2, NO_DEVICES = 0x4, NO_EXECUTE = 0x8 };
enum { WITH_SUBMOUNTS = 0x8000 };

static inline int clone_tree(const char *path)
{
    const int clone = 1;
    return syscall(NR_OPEN_TREE, AT_FDCWD, path, clone | O_CLOEXEC | WITH_SUBMOUNTS);
}

static inline int attach_tree(int tree, const char *path)
{
    const int from_descriptor = 0x4;
    return syscall(NR_MOVE_MOUNT, tree, "", AT_FDCWD, path, from_descriptor);
}

static inline int restrict_mount(int folder, const char *path, int flags, uint64_t attributes)
{
    struct { uint64_t set, clear, propagation, userns_fd; } change = {attributes, 0, 0, 0};
    return syscall(NR_MOUNT_SETATTR, folder, path, flags, &change, sizeof change);
}

/* Makes a tree that is not yet attached show its files' owners through a user namespace's map. */
static inline int map_tree_owners(int tree, int user_namespace)
{
    const int id_mapped = 0x100000;
    struct { uint64_t set, clear, propagation, userns_fd; } change = {id_mapped, 0, 0, user_namespace};
    return syscall(NR_MOUNT_SETATTR, tree, "", AT_EMPTY_PATH, &change, sizeof change);
}

static inline int open_new_mount_settings(const char *file_system)
{
    const int close_on_exec = 1;
    return syscall(NR_FSOPEN, file_system, close_on_exec);
}

static inline int make_mount(int settings, uint64_t attributes)
{
    const int create = 6, close_on_exec = 1;
    if (syscall(NR_FSCONFIG, settings, create, NULL, NULL, 0) < 0)
        return -1;
    return syscall(NR_FSMOUNT, settings, close_on_exec, attributes);
}

static inline int stage_mount_flag(int settings, const char *name)
{
    const int set_flag = 0;
    return syscall(NR_FSCONFIG, settings, set_flag, name, NULL, 0);
}

static inline int open_mount_settings(const char *path)
{
    const int close_on_exec = 1;
    return syscall(NR_FSPICK, AT_FDCWD, path, close_on_exec);
}

static inline int stage_mount_setting(int settings, const char *name, const char *value)
{
    const int set_string = 1;
    return syscall(NR_FSCONFIG, settings, set_string, name, value, 0);
}

static inline int apply_mount_settings(int settings)
{
    const int reconfigure = 7;
    return syscall(NR_FSCONFIG, settings, reconfigure, NULL, NULL, 0);
}
