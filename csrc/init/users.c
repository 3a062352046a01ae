/*
 * The users of an image. `make_user_namespace` runs in init during set-up, with privilege.
 * `become_user` runs in a guest before its execve, and so may read the image's files.
 */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "init.h"

enum { MAX_GROUPS = 256 };

/* What a package manager needs: owners, modes, ids, and signals to its own services. These hold only
 * over the sandbox's own ids, and over no mount, device or network. */
uint32_t guest_capabilities(const struct sandbox *sandbox)
{
    const uint32_t of_root = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER |
                             1U << CAP_FSETID | 1U << CAP_KILL | 1U << CAP_SETGID |
                             1U << CAP_SETUID | 1U << CAP_NET_BIND_SERVICE;
    return has_root(sandbox) ? of_root : 0;
}

static int map_range(pid_t child, uid_t inner, uid_t outer)
{
    char path[32], line[48];
    snprintf(path, sizeof path, "/proc/%d", child);
    snprintf(line, sizeof line, "%u %u %d", inner, outer, SB_IMAGE_IDS);
    SCOPED int process = open(path, O_PATH | O_CLOEXEC);
    TRY(process);
    TRY(write_text(process, "uid_map", line));
    TRY(write_text(process, "gid_map", line));
    return openat(process, "ns/user", O_RDONLY | O_CLOEXEC);
}

/* Returns a new user namespace that maps a range of ids. Only a process outside a namespace may map
 * a range, so a child holds it meanwhile. */
int make_user_namespace(uid_t inner, uid_t outer)
{
    pid_t child = syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, NULL, NULL, NULL, NULL);
    TRY(child);
    while (child == 0)
        pause();
    int namespace = map_range(child, inner, outer), error = errno;
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    errno = error;
    return namespace;
}

static long read_id(const char *text)
{
    char *end;
    long id = strtol(text, &end, 10);
    return *text && !*end && id >= 0 && id < SB_IMAGE_IDS ? id : -1;
}

/* getpwnam is not used, since it would load the image's libraries beside ours. */
static struct passwd *find_user(const char *name)
{
    FILE *file = fopen("/etc/passwd", "re");
    struct passwd *user = NULL;
    while (file && (user = fgetpwent(file)))
        if (strcmp(user->pw_name, name) == 0 || user->pw_uid == read_id(name))
            break;
    return user;
}

/* Lists the groups that `member` is in. If a group is called `name`, its id goes in `named`. */
static size_t find_groups(const char *member, gid_t *groups, const char *name, long *named)
{
    FILE *file = fopen("/etc/group", "re");
    size_t count = 0;
    for (struct group *group; file && (group = fgetgrent(file));) {
        if (name && strcmp(group->gr_name, name) == 0)
            *named = group->gr_gid;
        for (char **each = group->gr_mem; *each && count < MAX_GROUPS; each++)
            if (strcmp(*each, member) == 0 && group->gr_gid < SB_IMAGE_IDS)
                groups[count++] = group->gr_gid;
    }
    return count;
}

/* Takes the ids of USER or USER:GROUP, each a name or a number, and sets the variables that the
 * command left out. ENOENT means that the image has no such name. */
int become_user(const char *names)
{
    char *group = strdup(names), *name = strsep(&group, ":");
    TRY(name ? 0 : -1);
    struct passwd *user = find_user(name);
    gid_t groups[MAX_GROUPS + 1];
    long uid = user ? user->pw_uid : read_id(name);
    long gid = group ? read_id(group) : user ? user->pw_gid : 0;
    size_t count = find_groups(user && !group ? user->pw_name : ":", groups, group, &gid);
    errno = ENOENT;
    TRY(uid);
    TRY(gid);
    groups[count++] = gid; /* as a login does */
    TRY(setenv("HOME", user && *user->pw_dir ? user->pw_dir : "/", false));
    TRY(setenv("USER", user ? user->pw_name : name, false));
    TRY(setenv("LOGNAME", user ? user->pw_name : name, false));
    /* Give the streams away first, while that is allowed, so that /dev/stdout can be opened. */
    for (int stream = 0; stream < 3 && uid; stream++)
        if (fchown(stream, uid, -1) < 0 && stream != STDIN_FILENO) /* which may be /dev/null */
            return -1;
    if (setgroups(count, groups) < 0 && errno != EPERM) /* which a rootless sandbox always gets */
        return -1;
    TRY(setresgid(gid, gid, gid));
    return setresuid(uid, uid, uid);
}
