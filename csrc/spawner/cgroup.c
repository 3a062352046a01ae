/*
 * Creates one sandbox's cgroup. The supervisor names the files, so v1 and v2 look the same here.
 * Runs in the spawner and in templates, which are privileged.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "spawner.h"

static int open_in(const struct sb_spawn *request, uint32_t hierarchy, const char *name, int flags)
{
    char path[96];
    snprintf(path, sizeof path, "%s/%s", request->cgroup_name, name);
    return openat(FIRST_HIERARCHY_FD + hierarchy, path, flags | O_CLOEXEC);
}

static int write_setting(const struct sb_spawn *request, const struct sb_cgroup_file *setting)
{
    char path[96];
    snprintf(path, sizeof path, "%s/%s", request->cgroup_name, setting->name);
    return write_text(FIRST_HIERARCHY_FD + setting->hierarchy, path, setting->value);
}

/* Even on failure, the caller must call close_cgroup. The supervisor removes the folders. */
int make_cgroup(const struct sb_spawn *request, struct cgroup *cgroup, const char **subject)
{
    *cgroup = (struct cgroup){.v2 = -1};
    *subject = NULL;
    for (uint32_t n = 0; n < request->hierarchy_count; n++) {
        /* On a hybrid host, the supervisor may have kept all but the memory cgroup. */
        if (mkdirat(FIRST_HIERARCHY_FD + n, request->cgroup_name, 0700) < 0 && errno != EEXIST)
            return -1;
        int fd = n == 0 ? open_in(request, n, ".", O_RDONLY | O_DIRECTORY)
                        : open_in(request, n, "tasks", O_WRONLY);
        TRY(fd);
        *(n == 0 ? &cgroup->v2 : &cgroup->tasks[cgroup->task_count++]) = fd;
    }
    for (uint32_t n = 0; n < request->setting_count; n++) {
        *subject = request->settings[n].name;
        TRY(write_setting(request, &request->settings[n]));
    }
    for (uint32_t n = 0; n < request->counter_count; n++) {
        *subject = request->counters[n].name;
        int fd = open_in(request, request->counters[n].hierarchy, *subject, O_RDONLY);
        TRY(fd);
        cgroup->counters[cgroup->counter_count++] = fd;
    }
    return 0;
}

void close_cgroup(struct cgroup *cgroup)
{
    close_scoped(&cgroup->v2);
    for (size_t n = 0; n < cgroup->task_count; n++)
        close(cgroup->tasks[n]);
    for (size_t n = 0; n < cgroup->counter_count; n++)
        close(cgroup->counters[n]);
}
