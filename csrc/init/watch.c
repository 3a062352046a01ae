/*
 * Reports changes in a folder until it is killed. It is part of the file tool, and runs as a guest.
 * Each report is a kind and a path, both ended by a NUL.
 */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "init.h"

static const struct { uint32_t mask; const char *kind; } kinds[] = {
    {IN_CREATE | IN_MOVED_TO, "create"}, {IN_MODIFY, "write"}, {IN_DELETE, "remove"},
    {IN_MOVED_FROM, "rename"},           {IN_ATTRIB, "chmod"},
};

static int inotify;
static char **folders; /* by watch descriptor, which the kernel counts up from 1 */
static int folder_count;

static int report(const char *kind, const char *path)
{
    return dprintf(ANSWERS_FD, "%s%c%s%c", kind, 0, path, 0) < 0 ? -1 : 0;
}

static int add_watch(const char *folder)
{
    uint32_t mask = IN_ONLYDIR | IN_EXCL_UNLINK;
    for (size_t n = 0; n < COUNT(kinds); n++)
        mask |= kinds[n].mask;
    int watch = inotify_add_watch(inotify, folder, mask);
    TRY(watch);
    while (folder_count <= watch) {
        TRY((folders = reallocarray(folders, folder_count + 1, sizeof *folders)) ? 0 : -1);
        folders[folder_count++] = NULL;
    }
    free(folders[watch]);
    return (folders[watch] = strdup(folder)) ? 0 : -1;
}

/* Only the kernel's limit on watches is an error. A folder may be gone already, or closed to us. */
static int add_if_folder(const char *path, const struct stat *status)
{
    return S_ISDIR(status->st_mode) && add_watch(path) < 0 && errno == ENOSPC ? -1 : 0;
}

static int add_new(const char *path, const struct stat *status)
{
    TRY(report("create", path));
    return add_if_folder(path, status);
}

static void remove_watches(const char *top)
{
    size_t length = strlen(top);
    for (int watch = 0; watch < folder_count; watch++)
        if (folders[watch] && !strncmp(folders[watch], top, length) && strchr("/", folders[watch][length]))
            inotify_rm_watch(inotify, watch);
}

static int handle(const struct inotify_event *event, bool recursive)
{
    char path[2 * PATH_MAX];
    if (event->mask & IN_Q_OVERFLOW)
        return report("overflow", "");
    if (event->mask & IN_IGNORED) {
        free(folders[event->wd]);
        folders[event->wd] = NULL;
    }
    if (!event->len || !folders[event->wd]) /* a folder's parent reports changes to the folder itself */
        return 0;
    snprintf(path, sizeof path, "%s/%s", folders[event->wd], event->name);
    for (size_t n = 0; n < COUNT(kinds); n++)
        if (event->mask & kinds[n].mask)
            TRY(report(kinds[n].kind, path));
    if (!recursive || !(event->mask & IN_ISDIR))
        return 0;
    if (event->mask & IN_MOVED_FROM)
        remove_watches(path);
    /* Watch it before listing it, so that nothing made meanwhile is missed. */
    if (event->mask & (IN_CREATE | IN_MOVED_TO) &&
        (add_watch(path) < 0 || walk_folder(path, LONG_MAX, add_new, NULL) < 0) && errno == ENOSPC)
        return report("overflow", "");
    return 0;
}

int watch_folder(const char *folder, bool recursive)
{
    static char events[65536] __attribute__((aligned(__alignof__(struct inotify_event))));
    TRY(inotify = inotify_init1(0));
    TRY(add_watch(folder));
    if (recursive)
        TRY(walk_folder(folder, LONG_MAX, add_if_folder, NULL));
    TRY(report("ready", ""));
    for (;;) {
        ssize_t size = read(inotify, events, sizeof events);
        TRY(size);
        for (char *next = events; next < events + size;) {
            const struct inotify_event *event = (const void *)next;
            TRY(handle(event, recursive));
            next += sizeof *event + event->len;
        }
    }
}
